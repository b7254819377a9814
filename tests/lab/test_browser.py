"""The lab and the report in headless Chromium. Set SKLAR_SCREENSHOTS to a directory to save screenshots.

All tests share one browser, one server and one page of the lab.
"""

import io
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sklar
from sklar.report import report_html

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

from tests.lab.browser import (  # noqa: E402
    DESKTOP_WIDTH,
    PHONE_WIDTH,
    WINDOW_HEIGHT,
    LabPage,
    assert_labels_are_legible,
    resize_window,
    save_screenshots,
)

CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
LOSS_COLUMN, COST_COLUMN = "<img src=x onerror=alert(1)>", "费用'); $\\é{0}$"
ENDLESS_THETA = -0.31  # see AUDITED_LAB_SCRIPT in conftest.py

pytestmark = pytest.mark.skipif(CHROMIUM_PATH is None, reason="no Chromium on PATH")


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def shared_session(browser, start_lab):
    """The page. At the end, Quit must stop the server and delete the uploads."""
    with start_lab() as lab:
        page = browser.new_page(
            viewport={"width": DESKTOP_WIDTH, "height": WINDOW_HEIGHT}, reduced_motion="reduce"
        )
        yield LabPage(page, lab.url), lab
        page.click("#quit")
        page.click("#stop")
        assert lab.process.wait(30) == 0
        assert not list(lab.temporary_directory.iterdir())


@pytest.fixture
def session(shared_session):
    session, lab = shared_session
    yield session
    assert session.console_errors == []
    assert [url for url in session.requests if not url.startswith((lab.url, "data:"))] == []
    assert lab.log_path.read_text() == ""  # no traceback, and no outgoing connection


def create_claims(row_count=120):
    """Amounts in the millions, a label, and a missing-value code."""
    margins = [stats.norm(5e6, 1e6), stats.gamma(3)]
    model = sklar.Joint(sklar.Gumbel(2), margins, [LOSS_COLUMN, COST_COLUMN])
    claims = pd.DataFrame(model.sample(row_count, rng=0))
    claims.iloc[::20, 1] = -99
    return claims.assign(region=["<b>north", "south", "south"] * (row_count // 3))


def test_copula_tab_follows_its_controls(session):
    session.open_tab("Copulas")
    session.page.select_option("#copulas-family", "Gumbel")
    session.page.select_option("#copulas-y", "Gamma (3)")
    theta = session.drag_slider("copulas-Gumbel_theta")
    session.wait_for_figure("copulas-view", f"Kendall's tau: {1 - 1 / theta:.3f}")
    session.wait_for_text("copulas-view", "stats.gamma(3)")


def test_failing_tomography_method_leaves_the_others_with_errors_in_one_unit(session):
    session.set_sliders({"tomography-views": 2})
    session.set_hidden_controls(
        {"[value='Best copula']": True, "[name=tomography-methods][value=Mixture]": False}
    )
    session.open_tab("Tomography")
    labels = session.wait_for_figure("tomography-view", "use “Methods: Copula”")
    table = session.page.locator("#tomography-view-result table")
    methods, errors = (
        table.locator(cells).all_inner_texts() for cells in ("thead th", "tbody tr:first-child td")
    )
    assert methods[1:] == ["BP", "FBP", "MBP", "MFBP", "Copula"]
    assert {f"{method}: error {error}" for method, error in zip(methods[1:], errors, strict=True)} <= set(
        labels
    )
    assert all(0 < float(error.removesuffix("%")) < 100 for error in errors)


def test_design_tab_has_criteria_limits_and_legends(session):
    session.set_hidden_controls(
        {
            "#design-example": "binary",
            "#design-criterion": "A",
            "[name=design-binary_parameters][value=b10]": False,
        }
    )
    session.set_sliders({"design-max_mean": 0.3})
    session.open_tab("Design")
    expect(session.page.get_by_role("checkbox", name="b11: their increase per unit of dose")).to_be_checked()
    labels = session.wait_for_figure("design-view", "maximum=0.3")
    session.wait_for_text("design-view", "design.A('b11', 'b20', 'b21')")
    assert {"threshold", "share of the trials"} <= set(labels)


@pytest.mark.slow
def test_design_labels_are_legible_with_many_parameters(session):
    session.open_tab("Design")
    session.page.select_option("#design-example", "weibull")
    session.page.select_option("#design-criterion", "Ds")
    session.wait_for_figure("design-view", "design.Ds('nu1'")


def test_long_work_shows_progress_and_is_cancelled(session):
    page, status = session.page, session.page.locator("#design-view-status")
    session.set_sliders({"design-Clayton_theta": ENDLESS_THETA})
    session.set_hidden_controls({"#design-example": "fedorov", "#fields-field": "Chi-square (3)"})
    session.open_tab("Design")
    expect(status).to_contain_text("while True")
    expect(status.locator("progress")).to_be_visible()
    save_screenshots(page, "progress")
    page.click("#design-view-stop")
    expect(status).to_have_text("Stopped.")
    page.click("#design-view-restart")
    expect(status).to_contain_text("while True")

    # Views run one at a time, so this one appears only if opening its tab cancels the design.
    session.open_tab("Fields")
    session.wait_for_figure("fields-view", "level = 14, 6")
    session.set_sliders({"design-Clayton_theta": 2})


def test_reader_errors_name_controls_and_options_reset_with_each_file(session):
    session.open_tab("Table")
    session.upload_file("broken.csv.gz", b"\x1f\x8b\x08")
    session.wait_for_text("table-read", "Cannot read broken.csv.gz as a table")
    session.upload_file("dates.csv", b"day,price\n01/02/2024,0\n03/04/2024,2\n")
    session.wait_for_text("table-read", "“Date order")
    session.set_reader_option("missing", "0")
    session.wait_for_text("table-read", "missing=['0']")

    session.upload_file("short.csv", b"a,b\n0,1016440.3\n3,5\n4,4\n")
    result = session.wait_for_text("table-read", "3 rows")
    assert result.locator("tbody tr").first.locator("td").all_inner_texts() == ["0", "1,016,440"]
    expect(session.page.locator("#table-missing")).to_have_value("")
    session.page.click("#table-fit")
    expect(session.wait_for_text("table-fitted", "sklar.fit").get_by_role("alert")).to_contain_text(
        "too few rows"
    )


@pytest.mark.slow
def test_example_is_fitted_and_scored_in_one_click(session, tmp_path, monkeypatch):
    session.open_tab("Table")
    session.page.click("#table-example")
    expect(session.page.locator(".form-group:has(#table-file) [type=text]")).to_have_value("")
    assert "Gentoo" in session.wait_for_figure("table-fitted", "8 columns and 344 rows")
    session.wait_for_text("table-scores", "detection")
    session.set_clause("given0", "species", "Gentoo")
    session.set_clause("event0", "island", "Biscoe")
    answer = session.wait_for_text("table-answer", "The probability that island = Biscoe is ")
    expect(answer).to_contain_text("Given that species = Gentoo:")
    assert float(answer.locator("p").nth(1).inner_text().split()[-1].rstrip(".")) > 0.95
    session.page.get_by_text("Schema: types").click()
    expect(session.page.locator("#table-schema0_type option").first).to_have_text("Automatic: nominal")
    save_screenshots(session.page, "table-example")

    # The Python on the page, run by itself, gives the same answer and the same files.
    monkeypatch.chdir(tmp_path)
    program, variables = answer.locator("pre").inner_text(), {}
    monkeypatch.setattr(sklar.plots, "simulation", lambda *_, **__: None)
    monkeypatch.setattr(plt, "show", lambda: None)
    exec(program.replace("# sklar.", "sklar."), variables)
    expect(answer).to_contain_text(f"{variables['probability']:.4g}")
    assert session.download_file("simulation") == Path("simulation.csv").read_bytes()
    assert session.download_file("model") == Path("model.json").read_bytes()


@pytest.mark.slow
def test_choices_and_question_survive_a_refit_and_downloads_match_the_form(session):
    page = session.page
    claims = create_claims().assign(flag=0, unused=stats.norm.rvs(size=120, random_state=1))
    session.open_tab("Table")
    session.upload_file("claims.csv", claims.to_csv(sep=";", decimal=",", index=False).encode("utf-16"))
    expect(page.locator("#table-schema")).to_contain_text(LOSS_COLUMN)
    session.select_columns("exclude", ["unused"])
    page.get_by_text("Censoring").click()
    page.select_option("#table-censored", label=LOSS_COLUMN)
    page.select_option("#table-flag", label="flag")
    page.click("#table-fit")
    assert COST_COLUMN in session.wait_for_figure("table-fitted", "set “Missing-value codes: -99”")
    expect(page.locator("#table-fitted-result .alert")).to_have_count(0)  # no warning about glyphs
    session.set_clause("given0", COST_COLUMN, "5", ">")
    session.set_clause("given1", "region", "<b>north")
    session.set_clause("event0", LOSS_COLUMN, "6,000,000", ">")
    session.wait_for_text("table-answer", f"The probability that {LOSS_COLUMN} > 6,000,000 is 0.")

    session.set_reader_option("missing", "-99")
    session.wait_for_text("table-read", "missing=['-99']")
    page.get_by_text("Schema: types").click()
    page.fill("#table-schema1_upper", "20")
    page.click("#table-fit")
    answer = session.wait_for_text("table-answer", "{'upper': 20}")
    expect(answer).to_contain_text(f"Given that {COST_COLUMN} > 5 and region = <b>north:")
    expect(answer).to_contain_text("exclude=['unused'], censored={")

    page.fill("#table-given0-value", "7")
    simulation = pd.read_csv(io.BytesIO(session.download_file("simulation")))
    assert simulation[COST_COLUMN].between(7, 20).all()
    assert (simulation["region"] == "<b>north").all()
    page.fill("#table-given0-value", "30")
    expect(session.wait_for_text("table-answer", "probability 0").get_by_role("alert")).to_be_visible()
    expect(page.locator("#table-simulation")).to_be_hidden()


@pytest.mark.slow
def test_time_series_is_forecast_under_a_scenario(session):
    returns = sklar.Gaussian(0.6).sample(120, rng=0) / 25 - 0.02
    prices = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), pd.bdate_range("2024-01-01", periods=120))
    session.open_tab("Table")
    session.upload_file("prices.csv", prices.to_csv(header=["损失", "GE"], index_label="day").encode())
    expect(session.page.locator("#table-schema")).to_contain_text("损失")
    expect(session.page.locator("#table-model")).to_have_count(0)
    session.page.get_by_label("Time series").check()
    session.page.select_option("#table-transform", "log-return")
    session.page.click("#table-fit")
    session.set_clause("given0", "损失", "-0.03", "=")
    session.set_clause("weight0", "GE", "-400", "×")
    assert "损失" in session.wait_for_figure("table-answer", "The loss is GE × -400")
    paths = pd.read_csv(io.BytesIO(session.download_file("simulation")))
    assert paths.shape == (10_000, 4)
    assert paths.loc[paths["step"] == 1, "损失"].to_numpy() == pytest.approx(
        prices.iloc[-1, 0] * np.exp(-0.03)
    )


def test_report_is_legible_on_a_phone_and_a_desktop(browser):
    claims, rng = create_claims(), np.random.default_rng(0)
    claims["limit"] = np.exp(rng.normal(9 + 4 * (claims["region"] == "south"), 0.7))
    page = browser.new_page()
    page.set_content(report_html(sklar.fit(claims, copulas=[sklar.Gumbel])))
    expect(page.locator(".summary .caution", has_text="outlier -99")).to_be_visible()
    save_screenshots(page, "report")
    for width in (PHONE_WIDTH, DESKTOP_WIDTH):
        resize_window(page, width)
        assert {COST_COLUMN, "<b>north"} <= set(assert_labels_are_legible(page.locator("img")))
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("figure div").evaluate_all(
            "nodes => nodes.every(n => n.scrollWidth <= n.clientWidth)"
        )
