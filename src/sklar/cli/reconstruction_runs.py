"""The steps of `sklar reconstruct` for each kind of measurement: reading, reconstructing and writing."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from sklar.numerics.types import FloatArray
    from sklar.results import Result
    from sklar.tomography.fan_beam import FanBeam
    from sklar.tomography.results import StackSummary
    from sklar.tomography.scan_io.reader import ScanReader

MIN_FLOAT32_PEAK, MAX_FLOAT32_PEAK = 1e-33, 1e38
SINOGRAM_OPTIONS = ("angles", "counts", "flats", "darks", "order")
FAN_OPTIONS = ("source_distance", "detector_distance", "detector")
AXES_BY_ORDER = {"sinograms": "(slice, view, bin)", "projections": "(view, slice, bin)"}


def _drop_unset(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def run_views(
    scan: Path, outputs: dict[str, Path], slice_index: int | None, model: Path | None, **options: Any
) -> Result:
    """Reconstruct from a sinogram or a stack of them, and write the result's attributes that `outputs` name."""
    from sklar.io.models import save
    from sklar.tomography import reconstruct_slices
    from sklar.tomography.scan_io.measurement_files import read_view_noise
    from sklar.tomography.scan_io.reader import ScanReader

    options["fan"] = _create_fan(*map(options.pop, FAN_OPTIONS))
    reader = ScanReader(scan, **{name: options.pop(name) for name in ("key", "table", *SINOGRAM_OPTIONS)})
    for note in reader.notes:
        click.echo(note, err=True)
    if order := reader.assumed_order:
        click.echo(f"Read the stack as {order} {AXES_BY_ORDER[order]}; --order changes that.", err=True)
    noise = read_view_noise(scan, options.pop("noise"), reader.shape)
    # Unlike the other options, center=None is a value: the middle of the detector.
    options = _drop_unset(options) | {"center": options["center"]}
    index = _select_slice(scan, reader.shape[0], slice_index, outputs, needs_one_slice=bool(model))
    if index is None:
        return _write_stack(reader, outputs["image"], options | {"noise": noise})
    noise = noise[index] if noise is not None and noise.ndim else noise
    [result] = reconstruct_slices(reader[index], reader.angles, noise=noise, **options)
    if model and result.model is None:
        raise ValueError(f"{result.method} fits no model to save: set --method mixture or --method copula.")
    _write_maps(result, outputs)
    if model:
        save(result.model, model)
    return result


def run_chords(
    scan: Path,
    outputs: dict[str, Path],
    slice_index: int | None,
    key: str | None,
    table: dict[str, Any],
    **options: Any,
) -> Result:
    """Reconstruct from the signals of chords, and write the result's attributes that `outputs` name."""
    import numpy as np

    from sklar.tomography import reconstruct_chords
    from sklar.tomography.scan_io.measurement_files import read_chord_arguments

    arguments = read_chord_arguments(scan, key, table, _drop_unset(options))
    frames = np.atleast_2d(arguments["signals"])
    if (index := _select_slice(scan, len(frames), slice_index, outputs)) is not None:
        arguments["signals"] = frames[index]
        if np.ndim(arguments.get("noise", 0)) == 2:
            arguments["noise"] = np.broadcast_to(arguments["noise"], frames.shape)[index]
    result = reconstruct_chords(**arguments)
    _write_maps(result, outputs)
    return result


def run_beam(
    scan: Path, outputs: dict[str, Path], key: str | None, table: dict[str, Any], **options: Any
) -> Result:
    """Reconstruct from beam profiles, and write the result's attributes that `outputs` name."""
    from sklar.tomography import reconstruct_phase_space
    from sklar.tomography.scan_io.measurement_files import read_beam_arguments

    _select_slice(scan, 1, None, outputs)
    result = reconstruct_phase_space(**read_beam_arguments(scan, key, table, _drop_unset(options)))
    _write_maps(result, outputs)
    return result


def _select_slice(
    scan: Path, slice_count: int, index: int | None, outputs: dict[str, Path], needs_one_slice: bool = False
) -> int | None:
    """Return the slice to reconstruct, or None for all of them, after checking that `outputs` can hold that."""
    from sklar.io.arrays import validate_output_format

    is_stack = index is None and slice_count > 1
    if is_stack and (needs_one_slice or len(outputs) > 1 or outputs["image"].suffix.lower() == ".png"):
        raise ValueError(
            f"{scan} has {slice_count} slices or frames: for a PNG, --model, --stderr or --undetermined, set --slice."
        )
    if (index or 0) >= slice_count:
        raise ValueError(f"--slice must be at most {slice_count - 1}, the last slice of {scan}.")
    for path in outputs.values():
        validate_output_format(path, 2 + is_stack)
    return None if is_stack else index or 0


def _write_maps(result: Result, outputs: dict[str, Path]) -> None:
    """Write the attributes of `result` that `outputs` name. Nothing is written unless all can be computed."""
    from sklar.io.arrays import write_array

    maps = {name: getattr(result, name) for name in outputs}
    _check_float32_range(float(abs(maps["image"]).max()))
    for name, path in outputs.items():
        write_array(path, maps[name].astype("float32"))


def _check_float32_range(peak_value: float) -> None:
    """Reject an image that would underflow or overflow in single precision."""
    if peak_value and not MIN_FLOAT32_PEAK < peak_value < MAX_FLOAT32_PEAK:
        raise ValueError(
            f"The image's peak is {peak_value:.3g}, outside the range of single precision: use another unit for "
            "the scan or for --pixel-size."
        )


def _write_stack(reader: ScanReader, output: Path, options: dict[str, Any]) -> StackSummary:
    """Stream the reconstructed slices to `output`, and keep only what the summary needs."""
    from sklar.io.arrays import write_slices
    from sklar.tomography import reconstruct_slices
    from sklar.tomography.results import StackSummary

    (slice_count, _, bin_count), method_counts, middle_results = reader.shape, Counter[str](), []
    results = reconstruct_slices(reader, reader.angles, **options)

    def generate_images() -> Iterator[FloatArray]:
        peak_value = 0.0
        for index, result in enumerate(results):
            peak_value = max(peak_value, float(abs(result.image).max()))
            # Single slices may be nearly zero, so underflow is checked only for the whole stack.
            if peak_value >= MAX_FLOAT32_PEAK or index == slice_count - 1:
                _check_float32_range(peak_value)
            method_counts[result.method] += 1
            if index == slice_count // 2:
                middle_results.append(result)
            yield result.image

    side = options.get("shape", bin_count)
    write_slices(output, generate_images(), (slice_count, side, side))
    return StackSummary(method_counts, middle_results[0])


def _create_fan(
    source_distance: float | None, detector_distance: float | None, detector: Any
) -> FanBeam | None:
    from sklar.tomography.fan_beam import FanBeam

    if source_distance is None and detector_distance is None and detector is None:
        return None
    if source_distance is None or detector_distance is None:
        raise click.UsageError("A fan beam needs both --source-distance and --detector-distance.")
    return FanBeam(source_distance, detector_distance, detector or "flat")
