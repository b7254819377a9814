"""The third step: a question whose answer follows the form, and the downloads."""

from collections.abc import AsyncIterator, Callable
from typing import Any

from shiny import Inputs, Outputs, reactive, render, ui

from sklar.io.models.files import to_json
from sklar.io.tables.writing import to_csv
from sklar.lab.scripts import Script, ScriptResult, run_script
from sklar.lab.tabs.table.clauses import (
    EQUAL,
    GREATER,
    LESS_OR_EQUAL,
    TIMES,
    Clause,
    build_clause_ui,
    register_clause,
)
from sklar.lab.tabs.table.query_scripts import MAX_HORIZON, build_forecast_script, build_query_script
from sklar.lab.tabs.table.reading import ReadRequest, Source
from sklar.lab.task_queue import run_on_main_thread
from sklar.lab.view import ResultSource, build_view_card, register_view
from sklar.report import report_html
from sklar.schema.specification import ColumnSchema
from sklar.timeseries.result import TimeSeriesFit

CLAUSE_COUNT = 3
#: By the prefix of a group's controls.
_RELATIONS = {
    "given": (EQUAL, GREATER, LESS_OR_EQUAL),
    "event": (GREATER, LESS_OR_EQUAL, EQUAL),
    "weight": (TIMES,),
}


def build_card() -> ui.Tag:
    """Build the step's controls and view. The controls are never rebuilt, so a question outlasts a fit."""

    def build_clauses(prefix: str, title: str) -> ui.Tag:
        rows = (build_clause_ui(f"{prefix}{index}") for index in range(CLAUSE_COUNT))
        return ui.tags.fieldset(ui.tags.legend(title), *rows)

    form = ui.panel_conditional(
        "output.form",
        build_clauses("given", "Given that"),
        ui.panel_conditional(
            "output.form === 'rows'",
            build_clauses("event", "what is the probability that"),
            ui.input_numeric("rows", "Rows to simulate", 1000, min=1),
        ),
        ui.panel_conditional(
            "output.form === 'series'",
            ui.help_text("Conditions apply to the first step, after any transform: -0.05 is a log-return."),
            build_clauses("weight", "what is the risk of the sum of (a long position has a negative weight)"),
            ui.input_numeric("horizon", "Steps ahead", 10, min=1, max=MAX_HORIZON),
            ui.input_numeric("paths", "Paths to simulate", 1000, min=1),
        ),
        ui.input_numeric("seed", "Seed", 0, min=0),
    )
    # Conditions in the browser can read only the outputs that are on the page.
    form_kind = ui.div(ui.output_text("form"), hidden=True)
    return build_view_card("answer", "3. Ask what-if", form, ui.output_ui("downloads"), header=form_kind)


def register_step(
    input: Inputs,
    output: Outputs,
    get_request: Callable[[], ReadRequest | None],
    get_fit_result: ResultSource,
) -> None:
    """Answer the question whenever it or the fit changes."""
    # Those of the file's last successful fit, so that the form keeps its values until the next one.
    columns: reactive.Value[tuple[ColumnSchema, ...]] = reactive.value(())
    form_kind, source = reactive.value(""), reactive.Value[Source | None](None)
    readers = {
        prefix: [register_clause(f"{prefix}{index}", columns, relations) for index in range(CLAUSE_COUNT)]
        for prefix, relations in _RELATIONS.items()
    }

    @reactive.effect
    @reactive.event(get_request)
    def clear_form_for_new_file() -> None:
        if (request := get_request()) and source.set(request.source):
            columns.set(())
            form_kind.set("")

    @reactive.effect(priority=1)  # before the script is built from `columns`
    def update_form() -> None:
        if result := get_fit_result():
            is_series = isinstance(fit := result.variables["fit"], TimeSeriesFit)
            columns.set(tuple(map(ColumnSchema, fit.data.columns)) if is_series else fit.schema.columns)
            form_kind.set("series" if is_series else "rows")

    @output(id="form", suspend_when_hidden=False)
    @render.text
    def render_form_kind() -> str:
        return form_kind()

    def read_clauses(prefix: str) -> list[Clause]:
        return [clause for read_clause in readers[prefix] if (clause := read_clause())]

    @reactive.calc
    def build_script() -> Script | None:
        if (result := get_fit_result()) is None:
            return None
        given = read_clauses("given")
        if form_kind() == "rows":
            return build_query_script(result, given, read_clauses("event"), input.rows(), input.seed())
        weights = read_clauses("weight")
        return build_forecast_script(result, given, weights, input.horizon(), input.paths(), input.seed())

    get_answer = register_view(
        "answer",
        build_script,
        alt_text="The recent values and the forecast intervals",
        placeholder="Once there is a fit, you can set conditions, simulate and download.",
        runs_while_hidden=True,
    )
    _register_downloads(output, get_fit_result, build_script, get_answer)


def _register_downloads(
    output: Outputs,
    get_fit_result: ResultSource,
    get_query_script: Callable[[], Script | None],
    get_answer: ResultSource,
) -> None:
    @output(id="downloads")
    @render.ui
    def render_buttons() -> ui.TagChild:
        if (result := get_fit_result()) is None:
            return None
        names = [
            "simulation",
            "model",
            *["report"] * (not isinstance(result.variables["fit"], TimeSeriesFit)),
        ]
        return ui.div(
            *(ui.download_button(name, f"Download the {name}") for name in names), class_="d-grid gap-2"
        )

    @output(id="simulation")
    @render.download_button(filename="simulation.csv")
    async def download_simulation() -> AsyncIterator[bytes]:
        # The displayed answer lags behind the form while it is computed.
        script, answer = get_query_script(), get_answer()
        if script and not (answer and answer.script is script):
            answer = await run_on_main_thread(lambda: run_script(script))
        simulation = _get_variable(answer, "simulation")
        yield await run_on_main_thread(lambda: to_csv(simulation))

    @output(id="model")
    @render.download_button(filename="model.json")
    async def download_model() -> AsyncIterator[bytes]:
        fit = _get_variable(get_fit_result(), "fit")
        yield await run_on_main_thread(lambda: to_json(fit.model))

    @output(id="report")
    @render.download_button(filename="report.html")
    async def download_report() -> AsyncIterator[bytes]:
        fit = _get_variable(get_fit_result(), "fit")
        yield await run_on_main_thread(lambda: report_html(fit).encode(errors="replace"))


def _get_variable(result: ScriptResult | None, name: str) -> Any:
    if result is None or result.error:  # the download must fail, since an empty file would look like a result
        raise ValueError(f"There is no {name} to download.")
    return result.variables[name]
