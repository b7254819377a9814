"""The copula tab: plots and dependence measures of a copula with two margins."""

from shiny import Inputs, Outputs, Session, module, ui

from sklar.lab.copula_controls import build_copula_controls, read_copula_code
from sklar.lab.scripts import Script
from sklar.lab.view import build_view_card, register_view

MARGINS = {
    "Normal": "stats.norm()",
    "Student t (4)": "stats.t(4)",
    "Laplace": "stats.laplace()",
    "Uniform": "stats.uniform()",
    "Exponential": "stats.expon()",
    "Gamma (3)": "stats.gamma(3)",
    "Lognormal (0.5)": "stats.lognorm(0.5)",
    "Weibull (2)": "stats.weibull_min(2)",
    "Beta (2, 5)": "stats.beta(2, 5)",
    "Poisson (4)": "stats.poisson(4)",
    "Binomial (10, 0.3)": "stats.binom(10, 0.3)",
}


def build_script(copula_code: str, x_margin: str, y_margin: str) -> Script:
    """Plot a copula with two of the `MARGINS`, and print its dependence measures."""
    return Script(f"""\
import matplotlib.pyplot as plt
from scipy import stats

import sklar
from sklar import plots

copula = {copula_code}
ax = plt.figure(figsize=(11, 7.4)).add_axes((0.06, 0.07, 0.92, 0.88))
plots.panels(copula, [{MARGINS[x_margin]}, {MARGINS[y_margin]}], ax=ax)

lower, upper = copula.tail_dependence()
print(f"Kendall's tau: {{copula.kendall_tau():.3f}}")
print(f"Spearman's rho: {{copula.spearman_rho():.3f}}")
print(f"Tail dependence: {{lower:.3f}} lower, {{upper:.3f}} upper")
plt.show()""")


@module.ui
def build_ui() -> ui.Tag:
    """Build the tab's controls and view."""
    return build_view_card(
        "view",
        build_copula_controls("Clayton"),
        ui.input_select("x", "Margin of x", list(MARGINS)),
        ui.input_select("y", "Margin of y", list(MARGINS)),
    )


def read_script(input: Inputs) -> Script:
    """Build the script that the controls select."""
    return build_script(read_copula_code(input), input.x(), input.y())


@module.server
def register_server(input: Inputs, output: Outputs, session: Session) -> None:
    """Update the view from the controls."""
    register_view(
        "view",
        lambda: read_script(input),
        "The distribution function and the density, with margins, as contours and as surfaces",
    )
