"""The registry of serialised names, which decouples model files from class names and module paths.

A class that `sklar` exports is saved under its exported name. Every other class is listed in `INTERNAL_CLASSES`.
A serialised name never changes: when a class or a field is renamed, only the right-hand side here does.
"""

import importlib
import pkgutil
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

from sklar.values import Savable

#: Serialised name to import path.
INTERNAL_CLASSES = {
    "ClassDensities": "sklar.classify.densities:ClassDensities",
    "ClassMargins": "sklar.classify.margins:ClassMargins",
    "EmpiricalMargin": "sklar.margins.empirical:EmpiricalMargin",
    "Extended": "sklar.margins.extended:Extended",
    "Guarded": "sklar.margins.contaminated:ContaminatedMargin",
    "Heaped": "sklar.margins.heaped:Heaped",
    "KernelDensity": "sklar.margins.kernel_density:KernelDensity",
    "ParametricMargin": "sklar.margins.parametric:ParametricMargin",
    "ParetoTail": "sklar.margins.semiparametric:ParetoTail",
    "PointMasses": "sklar.margins.point_masses:PointMasses",
    "Quantized": "sklar.margins.quantized:Quantized",
    "Rounded": "sklar.margins.rounded:Rounded",
    "SciPyMargin": "sklar.margins.adapter:SciPyMargin",
    "Semiparametric": "sklar.margins.semiparametric:Semiparametric",
    "Shifted": "sklar.margins.shifted:Shifted",
    "Truncated": "sklar.margins.truncated:Truncated",
    "Weekly": "sklar.margins.weekly:Weekly",
    "classifier.AdditiveModel": "sklar.classify.stacked.additive:AdditiveModel",
    "classifier.BoostedTrees": "sklar.classify.stacked.boosted_trees:BoostedTrees",
    "classifier.ClassMixture": "sklar.classify.stacked.mixture:ClassMixture",
    "classifier.FeatureEncoding": "sklar.classify.stacked.encoding:FeatureEncoding",
    "classifier.StackedModel": "sklar.classify.stacked.model:StackedModel",
    "constraints.Equivalence": "sklar.schema.constraints.indicators:Equivalence",
    "constraints.Indicator": "sklar.schema.constraints.indicators:Indicator",
    "constraints.Inequality": "sklar.schema.constraints.inequality:Inequality",
    "constraints.LinearRule": "sklar.schema.constraints.formulas:LinearRule",
    "constraints.Lookup": "sklar.schema.constraints.lookup:Lookup",
    "constraints.OneHot": "sklar.schema.constraints.indicators:OneHot",
    "constraints.ProductRule": "sklar.schema.constraints.formulas:ProductRule",
    "prediction.ChainedEquations": "sklar.prediction.chained_equations:ChainedEquations",
    "prediction.Clusters": "sklar.prediction.clusters:Clusters",
    "prediction.ColumnModels": "sklar.prediction.column_models:ColumnModels",
    "prediction.ErrorPosterior": "sklar.prediction.estimation_error:ErrorPosterior",
    "prediction.LatentNormal": "sklar.prediction.latent_normal:LatentNormal",
    "prediction.Regression": "sklar.prediction.regression:Regression",
    "table.Conditional": "sklar.joint.autoregressive.conditional:Conditional",
    "table.LocationScale": "sklar.joint.autoregressive.location_scale:LocationScale",
    "table.MissingnessModel": "sklar.joint.autoregressive.missingness:MissingnessModel",
    "table.Network": "sklar.joint.autoregressive.network:Network",
    "table.Transformation": "sklar.joint.autoregressive.transformation:Transformation",
    "table.Tie": "sklar.schema.constraints.tie:Tie",
    "table.TreeEnsemble": "sklar.joint.autoregressive.trees:TreeEnsemble",
    "table.Variable": "sklar.joint.autoregressive.variables:Variable",
    "timeseries.Autoregression": "sklar.timeseries.filters:Autoregression",
    "timeseries.ColumnFilter": "sklar.timeseries.filters:ColumnFilter",
    "timeseries.DynamicCorrelation": "sklar.timeseries.correlation:DynamicCorrelation",
    "timeseries.Garch": "sklar.timeseries.garch:Garch",
    "timeseries.Seasonality": "sklar.timeseries.seasonality:Seasonality",
    "timeseries.SkewStudent": "sklar.timeseries.skew_student:SkewStudent",
    "timeseries.Support": "sklar.timeseries.support:Support",
    "timeseries.TimeGrid": "sklar.timeseries.time_grid:TimeGrid",
    "timeseries.Transform": "sklar.timeseries.filters:Transform",
    "tomography.GaussianMixture": "sklar.tomography.gaussian_mixture:GaussianMixture",
    "tomography.Oblique": "sklar.tomography.oblique:Oblique",
}
_SERIALIZED_NAMES = {path: name for name, path in INTERNAL_CLASSES.items()}

_package = importlib.import_module("sklar")


def is_built_in(cls: type) -> bool:
    """Return whether `cls` is defined by the library, not by a user."""
    return cls.__module__.startswith("sklar.")


def get_serialized_name(cls: type) -> str:
    """Return the name under which a built-in class is saved."""
    if name := _SERIALIZED_NAMES.get(f"{cls.__module__}:{cls.__name__}"):
        return name
    if _get_exported(cls.__name__) is not cls:
        raise ValueError(f"the class {cls.__name__} has no serialised name")
    return cls.__name__


def resolve_serialized_name(name: str) -> type[Savable]:
    """Return the built-in class saved as `name`. Only registered and exported names lead to imports."""
    cls = pkgutil.resolve_name(INTERNAL_CLASSES[name]) if name in INTERNAL_CLASSES else _get_exported(name)
    if not _is_savable(cls):
        raise ValueError(f"this release of sklar knows no kind {name[:60]!r}; a newer one may")
    return cls


def index_families(families: Iterable[type]) -> Mapping[str, type[Savable]]:
    """Map the serialised names of a user's classes, which are their class names, to those classes."""
    by_name: dict[str, type[Savable]] = {}
    for family in [families] if isinstance(families, type | str | Savable) else families:
        if not _is_savable(family):
            raise ValueError(f"families must list classes, such as a subclass of Copula, not {family!r}.")
        if not is_built_in(family) and by_name.setdefault(family.__name__, family) is not family:
            raise ValueError(f"Two different families are called {family.__name__}; rename one.")
    return by_name


def _get_exported(name: str) -> Any:
    return getattr(_package, name) if name in _package.__all__ else None


def _is_savable(cls: object) -> TypeGuard[type[Savable]]:
    return isinstance(cls, type) and issubclass(cls, Savable)
