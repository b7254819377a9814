"""Typed notes: strings whose kind and options an interface can read without parsing their wording."""

from collections.abc import Callable
from typing import Self

from sklar.core.errors import OptionError


class OptionNote(str):
    """A note that suggests options. As in `OptionError`, each `{name}` in `template` stands for an option.

    Args:
        template: The note, such as `"If it is a code, set {missing}."`.
        **options: The suggested value of each option, or `None` to name the option without a value.
    """

    _message: OptionError

    def __new__(cls, template: str, **options: object) -> Self:
        """Render the text, with `format_option` in place of each placeholder."""
        message = OptionError(template, **options)
        note = super().__new__(cls, message.format_message(cls.format_option))
        note._message = message
        return note

    @staticmethod
    def format_option(name: str, value: object) -> str:
        """Spell an option for users of both the library and the command."""
        return f"the option {name}" if value is None else f"the option {name}={value}"

    def format_message(self, format_option: Callable[[str, object], str]) -> str:
        """Render the note, with `format_option(name, value)` in place of each placeholder."""
        return self._message.format_message(format_option)


class MissingHeaderNote(OptionNote):
    """A table has no header, so its columns were numbered."""


class SerialDependenceNote(OptionNote):
    """Successive rows depend on each other. The option `time_series` stands for the time series model."""

    @staticmethod
    def format_option(name: str, value: object) -> str:
        """Name the function and the command that fit a time series."""
        return "sklar.fit_time_series, or sklar fit --time-series"
