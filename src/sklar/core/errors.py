"""Typed errors. The library names its own arguments; `cli` adds the flag and `lab` the control."""

from collections.abc import Callable, Mapping
from typing import Self


class OptionError(ValueError):
    """An error that the caller can resolve by setting an option.

    Each `{name}` placeholder in `template` stands for the option `name`, so every interface can spell it in its own
    way. Only the names in `options` are placeholders; other braces are literal text.

    Args:
        template: The message, such as `"Column 'a' is ambiguous. Set {decimal}."`.
        **options: The suggested value of each option, or `None` to name the option without a value.
    """

    def __init__(self, template: str, **options: object) -> None:
        self.template = template
        self.options: Mapping[str, object] = options
        super().__init__(self.format_message(_format_keyword))

    def format_message(self, format_option: Callable[[str, object], str]) -> str:
        """Render the message, with `format_option(name, value)` in place of each placeholder."""
        message = self.template
        for name, value in self.options.items():
            message = message.replace(f"{{{name}}}", format_option(name, value))
        return message

    def add_context(self, context: str) -> Self:
        """Return the same error with `context`, such as a file name, before its message."""
        return type(self)(f"{context}: {self.template}", **self.options)

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild_error, (type(self), self.template, self.options)


def _format_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is None else f"{name}={value!r}"


def _rebuild_error(cls: type[OptionError], template: str, options: Mapping[str, object]) -> OptionError:
    return cls(template, **options)
