"""Add a file to format1/ for each kind of model that has none: python tests/models/fixtures.py

A fixture is never rewritten, since it represents the files that users saved with an earlier release.
Beside its model it has "answers", which the loader ignores: what the model computed when it was saved.
"""

import importlib
import json
import pkgutil
import sys
from pathlib import Path

import numpy as np
from scipy import stats

import sklar
from sklar import margins
from sklar.io.models import to_json
from sklar.io.models.registry import get_serialized_name, is_built_in
from sklar.margins.reweighted import Reweighted
from sklar.schema.constraints.formulas import LinearRule, ProductRule
from sklar.schema.constraints.indicators import Equivalence, Indicator, OneHot
from sklar.schema.constraints.inequality import Inequality
from sklar.schema.constraints.lookup import Lookup
from sklar.schema.constraints.tie import Tie
from sklar.values import Savable

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"


def sample_uniforms(dim=2):
    return sklar.Clayton(2, dim=dim).sample(40, rng=0)


def build_scipy_constructions():
    normal, gamma = stats.Normal(mu=1, sigma=2), stats.make_distribution(stats.gamma)(a=2)
    parts = [stats.truncate(normal, 0), stats.order_statistic(stats.Uniform(a=0, b=1), r=2, n=5)]
    parts += [2 * gamma - 1, 1 / gamma, normal**2, 2**normal, stats.abs(normal), stats.exp(normal)]
    return margins.as_margin(stats.Mixture([*parts, stats.log(gamma)]))


def fit_classifier():
    u = sample_uniforms()
    return sklar.CopulaClassifier().fit(np.r_[u, u[:, ::-1] * [1, -1] + [0, 1]], ["a"] * 40 + ["b"] * 40)


def fit_stacked_classifier():
    """A classifier that keeps every kind of member."""
    rng = np.random.default_rng(0)
    x = rng.random((400, 4)).round(2)
    logits = 3 * np.sin(9 * x[:, 1:]).sum(axis=1) + 3 * np.sign((x[:, 0] - 0.5) * (x[:, 1] - 0.3))
    return sklar.CopulaClassifier().fit(x, logits > rng.logistic(size=400))


def fit_table_model():
    """A model that holds every part of a network, and most kinds of constraint."""
    rng = np.random.default_rng(0)
    group, x = rng.choice(["a", "b"], 300), rng.normal(size=300).round(3)
    y = (np.where(group == "a", 2, -2) * x + rng.normal(0, 0.3, 300)).round(3)
    table = {"group": group, "x": x, "y": y, "total": np.where(x > 1, np.nan, (x + y).round(3))}
    return sklar.fit(table).model


def fit_time_series_model():
    """A model with lags, seasonality, a GJR variance and dynamic correlation."""
    changes = sklar.Joint(sklar.Student(0.6, 5), [stats.t(6)] * 2).sample(200, rng=0)
    changes[1:] += 0.5 * changes[:-1]
    options = {"transform": "diff", "dcc": True, "variance": "gjr", "seasonal_periods": 4}
    return sklar.fit_time_series(changes.cumsum(axis=0), **options).model


def fit_count_series_model():
    counts = sklar.Joint(sklar.Gaussian(0.6), [stats.poisson(2)] * 2).sample(200, rng=0)
    return sklar.fit_time_series(counts, dcc=True).model


def build_constraints():
    first, second = Indicator("a", 0, "0", 1, 1), Indicator("b", 0, "0", 1, 1)
    rules = [
        Inequality(["a", "b"], [False], [0, 0]),
        LinearRule("c", ["a", "b"], [1, 1], 0),
        ProductRule("d", ["a", "b"], [1, 1], 1),
        Lookup("e", ["a"], [np.array([0.0])], [1], np.array([0.0, 1.0])),
        Equivalence([first, second]),
        OneHot([first, second]),
    ]
    size = sklar.ColumnSchema("size", "ordinal", ("S", "M"), dtype="str")
    day = sklar.ColumnSchema("day", "datetime", lower="2020-01-01", resolution="day")
    return sklar.Schema([size, day, *map(sklar.ColumnSchema, "abcde")], rules)


# By file name, which starts with a kind that the model holds.
EXAMPLES = {
    "TableModel": fit_table_model,
    "TimeSeriesModel": fit_time_series_model,
    "timeseries.Support": fit_count_series_model,
    "Heaped": lambda: margins.Heaped(margins.Rounded(stats.norm(), 0.1), [0.5], [0.3], [0.2], [0.1]),
    "Weekly": lambda: margins.Weekly(margins.Rounded(stats.norm(), 0.1), [1.4] * 5 + [0.1] * 2, 0.1),
    "Quantized": lambda: margins.Quantized(stats.norm(), 0.001),
    "Extended": lambda: margins.Extended(stats.uniform(0.3, 0.4), 0.1),
    "Shifted": lambda: margins.Shifted(margins.Rounded(stats.norm(0, 0.5), 0.2), 0.05),
    "Schema": build_constraints,
    "table.Tie": lambda: Tie(Inequality(["a", "b"], [True], [0.01, 0.01])),
    "SciPyMargin": lambda: margins.as_margin(stats.t(4, loc=1, scale=2)),
    "SciPyMargin-constructions": build_scipy_constructions,
    "SciPyMargin-histogram": lambda: margins.as_margin(stats.rv_histogram(([1, 3], [0, 0.5, 1]))),
    "EmpiricalMargin": lambda: margins.EmpiricalMargin([0.1, 0.5, 0.5, 2]),
    "KernelDensity": lambda: margins.KernelDensity.fit([0.1, 0.3, 0.8], lower=0, bandwidth=0.5),
    "ParametricMargin": lambda: margins.ParametricMargin("gamma", {"a": 2, "scale": 0.3}),
    "Truncated": lambda: margins.Truncated(stats.norm(), 0, 2),
    "PointMasses": lambda: margins.PointMasses([0], [0.6], stats.gamma(2)),
    "Rounded": lambda: margins.Rounded(stats.norm(), 0.1, lower=-1),
    "Semiparametric": lambda: margins.Semiparametric(
        [0.3, 0.5, 0.7], [0.1, 0.6, 0.9], margins.ParetoTail(0.5, bound=0), margins.ParetoTail(1, 0.2)
    ),
    "tomography.GaussianMixture": lambda: sklar.tomography.GaussianMixture([1], [[0, 1]], [np.eye(2)]),
    "tomography.Oblique": lambda: sklar.tomography.Oblique(
        sklar.Joint(sklar.Frank(2), [stats.norm()] * 2), [0.5, 2]
    ),
    "Independence": lambda: sklar.Independence(dim=3),
    "Comonotone": lambda: sklar.Comonotone(),
    "Countermonotone": lambda: sklar.Countermonotone(),
    "Gaussian": lambda: sklar.Gaussian(0.5),
    "Gaussian-matrix": lambda: sklar.Gaussian(corr=[[1, 0.5, 0.2], [0.5, 1, -0.1], [0.2, -0.1, 1]]),
    "Student": lambda: sklar.Student(0.5, 4),
    "Clayton": lambda: sklar.Clayton(2, dim=3),
    "Clayton-batch": lambda: sklar.Clayton([1, 2, 3]),
    "Gumbel": lambda: sklar.Gumbel(2),
    "Frank": lambda: sklar.Frank(-3),
    "Joe": lambda: sklar.Joe(2),
    "AMH": lambda: sklar.AMH(0.5),
    "FGM": lambda: sklar.FGM(0.5),
    "CubicSection": lambda: sklar.CubicSection(0.3, 0.1),
    "Plackett": lambda: sklar.Plackett(3),
    "Galambos": lambda: sklar.Galambos(1.5),
    "HuslerReiss": lambda: sklar.HuslerReiss(1.5),
    "Tawn": lambda: sklar.Tawn(0.4, 0.8, 2),
    "BB1": lambda: sklar.BB1(0.5, 1.5),
    "BB6": lambda: sklar.BB6(1.5, 2),
    "BB7": lambda: sklar.BB7(1.5, 0.5),
    "BB8": lambda: sklar.BB8(3, 0.7),
    "Rotated": lambda: sklar.Tawn(0.4, 0.8, 2).rotate(90),
    "Transposed": lambda: sklar.Transposed(sklar.Tawn(0.4, 0.8, 2)),
    "Mixture": lambda: sklar.Mixture([sklar.Clayton(2), sklar.Gumbel(3)], weights=[0.3, 0.7]),
    "EqualTauMixture": lambda: sklar.EqualTauMixture([sklar.Clayton, sklar.Gumbel(2).rotate(180)], 0.4),
    "Bernstein": lambda: sklar.Bernstein([[2, 1], [1, 2]]),
    "EmpiricalBeta": lambda: sklar.EmpiricalBeta([[0.25, 0.5], [0.5, 0.25], [0.75, 0.75]], [1, 2, 1]),
    "Product": lambda: sklar.Clayton(2) @ sklar.Frank(3),
    "FromFrailty": lambda: sklar.FromFrailty(stats.gamma(0.5)),
    "GaussianMixtureCopula": lambda: sklar.GaussianMixtureCopula(
        [0.3, 0.7], [[0, 0], [2, 3]], [np.eye(2)] * 2
    ),
    "Khoudraji": lambda: sklar.Khoudraji(sklar.Gumbel(3), 0.2, 0.6),
    "Checkerboard": lambda: sklar.Checkerboard([[2, 1], [1, 2]]),
    "Empirical": lambda: sklar.Empirical(sklar.pseudo_obs(sample_uniforms())),
    "Vine": lambda: sklar.fit_vine(sample_uniforms(3)).model,
    "KernelCopula": lambda: sklar.KernelCopula.balanced([[3, 1, 1], [1, 2, 2], [1, 1, 4]], 2),
    "Joint": lambda: sklar.Joint(sklar.Gumbel(2), [stats.t(16), stats.laplace()]),
    "Integrated": lambda: sklar.Vine.d_vine([[sklar.Gumbel(2), sklar.Frank(3)]]).marginal([2, 0]),
    "CopulaClassifier": fit_classifier,
    "CopulaClassifier-stack": fit_stacked_classifier,
    "CopulaClassifier-tree": lambda: sklar.CopulaClassifier("frank").fit(sample_uniforms(3), [0, 1] * 20),
    "CopulaRegressor": lambda: sklar.CopulaRegressor().fit(
        sample_uniforms(3)[:, 1:], sample_uniforms(3)[:, 0]
    ),
    "CopulaImputer": lambda: sklar.CopulaImputer().fit(sample_uniforms()),
    "CopulaImputer-rules": lambda: sklar.CopulaImputer().fit(np.sort(sample_uniforms(), axis=1)),
    "prediction.Clusters": lambda: sklar.CopulaImputer().fit(sample_uniforms()),
    "Guarded": lambda: sklar.CopulaClassifier().fit(sample_uniforms()[:, :1], [0, 1] * 20).distribution(0),
    "CopulaRegression": lambda: sklar.fit_regression(sample_uniforms(), sklar.Clayton, np.arange(40)).model,
}


def evaluate_model(model):
    """The model's values at three fixed points, by the first of these methods that it offers."""
    if isinstance(model, sklar.TableModel):
        return {"logpdf": model.logpdf({"group": ["a", "b"], "x": 0.25, "y": 0.5, "total": 0.75}).tolist()}
    if isinstance(model, sklar.TimeSeriesModel):
        updated = model.update([[1.0, 2.0], [0.5, 3.0]])
        return {
            "variance": [column.garch.variance for column in updated.filters],
            "corr": updated.copula.corr.ravel().tolist(),
        }
    dim = getattr(model, "dim", getattr(model, "n_features_in_", None))
    points = np.array([0.2, 0.5, 0.9])
    if dim:
        points = (points[:, None] + 0.37 * np.arange(dim)) % 1
    if isinstance(model, sklar.CopulaImputer):
        return {"transform": np.ravel(model.transform(np.where(np.eye(3, dim), np.nan, points))).tolist()}
    # Above two dimensions some cdfs are estimates, which a later release may improve.
    for method in ["predict_proba", "predict", "pdf" if (dim or 1) > 2 else "cdf"]:
        if hasattr(model, method):
            return {method: np.ravel(getattr(model, method)(points)).tolist()}
    return {}


def collect_kinds(node):
    """The names of the kinds anywhere in a saved document."""
    parts = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    found = {node["kind"]} if isinstance(node, dict) and node.keys() == {"kind", "state"} else set()
    return found.union(*map(collect_kinds, parts))


def collect_subclasses(cls):
    return set(cls.__subclasses__()).union(*map(collect_subclasses, cls.__subclasses__()))


def list_concrete_classes():
    """The library's savable classes, except the internal base classes."""
    # A heaped margin derives its `Reweighted` part, which is never saved.
    classes = filter(is_built_in, collect_subclasses(Savable) - {Reweighted})
    return [
        c for c in classes if not any(map(is_built_in, c.__subclasses__())) or c.__name__ in sklar.__all__
    ]


def index_built_in_kinds():
    """Every kind that the library defines, by name."""
    for module in pkgutil.walk_packages(sklar.__path__, "sklar."):
        if module.name.split(".")[1] not in ("__main__", "cli", "io", "lab", "plots", "report"):
            importlib.import_module(module.name)
    return {get_serialized_name(cls): cls for cls in list_concrete_classes()}


def list_kinds_without_fixture():
    """A fixture of a subclass also covers its base classes."""
    kinds = index_built_in_kinds()
    covered = [
        kinds[name]
        for name in collect_kinds([json.loads(path.read_bytes()) for path in FIXTURE_DIRECTORY.iterdir()])
    ]
    covered += [sklar.FromGenerator, sklar.Inversion]  # they hold a user's function, and are never saved
    return sorted(name for name, cls in kinds.items() if not any(issubclass(other, cls) for other in covered))


def main():
    kinds = index_built_in_kinds()
    for name, example in EXAMPLES.items():
        path = FIXTURE_DIRECTORY / f"{name}.json"
        if name.partition("-")[0] in kinds and not path.exists():
            model = example()
            text = to_json(model).decode().removesuffix("\n}\n")
            path.write_text(
                f'{text},\n  "answers": {json.dumps(evaluate_model(model))}\n}}\n', encoding="utf-8"
            )
            print(f"Added {path.name}")
    if missing := list_kinds_without_fixture():
        sys.exit(f"Add to EXAMPLES in {__file__}: {', '.join(missing)}")


if __name__ == "__main__":
    main()
