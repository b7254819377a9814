"""The colours of points by their labels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D

from sklar.numerics.types import FloatArray
from sklar.plots.style import estimate_character_count, format_column_label, get_literal_text_properties
from sklar.plots.ticks import format_label
from sklar.schema.specification import ColumnSchema

# These stay distinct under the common colour vision deficiencies.
GROUP_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
_REMAINDER_COLOR = "#aaaaaa"
_MARKER_LENGTH = 3  # characters


@dataclass(frozen=True)
class PointGroups:
    """The RGBA colour of each observed and simulated row, and the legend's entries as `(label, colour)`."""

    title: str
    entries: list[tuple[str, str]]
    observed_colors: FloatArray
    simulated_colors: FloatArray

    @classmethod
    def from_codes(cls, column: ColumnSchema, observed: FloatArray, simulated: FloatArray) -> Self:
        """Give a colour to each of the most frequent labels, and grey to the others and to missing cells."""
        codes = np.nan_to_num(np.array([observed, simulated]), nan=-1).astype(int)
        counts = np.bincount(codes[codes >= 0], minlength=len(column.labels))
        shown = np.sort(
            np.argsort(-counts, kind="stable")[: min(len(GROUP_COLORS), np.count_nonzero(counts))]
        )
        color_indices = np.full(counts.size + 1, -1)
        color_indices[shown] = np.arange(shown.size)
        entries = [(format_label(column, code), GROUP_COLORS[index]) for index, code in enumerate(shown)]
        if (color_indices[codes] < 0).any():
            has_other_labels = np.count_nonzero(counts) > shown.size or (observed < 0).any()
            entries.append(("(others)" if has_other_labels else "(missing)", _REMAINDER_COLOR))
        colors = to_rgba_array([*GROUP_COLORS, _REMAINDER_COLOR])[color_indices[codes]]
        return cls(format_column_label(column.name, 20), entries, colors[0], colors[1])

    def draw_legend(self, ax: Axes) -> None:
        """Draw the legend above `ax` and its titles, in as many columns as fit."""
        entry_length = _MARKER_LENGTH + max(len(label) for label, _ in self.entries)
        legend = ax.legend(
            [Line2D([], [], color=color, marker="o", linestyle="") for _, color in self.entries],
            [label for label, _ in self.entries],
            title=self.title,
            title_fontsize="small",
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            borderaxespad=2,
            ncols=max(1, estimate_character_count(ax, ax.bbox.width, "small") // entry_length),
            columnspacing=0.5,
            handlelength=1.5,
            frameon=False,
            fontsize="small",
            handletextpad=0,
        )
        for text in (legend.get_title(), *legend.get_texts()):
            text.set(**get_literal_text_properties())
