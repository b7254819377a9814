"""The fields of `TableModel`, and their validation."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from sklar.core.frames import Frame
from sklar.joint.autoregressive.evidence import EvidenceParser
from sklar.joint.autoregressive.missingness import MissingnessModel
from sklar.joint.autoregressive.network import Network
from sklar.margins import Margin
from sklar.numerics.types import FloatArray
from sklar.schema.specification import Schema
from sklar.values import Value, frozen

if TYPE_CHECKING:
    import pandas as pd


@frozen
class TableModelParts(Value):
    """A schema and a network of conditional distributions. See `TableModel` for the fields."""

    schema: Schema
    network: Network
    names: Sequence[Hashable]
    missingness: MissingnessModel | None = None
    returns_arrays: bool = False

    def __post_init__(self) -> None:
        self._set_fields(names=tuple(self.names))
        if not (isinstance(self.schema, Schema) and isinstance(self.network, Network)):
            raise ValueError("schema must be a Schema, and network a Network.")
        if (
            not set(self.names)
            <= set(self.network.names).difference(self.network.ties)
            <= set(self.schema.names)
        ):
            raise ValueError("names must be variables of network, and those must be columns of schema.")

    @property
    def dim(self) -> int:
        """The number of columns."""
        return len(self.names)

    @property
    def margins(self) -> tuple[Margin, ...]:
        """Each column's fitted margin on the encoded scale, where a label is its index in the schema's labels."""
        return tuple(self.network.variables[index].margin for index in self._indices)

    @property
    def _parser(self) -> EvidenceParser:
        return EvidenceParser(self.schema, self.network, self.names)

    @property
    def _indices(self) -> list[int]:
        return list(map(self._parser.get_index, self.names))

    def _format_output(self, labelled: pd.DataFrame | pd.Series) -> Frame | FloatArray:
        return labelled.to_numpy(copy=True) if self.returns_arrays else labelled
