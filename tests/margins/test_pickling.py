"""Models that hold SciPy distributions must survive copying and transfer to worker processes."""

import copy
import pickle
from operator import methodcaller

import numpy as np
import pytest
from joblib.externals.loky import ProcessPoolExecutor
from scipy import stats

import sklar
from sklar.margins import PointMasses, Rounded, Truncated

NORMAL = stats.Normal(mu=100, sigma=15)
DISTRIBUTIONS = {
    "normal": lambda: NORMAL,
    "truncated": lambda: stats.truncate(NORMAL, lb=0),
    "affine": lambda: 2 * NORMAL + 1,
    "mixture": lambda: stats.Mixture([NORMAL, stats.Normal(mu=40, sigma=5)], weights=[0.7, 0.3]),
    "exp": lambda: stats.exp(stats.Normal(mu=1, sigma=0.5)),
    "square": lambda: stats.Normal(mu=3, sigma=0.5) ** 2,
    "make_distribution": lambda: stats.make_distribution(stats.gamma)(a=2.5),
    "poisson_binom": lambda: stats.poisson_binom([0.1, 0.6, 0.7], loc=1),
}
POSITIVE_DISTRIBUTIONS = ["truncated", "exp", "make_distribution", "poisson_binom"]


def create_joint(distribution):
    return sklar.Joint(sklar.Gumbel(2), [distribution, stats.norm()])


def independent_normal_cdf(x, y):
    return stats.norm.cdf(x, 100, 15) * stats.norm.cdf(y, 100, 15)


MODELS = {
    **{f"Joint-{name}": lambda name=name: create_joint(DISTRIBUTIONS[name]()) for name in DISTRIBUTIONS},
    **{
        f"FromFrailty-{name}": lambda name=name: sklar.FromFrailty(DISTRIBUTIONS[name]())
        for name in POSITIVE_DISTRIBUTIONS
    },
    "wrapped margin": lambda: create_joint(
        PointMasses([0], [0.2], Rounded(Truncated(2 * NORMAL + 1, 0), 0.5))
    ),
    "Inversion": lambda: sklar.Inversion(independent_normal_cdf, [NORMAL, stats.truncate(NORMAL, lb=0)]),
}


@pytest.fixture(scope="module")
def executor():
    with ProcessPoolExecutor(1) as executor:
        yield executor


@pytest.fixture(params=["pickle", "deepcopy", "loky"])
def round_trip(request):
    if request.param == "loky":
        return lambda model: request.getfixturevalue("executor").submit(copy.copy, model).result(timeout=120)
    return copy.deepcopy if request.param == "deepcopy" else lambda model: pickle.loads(pickle.dumps(model))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_round_trip_preserves_a_model_before_and_after_use(name, round_trip):
    model = MODELS[name]()
    unused_copy = round_trip(model)
    sample_rows = methodcaller(
        "sample", 50 if name == "Inversion" else 6000, rng=0
    )  # 6,000 fill the lookup tables
    rows = sample_rows(model)
    expected = model.logpdf(rows)
    for restored in (unused_copy, round_trip(model)):
        assert restored == model
        np.testing.assert_array_equal(sample_rows(restored), rows)
        np.testing.assert_array_equal(restored.logpdf(rows), expected)
