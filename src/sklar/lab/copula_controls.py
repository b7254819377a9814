"""Controls that select a copula: any family, with a slider for each parameter that it declares."""

import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache

from shiny import Inputs, ui

import sklar
from sklar.copulas import families
from sklar.copulas.base import Copula
from sklar.lab.scripts import format_keyword_arguments

#: By label: code in which `{0}` is the copula.
CONSTRUCTIONS = {
    "None": "{0}",
    "Rotated by 90°": "{0}.rotate(90)",
    "Rotated by 180°": "{0}.rotate(180)",
    "Rotated by 270°": "{0}.rotate(270)",
    "Discrete (checkerboard)": "sklar.Checkerboard.from_copula({0}, bins=6)",
    "Polynomial (Bernstein)": "sklar.Bernstein.from_copula({0}, bins=6)",
    "Asymmetric (Khoudraji)": "sklar.Khoudraji({0}, a=0.4, b=0.05)",
    "Mixed with its reflection": "sklar.Mixture([{0}, {0}.rotate(90)], weights=[0.5, 0.5])",
}


@cache
def load_family_templates() -> dict[str, Copula]:
    """Return a member of every family that `sklar` exports, by the family's name."""
    templates = {}
    for module_info in pkgutil.iter_modules(families.__path__):
        module = importlib.import_module(f"{families.__name__}.{module_info.name}")
        for name, family in vars(module).items():
            if name in dir(sklar) and family.__module__ == module.__name__:
                templates[name] = family.template()
    return dict(sorted(templates.items()))


def build_copula_controls(initial_family: str) -> ui.TagList:
    """Build the selectors for the family and the construction, and every family's sliders."""
    sliders = [
        ui.panel_conditional(f"input.family === {name!r}", *_build_sliders(name, template))
        for name, template in load_family_templates().items()
    ]
    return ui.TagList(
        ui.input_select("family", "Copula family", list(load_family_templates()), selected=initial_family),
        ui.div(*sliders),
        ui.input_select("construction", "Construction", list(CONSTRUCTIONS)),
    )


def read_copula_code(input: Inputs) -> str:
    """Return the code for the copula that the controls select."""
    family = input.family()
    params = {name: input[f"{family}_{name}"]() for name in load_family_templates()[family].params}
    return format_copula_code(family, params, input.construction())


def format_copula_code(family: str, params: dict[str, float], construction: str) -> str:
    """Return the code for a member of a family, under one of the `CONSTRUCTIONS`."""
    class_name = type(load_family_templates()[family]).__name__
    return CONSTRUCTIONS[construction].format(
        f"sklar.{class_name}({', '.join(format_keyword_arguments(params))})"
    )


def choose_initial_params(template: Copula) -> dict[str, float]:
    """Choose parameters with visible dependence: 60% of a small typical maximum, or 30% of a large one."""
    maxima = {name: template.declaration(name).typical[1] for name in template.params}
    return {name: round(maximum * (0.6 if maximum < 2 else 0.3), 1) for name, maximum in maxima.items()}


def _build_sliders(family: str, template: Copula) -> Iterator[ui.Tag]:
    for name, initial_value in choose_initial_params(template).items():
        low, high = template.declaration(name).typical
        yield ui.input_slider(f"{family}_{name}", name, low, high, initial_value, step=0.01)
