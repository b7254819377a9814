import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from sklar import fields
from sklar.cli import main

nibabel, tifffile = pytest.importorskip("nibabel"), pytest.importorskip("tifffile")
AFFINE = np.array([[-2, 0, 0, 30], [0, 2, 0, -40], [0, 0, 3, 5], [0, 0, 0, 1.0]])


@pytest.fixture(autouse=True)
def _change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def volumes():
    values = fields.simulate((10, 12, 9), fwhm=4, n=12, rng=0)
    values[:, 3:6, 4:7, 2:5] += 4
    return values.astype(np.float32)


def run_command(command):
    result = CliRunner().invoke(main, [*command.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def save_nifti(name, values, affine=AFFINE):
    nibabel.save(nibabel.Nifti1Image(values, affine), name)


def test_nifti_output_preserves_affine(volumes):
    save_nifti("all.nii.gz", np.moveaxis(volumes, 0, -1))
    report, findings = (
        run_command("threshold all.nii.gz -o out.nii --plot out.png"),
        fields.one_sample(volumes),
    )
    written, first_peak_row = nibabel.load("out.nii"), report["tables"][1]["rows"][0]
    assert written.affine == pytest.approx(AFFINE)
    assert written.get_fdata() == pytest.approx(findings.thresholded, rel=1e-6)
    assert [first_peak_row[axis] for axis in "xyz"] == pytest.approx(
        (AFFINE @ [*findings.clusters[0].peak.location, 1])[:3]
    )


def test_threshold_is_independent_of_file_format(volumes):
    np.save("all.npy", volumes)
    tifffile.imwrite("all.tif", volumes, photometric="minisblack")
    for index, volume in enumerate(volumes):
        save_nifti(f"{index}.nii", volume)
    expected = fields.one_sample(volumes).threshold
    for names in ["all.npy", "all.tif", " ".join(f"{index}.nii" for index in range(12))]:
        assert run_command(f"threshold {names}")["threshold"] == pytest.approx(expected)


def test_curves_are_read_from_rows_or_columns():
    a, b = fields.simulate(50, fwhm=8, n=20, rng=0).reshape(2, 10, 50)
    np.savetxt("a.csv", a, delimiter=",")
    pd.DataFrame(b.T).add_prefix("s").rename_axis("Time (ms)").to_csv("b.csv", sep=";", decimal=",")
    np.savetxt("design.csv", np.c_[np.ones(10), np.arange(10)], delimiter=",")
    for options, findings in {
        "--versus b.csv": fields.two_sample(a, b),
        "--versus b.csv --equal-variance": fields.two_sample(a, b, equal_variance=True),
        "--versus b.csv --paired --two-sided --plot t.svg": fields.paired(a, b, two_sided=True),
        "--design design.csv --contrast 0,1": fields.linear_model(
            a, np.c_[np.ones(10), np.arange(10)], [0, 1]
        ),
    }.items():
        assert run_command(f"threshold a.csv {options} --statistic t.npy")["threshold"] == pytest.approx(
            findings.threshold
        )
        assert np.load("t.npy") == pytest.approx(findings.statistic)
    rows = run_command("euler b.csv --levels 0,1")["tables"][0]["rows"]
    assert [row["EC"] for row in rows] == pytest.approx(
        np.mean([fields.euler_curve(c, [0, 1]) for c in b], axis=0)
    )


def test_fwhm_of_nifti_map_is_in_millimetres(volumes):
    save_nifti("t.nii", volumes[0])
    expected = fields.threshold_map(volumes[0], fields.T(30), fwhm=[6, 6, 4]).threshold
    assert run_command("threshold t.nii --field t:30 --fwhm 12")["threshold"] == pytest.approx(expected)


def test_euler_writes_curve_and_excursion_set(volumes):
    save_nifti("one.nii", volumes[0])
    run_command(
        "euler one.nii --levels=-99,0.5 --measures --level 0.5 -o set.nii --curve curve.csv --plot set.png"
    )
    curve = pd.read_csv("curve.csv")
    assert curve["EC"].tolist() == fields.euler_curve(volumes[0], [-99, 0.5]).tolist()
    assert curve["volume"][0] == pytest.approx(18 * 22 * 24)
    assert np.array_equal(nibabel.load("set.nii").get_fdata() != 0, volumes[0] >= 0.5)
    assert nibabel.load("set.nii").affine == pytest.approx(AFFINE)


@pytest.mark.slow
def test_euler_identifies_model_and_accepts_constant_field():
    np.save("chi.npy", fields.Chi2(2).simulate((90, 90), fwhm=7, rng=0))
    np.save("flat.npy", np.ones((3, 3)))
    assert (
        run_command("euler chi.npy --gaussianise --identify")["tables"][1]["rows"][0]["model"] == "Chi2(k=2)"
    )
    assert run_command("euler flat.npy --levels 1")["tables"][0]["rows"] == [{"level": 1, "EC": 1}]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("threshold one.nii", "not a stack"),
        ("threshold one.tif", "not a stack"),
        ("threshold columns.csv", "--axis -1"),
        ("threshold all.npy -o all.npy", "would overwrite"),
        ("threshold all.npy --paired", "needs --versus"),
        ("threshold all.npy --equal-variance", "--equal-variance needs --versus"),
        ("threshold all.npy --versus all.npy --paired --equal-variance", "mutually exclusive"),
        ("threshold all.npy --plot x.doc", ".png"),
        ("threshold one.nii moved.nii", "different affine"),
        ("threshold all.npy --mask all.npy", "has shape"),
        ("threshold one.nii --field t --fwhm 8", "such as t:19"),
        ("euler one.nii -o x.nii", "needs --level"),
    ],
)
def test_invalid_arguments_report_error(command, message, volumes):
    np.save("all.npy", volumes)
    save_nifti("one.nii", volumes[0])
    tifffile.imwrite("one.tif", volumes[0, 0])
    np.savetxt("columns.csv", fields.simulate(101, fwhm=9, n=10, rng=0).T, delimiter=",")
    save_nifti("moved.nii", volumes[1], np.eye(4))
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code != 0
    assert message in result.output


def test_zero_background_of_map_is_not_searched(volumes):
    save_nifti("z.nii", np.pad(volumes[0], 3))
    expected = fields.threshold_map(volumes[0], fields.Gaussian(), fwhm=[4, 4, 8 / 3]).threshold
    assert run_command("threshold z.nii --field z --fwhm 8")["threshold"] == pytest.approx(expected)


@pytest.mark.parametrize("angle", [0, 0.5])
def test_nifti_spacing_comes_from_affine(angle):
    rotation = np.eye(4)
    rotation[1:3, 1:3] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    image = nibabel.Nifti1Image(np.random.default_rng(0).standard_normal((24, 24, 24)), None)
    image.set_sform(rotation @ AFFINE, "mni")
    image.header.set_zooms((1, 1, 1))
    image.to_filename("z.nii")
    assert nibabel.load("z.nii").header.get_zooms() == (1, 1, 1)
    report = run_command("threshold z.nii --field z --fwhm 8 -o out.nii")
    assert report["threshold"] == pytest.approx(4.271, abs=5e-4)
    assert nibabel.load("out.nii").affine == pytest.approx(rotation @ AFFINE, abs=1e-6)


def test_nifti_placeholder_axes_are_removed(volumes):
    volumes = volumes[:6]
    save_nifti("all.nii.gz", np.moveaxis(volumes, 0, -1)[:, :, :, None])
    save_nifti("one.nii", volumes[0][..., None])
    run_command("threshold all.nii.gz --mask one.nii --statistic t.nii")
    assert nibabel.load("t.nii").get_fdata() == pytest.approx(fields.one_sample(volumes).statistic, rel=1e-6)
    expected = fields.threshold_map(volumes[0], fields.T(30), fwhm=[6, 6, 4]).threshold
    assert run_command("threshold one.nii --field t:30 --fwhm 12")["threshold"] == pytest.approx(expected)
    (row,) = run_command("euler all.nii.gz --levels 1")["tables"][0]["rows"]
    assert row["EC"] == pytest.approx(np.mean([fields.euler_curve(volume, [1]) for volume in volumes]))


def test_nifti_with_two_non_spatial_axes_needs_axis_option():
    save_nifti("vectors.nii", np.ones((3, 3, 3, 8, 2)))
    result = CliRunner().invoke(main, ["threshold", "vectors.nii"], catch_exceptions=False)
    assert result.exit_code != 0
    assert "Set --axis" in result.output


@pytest.mark.parametrize("shape", [(40_000, 1, 1), (1, 40_000, 1)])
def test_long_axis_is_written_as_nifti2(shape):
    values = np.random.default_rng(0).standard_normal(shape)
    nibabel.save(nibabel.Nifti2Image(values, AFFINE), "z.nii")
    np.save("z.npy", values)
    for name, affine in [("z.nii", AFFINE), ("z.npy", np.eye(4))]:
        run_command(f"euler {name} --levels 0 --level -99 -o out.nii")
        written = nibabel.load("out.nii")
        assert isinstance(written, nibabel.Nifti2Image)
        assert np.array_equal(written.get_fdata(), values)
        assert np.array_equal(written.affine, affine)


def test_contrast_matches_numeric_levels_by_value():
    np.save("curves.npy", fields.simulate(30, fwhm=8, n=12, rng=0))
    pd.DataFrame({"speed": [1.0, 1.5] * 6}).to_csv("trials.csv", index=False)
    report = run_command("anova curves.npy --factors trials.csv --contrast speed:1=-1,1.50=1")
    assert list(report["effects"]) == ["speed", "speed:1=-1,1.50=1"]
