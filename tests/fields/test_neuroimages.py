import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from benchmarks.areas import _field_cases as cases
from sklar import fields
from sklar.cli import main

nibabel = pytest.importorskip("nibabel")
AFFINE = np.diag([-2.0, 2, 3, 1])
SPHERE = cases.create_sphere(300)
IS_PATCH = SPHERE.mesh.vertices[:, 0] > 0.8
MAPS = (SPHERE.simulate(12, np.random.default_rng(1)) + 4 * IS_PATCH).astype(np.float32)


def create_gifti(maps, structure="CortexLeft"):
    arrays = [nibabel.gifti.GiftiDataArray(values) for values in maps]
    return nibabel.GiftiImage(
        darrays=arrays, meta=nibabel.gifti.GiftiMetaData(AnatomicalStructurePrimary=structure)
    )


def create_surface():
    vertices = nibabel.gifti.GiftiDataArray(SPHERE.mesh.vertices.astype(np.float32), "pointset")
    triangles = nibabel.gifti.GiftiDataArray(SPHERE.mesh.triangles.astype(np.int32), "triangle")
    return nibabel.GiftiImage(darrays=[vertices, triangles])


def run_command(command):
    result = CliRunner().invoke(main, [*command.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_patch_on_mesh_is_one_cluster():
    findings = fields.one_sample(MAPS, mesh=SPHERE.mesh)
    (cluster,) = findings.clusters
    assert np.array_equal(findings.significant, IS_PATCH)
    assert cluster.area == pytest.approx(2 * np.pi * 0.2, rel=0.1)
    assert findings.lkc[:2] == pytest.approx([2, 0], abs=1e-9)


def test_threshold_on_mesh_controls_error_rate():
    study, generator = cases.STUDIES["`one_sample`, n 20"], np.random.default_rng(0)
    assert 0.03 < np.mean([cases.estimate_threshold_error(study, SPHERE, generator) for _ in range(8)]) < 0.06


def test_gifti_images_are_accepted_and_returned():
    mask = (SPHERE.mesh.vertices[:, 2] > -0.5).astype(np.float32)
    expected = fields.one_sample(MAPS, mask, mesh=SPHERE.mesh)
    images = [create_gifti(MAPS[:5]), *(create_gifti([values]) for values in MAPS[5:])]
    image = fields.one_sample(images, create_gifti([mask]), mesh=create_surface()).to_image()
    assert image.agg_data() == pytest.approx(expected.thresholded)
    assert image.meta["AnatomicalStructurePrimary"] == "CortexLeft"
    with pytest.raises(ValueError, match="mesh="):
        fields.one_sample(images)
    with pytest.raises(ValueError, match="CortexRight"):
        fields.paired(images, create_gifti(MAPS, "CortexRight"), mesh=SPHERE.mesh)


def test_nifti_images_are_accepted_and_returned():
    volumes = fields.simulate((5, 6, 4), fwhm=3, n=6, rng=0)
    expected = fields.one_sample(volumes)
    series = nibabel.Nifti1Image(np.moveaxis(volumes, 0, -1)[:, :, :, None], AFFINE)
    for images in series, [nibabel.Nifti1Image(volume[..., None], AFFINE) for volume in volumes]:
        findings = fields.one_sample(images, nibabel.Nifti1Image(np.ones((5, 6, 4)), AFFINE))
        image = findings.to_image(findings.statistic)
        assert image.get_fdata() == pytest.approx(expected.statistic)
        assert np.array_equal(image.affine, AFFINE)
    thresholds = [
        fields.threshold_map(image, fields.T(30), fwhm=12).threshold,
        fields.threshold_map(expected.statistic, fields.T(30), fwhm=[6, 6, 4]).threshold,
    ]
    assert thresholds[0] == pytest.approx(thresholds[1])
    with pytest.raises(ValueError, match="mask has a different affine"):
        fields.one_sample(series, nibabel.Nifti1Image(np.ones((5, 6, 4)), np.eye(4)))


def test_command_reads_and_writes_gifti(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_gifti(MAPS).to_filename("maps.func.gii")
    create_surface().to_filename("sphere.surf.gii")
    run_command("threshold maps.func.gii --mesh sphere.surf.gii --statistic t.func.gii --plot t.png")
    run_command(
        "threshold t.func.gii --field t:11 --mesh sphere.surf.gii --correction fdr --pvalues q.func.gii"
    )
    expected = fields.one_sample(MAPS, mesh=SPHERE.mesh, correction="fdr").pvalues
    assert nibabel.load("q.func.gii").agg_data() == pytest.approx(expected, rel=1e-4)


def test_commands_run_anova_and_vector_tests(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, dose = MAPS.reshape(12, 150, 2)[:, :20], np.arange(12) % 3
    np.save("vectors.npy", vectors)
    np.save("curves.npy", vectors[..., 0])
    pd.DataFrame({"dose": dose}).to_csv("dose.csv", index=False)
    np.savetxt("design.csv", np.eye(3)[dose], delimiter=",")
    contrast = fields.anova(vectors[..., 0], dose, contrasts={"c": {"group": {2: 1, 0: -1}}})["c"]
    for command, path, expected in [
        ("anova curves.npy --factors dose.csv --contrast dose:2=1,0=-1", "s_contrast1.npy", contrast),
        (
            "threshold curves.npy --design design.csv --contrast -1,0,1 --variance-groups dose.csv",
            "s.npy",
            contrast,
        ),
        (
            "anova vectors.npy --vector --factors dose.csv",
            "s_dose.npy",
            fields.manova(vectors, dose)["group"],
        ),
        ("threshold vectors.npy --vector", "s.npy", fields.hotelling(vectors)),
        (
            "threshold vectors.npy --vector --predictors dose.csv",
            "s.npy",
            fields.canonical_correlation(vectors, dose),
        ),
    ]:
        run_command(f"{command} --statistic s.npy")
        assert np.load(path) == pytest.approx(expected.statistic)
