"""The options, input and output that the `threshold` and `anova` commands share."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli import field_files
from sklar.cli.options import INPUT_PATH, OUTPUT_PATH, json_option, scheduler_option, seed_option
from sklar.cli.table_options import table_options

if TYPE_CHECKING:
    from sklar.fields import Findings
    from sklar.io.arrays import ArrayFile

_OPTIONS: list[Callable[..., Any]] = [
    click.option("--vector", is_flag=True, help="The last axis indexes the components of a vector."),
    click.option("--mesh", type=INPUT_PATH, help="The GIFTI surface on whose vertices the images lie."),
    field_files.mask_option,
    click.option("--alpha", default=0.05, show_default=True, help="The error rate."),
    click.option("--two-sided", is_flag=True, help="Test t maps for effects of either sign."),
    click.option(
        "--correction",
        type=click.Choice(["peak", "permutation", "extent", "mass", "tfce", "fdr", "fdr-by"]),
        default="peak",
        show_default=True,
        help="Family-wise error of peaks, by theory or permutation; of clusters; or false discovery rate.",
    ),
    click.option("--cluster-threshold", type=float, help="Form clusters at this value of the statistic."),
    click.option("--cluster-alpha", type=float, help="Form clusters at this uncorrected p-value."),
    click.option(
        "--permutations",
        type=click.IntRange(0),
        help="The number of permutations. [default: 999 where needed]",
    ),
    click.option(
        "-o", "--output", type=OUTPUT_PATH, help="Write the statistic where it is significant, else zero."
    ),
    click.option("--statistic", type=OUTPUT_PATH, help="Write the whole statistic map."),
    click.option("--pvalues", type=OUTPUT_PATH, help="Write the map of corrected p-values."),
    field_files.plot_option,
    field_files.axis_option,
    field_files.key_option,
    seed_option,
    scheduler_option,
    json_option,
    table_options,
]


def field_test_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options of `FieldTestOptions` to a command."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@dataclasses.dataclass(frozen=True)
class FieldTestOptions:
    """The parsed options that both commands have."""

    vector: bool
    mesh: Path | None
    mask: Path | None
    alpha: float
    two_sided: bool
    correction: str
    cluster_threshold: float | None
    cluster_alpha: float | None
    permutations: int | None
    output: Path | None
    statistic: Path | None
    pvalues: Path | None
    plot: Path | None
    axis: int | None
    key: str | None
    seed: int | None
    as_json: bool
    table: field_files.TableOptions

    @property
    def map_paths(self) -> dict[str, Path]:
        """The output path of each requested attribute of `Findings`."""
        paths = {"thresholded": self.output, "statistic": self.statistic, "pvalues": self.pvalues}
        return {attribute: path for attribute, path in paths.items() if path}

    def read_stack(self, paths: Sequence[Path]) -> ArrayFile:
        """Read the images, with the first axis indexing them."""
        return field_files.read_stack(paths, self.axis, self.key, self.table, self.vector)

    def build_arguments(self, source: ArrayFile, shape: tuple[int, ...]) -> dict[str, Any]:
        """Read the mask and the mesh for images of this shape, and return the arguments that every test takes."""
        from sklar.io.arrays import validate_output_format
        from sklar.io.arrays.neuroimages import read_surface

        shape = shape[:-1] if self.vector else shape
        for path in self.map_paths.values():
            validate_output_format(path, len(shape))
        names = ["alpha", "two_sided", "correction", "cluster_threshold", "cluster_alpha"]
        return {
            "mask": field_files.read_mask(self.mask, source, shape),
            "mesh": self.mesh and read_surface(self.mesh),
            **{name: getattr(self, name) for name in names},
        }


def write_maps(findings: Findings, paths: dict[str, Path], source: ArrayFile) -> None:
    """Write each of these attributes of `findings` to its path, with the geometry of `source`."""
    import numpy as np

    from sklar.io.arrays import write_array

    for attribute, path in paths.items():
        values = getattr(findings, attribute)
        write_array(path, values if source.affine is None else values.astype(np.float32), like=source)
