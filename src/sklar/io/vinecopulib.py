"""Conversion to and from the JSON format of vinecopulib and its Python and R packages."""

import json
import os
from typing import Any

import numpy as np

from sklar.copulas.base import Copula, validate_dim
from sklar.copulas.families.basic import Independence
from sklar.copulas.families.bb import BB1, BB6, BB7, BB8
from sklar.copulas.families.clayton import Clayton
from sklar.copulas.families.frank import Frank
from sklar.copulas.families.gaussian import Gaussian
from sklar.copulas.families.gumbel import Gumbel
from sklar.copulas.families.joe import Joe
from sklar.copulas.families.student import Student
from sklar.copulas.families.tawn import Tawn
from sklar.copulas.nonparametric.kernel_copula import KernelCopula
from sklar.copulas.rotated import Rotated
from sklar.copulas.vines.structure import group_edges_by_variable
from sklar.copulas.vines.vine import Vine
from sklar.io.atomic import atomic_path
from sklar.io.errors import wrap_errors, wrap_read_errors
from sklar.io.sources import Source, get_source_name, read_bytes
from sklar.numerics.folded import MIN_PROBABILITY

_MAX_FILE_BYTES = 2**30
_CBOR_MAP_HEADERS = range(0xA0, 0xC0)
# A parameter may be moved this far from a bound that one library includes and the other excludes.
_BOUND_TOLERANCE = 1e-10

# The shared families, which have the same names in vinecopulib, and its parameter ranges for them.
_PARAMETER_RANGES: dict[type[Copula], list[tuple[float, float]]] = {
    Independence: [],
    Gaussian: [(-1, 1)],
    Student: [(-1, 1), (2, 50)],
    Clayton: [(1e-10, 28)],
    Gumbel: [(1, 50)],
    Frank: [(-35, 35)],
    Joe: [(1, 30)],
    BB1: [(0, 7), (1, 7)],
    BB6: [(1, 6), (1, 8)],
    BB7: [(1, 6), (0.01, 25)],
    BB8: [(1, 8), (1e-4, 1)],
    Tawn: [(0, 1), (0, 1), (1, 60)],
}
_FAMILIES = {family.__name__: family for family in _PARAMETER_RANGES}


def from_vinecopulib(source: Source) -> Copula:
    """Read a model saved by pyvinecopulib.

    Its variable 1 becomes column 0. A TLL copula becomes a `KernelCopula`, rescaled to exactly uniform margins.

    Args:
        source: The text from its `to_json()`, or the JSON file written by its `to_file()`.

    Returns:
        A `Vine` for a `Vinecop`, or a bivariate copula for a `Bicop`.

    Raises:
        ValueError: If `source` is not a vinecopulib model, or uses an unknown family.
    """
    if isinstance(source, str) and source.lstrip().startswith("{"):
        source = source.encode()
    with wrap_read_errors(get_source_name(source), "a vinecopulib model"):
        data = read_bytes(source, _MAX_FILE_BYTES)
        if data and data[0] in _CBOR_MAP_HEADERS:
            raise ValueError("it is CBOR, and only JSON is supported; save it with to_file('model.json')")
        try:
            document = json.loads(data)
            return _decode_pair(document) if "fam" in document else _decode_vine(document)
        except KeyError as error:
            raise ValueError(f"the key {error} is missing") from None


def to_vinecopulib(model: Copula, path: str | os.PathLike[str] | None = None) -> str:
    """Convert a model to pyvinecopulib's JSON.

    Args:
        model: An unbatched vine or bivariate copula.
        path: A file to which the text is also written.

    Returns:
        The text for `Vinecop.from_json`, or for `Bicop.from_json` if `model` is not a vine.

    Raises:
        ValueError: If vinecopulib lacks one of the families, or a parameter is outside its range there.
    """
    with wrap_errors("Cannot write the model for vinecopulib"):
        if (
            not isinstance(model, Copula)
            or model.batch_shape
            or not (isinstance(model, Vine) or model.dim == 2)
        ):
            raise ValueError("model must be one vine or bivariate copula, such as a fit's model")
        text = json.dumps(_encode_vine(model) if isinstance(model, Vine) else _encode_pair(model))
    if path is not None:
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")
    return text


# In vinecopulib, edge e of tree t joins order[e] to order[array[t][e] - 1], and sampling starts at order[-1].


def _decode_vine(document: Any) -> Vine:
    order = [column - 1 for column in document["structure"]["order"]]
    dim, array, copulas = (
        validate_dim(len(order)),
        document["structure"]["array"]["data"],
        document["pair copulas"],
    )
    if not copulas:
        return Vine.d_vine([[Independence()] * (dim - 1)])
    if not all(1 <= position <= dim for row in array for position in row):
        raise ValueError(f"its structure must hold positions from 1 to {dim}")
    return Vine(
        [
            [
                (order[e], order[position - 1], _decode_pair(copulas[f"tree{t}"][f"pc{e}"]))
                for e, position in enumerate(array[t])
            ]
            for t in range(len(copulas))
        ]
    )


def _encode_vine(vine: Vine) -> dict[str, Any]:
    order, edge_groups = vine.order[::-1], group_edges_by_variable(vine.edges, vine.order)[::-1]
    positions = {column: position for position, column in enumerate(order, 1)}
    trees = [[group[t].reversed for group in edge_groups[: vine.dim - t - 1]] for t in range(len(vine.trees))]
    copulas: dict[str, Any] = {f"tree{t}": {} for t in range(len(trees))}
    for t, tree in enumerate(trees):
        for e, edge in enumerate(tree):
            with wrap_errors(f"on the edge of columns {edge.first} and {edge.second}"):
                copulas[f"tree{t}"][f"pc{e}"] = _encode_pair(edge.copula)
    array = {
        "d": vine.dim,
        "t": len(trees),
        "data": [[positions[edge.second] for edge in tree] for tree in trees],
    }
    return {
        "structure": {"order": [column + 1 for column in order], "array": array},
        "pair copulas": copulas,
        "var_types": ["c"] * vine.dim,
        "loglik": None,
        "nobs_": 0,
        "threshold": 0.0,
    }


def _decode_pair(node: Any) -> Copula:
    values = np.array(node["par"]["data"] or [], float)
    if node["fam"] == "TLL":
        table = np.maximum(values.reshape(node["par"]["shape"], order="F"), MIN_PROBABILITY)
        return KernelCopula.balanced(table, node.get("npars") or 0)
    if node["fam"] not in _FAMILIES:
        raise ValueError(f"the family {str(node['fam'])[:60]!r} is not one of {', '.join(_FAMILIES)} and TLL")
    template, params = _FAMILIES[node["fam"]].template(), {}
    if values.shape != (len(template.params),):
        raise ValueError(f"its {node['fam']} has {values.size} parameters, not {len(template.params)}")
    for name, value in zip(template.params, values.tolist(), strict=True):
        domain: Any = template.declaration(name).domain
        direction = (value == domain.low and not domain.has_low) - (
            value == domain.high and not domain.has_high
        )
        params[name] = value + _BOUND_TOLERANCE * direction
    return template.with_params(**params).rotate(node["rot"])


def _encode_pair(copula: Copula) -> dict[str, Any]:
    base, degrees = (copula.base, copula.degrees) if isinstance(copula, Rotated) else (copula, 0)
    if isinstance(base, KernelCopula):
        name, values, parameter_count = "TLL", base.density, base.degrees_of_freedom
    elif type(base) in _PARAMETER_RANGES:
        name, values, parameter_count = (
            type(base).__name__,
            np.array(_validate_parameters(base))[:, None],
            len(base.params),
        )
    else:
        raise ValueError(f"vinecopulib has no {type(base).__name__} copula")
    parameters = {
        "data": values.ravel("F").tolist() or None,
        "shape": values.shape if values.size else (0, 0),
    }
    return {
        "fam": name,
        "rot": degrees,
        "par": parameters,
        "npars": parameter_count,
        "vt": ["c", "c"],
        "ll": None,
        "nobs": 0,
    }


def _validate_parameters(copula: Copula) -> list[float]:
    """Return the parameters, clipped to vinecopulib's ranges if they are within the tolerance of them."""
    values = []
    for (name, value), (low, high) in zip(
        copula.params.items(), _PARAMETER_RANGES[type(copula)], strict=True
    ):
        if not low - _BOUND_TOLERANCE <= value <= high + _BOUND_TOLERANCE:
            raise ValueError(
                f"vinecopulib requires {type(copula).__name__}'s {name} in [{low:g}, {high:g}], not {value:g}; "
                "use with_params, or fit within bounds"
            )
        values.append(float(min(max(value, low), high)))
    return values
