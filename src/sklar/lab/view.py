"""A view: a script's figure and tables, or its error, above the script's code."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from shiny import Inputs, Outputs, Session, module, reactive, render, ui

from sklar.lab.scripts import Progress, Script, ScriptResult, run_script
from sklar.lab.task_queue import run_on_main_thread

#: A reactive function that returns a view's result, or None while there is no successful, current one.
type ResultSource = Callable[[], ScriptResult | None]

_PROGRESS_INTERVAL_SECONDS = 0.5


@dataclass(eq=False)
class _Run:
    """One execution of a script, queued or running."""

    script: Script
    progress: Progress = field(default_factory=Progress)
    start_time: float = field(default_factory=time.monotonic)


def build_view_card(view_id: str, *controls: ui.TagChild, header: ui.TagChild = None) -> ui.Tag:
    """Build a card with `controls` on the left, and `header` and the view on the right."""
    sidebar = ui.sidebar(
        *controls, width=330, gap="0.6rem", open={"desktop": "always", "mobile": "always-above"}
    )
    return ui.card(ui.layout_sidebar(sidebar, header, _build_outputs(view_id), fillable=False), fill=False)


@module.ui
def _build_outputs() -> ui.Tag:
    # The buttons are static, and CSS shows them: one that was rendered again during a click would lose it.
    status_bar = ui.div(
        ui.output_ui("status", role="status"),
        ui.input_action_button("stop", "Stop", class_="btn-sm stop"),
        ui.input_action_button("restart", "Run again", class_="btn-sm restart"),
        class_="status-bar",
    )
    return ui.div(status_bar, ui.output_ui("result"), class_="view")


@module.server
def register_view(
    input: Inputs,
    output: Outputs,
    session: Session,
    build_script: Callable[[], Script | None],
    alt_text: str = "",
    placeholder: str = "",
    is_code_expanded: bool = True,
    runs_while_hidden: bool = False,
) -> ResultSource:
    """Run the view's script whenever its controls change, and cancel the run that this supersedes.

    Args:
        input: Supplied by Shiny.
        output: Supplied by Shiny.
        session: Supplied by Shiny.
        build_script: Reads the controls. It raises `ValueError` if they are invalid.
        alt_text: The figure's alternative text.
        placeholder: The text to show while `build_script` returns None.
        is_code_expanded: Whether the code is initially visible.
        runs_while_hidden: Whether a run continues in another tab. If not, it restarts when the view is visible.

    Returns:
        The source of the view's result.
    """
    displayed_result: reactive.Value[ScriptResult | None] = reactive.value(None)
    pending_run: reactive.Value[_Run | None] = reactive.value(None)
    is_stopped, is_active = reactive.value(False), reactive.value(False)

    @reactive.extended_task
    async def script_task(run: _Run) -> ScriptResult:
        return await run_on_main_thread(lambda: run_script(run.script, run.progress))

    session.on_ended(script_task.cancel)

    @reactive.calc
    def get_script() -> Script | ScriptResult | None:
        """Return the script, or the result that reports invalid controls."""
        try:
            return build_script()
        except ValueError as error:
            return ScriptResult(Script(""), error=str(error))

    def cancel_run(is_requested: bool) -> None:
        script_task.cancel()
        pending_run.set(None)
        is_stopped.set(is_requested)

    @reactive.effect
    def track_visibility() -> None:
        is_visible = session.clientdata.output_hidden("result") is False
        if is_visible or not runs_while_hidden:
            is_active.set(is_visible)

    @reactive.effect
    def submit_script() -> None:
        input.restart()
        script = get_script() if is_active() else None
        cancel_run(is_requested=False)
        with reactive.isolate():
            result = displayed_result()
            if not is_active() or (result and result.script is script):
                return
        if isinstance(script, Script):
            pending_run.set(run := _Run(script))
            script_task(run)
        else:
            displayed_result.set(script)

    @reactive.effect
    @reactive.event(input.stop)
    def stop_run() -> None:
        if pending_run():
            cancel_run(is_requested=True)
            displayed_result.set(None)

    @reactive.effect
    def collect_result() -> None:
        # A task can finish just before it is cancelled, with the result of an outdated script.
        run = pending_run()
        if run and script_task.status() == "success" and script_task.result().script is run.script:
            displayed_result.set(script_task.result())
            pending_run.set(None)

    @output(id="status")
    @render.ui
    def render_status() -> ui.TagChild:
        if run := pending_run():
            reactive.invalidate_later(_PROGRESS_INTERVAL_SECONDS)
            return _build_progress_tags(run)
        return ui.div("Stopped.", class_="stopped") if is_stopped() else None

    @output(id="result")
    @render.ui
    def render_result() -> ui.TagChild:
        if result := displayed_result():
            return _build_result_tags(result, alt_text, is_code_expanded)
        return ui.p(placeholder, class_="text-secondary")

    @reactive.calc
    def get_successful_result() -> ScriptResult | None:
        result = displayed_result()
        return result if result and result.error is None and not pending_run() else None

    return get_successful_result


def _build_progress_tags(run: _Run) -> ui.Tag:
    statement, elapsed_seconds = run.progress.statement, time.monotonic() - run.start_time
    return ui.div(
        ui.span(f"{'Working' if statement else 'Waiting for another view'}… {elapsed_seconds:.0f} s"),
        ui.tags.progress(value=f"{run.progress.fraction:.2f}"),
        ui.code(statement),
        class_="busy",
    )


def _build_result_tags(result: ScriptResult, alt_text: str, is_code_expanded: bool) -> ui.TagList:
    tags = [ui.div(warning, class_="alert alert-warning") for warning in result.warnings]
    if result.error is not None:
        tags.append(ui.div(result.error, class_="alert alert-danger", role="alert"))
    if result.figure_uri:
        tags.append(ui.div(ui.img(src=result.figure_uri, alt=alt_text), class_="plot"))
    tags.append(ui.div(*(ui.div(ui.HTML(fragment)) for fragment in result.printed_html), class_="printed"))
    if code := result.script.standalone_code:
        heading = ui.tags.summary("The Python for this view")
        tags.append(ui.tags.details(heading, ui.pre(code, class_="python"), open=is_code_expanded))
    return ui.TagList(*tags)
