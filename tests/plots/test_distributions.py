import io

import matplotlib
import numpy as np
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from scipy import stats

import sklar
from sklar import plots

ASYMMETRIC = sklar.Tawn(0.4, 0.9, 3)
VINE = sklar.Vine.d_vine([[sklar.Gaussian(0.8), sklar.Gaussian(-0.7)], [sklar.Independence()]])


def get_contours(ax):
    (lines,) = (artist for artist in ax.collections if isinstance(artist, ContourSet) and not artist.filled)
    return [
        (level, np.concatenate(segments)) for level, segments in zip(lines.levels, lines.allsegs, strict=True)
    ]


@pytest.mark.parametrize(("plot", "function"), [(plots.cdf, "cdf"), (plots.density, "pdf")])
def test_contours_lie_at_their_levels(plot, function, ax):
    assert plot(ASYMMETRIC, ax=ax) is ax
    for level, points in get_contours(ax):
        assert np.median(np.abs(getattr(ASYMMETRIC, function)(points) / level - 1)) < 0.02


def test_joint_density_draws_each_margin_on_its_axis(ax):
    model = sklar.Joint(ASYMMETRIC, [stats.gamma(3), stats.norm(10, 2)], ["rain", "heat"])
    main, top, right = plots.joint(model, columns=["heat", "rain"], ax=ax).child_axes
    assert (main.get_xlabel(), main.get_ylabel()) == ("heat", "rain")
    for level, points in get_contours(main):
        assert np.median(np.abs(model.pdf(points[:, ::-1]) / level - 1)) < 0.02
    x, height = top.lines[0].get_data()
    np.testing.assert_allclose(height, stats.norm(10, 2).pdf(x), atol=1e-3)
    height, y = right.lines[0].get_data()
    np.testing.assert_allclose(height, stats.gamma(3).pdf(y), atol=3e-3)


def test_discrete_cells_show_their_probabilities(ax):
    model = sklar.Joint(sklar.Frank(4), [stats.poisson(2), stats.bernoulli(0.3)])
    cells = plots.density(model, ax=ax).collections[0].get_array()
    counts = np.stack(np.meshgrid(np.arange(cells.shape[1]), [0, 1]), axis=-1)
    np.testing.assert_allclose(cells, model.pdf(counts), rtol=1e-8)


def test_pair_outside_the_first_vine_tree_approximates_its_copula(ax):
    for level, points in get_contours(plots.cdf(VINE, columns=[0, 2], ax=ax)):
        np.testing.assert_allclose(sklar.Gaussian(-0.56).cdf(points), level, atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize("copula", [sklar.Independence(), sklar.Comonotone(), sklar.Clayton(-0.7)], ids=repr)
def test_panels_render_without_changing_rcparams(copula, ax):
    before = dict(matplotlib.rcParams.copy())
    assert plots.panels(copula, ax=ax) is ax
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert len(ax.child_axes) == 6
    assert dict(matplotlib.rcParams.copy()) == before


def test_surface_accepts_3d_axes():
    ax = Figure().add_subplot(projection="3d")
    assert plots.cdf(ASYMMETRIC, surface=True, ax=ax).get_zlim() == (0, 1)
    with pytest.raises(ValueError, match="surface=True"):
        plots.cdf(ASYMMETRIC, ax=ax)


def test_vine_tree_labels_nodes_and_edges(ax):
    model = sklar.Joint(VINE, [stats.norm()] * 3, ["a", "b", "c"])
    texts = {text.get_text(): np.array(text.get_position()) for text in plots.vine(model, ax=ax).texts}
    np.testing.assert_allclose(texts["Gaussian\nτ = 0.59"], (texts["a"] + texts["b"]) / 2)
    np.testing.assert_allclose(texts["Gaussian\nτ = -0.49"], (texts["b"] + texts["c"]) / 2)
    assert {text.get_text() for text in plots.vine(model, 2, ax=Figure().subplots()).texts} == {
        "a, b",
        "b, c",
    }


@pytest.mark.parametrize("shape", ["c_vine", "d_vine"])
def test_vine_tree_nodes_do_not_overlap(shape, ax):
    plots.vine(getattr(sklar.Vine, shape)([[sklar.Frank(3)] * 19]), ax=ax)
    positions = np.array([text.get_position() for text in ax.texts])
    distances = np.linalg.norm(positions[:, None] - positions, axis=-1)[np.triu_indices(20, 1)]
    assert distances.min() > 0.05 * distances.max()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plots.cdf(sklar.Gumbel, ax=ax), "Expected a copula"),
        (lambda ax: plots.cdf(sklar.Gumbel([2, 3]), ax=ax), "batch"),
        (lambda ax: plots.cdf(VINE, columns=[0, 1, 2], ax=ax), "two columns"),
        (lambda ax: plots.cdf(VINE, ax=[ax]), "one matplotlib Axes"),
        (lambda ax: plots.joint(VINE, function="sf", ax=ax), "function must be"),
        (lambda ax: plots.vine(ASYMMETRIC, ax=ax), "Only a vine"),
        (lambda ax: plots.vine(VINE, 0, ax=ax), "from 1 to 2"),
        (lambda ax: plots.simulation(VINE, ax=ax), "pass them as data"),
        (lambda ax: plots.simulation(VINE, np.ones((5, 2)), ax=ax), "data has 2"),
        (lambda ax: plots.qq(VINE, np.eye(3), ax=ax), "no margins"),
    ],
)
def test_invalid_input_raises(draw, message, ax):
    with pytest.raises(ValueError, match=message):
        draw(ax)
