"""The first step: select a file, and the options with which to read it."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from shiny import Inputs, reactive, ui
from shiny.types import FileInfo

from sklar.lab.option_labels import OPTION_LABELS
from sklar.lab.scripts import Script, format_keyword_arguments
from sklar.lab.tabs.table.controls import EMPTY_NUMBER, build_label, build_select, split_lines
from sklar.lab.view import ResultSource, build_view_card, register_view

EXAMPLE_PATH = Path(__file__).parents[2] / "penguins.csv"
_LIST_OPTIONS, _TEXT_OPTIONS = ("missing", "text"), ("sheet", "encoding")
# Shiny has no call that resets a file control, which would still show the name of the previous upload.
_CLEAR_UPLOAD_SCRIPT = (
    "$(this).prev().find(':text').val('').end().find('.progress').css('visibility', 'hidden')"
)
_SELECT_OPTIONS = ("separator", "decimal", "date_order")


@dataclass(frozen=True, eq=False)
class Source:
    """One selection of a file. The displayed code opens `displayed_path`, and the lab reads its copy at `path`."""

    name: str
    displayed_path: str
    path: Path


@dataclass(frozen=True)
class ReadRequest:
    """A file, and the options of `sklar.read_table` that were set after it was selected."""

    source: Source
    options: dict[str, Any] = field(default_factory=dict)


def build_script(request: ReadRequest) -> Script:
    """Read a table, and print its first rows."""
    arguments = format_keyword_arguments({"name": request.source.name, **request.options})
    code = f"""\
import matplotlib.pyplot as plt
import pandas as pd

import sklar
from sklar import plots

table = sklar.read_table({", ".join(["source", *arguments])})
print(table.head())
print({request.source.name!r} + f" has {{len(table):,}} rows and {{table.shape[1]:,}} columns.")
for note in table.attrs["notes"]:
    print(note)"""
    return Script(code, f"source = {request.source.displayed_path!r}", {"source": request.source.path})


def build_card() -> ui.Tag:
    """Build the step's controls and view."""
    options = [
        *(
            ui.input_text_area(name, build_label(name, "one per line"), update_on="blur")
            for name in _LIST_OPTIONS
        ),
        *map(build_select, _SELECT_OPTIONS),
        ui.input_numeric("header", build_label("header", "0 for none"), EMPTY_NUMBER, min=0),
        *(ui.input_text(name, OPTION_LABELS[name], update_on="blur") for name in _TEXT_OPTIONS),
    ]
    return build_view_card(
        "read",
        ui.input_file("file", "1. Upload CSV, TSV, a workbook or Parquet"),
        ui.input_action_button(
            "example", "Try the example: Palmer penguins", class_="btn-sm", onclick=_CLEAR_UPLOAD_SCRIPT
        ),
        ui.tags.details(ui.tags.summary("How to read it"), *options),
    )


def register_step(input: Inputs) -> tuple[Callable[[], ReadRequest | None], ResultSource]:
    """Return the sources of the current request and of its result."""
    # The options are held here, because the controls still have the previous file's until the browser has reset them.
    request: reactive.Value[ReadRequest | None] = reactive.value(None)

    def select_source(source: Source) -> None:
        request.set(ReadRequest(source))
        for name in (*_LIST_OPTIONS, *_TEXT_OPTIONS, "header"):
            ui.update_text(name, value="")
        for name in _SELECT_OPTIONS:
            ui.update_select(name, selected="")

    @reactive.effect
    @reactive.event(input.file)
    def select_upload() -> None:
        upload = input.file()[0]
        select_source(Source(upload["name"], upload["name"], resolve_upload_path(upload)))

    @reactive.effect
    @reactive.event(input.example)
    def select_example() -> None:
        select_source(Source(EXAMPLE_PATH.name, str(EXAMPLE_PATH), EXAMPLE_PATH))

    def track_option(name: str, parse: Callable[[Any], object]) -> None:
        @reactive.effect
        @reactive.event(input[name], ignore_none=False)
        def update_request() -> None:
            value, current = parse(input[name]()), request()
            if current and value != current.options.get(name):
                request.set(replace(current, options=current.options | {name: value}))

    track_option("header", lambda number: number)
    for name in _LIST_OPTIONS:
        track_option(name, lambda text: split_lines(text) or None)
    for name in _TEXT_OPTIONS:
        track_option(name, lambda text: text.strip() or None)
    for name in _SELECT_OPTIONS:
        track_option(name, lambda choice: choice or None)

    return request, register_view(
        "read",
        lambda: build_script(current) if (current := request()) else None,
        placeholder="Your table stays on this computer, and only while this page is open.",
        is_code_expanded=False,
        runs_while_hidden=True,
    )


def resolve_upload_path(upload: FileInfo) -> Path:
    """Return an upload's path. The client supplies it, so it must be inside the lab's private directory."""
    path = Path(upload["datapath"]).resolve()
    if not path.is_relative_to(Path(tempfile.gettempdir()).resolve()):
        raise ValueError("That file was not uploaded.")
    return path
