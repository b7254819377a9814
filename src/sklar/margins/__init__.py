"""Distributions of single columns: SciPy's through `as_margin`, and the library's own."""

from sklar.margins.adapter import SciPyMargin, as_margin
from sklar.margins.base import Margin
from sklar.margins.empirical import EmpiricalMargin
from sklar.margins.extended import Extended
from sklar.margins.heaped import Heaped
from sklar.margins.kernel_density import KernelDensity
from sklar.margins.parametric import ParametricMargin
from sklar.margins.point_masses import PointMasses
from sklar.margins.quantized import Quantized
from sklar.margins.rounded import Rounded
from sklar.margins.semiparametric import ParetoTail, Semiparametric
from sklar.margins.shifted import Shifted
from sklar.margins.truncated import Truncated
from sklar.margins.weekly import Weekly

__all__ = [
    "EmpiricalMargin",
    "Extended",
    "Heaped",
    "KernelDensity",
    "Margin",
    "ParametricMargin",
    "ParetoTail",
    "PointMasses",
    "Quantized",
    "Rounded",
    "SciPyMargin",
    "Semiparametric",
    "Shifted",
    "Truncated",
    "Weekly",
    "as_margin",
]
