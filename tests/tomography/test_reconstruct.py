import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from sklar.tomography import (
    METHODS,
    add_noise,
    phantoms,
    project,
    reconstruct,
    reconstruct_slices,
    relative_error,
)

ANGLES = np.arange(60) * np.pi / 60
SINOGRAM = phantoms.shepp_logan(48).sinogram(ANGLES)
FEW_ANGLES = np.deg2rad([0, 45, 90, 135])
FEW_VIEWS = add_noise(phantoms.gaussians(1, 24).sinogram(FEW_ANGLES), 0.02, rng=0)


def test_two_flat_views_give_a_flat_image_that_is_not_unique():
    result = reconstruct([[0.5, 0.5], [0.5, 0.5]], [0, np.pi / 2])
    assert_allclose(result.image, 0.25)
    assert not result.unique
    assert result.undetermined.min() > 0.05
    assert "not unique" in repr(result)


def test_auto_selects_fbp_for_dense_angles():
    result = reconstruct(SINOGRAM, ANGLES)
    assert (result.method, result.center, result.unique) == ("fbp", 23.5, True)
    assert not result.undetermined.any()
    assert json.loads(json.dumps(result.to_dict()))["method"] == "fbp"


def test_two_peaks_in_two_views_are_undetermined_at_ray_intersections():
    r = np.arange(64)
    profile = np.exp(-((r - 16) ** 2) / 18) + np.exp(-((r - 47) ** 2) / 18)
    result = reconstruct([profile, profile], [0, np.pi / 2])
    assert result.undetermined[np.ix_([16, 47], [16, 47])].min() > 0.3 * result.image.max()
    assert result.undetermined[32].max() < 1e-3 * result.image.max()
    assert result.plot("undetermined", ax=Figure().subplots()).images[0].get_extent() == [-32, 32, -32, 32]


def test_unequal_gains_are_reported():
    assert "sums differ" not in repr(reconstruct(FEW_VIEWS, FEW_ANGLES, "fbp"))
    assert "sums differ" in repr(reconstruct(FEW_VIEWS * [[1], [1.3], [1], [1]], FEW_ANGLES, "fbp"))


def test_views_with_empty_visual_hull_leave_large_residual():
    assert reconstruct(np.eye(40)[[0, 39, 0]], FEW_ANGLES[:3], "log-smooth").residual > 0.5


@pytest.mark.parametrize("method", METHODS)
def test_every_method_is_scale_equivariant_and_reports_residual(method):
    read_only_views = np.asfortranarray(FEW_VIEWS)
    read_only_views.flags.writeable = False
    unscaled, scaled = (
        reconstruct(read_only_views, FEW_ANGLES, method),
        reconstruct(FEW_VIEWS * 2.0**-40, FEW_ANGLES, method, pixel_size=4),
    )
    assert_allclose(scaled.image * 2.0**40 * (1 if method == "bp" else 4), unscaled.image, atol=1e-6)
    residual = np.linalg.norm(project(unscaled.image, FEW_ANGLES) - FEW_VIEWS) / np.linalg.norm(FEW_VIEWS)
    assert unscaled.residual == pytest.approx(residual)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "sinogram",
    [np.zeros((4, 20)), np.ones((4, 1)), -np.ones((4, 20)), np.eye(4, 20, 8), np.arange(6)[None]],
    ids=["zeros", "one bin", "negative", "spikes", "one view"],
)
def test_degenerate_views_give_finite_image_or_value_error(method, sinogram):
    try:
        result = reconstruct(sinogram, FEW_ANGLES[: len(sinogram)], method)
    except ValueError as error:
        message = str(error)
    else:
        assert np.isfinite(result.image).all()
        assert result.method in repr(result)
        return
    assert method in ("copula", "mixture", "elliptical", "log-smooth")
    assert "needs" in message


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sinogram": np.ones((180, 8)), "angles": np.arange(180)}, "degrees"),
        ({"sinogram": np.ones((3, 8)), "angles": [0, 45, 90]}, "degrees"),
        ({"sinogram": SINOGRAM.T}, r"sinogram\.T"),
        ({"sinogram": np.ones((60, 2, 48))}, "swapaxes"),
        ({"angles": ANGLES[1:]}, "60 views, but angles has 59"),
        ({"sinogram": np.where(np.eye(60, 48, 3), np.inf, SINOGRAM)}, r"infinite.*\[0, 3\]"),
        ({"sinogram": np.ma.masked_greater(SINOGRAM, -1)}, "only NaN or masked"),
        ({"noise": np.ones(60)}, r"shape \(60,\).*\(60, 48\)"),
        ({"noise": -np.ones(48)}, "non-negative"),
        ({"noise": np.full(48, np.nan)}, "NaN or infinite"),
        ({"corrections": ["tilt"]}, "corrections must be one of"),
        ({"sinogram": SINOGRAM * 1j}, "real numbers"),
        ({"sinogram": []}, "empty"),
        ({"method": "art"}, "method must be one of"),
        ({"method": "fbp", "filter": "ram"}, "filter must be one of"),
        ({"method": "fbp", "iterations": 3}, "does not take iterations"),
        ({"center": 99}, "center"),
        ({"center": "find"}, "center"),
        ({"pixel_size": 0}, "pixel_size"),
        ({"noise": -1}, "noise"),
        ({"pixel_size": 1e-200}, "another unit"),
        ({"shape": 10**6}, "height"),
    ],
)
def test_invalid_input_is_rejected(overrides, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(**{"sinogram": SINOGRAM, "angles": ANGLES} | overrides)


def test_slices_of_stack_use_one_axis():
    views = phantoms.shepp_logan(48).sinogram(ANGLES, bins=64, center=35)
    volume = reconstruct([0 * views, views, 2 * views], ANGLES)
    assert volume.center == pytest.approx(35, abs=0.1)
    assert_allclose(volume.image, np.multiply.outer([0, 1, 2], reconstruct(views, ANGLES).image), atol=1e-5)
    assert "3 slices" in repr(volume)


def test_stack_is_read_lazily():
    read_indices = []

    class HugeStack:
        shape = (10**9, *SINOGRAM.shape)

        def __getitem__(self, index):
            read_indices.append(index)
            return SINOGRAM

    assert next(reconstruct_slices(HugeStack(), ANGLES)).image.shape == (48, 48)
    assert len(read_indices) < 300


@pytest.mark.parametrize("scale", [2.0**-700, 2.0**700])
@pytest.mark.parametrize("method", ["auto", "fbp", "mlem", "tv", "min-norm"])
def test_results_do_not_depend_on_the_unit(method, scale):
    angles = np.arange(40) * np.pi / 20 if method == "fbp" else ANGLES
    views = add_noise(phantoms.shepp_logan(24).sinogram(angles, bins=32, center=17), 0.01, rng=0)
    options = {} if method in ("auto", "fbp") else {"iterations": 5, "shape": 8}
    options |= {"weight": 1} if method == "tv" else {}
    unscaled, scaled = (reconstruct(views * factor, angles, method, **options) for factor in (1, scale))
    assert np.array_equal(scaled.image / scale, unscaled.image)
    assert (scaled.noise / scale, scaled.center, scaled.residual) == (
        unscaled.noise,
        unscaled.center,
        unscaled.residual,
    )
    assert relative_error(scaled.image, 2 * scaled.image) == pytest.approx(0.5)


def test_empty_field_of_view_excludes_no_pixel():
    assert np.isfinite(reconstruct(np.ones((60, 1)), ANGLES, "mlem", shape=2).image).all()
