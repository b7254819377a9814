"""The fields tab: a random field, its excursion set and its Euler curve."""

from shiny import Inputs, Outputs, Session, module, reactive, ui

from sklar.lab.scripts import Script
from sklar.lab.view import build_view_card, register_view

#: By label: the code, and the level slider's minimum, maximum and initial value.
FIELDS = {
    "Gaussian": ("fields.Gaussian()", (-4, 4, 1.5)),
    "Student t (10)": ("fields.T(10)", (-6, 6, 1.5)),
    "Chi-square (3)": ("fields.Chi2(3)", (0.05, 20, 6)),
    "F (4, 20)": ("fields.F(4, 20)", (0.05, 8, 2)),
}


def build_script(field: str, fwhm: float, seed: int, level: float) -> Script:
    """Simulate one of the `FIELDS`, and plot its excursion set above `level`."""
    return Script(f"""\
import matplotlib.pyplot as plt

from sklar import fields

field = {FIELDS[field][0]}
fwhm, level = {fwhm!r}, {level!r}
values = field.simulate((192, 192), fwhm=fwhm, rng={seed!r})
lkc = fields.box_lkc([191, 191], fwhm=fwhm)
print(f"Euler characteristic (components minus holes): {{fields.euler_curve(values, [level])[0]}}")
print(f"Expected: {{field.expected_ec(level, lkc):.2f}}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.4))
figure.subplots_adjust(left=0.04, right=0.99, top=0.93)
fields.plot_excursion(values, level, ax=left)
fields.plot_euler_curve(values, field, lkc, ax=right)
right.axvline(level, color="grey", linestyle="--")
plt.show()""")


@module.ui
def build_ui() -> ui.Tag:
    """Build the tab's controls and view."""
    return build_view_card(
        "view",
        ui.input_select("field", "Field", list(FIELDS)),
        ui.input_slider("level", "Level", *FIELDS["Gaussian"][1], step=0.05),
        ui.input_slider("fwhm", "Smoothness (FWHM, in pixels)", 4, 40, 14),
        ui.input_slider("seed", "Seed", 0, 50, 0),
    )


def read_script(input: Inputs) -> Script:
    """Build the script that the controls select."""
    return build_script(input.field(), input.fwhm(), input.seed(), input.level())


@module.server
def register_server(input: Inputs, output: Outputs, session: Session) -> None:
    """Update the view from the controls."""

    @reactive.effect
    @reactive.event(input.field, ignore_init=True)
    def update_level_slider() -> None:
        minimum, maximum, initial_level = FIELDS[input.field()][1]
        ui.update_slider("level", min=minimum, max=maximum, value=initial_level)

    register_view(
        "view",
        lambda: read_script(input),
        "The excursion set, and the observed and expected Euler curves",
    )
