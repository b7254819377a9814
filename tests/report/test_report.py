import base64
import html
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import sklar
from sklar.inference.diagnostics import ModelComparison
from sklar.report import (
    column_sections,
    goodness_of_fit,
    groups,
    model_sections,
    report_html,
    sample_scores,
    serial_dependence,
    simulation_plots,
    tail_dependence,
    write_report,
)
from sklar.report.elements import EmbeddedImage

NAMES = ["<script>alert(1)</script>", r"$\frac_{$ 体重", "a & b\x01"]


def sample_normal_scores(copula, row_count=400):
    return stats.norm.ppf(copula.sample(row_count, rng=1))


@pytest.fixture(scope="module")
def fit():
    vine = sklar.Vine.d_vine([[sklar.Gumbel(2), sklar.Frank(5)]])
    table = pd.DataFrame(sample_normal_scores(vine, 150), columns=NAMES).assign(
        **{"<b>note": ["<u>", "$^$"] * 75}
    )
    table.iloc[::9, 2] = np.nan
    return sklar.fit(table, copulas=["vine", "independence"], margins="norm")


@pytest.fixture(scope="module")
def report_text(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "out.html"
    with matplotlib.rc_context({"font.size": 31}):
        write_report(fit, path, source="<i>.csv")
        assert matplotlib.rcParams["font.size"] == 31
        assert matplotlib.rcParams["svg.fonttype"] == "path"
    return path.read_text(encoding="utf-8")


@pytest.fixture
def stub_plots(monkeypatch):
    for module in (
        column_sections,
        model_sections,
        goodness_of_fit,
        serial_dependence,
        simulation_plots,
        tail_dependence,
    ):
        monkeypatch.setattr(
            module, "render_plot", lambda description, *_, **__: EmbeddedImage("", description, 1, 1)
        )


def test_page_is_self_contained_and_escapes_names(report_text):
    assert not {"script", "b", "i", "u", "iframe"} & set(re.findall(r"<(\w+)", report_text))
    assert all(uri.startswith(("data:", "#")) for uri in re.findall(r'(?:src|href)="([^"]*)', report_text))
    assert all(name in html.unescape(report_text) for name in [*NAMES, "<b>note", "<u>", "<i>.csv"])


def test_images_are_valid_svg_and_contain_the_names(report_text):
    images = [
        ElementTree.fromstring(base64.b64decode(data)) for data in re.findall(r'base64,([^"]*)', report_text)
    ]
    assert len(images) >= 7
    assert set(NAMES[:2]) <= {text for image in images for text in image.itertext()}
    assert not any(node.tag.endswith("script") for image in images for node in image.iter())


def test_vine_estimates_are_listed_with_standard_errors(fit):
    rows = model_sections.build_estimates_section(fit).blocks[1].rows
    assert [row[-2:] for row in rows] == [[fit.params[name], fit.stderr[name]] for name in fit.params]


def test_failed_write_preserves_the_existing_file(fit, tmp_path, monkeypatch):
    (path := tmp_path / "out.html").write_text("old")
    monkeypatch.setattr(column_sections, "build_data_section", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_report(fit, path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]


def test_report_requires_a_table_fit(fit):
    with pytest.raises(ValueError, match=r"result of sklar\.fit"):
        report_html(fit.model)


@pytest.mark.usefixtures("stub_plots")
@pytest.mark.parametrize(
    ("degrees", "expected_tails"), [(0, "high high"), (90, "low high"), (180, "low low"), (270, "high low")]
)
def test_tail_finding_describes_the_dependent_corner(degrees, expected_tails):
    template = sklar.Gumbel(3).rotate(degrees)
    fit = sklar.fit(sample_normal_scores(template), copulas=[template], margins="norm")
    finding = tail_dependence.build_section(ModelComparison.from_fit(fit)).finding
    (theta,) = fit.params.values()
    assert re.findall(r"in its (\w+)est", finding) == expected_tails.split()
    assert f"tends to {2 - 2 ** (1 / theta):.0%}" in finding


@pytest.mark.usefixtures("stub_plots")
@pytest.mark.parametrize(("family", "caution"), [("clayton", False), ("frank", True)])
def test_misspecified_family_sets_caution(family, caution):
    fit = sklar.fit(sample_normal_scores(sklar.Clayton(3)), copulas=family, margins="norm")
    assert goodness_of_fit.build_section(fit, ModelComparison.from_fit(fit)).caution is caution


@pytest.mark.slow
@pytest.mark.usefixtures("stub_plots")
def test_large_table_reports_its_truncation():
    fit = sklar.fit(sample_normal_scores(sklar.Frank(2, dim=45), 2100), copulas="frank", margins=stats.norm())
    comparison = ModelComparison.from_fit(fit)
    text = repr(
        [
            column_sections.build_data_section(fit, comparison),
            goodness_of_fit.build_section(fit, comparison),
            tail_dependence.build_section(comparison),
        ]
    )
    for expected_text in [
        "first 40 of 45",
        "not tested as a whole",
        "2,000 random rows of",
        "6 of 990 pairs",
    ]:
        assert expected_text in text


@pytest.mark.usefixtures("stub_plots")
@pytest.mark.parametrize(
    ("transform", "expected_text", "caution"),
    [
        (lambda x: x, "no clear sign", False),
        (lambda x: x[x[:, 1].argsort()], "sorted by column 1", False),
        (lambda x: signal.lfilter([1], [1, -0.5], x, axis=0), "Neighbouring rows are related", True),
    ],
)
def test_serial_dependence_is_distinguished_from_sorting(transform, expected_text, caution):
    fit = sklar.fit(transform(sample_normal_scores(sklar.Frank(3))), copulas="frank", margins="norm")
    section = serial_dependence.build_section(ModelComparison.from_fit(fit))
    assert expected_text in section.finding
    assert section.caution is caution


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options", "expected_text"),
    [
        ((sample_normal_scores(sklar.Frank(6)) > 0) * 1, {"copulas": "gaussian"}, "not tested"),
        (sample_normal_scores(sklar.Frank(6)) > 0, {}, "Labels follow their frequencies"),
        (sample_normal_scores(sklar.Frank(6), 10), {"copulas": "independence"}, "too few rows"),
        (sample_normal_scores(sklar.Frank(6)), {"copulas": "kernelcopula", "margins": "norm"}, "not tested"),
    ],
    ids=["flags", "booleans", "ten rows", "kernel"],
)
def test_skipped_analyses_are_reported(table, options, expected_text):
    assert expected_text in report_html(sklar.fit(table, **options))


@pytest.mark.slow
@pytest.mark.usefixtures("stub_plots")
def test_censored_claims_report(shared_data):
    claims = sklar.read_table(shared_data / "loss.csv")
    text = report_html(sklar.fit(claims, columns=["loss", "alae"], censored={"loss": "censored"}))
    for expected_text in [
        "Gumbel copula was chosen",
        "censored in 34 rows",
        "conservative",
        "sorted by loss",
    ]:
        assert expected_text in text


def test_results_render_as_html_tables(fit):
    results = [
        fit,
        fit.ranking,
        fit.estimation,
        *fit.margins.values(),
        sklar.serial_dependence(fit.data[NAMES]),
    ]
    for result in results:
        assert "<table" in result._repr_html_()
        assert "<script" not in result._repr_html_()


@pytest.mark.usefixtures("stub_plots")
@pytest.mark.parametrize(
    ("copula", "tail"),
    [(sklar.Clayton(3), "low"), (sklar.Clayton(3).rotate(180), "high"), (sklar.Gumbel(3).rotate(180), "low")],
)
def test_dependence_finding_names_the_stronger_tail(copula, tail):
    fit = sklar.fit(sample_normal_scores(copula), copulas=[copula], margins="norm")
    assert f"stronger among {tail} values" in model_sections.build_dependence_section(fit).finding


@pytest.fixture(scope="module")
def clustered_fit():
    rng = np.random.default_rng(0)
    codes = rng.integers(3, size=300)
    x = rng.normal(8 * codes)
    columns = {"noise": rng.choice(["u", "v"], 300), "kind": np.array(["a", "b", "c"])[codes], "x": x}
    columns |= {"y": (y := rng.normal(8 * (codes == 1))), "total": x + y}
    return sklar.fit(pd.DataFrame(columns), schema={"x": {"lower": -12.5}})


@pytest.mark.slow
def test_report_of_an_autoregressive_model(clustered_fit):
    text = html.unescape(report_html(clustered_fit))
    rule = clustered_fit.schema.constraints[0]
    for expected_text in [
        str(rule),
        "-12.5",
        "autoregressive model was chosen",
        "coloured by kind",
        "Which column depends on which",
        "The 3 groups of kind differ in",
        "In-sample",
    ]:
        assert expected_text in text
    assert "Estimates" not in text
    assert "held-out log-likelihood is higher by" in text or "No copula was compared" in text


@pytest.mark.parametrize(
    ("distort", "expected_text"),
    [(lambda rows: rows, "closer to the data"), (lambda rows: rows.assign(x=rows.x + 4), "differs clearly")],
)
def test_poor_scores_set_caution(clustered_fit, monkeypatch, distort, expected_text):
    monkeypatch.setattr(sklar.TableModel, "sample", lambda *_, **__: distort(clustered_fit.data))
    section = sample_scores.build_section(clustered_fit, ModelComparison.from_fit(clustered_fit))
    assert section.caution
    assert expected_text in section.finding


def test_groups_table_has_the_medians_of_each_cluster(clustered_fit):
    (table,) = groups.build_section(ModelComparison.from_fit(clustered_fit)).blocks
    frame = table.to_frame().ffill()
    expected = frame["kind"].map({"a": 0, "b": 8, "c": 16})
    assert frame["x"].to_numpy() == pytest.approx(expected.to_numpy(), abs=0.5)


def test_labels_that_form_no_clusters_get_no_section(fit):
    assert groups.build_section(ModelComparison.from_fit(fit)) is None


@pytest.mark.parametrize(
    ("pvalues", "expected_text"),
    [
        ([0.002, 0.13, 0.24], "In 1 of the 3 pairs tested, the data depart"),
        ([0.002, 0.01, 0.24], "In 2 of the 3 pairs tested"),
        ([0.03, 0.13, 0.24], "Tests of 3 pairs find no clear departure"),
    ],
)
def test_finding_counts_the_pairs_that_depart(pvalues, expected_text):
    tests = [SimpleNamespace(pvalue=pvalue, replicates=499) for pvalue in pvalues]
    assert expected_text in goodness_of_fit._summarize_tests(tests)[0]
