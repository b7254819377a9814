"""The design tab: optimal designs for the models in `sklar.design.ready`, by a choice of criteria."""

from collections.abc import Sequence

from shiny import Inputs, Outputs, Session, module, ui

from sklar.core.validation import validate_choice
from sklar.lab.copula_controls import build_copula_controls, read_copula_code
from sklar.lab.design_examples import COPULA_PARAMETERS, EXAMPLES, DesignExample
from sklar.lab.scripts import Script
from sklar.lab.view import build_view_card, register_view

#: By the name of the class in `sklar.design`.
CRITERIA = {
    "D": "D: all the parameters",
    "Ds": "Ds: the ticked parameters, jointly",
    "A": "A: their summed variances",
}
FAMILY_PAIRS = {
    f"{first} and {second}": f"(sklar.{first}, sklar.{second})"
    for first, second in [("Clayton", "Gumbel"), ("Joe", "Frank"), ("Joe", "Clayton"), ("Frank", "Gumbel")]
}


def build_script(
    example_name: str, arguments_code: str, criterion: str, parameters: Sequence[str], max_mean: float = 1
) -> Script:
    """Compute the optimal design for one of the `EXAMPLES`, and compare it with the D-optimal one.

    `parameters` are those of interest, and `max_mean` limits the mean of the example's `limited_response`.
    """
    example = EXAMPLES[example_name]
    validate_choice(criterion, "criterion", CRITERIA)
    is_limited = example.limited_response and max_mean < 1
    limits_code = (
        f"design.MeanLimit({example.limited_response!r}, maximum={max_mean!r})" if is_limited else ""
    )
    lines = [
        "import matplotlib.pyplot as plt\n\nimport sklar\nfrom sklar import design\nfrom sklar.design import ready\n",
        f"model = ready.{example_name}({arguments_code})",
        'print("The guess: " + ", ".join(f"{name} = {value:.3g}" for name, value in model.params.items()))',
        f"limits = [{limits_code}]",
        "designs = [design.optimal(model, constraints=limits)]",
    ]
    if criterion != "D":
        lines += [
            f"criterion = design.{criterion}({_format_parameters(example, parameters)})",
            "designs.append(design.optimal(model, criterion=criterion, constraints=limits))",
            "efficiency = design.efficiency(model, designs[0], against=designs[1])",
            f'print(f"{criterion}-efficiency of the D-optimal design: {{efficiency:.2%}}")',
        ]
    lines.append("""
figure = plt.figure(figsize=(10, 4.8), layout="constrained")
for index, optimal in enumerate(designs, start=1):
    print(optimal)
    optimal.plot(ax=figure.add_subplot(1, len(designs), index))
plt.show()""")
    return Script("\n".join(lines))


def _format_parameters(example: DesignExample, parameters: Sequence[str]) -> str:
    if not parameters:
        raise ValueError("Tick at least one of the “Parameters”, or set “Criterion” to D.")
    copula_code = f"*list(model.params)[{len(example.parameters) - 1}:]"  # they follow the model's own
    return ", ".join(copula_code if name == COPULA_PARAMETERS else repr(name) for name in parameters)


def _build_parameter_controls(name: str, example: DesignExample) -> ui.Tag:
    """Build the check boxes for the parameters of interest, whose labels are the legend of the parameters."""
    choices = {key: ui.span(ui.strong(key), f": {meaning}") for key, meaning in example.parameters.items()}
    return ui.panel_conditional(
        f"input.example === {name!r}",
        ui.p(example.description, class_="text-secondary"),
        ui.input_checkbox_group(
            f"{name}_parameters", "Parameters", choices, selected=list(example.initial_selection)
        ),
    )


@module.ui
def build_ui() -> ui.Tag:
    """Build the tab's controls and view."""
    limited_examples = [name for name, example in EXAMPLES.items() if example.limited_response]
    return build_view_card(
        "view",
        ui.input_select("example", "Example", {name: example.title for name, example in EXAMPLES.items()}),
        ui.input_select("criterion", "Criterion", CRITERIA, selected="Ds"),
        ui.div(*(_build_parameter_controls(name, example) for name, example in EXAMPLES.items())),
        ui.panel_conditional(
            f"{limited_examples!r}.includes(input.example)",
            ui.input_slider("max_mean", "Largest share of patients with toxicity", 0.15, 1, 1, step=0.05),
        ),
        ui.panel_conditional(
            "['fedorov', 'binary'].includes(input.example)", build_copula_controls("Clayton")
        ),
        ui.panel_conditional(
            "input.example === 'binary_mixture'",
            ui.input_select("pair", "Families", list(FAMILY_PAIRS)),
            ui.input_slider("tau_max", "Kendall's tau at the highest dose", 0.1, 0.95, 0.9, step=0.05),
            ui.input_slider("weight", "Weight of the first family", 0.05, 0.95, 0.5, step=0.05),
        ),
        ui.panel_conditional(
            "input.example === 'weibull'",
            ui.input_slider("alpha1", "alpha1: Clayton's parameter", 0.5, 10, 1.5, step=0.1),
            ui.input_slider("alpha2", "alpha2: the first asymmetry", 0, 0.9, 0.4, step=0.05),
            ui.input_slider("alpha3", "alpha3: the second asymmetry", 0, 0.9, 0, step=0.05),
        ),
        ui.help_text(
            "The sensitivity is the gain from more trials at a setting. A design is optimal when it stays under "
            "the dashed line."
        ),
    )


def _read_arguments_code(input: Inputs) -> str:
    match input.example():
        case "fedorov" | "binary":
            return read_copula_code(input)
        case "binary_mixture":
            return f"{FAMILY_PAIRS[input.pair()]}, tau_max={input.tau_max()!r}, weight={input.weight()!r}"
        case "weibull":
            return f"alpha1={input.alpha1()!r}, alpha2={input.alpha2()!r}, alpha3={input.alpha3()!r}"
    return ""


def read_script(input: Inputs) -> Script:
    """Build the script that the controls select."""
    name = input.example()
    parameters = input[f"{name}_parameters"]()
    return build_script(name, _read_arguments_code(input), input.criterion(), parameters, input.max_mean())


@module.server
def register_server(input: Inputs, output: Outputs, session: Session) -> None:
    """Update the view from the controls."""
    register_view(
        "view", lambda: read_script(input), "The sensitivity and the weights of each optimal design"
    )
