"""Plots as SVG images embedded in a page."""

import base64
import io
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import override

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg, RendererAgg
from matplotlib.figure import Figure
from matplotlib.typing import RcKeyType

from sklar.report.elements import EmbeddedImage
from sklar.report.layout import lay_out_figure

# In inches. Both fit a phone's screen, where a wider image scrolls so that its labels stay legible.
SMALL_FIGURE_SIZE, PHONE_WIDTH = (3.3, 2.9), 3.75
_PIXELS_PER_INCH, _RASTER_DOTS_PER_INCH = 96, 150
_STYLE = {"font.size": 9, "axes.edgecolor": "0.5", "xtick.color": "0.3", "ytick.color": "0.3"}
# With a fixed "axes.titley", matplotlib does not measure every tick label again to position each title.
_SVG_SETTINGS: dict[RcKeyType, object] = {"svg.fonttype": "none", "svg.hashsalt": "sklar", "axes.titley": 1.0}
_STYLE_LOCK = threading.Lock()


@contextmanager
def use_svg_text() -> Iterator[None]:
    """Leave text to the browser, which has fonts for the scripts that matplotlib's font lacks."""
    with matplotlib.rc_context(_SVG_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


@contextmanager
def use_report_style() -> Iterator[None]:
    """Apply the report's matplotlib style, and restore the caller's settings afterwards."""
    with _STYLE_LOCK, matplotlib.style.context(["default", _STYLE]), use_svg_text():
        yield


class _MeasuringCanvas(FigureCanvasAgg):
    """Lays out all figures with one renderer, since matplotlib caches the size of each text by renderer."""

    _renderer = RendererAgg(1, 1, _PIXELS_PER_INCH)

    @override
    def get_renderer(self) -> RendererAgg:
        return self._renderer


def render_plot(
    description: str, size: tuple[float, float], plot: Callable[..., object], *args: object, **options: object
) -> EmbeddedImage:
    """Render `plot(*args, **options)`, a function of `sklar.plots`, in a figure of `size` inches."""
    figure = Figure(size, _PIXELS_PER_INCH)
    _MeasuringCanvas(figure)
    plot(*args, **options, ax=figure.subplots())
    lay_out_figure(figure)
    return EmbeddedImage(
        encode_figure(figure), description, *(round(_PIXELS_PER_INCH * inches) for inches in size)
    )


def encode_figure(figure: Figure) -> str:
    """Return a figure as the data URI of an SVG image."""
    if layout := figure.get_layout_engine():
        # Inside `savefig`, the layout would draw the figure a second time.
        layout.execute(figure)
        figure.set_layout_engine(None)
    buffer, metadata = io.BytesIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", dpi=_RASTER_DOTS_PER_INCH, metadata=metadata)
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"
