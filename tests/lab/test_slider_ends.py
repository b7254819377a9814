"""Each end of each slider gives a view within a time limit, for every family and example. No browser is involved."""

import re
import signal
from contextlib import contextmanager
from functools import cache
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import pytest

from sklar.lab.app import TABS
from sklar.lab.copula_controls import load_family_templates
from sklar.lab.scripts import INFINITE_INFORMATION_MESSAGE, run_script
from sklar.lab.tabs import design, fields

TIME_LIMIT_SECONDS = 10  # of CPU time, for one end of one slider
COMPILATION_TIME_LIMIT_SECONDS = 40  # for the initial values, which compile the kernels

DESIGN = {"criterion": "Ds", "construction": "None"} | {
    f"{name}_parameters": example.initial_selection for name, example in design.EXAMPLES.items()
}
TOMOGRAPHY = {"many": False, "stderr": False, "construction": "None", "methods": ["Copula"]}
#: By name, the tab and the other controls of each view that has the copula's sliders.
FAMILY_VIEWS = {
    "copulas": ("copulas", {"construction": "None", "x": "Normal", "y": "Normal"}),
    "fedorov": ("design", DESIGN | {"example": "fedorov"}),
    "binary": ("design", DESIGN | {"example": "binary"}),
    "two-views": ("tomography", TOMOGRAPHY | {"views": 2}),
    "five-views": ("tomography", TOMOGRAPHY),
}


class SliderParser(HTMLParser):
    """Collects the minimum, the maximum and the initial value of each slider of a tab."""

    def __init__(self):
        super().__init__()
        self.sliders = {}

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if "js-range-slider" in attributes.get("class", ""):
            numbers = [float(attributes[f"data-{key}"]) for key in ("min", "max", "from")]
            name = attributes["id"].partition("-")[2]
            self.sliders[name] = [int(number) if number.is_integer() else number for number in numbers]


class RecordingInputs:
    """Stands in for Shiny's `input`, and records which controls a script reads."""

    def __init__(self, values):
        self.values, self.used_names = values, set()

    def __getitem__(self, name):
        self.used_names.add(name)
        return lambda: self.values[name]

    __getattr__ = __getitem__


@cache
def get_sliders(tab):
    parser = SliderParser()
    parser.feed(str(TABS[tab].build_ui(tab)))
    return parser.sliders


@contextmanager
def limit_cpu_time(seconds, description):
    previous_handler = signal.signal(
        signal.SIGPROF, lambda *_: pytest.fail(f"{description} exceeded {seconds} s.")
    )
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)


@pytest.fixture
def sweep_sliders(monkeypatch, caplog):
    """A function that runs a view at its initial values and at each end of the sliders whose names have `prefix`."""
    plt.switch_backend("Agg")
    monkeypatch.setattr("sklar.lab.scripts.encode_figure", lambda figure: "")

    def run_view(tab, inputs, description, time_limit):
        with limit_cpu_time(time_limit, description):
            result = run_script(TABS[tab].read_script(inputs))
        # A model may be refused with a message, but an unexpected exception is logged.
        assert (caplog.text, result.warnings) == ("", ()), description
        assert not re.search(r"\bnan\b", "".join(result.printed_html)), description
        return result

    def run_sweep(tab, controls, prefix="", ranges=()):
        sliders = get_sliders(tab) | dict(ranges)
        values = {name: initial for name, (_, _, initial) in sliders.items()} | controls
        inputs = RecordingInputs(values)
        results = {"initial": run_view(tab, inputs, "initial", COMPILATION_TIME_LIMIT_SECONDS)}
        for name in sorted(inputs.used_names & sliders.keys()):
            for end in sliders[name][:2] if name.startswith(prefix) else ():
                key = f"{name}={end}"
                results[key] = run_view(tab, RecordingInputs(values | {name: end}), key, TIME_LIMIT_SECONDS)
        return {key: result.error for key, result in results.items() if result.error}

    return run_sweep


@pytest.mark.slow
@pytest.mark.parametrize("view", FAMILY_VIEWS)
@pytest.mark.parametrize("family", load_family_templates())
def test_ends_of_copula_parameters(sweep_sliders, family, view):
    tab, controls = FAMILY_VIEWS[view]
    errors = sweep_sliders(tab, controls | {"family": family}, prefix=f"{family}_")
    assert set(errors.values()) <= {INFINITE_INFORMATION_MESSAGE}


@pytest.mark.slow
@pytest.mark.parametrize("example", ["binary", "binary_mixture", "weibull", "weibull_native"])
def test_ends_of_design_sliders(sweep_sliders, example):
    controls = DESIGN | {"example": example, "family": "Independence", "pair": "Clayton and Gumbel"}
    assert not sweep_sliders("design", controls)


@pytest.mark.slow
def test_ends_of_tomography_sliders(sweep_sliders):
    methods = list(TABS["tomography"].METHODS)
    assert not sweep_sliders("tomography", TOMOGRAPHY | {"family": "Independence", "methods": methods})


@pytest.mark.slow
@pytest.mark.parametrize("field", fields.FIELDS)
def test_ends_of_field_sliders(sweep_sliders, field):
    assert not sweep_sliders("fields", {"field": field}, ranges={"level": fields.FIELDS[field][1]})
