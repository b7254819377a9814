"""The fitted densities, compared with the library's joint distributions, SciPy and known models."""

import pickle
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import datasets

import sklar
from sklar import CopulaClassifier
from sklar.classify import gaussian, selection
from sklar.classify.calibration import calibrate_temperatures
from sklar.margins.contaminated import ContaminatedMargin

X, Y = datasets.load_iris(return_X_y=True)
X_WITH_MISSING = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
SHRUNK = {"copula": "shrunk", "shrinkage": 0.1, "pooling": 0.2, "temperature": 1}


def sample_markov_chain(copula, rows=1500, rng=0):
    return stats.norm.ppf(sklar.Vine.d_vine([[copula] * 3], order=[2, 0, 3, 1]).sample(rows, rng=rng))


@pytest.mark.parametrize(
    "keywords",
    [
        SHRUNK,
        {"copula": "frank"},
        {"copula": "gumbel", "graph": "chain"},
        {"copula": "frank", "graph": "vine"},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [X, X_WITH_MISSING], ids=["complete", "missing"])
def test_joint_log_probability_is_the_prior_times_the_class_density(keywords, rows):
    model = CopulaClassifier(**keywords).fit(X, Y)
    rows = rows[50:100][X[50:100, 1] > 2.25][::2]  # evidence levels off at the narrowest sepals
    expected = model.distribution(1).logpdf(rows) + np.log(1 / 3)
    assert model.predict_joint_log_proba(rows)[:, 1] == pytest.approx(expected, abs=1e-6)


def test_normal_margins_and_a_gaussian_copula_are_the_multivariate_normal():
    x = sample_markov_chain(sklar.Gaussian(0.7), 5000)
    model = CopulaClassifier("shrunk", margins="normal", shrinkage=0).fit(x, np.zeros(5000))
    expected = stats.multivariate_normal(x.mean(axis=0), np.cov(x.T)).logpdf(x[:20])
    assert model.predict_joint_log_proba(x[:20])[:, 0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "true_copula",
    [sklar.Frank(-6), sklar.Gaussian(0.6), sklar.Clayton(2), sklar.Joe(2.5), sklar.Gumbel(2), sklar.AMH(0.8)],
    ids=repr,
)
@pytest.mark.parametrize(("graph", "edge_weight"), [("tree", "loglik"), ("chain", "information")])
def test_each_family_and_its_graph_are_recovered(true_copula, graph, edge_weight):
    model = CopulaClassifier(
        type(true_copula).__name__, margins="normal", graph=graph, edge_weight=edge_weight
    )
    edges = model.fit(sample_markov_chain(true_copula), np.zeros(1500)).distribution(0).copula.edges
    assert {frozenset((e.first, e.second)) for e in edges} == set(map(frozenset, [(2, 0), (0, 3), (3, 1)]))
    assert [e.copula.kendall_tau() for e in edges] == pytest.approx([true_copula.kendall_tau()] * 3, abs=0.04)


def test_each_edge_takes_the_best_family_and_rotation():
    x = np.vstack(
        [sample_markov_chain(sklar.Clayton(3).rotate(180)), sample_markov_chain(sklar.Frank(5), rng=1)]
    )
    model = CopulaClassifier(["frank", "clayton"], rotations=True).fit(x, np.repeat(["a", "b"], 1500))
    assert set(model.edges("a").to_frame().copula) == {"Clayton 180°"}
    assert set(model.edges("b").to_frame().copula) == {"Frank"}


@pytest.mark.parametrize(("theta", "row_count"), [(-0.4, 500), (-0.25, 7000)])
def test_clayton_edges_have_negative_dependence(theta, row_count):
    x = stats.norm.ppf(sklar.Clayton(theta).sample(row_count, rng=0))
    model = CopulaClassifier("clayton", margins="normal").fit(x, np.zeros(row_count))
    assert model.distribution(0).copula.edges[0].copula.theta == pytest.approx(theta, abs=0.05)


def test_information_is_that_of_the_fitted_copula():
    """Columns 0 and 1 share the most information, but in a form that no Gaussian copula has."""
    a, noise, other_noise = np.random.default_rng(0).normal(size=(3, 1000))
    b = np.abs(a) + 0.05 * noise
    model = CopulaClassifier("gaussian", edge_weight="information")
    edges = model.fit(np.c_[a, b, a + b + 2 * other_noise], np.zeros(1000)).distribution(0).copula.edges
    assert {frozenset((e.first, e.second)) for e in edges} == {frozenset((0, 2)), frozenset((1, 2))}


def test_uniform_priors_reproduce_a_frank_tree_on_plain_kernel_densities():
    """MLCOPULA's default model, built from SciPy's kernel densities."""
    x, y = datasets.make_classification(500, 4, n_redundant=0, weights=[0.8], class_sep=0.7, random_state=0)
    train, test, logliks = x[:300], x[300:], []
    for rows in (train[y[:300] == 0], train[y[:300] == 1]):
        widths = 0.9 * np.minimum(rows.std(axis=0), stats.iqr(rows, axis=0) / 1.34) * len(rows) ** -0.2
        kernels = stats.norm(rows[:, None], widths)
        tree = sklar.fit_vine(
            kernels.cdf(rows).mean(axis=0), [sklar.Frank], truncation=1, edge_weight="loglik"
        )
        u = kernels.cdf(test).mean(axis=0).clip(1e-9, 1 - 1e-9)
        logliks.append(np.log(kernels.pdf(test).mean(axis=0)).sum(axis=1) + tree.model.logpdf(u))
    predicted = CopulaClassifier("frank", priors="uniform").fit(train, y[:300]).predict(test)
    assert np.mean(predicted == np.argmax(logliks, axis=0)) > 0.95


def test_truncation_limits_the_tree_count():
    assert len(CopulaClassifier("frank", truncation=2).fit(X, Y).distribution(0).copula.trees) == 2
    assert len(CopulaClassifier("frank", graph="vine").fit(X, Y).distribution(0).copula.trees) == 3


@pytest.mark.parametrize("keywords", [SHRUNK, {"copula": "gaussian"}], ids=str)
def test_missing_cells_do_not_weaken_the_fitted_dependence(keywords):
    x = sample_markov_chain(sklar.Gaussian(0.7), 3000)
    x[np.random.default_rng(1).random(x.shape) < 0.3] = np.nan
    copula = CopulaClassifier(**keywords | {"shrinkage": 0}).fit(x, np.zeros(3000)).distribution(0).copula
    assert copula.marginal([0, 2]).rho == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("keywords", [{}, {"copula": "frank"}, {"copula": "joe", "graph": "vine"}], ids=str)
def test_explanation_sums_to_the_prediction(keywords):
    model = CopulaClassifier(**keywords).fit(X, Y)
    for row in [X[70], *X_WITH_MISSING[::15]]:
        explanation = model.explain(row)
        assert explanation.totals == pytest.approx(model.predict_joint_log_proba([row])[0], abs=1e-7)
        assert explanation.terms().to_frame()[["0", "1", "2"]].sum().tolist() == pytest.approx(
            explanation.totals
        )
        assert f"Predicted {model.predict([row])[0]}" in repr(explanation)


def test_explain_accepts_features_by_name():
    frame = datasets.load_iris(as_frame=True).frame
    model = CopulaClassifier("frank").fit(frame.iloc[:, :4], Y)
    expected = model.explain(X[70]).totals
    for row in (frame.iloc[70], dict(frame.iloc[70, ::-1]), frame.iloc[[70], :4]):
        assert model.explain(row).totals == pytest.approx(expected)
    with pytest.raises(ValueError, match="one row"):
        model.explain(X[:2])


def test_samples_resemble_their_class():
    frame = datasets.load_iris(as_frame=True).data.assign(constant=0.5)
    sample = CopulaClassifier("gaussian", graph="vine").fit(frame, Y).sample(4000, 2, rng=0)
    assert list(sample) == list(frame)
    assert sample.mean().tolist() == pytest.approx(frame[100:].mean().tolist(), abs=0.04)
    assert np.corrcoef(sample.to_numpy()[:, :4].T) == pytest.approx(np.corrcoef(X[100:].T), abs=0.12)
    assert list(CopulaClassifier().fit(frame.iloc[:, :1], Y).sample(3, 0)) == list(frame)[:1]


def test_contaminated_margin_equals_the_mixture():
    margin, x = (
        ContaminatedMargin(sklar.margins.as_margin(stats.norm(1, 2)), 0.1, 0.5, 3),
        np.array([-1e6, -9, 0.7, 40, 1e9]),
    )
    for method in ("pdf", "cdf", "sf"):
        expected = 0.9 * getattr(stats.norm(1, 2), method)(x) + 0.1 * getattr(stats.t(2, 0.5, 3), method)(x)
        assert getattr(margin, method)(x) == pytest.approx(expected, rel=1e-12, abs=0)
    assert margin.from_folded(margin.to_folded(x)) == pytest.approx(x, rel=1e-9)
    assert integrate.quad(margin.pdf, -np.inf, np.inf)[0] == pytest.approx(1)


def test_calibration_recovers_the_generating_temperature():
    rng = np.random.default_rng(0)
    logliks, log_priors = rng.normal(0, 8, (1, 3, 5000)), np.log([0.6, 0.3, 0.1])
    labels = (logliks[0] / 4 + log_priors[:, None] + rng.gumbel(size=(3, 5000))).argmax(axis=0)
    assert calibrate_temperatures(logliks, log_priors, labels, np.ones(5000), None)[0] == pytest.approx(
        [4], rel=0.07
    )


@pytest.mark.parametrize(
    ("keywords", "line_count"), [({"copula": "frank"}, 3), (SHRUNK, 6), ({"copula": "independence"}, 0)]
)
def test_plot_has_a_line_for_each_edge(keywords, line_count):
    ax = CopulaClassifier(**keywords).fit(X, Y).plot_graph(1)
    assert len(ax.lines) == line_count
    assert {"x0", "x3"} <= {text.get_text() for text in ax.texts}
    plt.close(ax.figure)


def test_wide_table_has_the_spectra_of_its_pooled_matrices():
    rng, sizes = np.random.default_rng(0), np.array([5.0, 9.0])
    matrices = np.array([np.corrcoef(rng.normal(size=(30, int(size)))) for size in sizes])
    for pooling, spectra in zip(
        [1, 0.3, 0], gaussian.iterate_pooled_spectra(matrices, sizes, [1, 0.3, 0]), strict=True
    ):
        rebuilt = np.array([(vectors * values) @ vectors.T for values, vectors in spectra])
        assert rebuilt == pytest.approx(gaussian.pool_correlations(matrices, sizes, pooling), abs=1e-9)


def test_selection_is_unchanged_when_jobs_are_pickled(monkeypatch):
    def map_through_pickle(function, items):
        return [pickle.loads(pickle.dumps(partial(function, item)))() for item in items]

    x, y = datasets.make_classification(300, 4, random_state=0)
    expected = CopulaClassifier("shrunk").fit(x, y).predict_proba(x)
    monkeypatch.setattr(selection, "_MIN_PARALLEL_CELL_COUNT", 0)
    monkeypatch.setattr(selection, "map_jobs", map_through_pickle)
    assert CopulaClassifier("shrunk").fit(x, y).predict_proba(x) == pytest.approx(expected, abs=1e-12)


@pytest.mark.slow
def test_very_many_classes_or_features_stay_within_memory():
    rng, y = np.random.default_rng(0), np.arange(2100) % 700
    x = y[:, None] + rng.normal(0, 0.01, (2100, 1))
    assert CopulaClassifier(margins="normal").fit(x, y).score(x[:200], y[:200]) > 0.9
    with pytest.raises(ValueError, match="10,001 classes"):
        CopulaClassifier().fit(rng.random((10_001, 2)), np.arange(10_001))
    wide = rng.random((8, 40_000))
    model = CopulaClassifier("independence", margins="normal").fit(wide, np.arange(8) % 2)
    assert model.explain(wide[0]).totals == pytest.approx(model.predict_joint_log_proba(wide[:1])[0])
