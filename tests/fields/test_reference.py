"""Reference values computed to 60 digits, and SPM's published output."""

import json
from pathlib import Path

import numpy as np
import pytest

from sklar import fields

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "fields.json").read_text())
MODELS = {
    "gaussian": fields.Gaussian,
    "t": fields.T,
    "chi2": fields.Chi2,
    "F": fields.F,
    "hotelling": fields.Hotelling,
}


def build_model(record):
    return MODELS[record["field"]](*record["df"])


def parametrize_records(key):
    return pytest.mark.parametrize("record", REFERENCE[key], ids=lambda record: str(record.get("field")))


@parametrize_records("densities")
def test_densities_match_reference(record):
    assert build_model(record).ec_density(record["u"], record["d"]) == pytest.approx(
        record["rho"], rel=1e-9, abs=1e-300
    )


@parametrize_records("conjunctions")
def test_conjunctions_match_reference(record):
    field = fields.Conjunction(*map(build_model, record["parts"]))
    levels = tuple(part["u"] for part in record["parts"])
    assert [field.ec_density(levels, d) for d in range(5)] == pytest.approx(record["rho"], rel=1e-9, abs=0)


@parametrize_records("thresholds")
def test_thresholds_match_reference(record):
    field, lkc, alpha = build_model(record), record["lkc"], record["alpha"]
    assert field.threshold(lkc, alpha) == pytest.approx(record["u"], rel=1e-9)
    assert field.threshold(lkc, alpha, poisson=True) == pytest.approx(record["u_poisson"], rel=1e-9)


@parametrize_records("p_values")
def test_pvalues_match_reference(record):
    field, u, lkc = build_model(record), record["u"], record["lkc"]
    assert field.expected_ec(u, lkc) == pytest.approx(record["eec"], rel=1e-9, abs=0)
    assert field.pvalue(u, lkc, poisson=True) == pytest.approx(record["p_poisson"], rel=1e-9, abs=0)


@parametrize_records("scale_space")
def test_scale_space_lkc_matches_reference(record):
    lkc = fields.scale_space_lkc(record["mu"], record["w1"], record["w2"], record["kappa"])
    assert lkc == pytest.approx(record["lkc"], rel=1e-12)


@parametrize_records("published")
def test_thresholds_and_pvalues_match_spm(record):
    field = (
        build_model(record)
        if record["n_conj"] == 1
        else fields.Conjunction([build_model(record)] * record["n_conj"])
    )
    lkc = fields.resels_to_lkc(record["resels"])
    bounds = fields.corrected_threshold(field, lkc, record["voxels"], poisson=True)
    assert bounds.value == pytest.approx(record["fwe05"], abs=record["tol"])
    assert bounds.candidates["Bonferroni"] == pytest.approx(record["u_bonferroni"], rel=1e-9)
    assert bounds.candidates["Euler characteristic"] == pytest.approx(record["u_poisson"], rel=1e-9)
    for level, p in record.get("peaks", []):
        assert bounds.pvalue(level) == pytest.approx(p, rel=1e-7)
    for voxels, p in record.get("clusters", []):
        resels = voxels / record["voxels_per_resel"]
        assert fields.cluster_pvalue(field, lkc, bounds.value, resels) == pytest.approx(p, rel=1e-7)
    if "eec_at" in record:
        assert field.expected_ec(record["eec_at"][0], lkc) == pytest.approx(record["eec_at"][1], abs=0.005)


def test_auditory_map_matches_spm(shared_data):
    data, record = np.load(shared_data / "field_spm_auditory.npz"), REFERENCE["published"][0]
    findings = fields.threshold_map(
        data["t_above"], fields.T(84), data["mask"], fwhm=data["fwhm_voxels"], poisson=True
    )
    assert fields.lkc_to_resels(findings.lkc) == pytest.approx(record["resels"], rel=1e-7)
    assert findings.threshold == pytest.approx(record["fwe05"], abs=1e-7)
    assert [cluster.size for cluster in findings.clusters] == [839, 695, 37, 29, 12]
    assert findings.clusters[-1].peak[1:3] == pytest.approx(tuple(record["peaks"][0]), rel=1e-6)


def test_elevation_euler_curve_matches_reference():
    from matplotlib.cbook import get_sample_data

    record = REFERENCE["real_ec"][1]
    with get_sample_data("jacksboro_fault_dem.npz") as terrain:
        assert fields.euler_curve(terrain["elevation"], record["levels"]).tolist() == record["ec"]


def test_threshold_reports_bonferroni_method():
    bounds = fields.corrected_threshold(fields.T(2), fields.box_lkc(100, fwhm=6.3796), 101, two_sided=True)
    assert bounds.value == pytest.approx(44.93, abs=0.005)
    assert bounds.method == "Bonferroni"
    assert "44.93 by Bonferroni" in repr(bounds)


def test_hotelling_threshold_matches_reference():
    lkc = fields.box_lkc(100, fwhm=19.28)
    assert fields.Hotelling(3, 7).threshold(lkc, poisson=True) == pytest.approx(116.76, abs=0.02)
