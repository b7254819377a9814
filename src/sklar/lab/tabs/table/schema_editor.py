"""A grid of controls that overrides each column's inferred type, bounds, step and order of labels."""

from collections.abc import Hashable, Mapping, Sequence

from shiny import Inputs, ui

from sklar.lab.option_labels import OPTION_LABELS
from sklar.lab.tabs.table.controls import build_label, parse_number
from sklar.schema.declarations import IDENTIFIER_TYPE
from sklar.schema.description import export_column
from sklar.schema.field_validation import NOUNS_BY_TYPE
from sklar.schema.specification import Schema

MAX_COLUMN_COUNT = 100
_TYPE_CHOICES = {name: name for name in NOUNS_BY_TYPE} | {IDENTIFIER_TYPE: "identifier (omit it)"}
_TEXT_FIELDS = {"lower": "Lower", "upper": "Upper", "step": "Step", "labels": "Labels, as S < M < L"}
_LABEL_SEPARATOR = " < "
_MAX_DISPLAYED_LABEL_COUNT = 10


def build_editor(names: Sequence[Hashable]) -> ui.Tag:
    """Build a row of controls for each column, and a control for constraints between columns."""
    cells: list[ui.TagChild] = [ui.strong(title) for title in ("Column", "Type", *_TEXT_FIELDS.values())]
    for index, name in enumerate(names[:MAX_COLUMN_COUNT]):
        cells += [
            ui.span(str(name)),
            ui.input_select(f"schema{index}_type", f"Type of {name}", {"": "Automatic"} | _TYPE_CHOICES),
            *(
                ui.input_text(f"schema{index}_{key}", f"{title}: {name}")
                for key, title in _TEXT_FIELDS.items()
            ),
        ]
    return ui.tags.details(
        ui.tags.summary(f"{OPTION_LABELS['schema']}: types, bounds and constraints"),
        ui.help_text(
            "Empty cells are inferred, and show the last fit in grey. Click Fit to apply your changes."
        ),
        ui.div(*cells, class_="schema"),
        ui.input_text_area(
            "constraints", build_label("constraints", "one per line, such as low <= high"), width="100%"
        ),
    )


def read_declarations(input: Inputs, names: Sequence[Hashable]) -> dict[Hashable, dict[str, object]]:
    """Return the argument `schema` of `sklar.fit`, with the cells that are not empty."""
    entries = {
        name: parse_declaration({key: input[f"schema{index}_{key}"]() for key in ("type", *_TEXT_FIELDS)})
        for index, name in enumerate(names[:MAX_COLUMN_COUNT])
    }
    return {name: entry for name, entry in entries.items() if entry}


def parse_declaration(cells: Mapping[str, str]) -> dict[str, object]:
    """Convert one row's text. What is not a number stays text, since a bound may be a date and a step a duration."""
    entry: dict[str, object] = {}
    for key, cell in cells.items():
        if not (text := cell.strip()):
            continue
        if key == "labels":
            entry = (
                {"type": "ordinal"} | entry | {key: [label.strip() for label in text.split(_LABEL_SEPARATOR)]}
            )
        else:
            entry[key] = text if (number := parse_number(text)) is None else number
    return entry


def show_fitted_schema(input: Inputs, names: Sequence[Hashable], schema: Schema) -> None:
    """Display `schema` as the placeholders of the controls."""
    for index, name in enumerate(names[:MAX_COLUMN_COUNT]):
        fields = export_column(schema[name]) if name in schema.names else {"type": "omitted", "labels": []}
        separator = _LABEL_SEPARATOR if fields["type"] == "ordinal" else ", "
        fields["labels"] = separator.join(map(str, fields["labels"][:_MAX_DISPLAYED_LABEL_COUNT]))
        selected = input[f"schema{index}_type"]()
        choices = {"": "Automatic" if selected else f"Automatic: {fields['type']}"} | _TYPE_CHOICES
        ui.update_select(f"schema{index}_type", choices=choices, selected=selected)
        for key in _TEXT_FIELDS:
            value = fields.get(key)
            text = f"{value:,.12g}" if isinstance(value, float) else str(value or "")
            ui.update_text(f"schema{index}_{key}", placeholder=text)
