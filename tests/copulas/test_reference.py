"""Comparisons with stored values from high-precision arithmetic."""

import csv
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sklar

FAMILIES = {
    name.lower(): getattr(sklar, name)
    for name in "Gaussian Student Clayton Gumbel Frank Joe AMH FGM Plackett Galambos BB1 BB7".split()  # noqa: SIM905
} | {"cubic": sklar.CubicSection, "husler_reiss": sklar.HuslerReiss}

POINTS = {
    "i/(d+1)": lambda x: x,
    "0.6+0.1*i/(d+1)": lambda x: 0.6 + 0.1 * x,
    "1e-6*i/(d+1)": lambda x: 1e-6 * x,
    "1-1e-6*i/(d+1)": lambda x: 1 - 1e-6 * x,
}


def read_reference_rows(name, family):
    with (Path(__file__).parents[1] / "reference" / name).open() as file:
        return [row for row in csv.DictReader(file) if row["family"] == family]


def create_copula(row):
    return FAMILIES[row["family"]](*(float(row[name]) for name in ("p1", "p2") if row[name]))


@pytest.mark.parametrize("family", FAMILIES)
def test_bivariate_formulas_match_reference(family):
    table = read_reference_rows("bivariate.csv", family)
    assert table
    for row in table:
        copula, point = create_copula(row), [float(row["u"]), float(row["v"])]
        assert_allclose(copula.cdf(point), float(row["cdf"]), rtol=1e-9, atol=2.3e-308, err_msg=str(row))
        assert_allclose(copula.h(point), float(row["h1"]), rtol=1e-9, atol=2.3e-308, err_msg=str(row))
        assert copula.logpdf(point) == pytest.approx(float(row["logpdf"]), rel=1e-9, abs=1e-9), row


@pytest.mark.parametrize("family", ["clayton", "gumbel", "frank", "joe", "amh"])
def test_multivariate_archimedean_logpdf_matches_reference(family):
    table = read_reference_rows("archimedean_nd.csv", family)
    assert table
    for row in table:
        dim = int(row["d"])
        point = POINTS[row["point"]](np.arange(1, dim + 1) / (dim + 1))
        value = FAMILIES[family](float(row["theta"]), dim=dim).logpdf(point)
        assert value == pytest.approx(float(row["logpdf"]), rel=1e-9, abs=1e-9), row


@pytest.mark.parametrize("family", FAMILIES)
def test_measures_match_reference(family):
    for row in read_reference_rows("measures.csv", family):
        copula = create_copula(row)
        values = [copula.kendall_tau(), copula.spearman_rho(), *copula.tail_dependence()]
        for name, value in zip(["tau", "rho_s", "lambda_lower", "lambda_upper"], values, strict=True):
            if row[name]:
                assert value == pytest.approx(float(row[name]), rel=1e-8, abs=1e-300), (name, row)
