"""Execution of the Python script that a view shows.

No input from the browser is inserted into a script verbatim. It is either a key of one of the lab's own tables, or
it is quoted by `repr`. Scripts use only names that the manual documents, so that users can copy them.
"""

import ast
import logging
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt

from sklar.design.information.stencils import InfiniteInformationError
from sklar.lab.option_labels import format_with_controls
from sklar.lab.rendering import render_html
from sklar.report.formatting import expand_exponents
from sklar.report.images import encode_figure, use_svg_text

INFINITE_INFORMATION_MESSAGE = (
    "No design can be computed, because the Fisher information is infinite or nearly so: a parameter is on the "
    "boundary of its domain, or the copula has too little mass in a part of the unit square. Move a slider, or "
    "select another “Copula family”."
)


@dataclass(frozen=True, eq=False)
class Script:
    """Code to run, and its initial `variables`. `prelude` is the code that would define those variables."""

    code: str
    prelude: str = ""
    variables: Mapping[str, Any] = field(default_factory=dict)

    @property
    def standalone_code(self) -> str:
        """The prelude and the code, as a program that runs by itself."""
        return f"{self.prelude}\n\n{self.code}".strip()


@dataclass(frozen=True, eq=False)
class ScriptResult:
    """A script's final variables and its output, and the error message if it failed."""

    script: Script
    variables: Mapping[str, Any] = field(default_factory=dict)
    printed_html: tuple[str, ...] = ()
    figure_uri: str | None = None
    warnings: tuple[str, ...] = ()
    error: str | None = None

    def create_continuation(self, code: str) -> Script:
        """Create a script that starts from this result's variables, without running the earlier code again."""
        return Script(code, self.script.standalone_code, self.variables)


@dataclass
class Progress:
    """The top-level statement that a script is running. `run_script` updates it, and any thread may read it."""

    fraction: float = 0
    statement: str | None = None  # its first line, or None before the script starts


def run_script(script: Script, progress: Progress | None = None) -> ScriptResult:
    """Run a script. pyplot and the warning filters are global, so only one may run at a time."""
    printed_html: list[str] = []
    variables = {**script.variables, "print": lambda *values: printed_html.append(render_html(*values))}
    figure_uri = error_message = None
    with warnings.catch_warnings(record=True) as caught, use_svg_text():
        warnings.filterwarnings("ignore", "FigureCanvasAgg is non-interactive")
        try:
            _execute_statements(script.code, variables, progress or Progress())
            figure_uri = encode_figure(plt.gcf()) if plt.get_fignums() else None
        except Exception as error:
            error_message = _format_error(error)
        finally:
            plt.close("all")
    warning_messages = tuple(dict.fromkeys(str(warning.message) for warning in caught))
    return ScriptResult(script, variables, tuple(printed_html), figure_uri, warning_messages, error_message)


def format_keyword_arguments(values: Mapping[str, object]) -> list[str]:
    """Format keyword arguments as code, and omit those that are None or empty."""
    return [f"{name}={value!r}" for name, value in values.items() if value not in (None, "", [], {})]


def _format_error(error: Exception) -> str:
    """Return the message for the page. For an unexpected exception, also log the traceback."""
    if isinstance(error, InfiniteInformationError):  # its own advice is an argument that has no control
        return INFINITE_INFORMATION_MESSAGE
    if isinstance(error, ValueError | OSError | ModuleNotFoundError):
        return expand_exponents(format_with_controls(error))
    logging.getLogger(__name__).error("A view's script failed.", exc_info=error)
    return f"{type(error).__name__}: {error}"


def _execute_statements(code: str, variables: dict[str, Any], progress: Progress) -> None:
    statements = ast.parse(code).body
    for index, statement in enumerate(statements):
        progress.fraction = index / len(statements)
        progress.statement = code.split("\n")[statement.lineno - 1]
        exec(compile(ast.Module([statement], []), "<lab>", "exec"), variables)
