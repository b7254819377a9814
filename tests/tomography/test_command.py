import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from click.testing import CliRunner
from numpy.testing import assert_allclose
from PIL import Image

import sklar
from sklar.cli import main
from sklar.tomography import METHODS, phantoms, reconstruct, reconstruct_chords
from tests.tomography import test_chords, test_phase_space

DEGREES = np.arange(0, 180, 4.0)
SINOGRAM = phantoms.shepp_logan(32).sinogram(np.deg2rad(DEGREES), bins=40) / 10
IMAGE = reconstruct(SINOGRAM, np.deg2rad(DEGREES), "fbp").image
PROFILES = phantoms.gaussians(1, 32).sinogram(np.deg2rad([0, 45, 90])).round(6)


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(arguments, expect_success=True):
    result = CliRunner().invoke(main, ["reconstruct", *arguments.split()], catch_exceptions=False)
    assert (result.exit_code == 0) == expect_success, result.output
    return result


def test_help_lists_every_method():
    text = "".join(run_command("--help").output.split())
    assert all(method in text for method in METHODS)


@pytest.mark.parametrize("angles", ["0:180", "0..176", "0:180:4", "angles.txt"])
def test_angle_formats_are_equivalent(angles):
    np.save("scan.npy", SINOGRAM)
    np.savetxt("angles.txt", DEGREES)
    report = json.loads(run_command(f"scan.npy --angles {angles} --method fbp -o out.tif --json").stdout)
    assert (report["method"], report["center"]) == ("fbp", 19.5)
    assert_allclose(tifffile.imread("out.tif"), IMAGE, atol=1e-6)


@pytest.mark.parametrize(
    "angles", [{"angles_deg": DEGREES}, {"angles": DEGREES}, {"theta": np.deg2rad(DEGREES)}]
)
def test_angles_are_read_from_archive(angles):
    np.savez("scan.npz", sinogram=SINOGRAM, **angles)
    run_command("scan.npz --method fbp -o out.npy")
    assert_allclose(np.load("out.npy"), IMAGE, atol=1e-6)


def test_data_exchange_stack_is_reconstructed():
    gain = np.random.default_rng(0).uniform(900, 1100, (3, 40))
    with pytest.importorskip("h5py").File("scan.h5", "w") as file:
        file["exchange/data"] = 7 + gain * np.exp(-SINOGRAM[:, None] * np.array([[1], [2], [3]]))
        file["exchange/data_white"], file["exchange/data_dark"] = [gain + 6, gain + 8], np.full((4, 3, 40), 7)
        file["exchange/theta"] = DEGREES
    assert "3 slices" in run_command("scan.h5 --method fbp -o out.tif").stdout
    assert_allclose(tifffile.imread("out.tif"), [IMAGE, 2 * IMAGE, 3 * IMAGE], atol=1e-5)
    run_command("scan.h5 --slice 2 -o out.png")
    with Image.open("out.png") as image:
        assert image.size == (40, 40)
    assert "--slice" in run_command("scan.h5 -o all.png", expect_success=False).output


@pytest.mark.parametrize(
    ("axis", "options"), [(0, "0:180"), (0, "0:180:4"), (1, "0:180:4"), (1, "0:180 --order projections")]
)
def test_stack_is_read_in_either_axis_order(axis, options):
    tifffile.imwrite("scan.tif", np.stack([SINOGRAM, 2 * SINOGRAM], axis), photometric="minisblack")
    run_command(f"scan.tif --method fbp -o out.npy --angles {options}")
    assert_allclose(np.load("out.npy"), [IMAGE, 2 * IMAGE], atol=1e-5)


def test_open_beam_is_estimated_without_flats():
    np.save("scan.npy", 5000 * np.exp(-SINOGRAM))
    run_command("scan.npy --counts --angles 0:180 --method fbp -o out.npy")
    assert_allclose(np.load("out.npy"), IMAGE, atol=1e-5)


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        ("", PROFILES, "--angles 0,45,90"),
        ("", PROFILES.T, "--angles 0,45,90"),
        ("0,45,90", PROFILES.T, "--angles 0,45,90"),
        ("", np.c_[[0, 45, 90], PROFILES], "--angles 0,45,90"),
        ("horizontal,diagonal,vertical", PROFILES.T, "--angles 0,45,90"),
        ("0 deg,45 deg,90 deg", PROFILES.T, ""),
        ("position,0,45,90", np.c_[np.arange(32), PROFILES.T][::-1], ""),
        ("x_mm,0 deg,45 deg,90 deg", np.c_[np.arange(32) / 4, PROFILES.T], ""),
        ("position,a,b,c", np.c_[np.arange(32), PROFILES.T], "--angles 0..90"),
        ("angle," + ",".join(f"b{i}" for i in range(32)), np.c_[[0, 45, 90], PROFILES], ""),
    ],
)
def test_profile_table_layout_is_detected(header, rows, options):
    np.savetxt("beam.csv", rows, fmt="%.8g", delimiter=",", header=header, comments="")
    run_command(f"beam.csv --method mbp -o out.npy {options}")
    assert_allclose(
        np.load("out.npy"), reconstruct(PROFILES, np.deg2rad([0, 45, 90]), "mbp").image, atol=1e-5
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b,angle\n1,2,0\n2,1,90", "must be its first"), ("angle,a,b\n0,1,2\n90,inf,1", "[1, 0]")],
)
def test_table_error_reports_location(text, message, tmp_path):
    (tmp_path / "beam.csv").write_text(text)
    assert message in run_command("beam.csv --angles 0,90 -o out.npy", expect_success=False).output


def test_model_and_undetermined_map_are_saved():
    np.save("beam.npy", PROFILES)
    run_command(
        "beam.npy --angles 0,45,90 --method mixture -o out.npy --model beam.json --undetermined map.npy"
    )
    assert_allclose(sklar.load("beam.json").means, phantoms.gaussians(1, 32).model.means, atol=0.02)
    assert np.load("map.npy").shape == (32, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.npy", "--angles"),
        ("-o out.npy --angles 0,45", "2 angles"),
        ("-o out.npy --angles 0,0.785,1.571", "radians"),
        ("-o out.npy --angles north", "0:180"),
        ("-o beam.npy --angles 0,45,90", "overwrite"),
        ("-o out.jpg --angles 0,45,90", ".png"),
        ("-o out.npy --angles 0,45,90 --method fbp --model m.json", "no model"),
        ("-o out.npy --angles 0,45,90 --slice 1", "at most 0"),
    ],
)
def test_invalid_options_fail_without_writing_output(options, message, tmp_path):
    np.save("beam.npy", PROFILES)
    assert message in run_command(f"beam.npy {options}", expect_success=False).output
    assert [path.name for path in tmp_path.iterdir()] == ["beam.npy"]


@pytest.mark.parametrize("scale", [1e-60, 1e60])
@pytest.mark.parametrize("scan", [SINOGRAM, [SINOGRAM] * 2], ids=["slice", "stack"])
def test_image_outside_float32_range_is_rejected(scan, scale, tmp_path):
    np.save("scan.npy", np.multiply(scan, scale))
    assert (
        "single precision" in run_command("scan.npy --angles 0:180 -o out.npy", expect_success=False).output
    )
    assert not (tmp_path / "out.npy").exists()


def test_underflow_in_some_slices_is_accepted():
    np.save("scan.npy", [SINOGRAM * 1e-60, SINOGRAM, SINOGRAM * 1e-60])
    run_command("scan.npy --angles 0:180 --method fbp -o out.npy")
    assert_allclose(np.load("out.npy"), [0 * IMAGE, IMAGE, 0 * IMAGE], atol=1e-6)


def test_empty_cells_and_noise_file_are_read():
    noise, views = np.linspace(1e-4, 1e-3, PROFILES.size).reshape(3, -1), PROFILES.copy()
    views[1, 14] = np.nan
    pd.DataFrame(views.T, columns=["0 deg", "45 deg", "90 deg"]).to_csv("beam.csv", index=False)
    np.savetxt("noise.csv", noise.T, delimiter=",")
    run_command("beam.csv --noise noise.csv --method sirt -o out.npy --stderr stderr.npy")
    expected = reconstruct(views, np.deg2rad([0, 45, 90]), "sirt", noise=noise)
    assert_allclose(np.load("out.npy"), expected.image, atol=1e-6)
    assert_allclose(np.load("stderr.npy"), expected.stderr, atol=1e-6)


def test_chords_are_read_from_archive_or_tables():
    frames = np.outer([1, 2], test_chords.SIGNALS)
    arrays = {"chords": test_chords.CHORDS, "gains": test_chords.GAINS}
    expected = reconstruct_chords(frames, **arrays, method="mlem", boundary=100, shape=16, noise=1).image
    np.savez("shot.npz", signals=frames, **arrays)
    pd.DataFrame(frames, pd.Index([0.1, 0.2], name="time")).add_prefix("chord ").to_csv("signals.csv")
    pd.DataFrame(arrays["chords"], columns=["x0", "y0", "x1", "y1"]).to_csv("chords.csv", index=False)
    np.savetxt("gains.txt", arrays["gains"])
    options = "--boundary 100 --size 16 --noise 1 --method mlem -o out.npy"
    run_command(f"shot.npz {options}")
    assert_allclose(np.load("out.npy"), expected, atol=1e-5)
    run_command(f"signals.csv --chords chords.csv --gains gains.txt --slice 1 {options}")
    assert_allclose(np.load("out.npy"), expected[1], atol=1e-5)
    assert (
        "--center does not apply"
        in run_command(f"shot.npz --center 3 {options}", expect_success=False).output
    )


@pytest.mark.slow
def test_beam_profiles_are_read_from_archive_or_tables():
    profiles, positions, matrices = (
        test_phase_space.PROFILES,
        test_phase_space.POSITIONS,
        test_phase_space.MATRICES,
    )
    np.savez("beam.npz", profiles=profiles, positions=positions, transfer_matrices=matrices)
    columns = {
        "profile": np.repeat(list("dcba"), 30),
        "position": np.ravel(positions),
        "value": np.ravel(profiles),
    }
    pd.DataFrame(columns).to_csv("wires.csv", index=False)
    np.savetxt("optics.csv", matrices.reshape(4, 4), delimiter=",")
    for source in ("beam.npz", "wires.csv --transfer-matrices optics.csv"):
        output = run_command(
            f"{source} --bin-widths 0 --method mixture --components 1 --size 16 -o out.png --json"
        ).stdout
        assert json.loads(output)["emittance"] == pytest.approx(test_phase_space.EMITTANCE, rel=0.03)
