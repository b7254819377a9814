"""The lab's response times, from an action in headless Chromium until the page shows the result."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from benchmarks.timing import Call, format_duration
from sklar.results import Table

CHROMIUM_PATH = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
TIMEOUT_MS = 300_000
#: By tab: the slider that is moved, and its new value.
SLIDER_MOVES = {
    "copulas": ("Clayton_theta", 2),
    "tomography": ("views", 8),
    "design": ("Clayton_theta", 2),
    "fields": ("level", 2),
}


@contextmanager
def start_server() -> Iterator[str]:
    """Run `sklar lab`, and yield its URL."""
    command = [sys.executable, "-m", "sklar", "lab", "--no-browser", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()


def measure_views(page: Page, action: Call, *views: str) -> list[float]:
    """Return the time from `action` to the new result of the first view, and from each result to the next."""
    for view in views:
        page.locator(f"#{view}-result > *").evaluate_all("nodes => nodes.forEach(node => node.remove())")
    times = [time.perf_counter()]
    action()
    for view in views:
        page.wait_for_function(f"document.querySelector('#{view}-result details') !== null", polling=20)
        times.append(time.perf_counter())
        if errors := page.locator(f"#{view}-result .alert-danger").all_inner_texts():
            raise RuntimeError(f"The view {view!r} failed: {errors[0]}")
    return [stop - start for start, stop in itertools.pairwise(times)]


def measure_tab(page: Page, tab: str, open_tab: Call) -> list[float]:
    slider, value = SLIDER_MOVES[tab]
    move_slider = partial(page.evaluate, f"Shiny.setInputValue('{tab}-{slider}', {value})")
    return [measure_views(page, action, f"{tab}-view")[0] for action in (open_tab, move_slider)]


def measure_table_steps(page: Page, path: Path) -> dict[str, float]:
    (upload,) = measure_views(page, partial(page.set_input_files, "#table-file", path), "table-read")
    fit, *answers = measure_views(
        page, partial(page.click, "#table-fit"), "table-fitted", "table-answer", "table-scores"
    )
    page.select_option("#table-given0-column", "load")
    (question,) = measure_views(page, partial(page.fill, "#table-given0-value", "150"), "table-answer")
    return {
        "upload": upload,
        "fit": fit,
        "quantiles and scores": sum(answers),
        "a question, given a number": question,
    }


def measure_lab(table_paths: Sequence[Path]) -> Table:
    """Time each tab in one new server. `table_paths` are a usual table, and one of ten times its rows."""
    with sync_playwright() as driver, start_server() as url:
        page = driver.chromium.launch(executable_path=CHROMIUM_PATH, args=["--disable-gpu"]).new_page()
        page.set_default_timeout(TIMEOUT_MS)
        rows = []
        for index, tab in enumerate(SLIDER_MOVES):
            open_tab = page.get_by_role("tab", name=tab).click if index else partial(page.goto, url)
            first_seconds, slider_seconds = map(format_duration, measure_tab(page, tab, open_tab))
            rows.append([f"{tab.capitalize()}: first view", first_seconds, ""])
            rows.append([f"{tab.capitalize()}: a slider move", slider_seconds, ""])
        page.get_by_role("tab", name="table").click()
        usual, large = (measure_table_steps(page, path) for path in table_paths)
    rows += [[f"Table: {step}", format_duration(usual[step]), format_duration(large[step])] for step in usual]
    return Table("The lab", ["request", "time", "at ten times the rows"], rows)
