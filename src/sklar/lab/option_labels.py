"""The labels of the controls that set library options, shared by the page and by its error messages."""

from sklar.core.errors import OptionError
from sklar.core.notes import OptionNote

#: By the name of the keyword argument of `sklar.read_table`, `sklar.fit` or `tomography.reconstruct`.
OPTION_LABELS = {
    "missing": "Missing-value codes",
    "text": "Text columns",
    "separator": "Separator",
    "decimal": "Decimal mark",
    "date_order": "Date order",
    "header": "Header row",
    "sheet": "Sheet",
    "encoding": "Encoding",
    "columns": "Include columns",
    "exclude": "Exclude columns",
    "transform": "Transform",
    "censored": "Censoring",
    "schema": "Schema",
    "constraints": "Constraints",
    "dcc": "Time-varying correlation",
    "time_series": "Model: Time series",
    "copula": "Methods: Copula",
}
#: For the options that are drop-down lists, the label of each value.
VALUE_LABELS = {
    "separator": {",": "Comma", ";": "Semicolon", "\t": "Tab", "|": "Pipe", ":": "Colon", " ": "Space"},
    "decimal": {".": "Point", ",": "Comma"},
    "date_order": {"dmy": "dmy", "mdy": "mdy"},
    "transform": {"log-return": "Log-returns", "diff": "Differences", "none": "None"},
}


def format_control(name: str, value: object) -> str:
    """Spell a library option as its control, such as `“Decimal mark: Comma”`.

    An option without a control is spelled as the keyword argument to add to the view's script.
    """
    if name not in OPTION_LABELS:
        return f"{name}={'' if value is None else repr(value)} (in Python)"
    if value is None:
        return f"“{OPTION_LABELS[name]}”"
    text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return f"“{OPTION_LABELS[name]}: {VALUE_LABELS.get(name, {}).get(text, text)}”"


def format_with_controls(value: object) -> str:
    """Convert a value to text. If it is a note or an error that suggests options, spell them as their controls."""
    return value.format_message(format_control) if isinstance(value, OptionError | OptionNote) else str(value)
