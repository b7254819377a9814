"""A tight layout that measures each tick label once.

Half of matplotlib's time for a small plot goes to its ticks: it creates five artists for each, and measures each label
seven times.
"""

from collections.abc import Iterator
from typing import override

from matplotlib.artist import Artist
from matplotlib.axis import Axis, Tick, XAxis
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import FixedLocator, NullLocator
from matplotlib.transforms import Bbox, offset_copy

_PADDING = 0.4  # in units of the font size
_POINTS_PER_INCH = 72
_LIMIT_TOLERANCE = 1e-9  # the fraction of an axis by which a tick may lie beyond it


class _MajorTicks(Artist):
    """Takes over the major ticks of an axis, and draws them by moving its first one."""

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        self._axis, self._tick = axis, axis.get_major_ticks(1)[0]
        # Other ticks could not change the height of a horizontal axis, but could change the width of a vertical one.
        is_horizontal = isinstance(axis, XAxis)
        self._locator = (
            axis.get_major_locator() if is_horizontal else FixedLocator(list(axis.get_majorticklocs()))
        )
        axis.set_major_locator(NullLocator())
        extents = [
            tick.label1.get_window_extent() for tick in self._iterate_ticks() if tick.label1.get_visible()
        ]
        self._extent = Bbox.union([axis.axes.bbox, *extents])
        self.set(clip_on=False, zorder=axis.get_zorder())

    @override
    def get_window_extent(self, renderer: RendererBase | None = None) -> Bbox:
        """Return the extent of the axes and the tick labels, as it was before the layout."""
        return self._extent

    @override
    def draw(self, renderer: RendererBase) -> None:
        for tick in self._iterate_ticks():
            tick.draw(renderer)

    def _iterate_ticks(self) -> Iterator[Tick]:
        axis, locations = self._axis, list(self._locator())
        start, stop, *positions = axis.get_transform().transform([*axis.get_view_interval(), *locations])
        labels = axis.get_major_formatter().format_ticks(locations)
        for location, position, label in zip(locations, positions, labels, strict=True):
            if -_LIMIT_TOLERANCE <= (position - start) / (stop - start) <= 1 + _LIMIT_TOLERANCE:
                self._tick.update_position(location)
                self._tick.label1.set_text(label)
                yield self._tick


def lay_out_figure(figure: Figure) -> None:
    """Fit a finished plot, with its labels at the bottom and on the left, to `figure`."""
    for ax in (*figure.axes, *figure.axes[0].child_axes):
        ax.spines[:].set_in_layout(False)
        for axis in (ax.xaxis, ax.yaxis):
            if ax.axison and axis.get_visible():
                _anchor_label(axis, ax.add_artist(_MajorTicks(axis)).get_window_extent(), figure)
    TightLayoutEngine(pad=_PADDING, rect=None).execute(figure)  # type: ignore[arg-type]  # a rect adds a pass


def _anchor_label(axis: Axis, extent: Bbox, figure: Figure) -> None:
    """Fix the label of `axis` beside `extent`, at a distance from the axes that the layout does not change."""
    bbox, padding = axis.axes.bbox, axis.labelpad / _POINTS_PER_INCH
    if isinstance(axis, XAxis):
        transform = offset_copy(axis.axes.transAxes, figure, y=(extent.y0 - bbox.y0) / figure.dpi - padding)
        axis.set_label_coords(0.5, 0, transform)
    else:
        transform = offset_copy(axis.axes.transAxes, figure, x=(extent.x0 - bbox.x0) / figure.dpi - padding)
        axis.set_label_coords(0, 0.5, transform)
