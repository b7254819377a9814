"""The table tab: read a table, fit it, query and score the model, and download the results."""

from shiny import Inputs, Outputs, Session, module, ui

from sklar.autofit.result import TableFit
from sklar.lab.scripts import Script
from sklar.lab.tabs.table import fitting, querying, reading
from sklar.lab.tabs.table.query_scripts import build_score_script
from sklar.lab.view import build_view_card, register_view


@module.ui
def build_ui() -> ui.TagList:
    """Build one card for each step."""
    scores_card = build_view_card(
        "scores",
        "4. Check the fidelity",
        ui.help_text(
            "The model was fitted to these rows, so its fidelity to new rows can be lower. No score is a "
            "guarantee of privacy."
        ),
    )
    return ui.TagList(reading.build_card(), fitting.build_card(), querying.build_card(), scores_card)


@module.server
def register_server(input: Inputs, output: Outputs, session: Session) -> None:
    """Connect the steps, each to the result of an earlier one."""
    get_request, get_read_result = reading.register_step(input)
    get_fit_result = fitting.register_step(input, output, get_request, get_read_result)
    querying.register_step(input, output, get_request, get_fit_result)

    def build_script() -> Script | None:
        if (result := get_fit_result()) is None or not isinstance(result.variables["fit"], TableFit):
            return None
        return build_score_script(result)

    placeholder = "Once there is a fit of independent rows, a simulation is scored against the data."
    register_view("scores", build_script, placeholder=placeholder, is_code_expanded=False)
