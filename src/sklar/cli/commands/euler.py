"""`sklar euler`: the Euler curve of a field, and the identification of its model."""

import dataclasses
from functools import partial
from pathlib import Path

import click

from sklar.cli import field_files
from sklar.cli.options import (
    INPUT_PATH,
    OUTPUT_PATH,
    json_option,
    print_result,
    scheduler_option,
    validate_output_paths,
)
from sklar.cli.table_options import table_options

_MIN_PLOT_LEVEL_COUNT = 200


@click.command()
@click.argument("path", metavar="FILE", type=INPUT_PATH)
@field_files.mask_option
@click.option(
    "--steps", default=21, show_default=True, type=click.IntRange(2, 10**6), help="The number of levels."
)
@click.option(
    "--levels",
    metavar="U,U,...",
    callback=field_files.parse_numbers,
    help="Explicit levels, instead of --steps.",
)
@click.option("--measures", is_flag=True, help="Add the volume, the surface area and the other curvatures.")
@click.option(
    "--spacing",
    metavar="H[,H,H]",
    callback=field_files.parse_numbers,
    help="The distance between samples. [default: 1, or the NIfTI file's]",
)
@click.option("--gaussianise", is_flag=True, help="Replace the values by their normal scores first.")
@click.option("--identify", is_flag=True, help="Rank Gaussian, chi-square and t models of the field.")
@click.option(
    "--stack/--single",
    "is_stack",
    default=None,
    help="Whether FILE contains several fields, whose curves are averaged. [default: tables and 4-D NIfTI do]",
)
@click.option("--level", type=float, help="The level of the excursion set that is written and plotted.")
@click.option(
    "-o", "--output", type=OUTPUT_PATH, help="Write the values at or above --level, and zero elsewhere."
)
@click.option("--curve", type=OUTPUT_PATH, help="Write the table of the curve to this CSV file.")
@field_files.plot_option
@field_files.axis_option
@field_files.key_option
@click.option("--seed", default=0, show_default=True, type=click.IntRange(0), help="Seed for --identify.")
@scheduler_option
@json_option
@table_options
def euler(
    path: Path,
    *,
    mask: Path | None,
    steps: int,
    levels: list[float] | None,
    measures: bool,
    spacing: list[float] | None,
    gaussianise: bool,
    identify: bool,
    is_stack: bool | None,
    level: float | None,
    output: Path | None,
    curve: Path | None,
    plot: Path | None,
    axis: int | None,
    key: str | None,
    seed: int,
    as_json: bool,
    table: field_files.TableOptions,
) -> None:
    """Compute the Euler characteristic of a field's excursion set at each level.

    FILE is NPY, NIfTI or TIFF of any dimension, or a table with a curve in each row (in each column, if the
    first is named time). Samples connect through faces: 4 neighbours in an image, 6 in a volume. The output
    includes the expected curve of a Gaussian field with the same mean, variance and smoothness.

    \b
    Examples:
      sklar euler density.npy --identify --plot curve.png
      sklar euler scan.nii.gz --measures --level 2.5 -o above.nii.gz
    """  # noqa: D301 (click needs the \b character)
    if output and level is None:
        raise click.UsageError("--output needs --level. To write the curve, use --curve.")
    validate_output_paths([output, curve, plot], [path, mask])
    field_files.validate_plot_path(plot)

    import numpy as np

    from sklar import fields
    from sklar.io.arrays import validate_output_format, write_array

    source = field_files.read_field(path, key, table)
    if source.gifti_metadata is not None:
        raise ValueError(
            f"{path} lies on a mesh, but this command needs a grid. Use fields.euler_curve(mesh=)."
        )
    if is_stack is None:
        is_stack = axis is not None or field_files.is_table(path) or field_files.is_series(source)
    axis = field_files.resolve_image_axis(path, source, axis) if is_stack else None
    stack = source.values[None] if axis is None else np.moveaxis(source.values, axis, 0)
    region = field_files.read_mask(mask, source, stack.shape[1:])
    stack_region = None if region is None else np.broadcast_to(region, stack.shape)
    if identify and len(stack) > 1:
        raise ValueError(
            f"--identify takes one field, but {path} contains {len(stack)}. To read it as one field, add --single."
        )
    if output:
        validate_output_format(output, source.values.ndim)
    if gaussianise:
        stack = fields.gaussianise(stack, stack_region)
    spacing = spacing or [*(source.spacing or ()), *[1.0] * stack.ndim][: stack.ndim - 1]

    compute_summary = partial(fields.euler_summary, stack, mask=region, stack=True, spacing=spacing)
    summary = compute_summary(levels or steps, measures=measures)
    identification = fields.identify(stack[0], mask=region, rng=seed) if identify else None
    if output and level is not None:
        thresholded = np.where(fields.excursion_set(stack, level, stack_region), stack, 0)
        write_array(
            output, thresholded[0] if axis is None else np.moveaxis(thresholded, 0, axis), like=source
        )
    if curve:
        from sklar.io.tables import write_table

        write_table(summary.tables()[0].to_frame(), curve)
    if plot:
        plotted = (
            summary if levels or steps >= _MIN_PLOT_LEVEL_COUNT else compute_summary(_MIN_PLOT_LEVEL_COUNT)
        )
        panels = [] if level is None else [lambda ax: fields.plot_excursion(stack[0], level, region, ax=ax)]
        field_files.write_plot(
            plot, [*panels, plotted.plot, *([identification.plot] if identification else [])]
        )
    print_result(dataclasses.replace(summary, identification=identification), as_json)
