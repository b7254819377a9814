"""Optional dependencies."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str) -> ModuleType:
    """Import a module that an extra provides, or raise an error with the install command."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which the '{extra}' extra provides. "
            f'In a clone of sklar, run: pip install ".[{extra}]"'
        ) from error
