import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.special import ndtri

from sklar import fields
from sklar.fields.topology import euler, lattice

EDGE_CASE_FLOATS = st.sampled_from([-np.inf, -1e308, -1.0, 0.0, 5e-324, 0.5, 1.0, 1 + 2e-16, 1e308, np.inf])


def compute_ec_by_enumeration(region):
    """Compute the alternating sum of the counts of vertices, edges, squares and higher cells."""
    total = 0
    for spans in itertools.product([1, 2], repeat=region.ndim):
        if all(np.less_equal(spans, region.shape)):
            windows = np.lib.stride_tricks.sliding_window_view(region, spans)
            total += (-1) ** spans.count(2) * windows.all(axis=tuple(range(-region.ndim, 0))).sum()
    return total


def build_sphere_mesh(count):
    height, azimuth = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    points = np.column_stack([np.sqrt(1 - height**2) * f(azimuth) for f in (np.cos, np.sin)] + [height])
    return fields.Mesh(points, ConvexHull(points).simplices)


@given(
    arrays.arrays(
        float, arrays.array_shapes(max_dims=5, max_side=4), elements=EDGE_CASE_FLOATS | st.just(np.nan)
    ),
    st.lists(EDGE_CASE_FLOATS, max_size=8),
)
def test_euler_curve_matches_brute_force_cell_count(values, levels):
    assert fields.euler_curve(values, levels).tolist() == [
        compute_ec_by_enumeration(values >= u) for u in levels
    ]


@pytest.mark.parametrize("shape", [(900,), (31, 40), (9, 12, 11), (5, 4, 6, 7), (1, 30, 1, 20)])
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, np.flip, np.float32, np.int16])
def test_euler_curve_is_independent_of_tiling_and_memory_layout(shape, layout, monkeypatch):
    monkeypatch.setattr(euler, "TILE_SIZE", 10)
    rng = np.random.default_rng(0)
    values, mask = layout(3 * rng.standard_normal(shape)), rng.random(shape) > 0.2
    values.flags.writeable = False
    levels = np.array([2, -1, 0.1, 2, values.flat[3]], float)
    assert fields.euler_curve(values, levels, mask).tolist() == [
        compute_ec_by_enumeration((values >= u) & mask) for u in levels
    ]


def test_euler_characteristic_equals_components_minus_holes():
    region = fields.excursion_set(fields.simulate((90, 70), fwhm=5, rng=0), 0.2)
    hole_count = ndimage.label(~np.pad(region, 1), np.ones((3, 3)))[1] - 1
    assert fields.euler_characteristic(region) == ndimage.label(region)[1] - hole_count


def test_full_grid_has_euler_characteristic_one():
    assert fields.euler_curve(np.ones((3, 3)), 1) == 1


def test_euler_steps_reproduce_euler_curve():
    values = np.random.default_rng(1).standard_normal((12, 9))
    levels, ec = fields.euler_steps(values)
    query_levels = np.r_[values.ravel(), values.ravel() + 1e-9]
    assert (
        np.append(ec, 0)[np.searchsorted(levels, query_levels)] == fields.euler_curve(values, query_levels)
    ).all()


def test_euler_curve_does_not_copy_volume(monkeypatch):
    monkeypatch.setenv("SKLAR_NUM_THREADS", "1")
    values = np.random.default_rng(0).standard_normal((160, 160, 160), dtype=np.float32)
    fields.euler_curve(values[:2], [0])
    tracemalloc.start()
    fields.euler_curve(values, np.linspace(-3, 3, 256))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < values.nbytes / 3


def test_signed_tiles_count_each_sample_once():
    assert (
        lattice.sum_over_tiles(lambda tile: np.ones((13, 50, 7))[tile].sum(), (13, 50, 7), 30) == 13 * 50 * 7
    )


@pytest.mark.parametrize(("shape", "spacing"), [((61,), 1), ((61, 31), (1, 2)), ((41, 41, 21), (1, 1, 2))])
def test_lkc_curves_of_ball_have_no_staircase_bias(shape, spacing):
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing
    curves = fields.lkc_curves(-np.linalg.norm(points - 20.3, axis=-1), [-17, -999, 1], spacing=spacing)
    assert curves[:, 0] == pytest.approx(fields.ball_lkc(17, len(shape)), rel=0.005)
    assert curves[:, 1] == pytest.approx(fields.box_lkc((np.array(shape) - 1) * spacing), rel=1e-12)
    assert not curves[:, 2].any()


def test_lkc_curves_of_tetrahedron_are_exact():
    size = 5.5  # the tetrahedron x + y + z ≤ size
    curves = fields.lkc_curves(-np.indices((8, 8, 8)).sum(axis=0), -size)
    width = size * (3 / 4 + 3 * 2**0.5 * np.arccos(-(3**-0.5)) / (2 * np.pi))
    assert curves == pytest.approx([1, width, size**2 * (3 + 3**0.5) / 4, size**3 / 6], rel=1e-7)


def test_lkc_curves_below_minimum_equal_mask_lkc():
    rng = np.random.default_rng(2)
    mask = np.ones((6, 7, 8), bool)
    mask[:3, :4] = False
    expected = fields.mask_lkc(mask, metric=np.broadcast_to(np.eye(3), (*mask.shape, 3, 3)))
    assert fields.lkc_curves(rng.random(mask.shape), -1, mask) == pytest.approx(expected)


def test_spherical_cap_on_mesh_matches_closed_form():
    mesh = build_sphere_mesh(3000)
    height = mesh.vertices[:, 2]
    assert fields.euler_curve(height, [-2, 0.5, 2], mesh=mesh).tolist() == [2, 1, 0]
    assert fields.euler_curve(-np.abs(height), -0.5, mesh=mesh) == 0
    assert fields.lkc_curves(height, 0.5, mesh=mesh) == pytest.approx(
        [1, np.pi * 0.75**0.5, np.pi], rel=0.005
    )
    assert fields.mesh_lkc(mesh, fwhm=0.3) == pytest.approx(
        fields.sphere_lkc(1, fwhm=0.3), rel=0.003, abs=1e-8
    )
    assert fields.mesh_lkc(mesh, metric=[1, 4, 9]) == pytest.approx(
        fields.sphere_lkc(1, metric=[1, 4, 9]), rel=0.003, abs=1e-8
    )


def test_mesh_lkc_is_estimated_from_residuals():
    mesh = build_sphere_mesh(600)
    residuals = fields.simulate_at(mesh.vertices, fields.GaussianCovariance(0.9), n=150, rng=0)
    expected = fields.sphere_lkc(1, fwhm=0.9)
    assert fields.estimate_lkc(residuals, mesh=mesh) == pytest.approx(expected, rel=0.05, abs=1e-6)
    assert fields.hermite_lkc(residuals, mesh=mesh)[::2] == pytest.approx(expected[::2], rel=0.1)


def test_gaussianise_averages_ties_and_preserves_nan():
    scores = fields.gaussianise([5, 1, np.nan, 5, 9, 0], mask=[1, 1, 1, 1, 1, 0])
    assert scores == pytest.approx(ndtri([0.5, 0.2, np.nan, 0.5, 0.8, np.nan]), nan_ok=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fields.euler_curve(np.ones((3, 3)), [0], np.ones((3, 4))), "mask has shape"),
        (lambda: fields.euler_curve(np.ones((3, 3)), [0], np.zeros((3, 3))), "mask is empty"),
        (lambda: fields.euler_curve(np.ones((0, 3)), [0]), "is empty"),
        (lambda: fields.euler_curve([1j, 2], [0]), "real numbers"),
        (lambda: fields.euler_curve([1, 2], [np.nan]), "NaN"),
        (lambda: fields.euler_curve([1, 2], 0, mesh=build_sphere_mesh(9)), "9 vertices"),
        (lambda: fields.lkc_curves(np.ones((2, 2, 2, 2)), [0]), "three dimensions"),
        (lambda: fields.lkc_curves([1, np.inf], [0]), "infinite"),
        (lambda: fields.Mesh(np.eye(3), [[1, 2, 3]]), "from 0 to 2"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_too_many_axes_raise_before_computation():
    with pytest.raises(ValueError, match="limit is 16"):
        fields.euler_curve(np.broadcast_to(1.0, (2,) * 24), [0.5])
