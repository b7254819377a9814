"""The Shiny application: the tabs and the Quit dialog."""

import _thread
import signal
from pathlib import Path

from shiny import App, Inputs, Outputs, Session, reactive, ui

from sklar.lab.tabs import copulas, design, fields, table, tomography

#: By the identifier that prefixes the tab's inputs and outputs.
TABS = {"copulas": copulas, "table": table, "tomography": tomography, "design": design, "fields": fields}


def create_app() -> App:
    """Create the lab as an ASGI application. Its views need `task_queue.process_tasks` to be running."""
    page = ui.page_navbar(
        *(ui.nav_panel(tab_id.capitalize(), tab.build_ui(tab_id)) for tab_id, tab in TABS.items()),
        ui.nav_spacer(),
        ui.nav_control(ui.input_action_link("quit", "Quit", class_="nav-link")),
        title="sklar lab",
        lang="en",
        header=ui.head_content(
            ui.tags.link(rel="stylesheet", href="lab.css"), ui.tags.link(rel="icon", href="data:,")
        ),
    )
    return App(page, _start_session, static_assets=Path(__file__).with_name("static"), test_mode=False)


def _start_session(input: Inputs, output: Outputs, session: Session) -> None:
    for tab_id, tab in TABS.items():
        tab.register_server(tab_id)

    @reactive.effect
    @reactive.event(input.quit)
    def confirm_quit() -> None:
        buttons = [ui.modal_button("Cancel"), ui.input_action_button("stop", "Stop the lab")]
        ui.modal_show(
            ui.modal("Results that you have not downloaded will be lost.", footer=ui.TagList(*buttons))
        )

    @reactive.effect
    @reactive.event(input.stop)
    def stop_server() -> None:
        ui.modal_show(ui.modal("The lab has stopped. You can close this page.", footer=None))
        _thread.interrupt_main(signal.SIGTERM)
