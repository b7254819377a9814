"""File input, plot output and options that the `threshold`, `anova` and `euler` commands share."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sklar.cli.options import INPUT_PATH, OUTPUT_PATH

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sklar.io.arrays import ArrayFile
    from sklar.numerics.types import Array

#: Keyword arguments of `read_table`.
type TableOptions = Mapping[str, Any]

# A first column with such a name is the abscissa, and each of the other columns is a curve.
_ABSCISSA_NAME_PATTERN = re.compile(r"(?i)(time|t|node|position|bin|frame)(?![a-z]).*")

mask_option = click.option("--mask", type=INPUT_PATH, help="Analyse only where this file is not zero.")
key_option = click.option("--key", metavar="NAME", help="The array to read from an NPZ or HDF5 file.")
plot_option = click.option("--plot", type=OUTPUT_PATH, help="Plot the result to this PNG, SVG or PDF file.")
axis_option = click.option(
    "--axis", type=int, help="The axis of a file that indexes its images. [default: 0; for NIfTI, the fourth]"
)


def parse_numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    """Parse comma-separated numbers, as a click callback."""
    try:
        return None if text is None else [float(item) for item in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers such as 1,-1,0.") from None


def read_field(path: Path, key: str | None, table_options: TableOptions) -> ArrayFile:
    """Read an array file, and print the reader's notes to standard error."""
    from sklar.io.arrays import read_array

    file = read_array(path, key, **table_options)
    for note in file.notes:
        click.echo(f"{path}: {note}", err=True)
    return file


def is_table(path: Path) -> bool:
    """Return whether `path` has a table format, whose rows or columns are curves and not lines of an image."""
    from sklar.io.arrays.formats import SUFFIXES

    return str(path) == "-" or path.name.lower().endswith(SUFFIXES["csv"] + SUFFIXES["table"])


def is_series(file: ArrayFile) -> bool:
    """Return whether `file` is a NIfTI series of volumes or a GIFTI series of maps."""
    return (file.affine is not None and file.values.ndim > 3) or (
        file.gifti_metadata is not None and file.values.ndim > 1
    )


def resolve_image_axis(path: Path, file: ArrayFile, axis: int | None) -> int:
    """Return the axis that indexes the images of a stack: `axis`, or else the format's default."""
    values, labels = file.values, file.row_labels
    image_axis = 3 * (file.affine is not None) if axis is None else axis
    is_single_tiff = axis is None and values.ndim == 2 and path.suffix.lower() in (".tif", ".tiff")
    if is_single_tiff or values.ndim < 2 or not -values.ndim <= image_axis < values.ndim:
        raise ValueError(
            f"{path} is not a stack of images along axis {image_axis}: its shape is {values.shape}. "
            "Pass a stack or one file per image, each with its own --versus in a second group, or set --axis."
        )
    if axis is None and file.affine is not None and values.ndim > 4:
        raise ValueError(
            f"{path} has shape {values.shape}, with several non-spatial axes. Set --axis to the one that "
            "indexes its images."
        )
    if axis is not None or file.affine is not None or file.gifti_metadata is not None:
        return image_axis
    has_abscissa = (
        labels is not None
        and labels.dtype.kind in "iuf"
        and _ABSCISSA_NAME_PATTERN.fullmatch(str(labels.name))
    )
    if is_table(path) and (has_abscissa or values.shape[1] == 1):
        return 1
    if _is_smoother_along_first_axis(values):
        raise ValueError(
            f"{path} is much smoother along its first axis than its last, so the last may index its curves "
            "or images (in a table, the columns). Set --axis -1 or --axis 0."
        )
    return 0


def _is_smoother_along_first_axis(values: Array) -> bool:
    """Detect a transposed stack: independent images cannot be far more correlated than adjacent samples."""
    import numpy as np

    plane = values[:, *(length // 2 for length in values.shape[1:-1])].astype(float)
    plane = plane[:, np.isfinite(plane).all(axis=0)]
    if len(plane) < 8 or plane.shape[1] < 2:
        return False
    plane -= plane.mean(axis=0)
    return bool(np.mean(np.diff(plane, axis=0) ** 2) < 0.3 * np.mean(np.diff(plane, axis=1) ** 2))


def read_stack(
    paths: Sequence[Path], axis: int | None, key: str | None, table_options: TableOptions, is_vector: bool
) -> ArrayFile:
    """Read a stack from one file, or from several that each contain one image or a stack along `axis`."""
    import numpy as np

    from sklar.fields.inference.inputs import get_image_stack, validate_geometry

    files = [read_field(path, key, table_options) for path in paths]
    stacks = []
    for path, file in zip(paths, files, strict=True):
        validate_geometry(file, files[0], str(path))
        is_neuroimage = file.affine is not None or file.gifti_metadata is not None
        if axis is None and is_vector:
            stack = file.values if len(files) == 1 else file.values[None]
            stacks.append(get_image_stack(file, True) if is_neuroimage else stack)
        elif len(files) == 1 or axis is not None or is_series(file):
            stacks.append(np.moveaxis(file.values, resolve_image_axis(path, file, axis), 0))
        elif is_table(path) and min(file.values.shape) > 1:
            raise ValueError(
                f"{path} is one of several tables. To compare groups, pass the second with --versus; "
                "to pool their rows as curves, add --axis 0."
            )
        else:
            stacks.append((file.values.ravel() if is_table(path) else file.values)[None])
        if (shape := stacks[-1].shape[1:]) != stacks[0].shape[1:]:
            raise ValueError(
                f"The images of {path} have shape {shape}, but the first has {stacks[0].shape[1:]}."
            )
    return dataclasses.replace(files[0], values=np.concatenate(stacks) if len(stacks) > 1 else stacks[0])


def read_mask(path: Path | None, reference: ArrayFile, shape: tuple[int, ...]) -> Array | None:
    """Read the mask for fields of this shape. Axes of length 1, as in a table of one row, are ignored."""
    from sklar.fields.inference.inputs import validate_geometry

    if path is None:
        return None
    file = read_field(path, None, {})
    validate_geometry(file, reference, str(path))
    if file.values.squeeze().shape != tuple(length for length in shape if length != 1):
        raise ValueError(f"The mask {path} has shape {file.values.shape}, but the images have {shape}.")
    return file.values.reshape(shape)


def validate_plot_path(path: Path | None) -> None:
    """Reject a plot file with an unsupported suffix, before any computation."""
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"Cannot write {path}: the name of a plot must end in .png, .svg or .pdf.")


def write_plot(path: Path, plot_functions: Sequence[Callable[[Axes], object]]) -> None:
    """Call each function on its own axes, in one row, and save the figure."""

    def draw_row(figure: Figure) -> None:
        figure.set_size_inches(6.4 * len(plot_functions), 4.8)
        for number, plot in enumerate(plot_functions, 1):
            plot(figure.add_subplot(1, len(plot_functions), number))

    write_figure(path, draw_row)


def write_figure(path: Path, draw: Callable[[Figure], object]) -> None:
    """Call `draw` on an empty figure, and save it. No display is needed."""
    from matplotlib.figure import Figure

    from sklar.io.atomic import atomic_path

    draw(figure := Figure(layout="constrained"))
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
