"""The second step: select the columns and the model, and fit it."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from shiny import Inputs, Outputs, reactive, render, ui

from sklar.autofit.result import TableFit
from sklar.lab.option_labels import OPTION_LABELS
from sklar.lab.scripts import Script, ScriptResult, format_keyword_arguments
from sklar.lab.tabs.table import schema_editor
from sklar.lab.tabs.table.controls import build_label, build_select, split_lines
from sklar.lab.tabs.table.reading import EXAMPLE_PATH, ReadRequest, Source
from sklar.lab.view import ResultSource, build_view_card, register_view

_MODEL_KINDS = {"rows": "Independent rows", "series": "Time series"}


def build_script(
    read_result: ScriptResult, options: Mapping[str, object], text_columns: Iterable[str] = ()
) -> Script:
    """Fit the table with these options of `sklar.fit`, and treat `text_columns` as categorical."""
    dtypes = dict.fromkeys(text_columns, "category")
    table_code = f"table.astype({dtypes!r})" if dtypes else "table"
    return read_result.create_continuation(f"""\
fit = sklar.fit({", ".join([table_code, *format_keyword_arguments(options)])})
print(fit)
groups = [column.name for column in fit.schema.columns if column.is_nominal and len(column.labels) > 1]
plots.simulation(fit, color_by=groups[0] if groups else None)
plt.show()""")


def build_series_script(read_result: ScriptResult, options: Mapping[str, object]) -> Script:
    """Fit the table with these options of `sklar.fit_time_series`."""
    return read_result.create_continuation(f"""\
fit = sklar.fit_time_series({", ".join(["table", *format_keyword_arguments(options)])})
print(fit)""")


def build_card() -> ui.Tag:
    """Build the step's view, and the containers of its controls."""
    return build_view_card("fitted", "2. Fit it", ui.output_ui("fit_controls"), header=ui.output_ui("schema"))


def register_step(
    input: Inputs,
    output: Outputs,
    get_request: Callable[[], ReadRequest | None],
    get_read_result: ResultSource,
) -> ResultSource:
    """Fit when the button is clicked, or when the example is read, and return the source of the result."""
    # The controls are rebuilt only when this changes, so reading a file again keeps their values.
    layout: reactive.Value[tuple[Source | None, list[Hashable]]] = reactive.value((None, []))
    # The table that was current at the last click, and the function that builds its script.
    submission: reactive.Value[tuple[ScriptResult, Callable[[ScriptResult], Script]] | None] = reactive.value(
        None
    )

    @reactive.effect
    @reactive.event(get_read_result)
    def update_layout() -> None:
        request, result = get_request(), get_read_result()
        if request and result and (current := (request.source, list(result.variables["table"]))) != layout():
            layout.set(current)
            if request.source.path == EXAMPLE_PATH:
                submission.set((result, lambda result: build_script(result, {})))

    @output(id="fit_controls")
    @render.ui
    def render_controls() -> ui.TagChild:
        return _build_controls(names) if (names := layout()[1]) else None

    @output(id="schema")
    @render.ui
    def render_schema_editor() -> ui.TagChild:
        names = layout()[1]
        return (
            ui.panel_conditional("input.kind === 'rows'", schema_editor.build_editor(names))
            if names
            else None
        )

    @reactive.effect
    @reactive.event(input.fit)
    def submit_controls() -> None:
        if result := get_read_result():
            submission.set((result, lambda result: _read_script(input, result)))

    @reactive.event(get_read_result, submission, ignore_none=False)
    def build_submitted_script() -> Script | None:
        result, submitted = get_read_result(), submission()
        return submitted[1](submitted[0]) if submitted and submitted[0] is result else None

    get_fit_result = register_view(
        "fitted",
        build_submitted_script,
        alt_text="The data beside a simulation",
        placeholder="Margins and dependence are selected automatically.",
        is_code_expanded=False,
        runs_while_hidden=True,
    )

    @reactive.effect
    @reactive.event(get_fit_result)
    def show_schema() -> None:
        if (result := get_fit_result()) and isinstance(fit := result.variables["fit"], TableFit):
            schema_editor.show_fitted_schema(input, layout()[1], fit.schema)

    return get_fit_result


def _read_script(input: Inputs, read_result: ScriptResult) -> Script:
    names = list(read_result.variables["table"])
    options: dict[str, object] = {
        option: [names[int(index)] for index in input[option]()] for option in ("columns", "exclude")
    }
    options["transform"] = input.transform()
    if input.kind() == "series":
        return build_series_script(read_result, options | {"dcc": input.dcc() or None})
    if bool(input.censored()) != bool(input.flag()):
        raise ValueError("Censoring needs both the censored column and its indicator column.")
    if input.censored():
        options["censored"] = {names[int(input.censored())]: names[int(input.flag())]}
    options["schema"] = schema_editor.read_declarations(input, names)
    options["constraints"] = split_lines(input.constraints())
    return build_script(read_result, options, split_lines(input.text()))


def _build_controls(names: Sequence[Hashable]) -> ui.TagList:
    columns = {str(index): str(name) for index, name in enumerate(names)}  # names need not be strings
    censoring = ui.tags.details(
        ui.tags.summary(OPTION_LABELS["censored"]),
        ui.input_select("censored", "Right-censored column", {"": ""} | columns),
        ui.input_select("flag", "Indicator column (1 where censored)", {"": ""} | columns),
    )
    return ui.TagList(
        ui.input_radio_buttons("kind", "Model", _MODEL_KINDS, inline=True),
        ui.input_selectize("columns", build_label("columns", "by default all"), columns, multiple=True),
        ui.input_selectize("exclude", OPTION_LABELS["exclude"], columns, multiple=True),
        build_select("transform", build_label("transform", "for prices and other series")),
        ui.panel_conditional("input.kind === 'rows'", censoring),
        ui.panel_conditional("input.kind === 'series'", ui.input_checkbox("dcc", OPTION_LABELS["dcc"])),
        ui.input_action_button("fit", "Fit", class_="btn-primary w-100 mt-3"),
    )
