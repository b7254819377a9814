"""Builders and parsers that the steps' controls share."""

import math
import re
from typing import Any

from shiny import ui

from sklar.lab.option_labels import OPTION_LABELS, VALUE_LABELS

EMPTY_NUMBER: Any = None  # Shiny shows an empty numeric input for None, which its annotations exclude


def build_label(option: str, hint: str) -> ui.TagList:
    """Build the label of a library option, followed by `hint`."""
    return ui.TagList(OPTION_LABELS[option], " ", ui.span(f"({hint})", class_="text-secondary"))


def build_select(option: str, label: ui.TagChild = None) -> ui.Tag:
    """Build the drop-down list of a library option, whose empty value leaves it to be inferred."""
    return ui.input_select(option, label or OPTION_LABELS[option], {"": "Automatic"} | VALUE_LABELS[option])


def split_lines(text: str) -> list[str]:
    """Return the lines that are not blank, without surrounding spaces."""
    return [line.strip() for line in text.splitlines() if line.strip()]


def parse_number(text: str) -> float | None:
    """Parse a number, which may have thousands separators as the lab prints them. Return None for other text."""
    if re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    try:
        number = int(text) if text.removeprefix("-").isdecimal() else float(text)
        return number if math.isfinite(number) else None
    except ValueError, OverflowError:
        return None
