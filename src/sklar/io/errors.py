"""Reporting every failure to read or write a file as a one-line `ValueError`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sklar.core.errors import OptionError

_MAX_CAUSE_LENGTH = 500


class UnknownColumnError(OptionError):
    """An option names a column that the table lacks. `options["column"]` is that name."""


@contextmanager
def wrap_errors(context: str) -> Iterator[None]:
    """Re-raise any exception from the block as a `ValueError` whose message is `context` and then the cause."""
    try:
        yield
    except FileNotFoundError, PermissionError, ModuleNotFoundError:
        raise
    except OptionError as error:
        raise error.add_context(context) from error
    except Exception as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
        raise ValueError(f"{context}: {cause}.") from error


def wrap_read_errors(source_name: object, format_name: str) -> AbstractContextManager[None]:
    """Add the source and its format to any exception that a parser raises."""
    return wrap_errors(f"Cannot read {source_name} as {format_name}")
