"""The tomography tab: a Gaussian mixture, its views, and each method's reconstruction."""

from collections.abc import Sequence

from shiny import Inputs, Outputs, Session, module, ui

from sklar.lab.copula_controls import build_copula_controls, read_copula_code
from sklar.lab.scripts import Script
from sklar.lab.view import build_view_card, register_view

#: By label: the method's description, and its arguments to `reconstruct`.
METHODS = {
    "BP": ("backprojection", 'method="bp"'),
    "FBP": ("filtered backprojection", 'method="fbp"'),
    "MBP": ("multiplicative BP", 'method="mbp"'),
    "MFBP": ("multiplicative FBP", 'method="mfbp"'),
    "Mixture": ("a fit of Gaussians", 'method="mixture"'),
    "Copula": ("the one selected below", 'method="copula", copula={copula}'),
    "Best copula": ("fitted to 3 or more views", 'method="copula"'),
    "Maxent": ("maximum entropy", 'method="maxent"'),
    "Auto": ("automatic selection", 'method="auto"'),
}
DEFAULT_METHODS = list(METHODS)[:6]
FULL_SCAN_VIEW_COUNT = 128
PANELS_PER_ROW = 4
_STDERR_CODE = """
        images[f"{name}: standard error"] = result.stderr
        table[name]["expected error"] = f"{result.expected_error:.1%}\""""


def build_script(
    component_count: int,
    seed: int,
    view_count: int,
    noise_percent: float,
    methods: Sequence[str],
    copula_code: str,
    shows_stderr: bool = False,
) -> Script:
    """Simulate a scan, and reconstruct it by some of the `METHODS`. One that fails gets a note."""
    if not methods:
        raise ValueError("Tick at least one of the “Methods”.")
    options_code = "\n".join(
        f'    "{name}": dict({METHODS[name][1].format(copula=copula_code)}),' for name in methods
    )
    return Script(f"""\
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sklar
from sklar import tomography

phantom = tomography.phantoms.gaussians({component_count!r}, size=64, rng={seed!r})
angles = np.linspace(0, np.pi, {view_count!r}, endpoint=False)
sinogram = tomography.add_noise(phantom.sinogram(angles), {noise_percent / 100:g}, rng={seed!r})
methods = {{
{options_code}
}}
truth = phantom.image()
images, errors, table = {{"Original": truth}}, {{}}, {{}}
for name, options in methods.items():
    try:
        result = tomography.reconstruct(sinogram, angles, **options)
        # The methods differ in their unit, so each image is scaled to the original by least squares.
        scale = np.vdot(result.image, truth) / np.vdot(result.image, result.image)
        errors[name] = tomography.relative_error(scale * result.image, truth)
        table[name] = {{"error": f"{{errors[name]:.1%}}", "after scaling by": f"{{scale:.3g}}"}}
        images[f"{{name}}: error {{errors[name]:.1%}}"] = result.image{_STDERR_CODE * shows_stderr}
    except ValueError as error:
        print(f"{{name}}:", error)
print(pd.DataFrame(table))

row_count = len(images) // {PANELS_PER_ROW} + 1
figure = plt.figure(figsize=(10, 2.7 * row_count), layout="constrained")
ax = figure.add_subplot(row_count, {PANELS_PER_ROW}, 1, title="Views", xlabel="bin", box_aspect=1)
ax.plot(sinogram.T, linewidth=1)
for index, (title, image) in enumerate(images.items(), start=2):
    ax = figure.add_subplot(row_count, {PANELS_PER_ROW}, index, title=title, xticks=[], yticks=[])
    ax.imshow(image, cmap="magma", interpolation="none")
plt.show()""")


@module.ui
def build_ui() -> ui.Tag:
    """Build the tab's controls and view."""
    methods = {name: f"{name}: {description}" for name, (description, _) in METHODS.items()}
    return build_view_card(
        "view",
        ui.input_slider("gaussians", "Gaussians", 1, 9, 4),
        ui.panel_conditional("!input.many", ui.input_slider("views", "Views", 2, 32, 5)),
        ui.input_switch("many", f"A full scan of {FULL_SCAN_VIEW_COUNT} views"),
        ui.input_slider("noise", "Noise, as a percentage of the peak", 0, 20, 1, step=0.5, post="%"),
        ui.input_slider("seed", "Seed", 0, 50, 0),
        ui.input_checkbox_group("methods", "Methods", methods, selected=DEFAULT_METHODS),
        ui.input_switch("stderr", "Standard errors, estimated without the original"),
        build_copula_controls("Gaussian"),
        ui.help_text(
            "The error is the distance from the original, relative to its norm, after the best scaling: BP keeps "
            "the unit of the views. Each image has its own colour scale."
        ),
    )


def read_script(input: Inputs) -> Script:
    """Build the script that the controls select."""
    copula_code = read_copula_code(input) if "Copula" in input.methods() else ""
    view_count = FULL_SCAN_VIEW_COUNT if input.many() else input.views()
    return build_script(
        input.gaussians(),
        input.seed(),
        view_count,
        input.noise(),
        input.methods(),
        copula_code,
        input.stderr(),
    )


@module.server
def register_server(input: Inputs, output: Outputs, session: Session) -> None:
    """Update the view from the controls."""
    register_view(
        "view", lambda: read_script(input), "The views, the original and each method's reconstruction"
    )
