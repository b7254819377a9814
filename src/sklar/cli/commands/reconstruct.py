"""`sklar reconstruct`: read a scan file, and write its reconstruction."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from sklar.cli.options import (
    INPUT_PATH,
    OUTPUT_PATH,
    json_option,
    print_result,
    scheduler_option,
    validate_output_paths,
)
from sklar.cli.reconstruction_runs import (
    AXES_BY_ORDER,
    FAN_OPTIONS,
    SINOGRAM_OPTIONS,
    run_beam,
    run_chords,
    run_views,
)
from sklar.cli.table_options import table_options

#: The options that apply to only one kind of measurement.
OPTIONS_BY_KIND = {
    "views": (*SINOGRAM_OPTIONS, *FAN_OPTIONS, "center", "pixel_size", "model", "undetermined"),
    "chords": ("chords", "matrix", "gains", "boundary", "extent"),
    "beam": ("transfer_matrices", "positions", "bin_widths"),
}
RUNS_BY_KIND: dict[str, Callable[..., Any]] = {"views": run_views, "chords": run_chords, "beam": run_beam}
KIND_LABELS = {"views": "a sinogram", "chords": "chords", "beam": "beam profiles"}
FILE_OPTIONS = (
    "angles",
    "flats",
    "darks",
    "copula",
    "noise",
    *OPTIONS_BY_KIND["chords"],
    *OPTIONS_BY_KIND["beam"],
)


def _parse_center(_: click.Context, __: click.Parameter, text: str) -> float | str | None:
    if text in ("auto", "middle"):
        return None if text == "middle" else text
    try:
        return float(text)
    except ValueError:
        raise click.BadParameter(f"expected auto, middle or a bin index, not {text!r}.") from None


def _parse_corrections(_: click.Context, __: click.Parameter, text: str | None) -> bool | list[str]:
    return text != "none" if text in (None, "all", "none") else str(text).replace(",", " ").split()


@click.command()
@click.argument("scan", type=INPUT_PATH)
@click.option("-o", "--output", type=OUTPUT_PATH, required=True, help="The image: .tif, .npy or .png.")
@click.option(
    "--angles",
    metavar="DEGREES",
    help="0,45,90; or evenly spaced, 0:180 (end left out), 0..360 (end included) or 0:180:2; or a file. "
    "By default, those in SCAN.",
)
@click.option(
    "--method",
    default="auto",
    metavar="NAME",
    help="auto (the default), fbp, tv, smooth, sirt, mlem, maxent, mixture, copula, elliptical, log-smooth, "
    "min-norm, bp, mbp or mfbp.",
)
@click.option(
    "--center", default="auto", metavar="BIN", callback=_parse_center, help="The axis: auto, middle or a bin."
)
@click.option("--key", metavar="NAME", help="The array that holds the views, in an NPZ or HDF5 file.")
@click.option(
    "--counts/--no-counts",
    default=None,
    help="Whether SCAN holds transmitted counts, whose logarithm is taken. By default this is recognised.",
)
@click.option("--flats", type=INPUT_PATH, help="Frames of the open beam.")
@click.option("--darks", type=INPUT_PATH, help="Frames without a beam.")
@click.option(
    "--order",
    type=click.Choice(list(AXES_BY_ORDER)),
    help="What a stack's first axis indexes, if the number of angles does not determine it.",
)
@click.option("--slice", "slice_index", type=click.IntRange(0), help="Only this slice or frame, from 0.")
@click.option("--size", type=int, help="The image's side. For views, by default the number of bins.")
@click.option("--pixel-size", type=float, default=1.0, help="The width of a bin and of a pixel.")
@click.option("--source-distance", type=float, help="For a fan beam: from the source to the axis.")
@click.option("--detector-distance", type=float, help="For a fan beam: from the source to the detector.")
@click.option("--detector", type=click.Choice(["flat", "curved"]), help="For a fan beam. By default flat.")
@click.option(
    "--corrections",
    metavar="NAMES",
    callback=_parse_corrections,
    help="The faults to correct if the data show them: all (the default), none, or a list of blocked-views, "
    "rings, background, gain, offset, noise-correlation and, for beam profiles, magnification.",
)
@click.option(
    "--chords", metavar="FILE", help="Lines of sight, as rows x0, y0, x1, y1. SCAN holds their signals."
)
@click.option("--matrix", metavar="FILE", help="A geometry matrix, instead of --chords.")
@click.option("--gains", metavar="FILE", help="For chords: the factor from each integral to its signal.")
@click.option(
    "--boundary", metavar="RADIUS|FILE", help="For chords: a circle, a polygon or a mask of pixels."
)
@click.option("--extent", metavar="L,R,B,T", help="For chords: the image's left, right, bottom and top.")
@click.option(
    "--transfer-matrices",
    metavar="FILE",
    help="Rows R11, R12, R21, R22. SCAN holds beam profiles, in the columns profile, position and value.",
)
@click.option("--positions", metavar="FILE", help="For beam profiles in rows: the position of each value.")
@click.option("--bin-widths", metavar="WIDTHS", help="For beam profiles: the length that a value averages.")
@click.option(
    "--noise", metavar="NUMBER|FILE", help="The standard deviation of all values or of each, if known."
)
@click.option("--filter", metavar="NAME", help="For fbp: ramp, shepp-logan, cosine, hamming or hann.")
@click.option("--cutoff", type=float, help="For fbp: the fraction of the frequencies to keep.")
@click.option("--iterations", type=int, help="For the iterative methods.")
@click.option("--weight", type=float, help="For tv and smooth: the strength of the penalty, about 1.")
@click.option("--components", type=int, help="For mixture: the number of Gaussians.")
@click.option("--copula", type=INPUT_PATH, help="For copula: a saved copula, whose parameters stay fixed.")
@click.option("--model", type=OUTPUT_PATH, help="Save the fitted mixture or copula model here.")
@click.option("--undetermined", type=OUTPUT_PATH, help="Write the map of what the views leave undetermined.")
@click.option("--stderr", type=OUTPUT_PATH, help="Write the standard error of each pixel.")
@table_options
@scheduler_option
@json_option
def reconstruct(scan: Path, output: Path, stderr: Path | None, as_json: bool, **options: Any) -> None:
    """Reconstruct an image, or a stack of them, from views, chords or beam profiles.

    SCAN is NPY, NPZ, TIFF, Data Exchange HDF5, or a table with a profile in each row or column. Empty cells and NaN
    are excluded.

    \b
    Examples:
      sklar reconstruct profiles.csv --angles 0,45,90 -o beam.png
      sklar reconstruct scan.h5 -o volume.tif
      sklar reconstruct counts.tif --counts --angles 0..360 -o slice.npy
      sklar reconstruct signals.csv --chords chords.csv --boundary 100 -o frames.npy
      sklar reconstruct wires.csv --transfer-matrices optics.csv -o phase_space.png
    """  # noqa: D301 (click reads the backspace as "do not rewrap")
    from sklar.io.models import load
    from sklar.tomography.scan_io.measurement_files import detect_measurement_kind

    inputs = [scan, *(Path(options[name]) for name in FILE_OPTIONS if options[name])]
    validate_output_paths([output, stderr, options["model"], options["undetermined"]], inputs)
    kind = detect_measurement_kind(scan, options)
    _remove_inapplicable_options(options, kind)
    options["shape"] = options.pop("size")
    options["copula"] = options["copula"] and load(options["copula"])
    outputs = {"image": output, "stderr": stderr, "undetermined": options.pop("undetermined", None)}
    print_result(
        RUNS_BY_KIND[kind](scan, {name: path for name, path in outputs.items() if path}, **options), as_json
    )


def _remove_inapplicable_options(options: dict[str, Any], kind: str) -> None:
    """Remove the options of other kinds of measurement, and raise if the user set one."""
    names = [name for other, names in OPTIONS_BY_KIND.items() if other != kind for name in names]
    for name in [*names, "slice_index"] if kind == "beam" else names:
        if click.get_current_context().get_parameter_source(name) != click.core.ParameterSource.DEFAULT:
            flag = name.removesuffix("_index").replace("_", "-")
            raise ValueError(f"--{flag} does not apply to {KIND_LABELS[kind]}.")
        del options[name]
