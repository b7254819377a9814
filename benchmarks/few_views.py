"""Random objects in a few noisy views, and the minimum error of tuned classical methods on them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyvinecopulib as pv
from scipy import ndimage, stats
from skimage import data, transform

from sklar import tomography
from sklar.tomography import phantoms

SIZE, OVERSAMPLING, NOISE_LEVEL = 127, 4, 0.01
X, Y = np.meshgrid(*np.outer([1, -1], (np.arange(SIZE * OVERSAMPLING) + 0.5) * 2 / (SIZE * OVERSAMPLING) - 1))
DISC = np.hypot(X, Y) < 1
FAULTS = ("offsets", "a pedestal", "correlated noise")
OFFSET_STD, PEDESTAL, NOISE_WINDOW = 0.5, 0.02, 3
NONUNIFORM_ANGLES = {3: [0, 45, 90], 5: [0, 30, 60, 90, 135]}


@dataclass(frozen=True)
class Case:
    name: str
    sinogram: np.ndarray
    angles: np.ndarray
    truth: np.ndarray


def _rotate_coordinates(x, y, angle):
    return x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)


def sample_gaussian_peaks(rng, count, x=X, y=Y):
    image = np.zeros(X.shape)
    for _ in range(count):
        center = _rotate_coordinates(
            (0.55 if count > 1 else 0.15) * np.sqrt(rng.random()), 0, rng.uniform(0, 2 * np.pi)
        )
        widths = rng.uniform(0.05, 0.15, 2) * (1 if count > 1 else 1.7)
        u, v = _rotate_coordinates(x - center[0], y - center[1], rng.uniform(0, np.pi))
        image += rng.uniform(0.3, 1) * np.exp(-((u / widths[0]) ** 2 + (v / widths[1]) ** 2) / 2)
    return image


def sample_warped_peaks(rng, count):
    (a, b), (k, m), (p, q) = rng.uniform(0.05, 0.12, 2), rng.uniform(2.5, 5, 2), rng.uniform(0, 2 * np.pi, 2)
    return sample_gaussian_peaks(rng, count, X + a * np.sin(k * Y + p), Y + b * np.sin(m * X + q))


def _sample_margin(rng):
    choices = [
        stats.norm(),
        stats.gamma(rng.uniform(3, 8)),
        stats.beta(*rng.uniform(2.5, 6, 2)),
        stats.lognorm(rng.uniform(0.2, 0.45)),
        stats.skewnorm(rng.uniform(-4, 4)),
        stats.logistic(),
    ]
    margin = choices[rng.integers(len(choices))]
    return margin, margin.std() / rng.uniform(0.13, 0.22), rng.uniform(-0.12, 0.05)


def sample_copula_density(rng, rotated=False):
    """Sample a joint density with skewed or heavy-tailed margins. The copula comes from pyvinecopulib."""
    name = rng.choice(["clayton", "gumbel", "clayton", "gumbel", "frank", "joe", "gaussian"])
    family, tau = getattr(pv.BicopFamily, name), rng.uniform(0.3, 0.65)
    copula = pv.Bicop(family=family, parameters=pv.Bicop(family=family).tau_to_parameters(tau))
    x, y = _rotate_coordinates(X * rng.choice([1, 1, -1]), Y, rng.uniform(0, 2 * np.pi) if rotated else 0)
    image, probabilities = np.ones(X.size), []
    for axis in (x, y):
        margin, scale, center = _sample_margin(rng)
        values = margin.mean() + scale * (axis.ravel() - center)
        grid = np.linspace(values.min(), values.max(), 8000)
        image *= np.interp(values, grid, margin.pdf(grid))
        probabilities.append(np.interp(values, grid, margin.cdf(grid)))
    return (image * copula.pdf(np.column_stack(probabilities))).reshape(X.shape)


def sample_hollow_profile(rng):
    """Sample an asymmetric ring or flat-top profile, as in plasmas and flames: neither a mixture nor a copula."""
    u, v = _rotate_coordinates(
        X - rng.uniform(-0.1, 0.1), Y - rng.uniform(-0.1, 0.1), rng.uniform(0, 2 * np.pi)
    )
    radius = np.hypot(u, v * rng.uniform(1, 1.5)) / rng.uniform(0.3, 0.5)
    ring = np.exp(-(((radius - 1) / rng.uniform(0.2, 0.4)) ** 2) / 2)
    return (ring if rng.random() < 0.6 else np.exp(-(radius**4) / 2)) * np.exp(rng.uniform(0, 1.5) * u)


def sample_ellipses(rng):
    rows = [[rng.uniform(0.2, 0.6), *rng.uniform(0.5, 0.85, 2), 0, 0, rng.uniform(0, 180)]]
    rows = rows if rng.random() < 0.6 else []
    for _ in range(rng.integers(3, 8)):
        semi_axes, center = rng.uniform(0.06, 0.3, 2), rng.uniform(-0.45, 0.45, 2)
        rows.append([rng.uniform(0.2, 0.8), *semi_axes, *center, rng.uniform(0, 180)])
    return phantoms.ellipses(rows, len(X) // 2).image().repeat(2, 0).repeat(2, 1)


def sample_head_phantom(rng):
    table = phantoms.SHEPP_LOGAN.copy()
    table[:, 1:5] *= rng.uniform(0.8, 1.03)
    table[2:, 3:5] += rng.uniform(-0.05, 0.05, (8, 2))
    image = phantoms.ellipses(table, len(X) // 2).image().clip(0).repeat(2, 0).repeat(2, 1)
    return ndimage.rotate(image, rng.uniform(0, 360), reshape=False, order=1)


def sample_photograph(rng):
    image = getattr(data, rng.choice(["astronaut", "coins", "moon", "chelsea", "coffee", "clock"]))()
    image = image.mean(axis=2) if image.ndim == 3 else image.astype(float)
    return np.rot90(transform.resize(image, X.shape), rng.integers(4))


#: The sampler and the possible view counts of each kind of object.
OBJECT_KINDS: dict[str, tuple[Callable, list[int]]] = {
    "smooth_1blob": (lambda rng: sample_gaussian_peaks(rng, 1), [3]),
    "smooth_3blobs": (lambda rng: sample_gaussian_peaks(rng, 3), [3, 4]),
    "smooth_4blobs": (lambda rng: sample_gaussian_peaks(rng, 4), [5]),
    "smooth_9blobs": (lambda rng: sample_gaussian_peaks(rng, 9), [8]),
    "smooth_copula": (sample_copula_density, [3]),
    "smooth_turned": (lambda rng: sample_copula_density(rng, rotated=True), [5]),
    "smooth_warped": (lambda rng: sample_warped_peaks(rng, 4), [5]),
    "smooth_hollow": (sample_hollow_profile, [4, 6]),
    "sharp_ellipses": (sample_ellipses, [6, 8, 12]),
    "sharp_head": (sample_head_phantom, [12, 16]),
    "sharp_photo": (sample_photograph, [8, 12]),
}


def generate_case(kind: str, seed: int, fault: str | None = None) -> Case:
    """Sample an object of `kind`, project it from an oversampled grid, and add noise and one of `FAULTS`."""
    rng = np.random.default_rng([seed, list(OBJECT_KINDS).index(kind)])
    sample_object, view_counts = OBJECT_KINDS[kind]
    fine_image, view_count = sample_object(rng) * DISC, rng.choice(view_counts)
    is_nonuniform = view_count in NONUNIFORM_ANGLES and rng.random() < 0.7
    angles = (
        np.deg2rad(NONUNIFORM_ANGLES[view_count])
        if is_nonuniform
        else np.arange(view_count) * np.pi / view_count
    )
    fine_views = tomography.project(fine_image, angles, pixel_size=1 / OVERSAMPLING)
    if fault == "offsets":
        shifts = rng.normal(0, OFFSET_STD * OVERSAMPLING, view_count)
        fine_views = np.array(list(map(ndimage.shift, fine_views, shifts, strict=True)))
    views = fine_views.reshape(view_count, SIZE, OVERSAMPLING).mean(axis=2)
    noise = tomography.add_noise(views, NOISE_LEVEL, rng=rng) - views
    if fault == "correlated noise":
        noise = ndimage.uniform_filter1d(noise, NOISE_WINDOW, mode="wrap") * np.sqrt(NOISE_WINDOW)
    sinogram = views + noise + (PEDESTAL * views.max() if fault == "a pedestal" else 0)
    truth = fine_image.reshape(SIZE, OVERSAMPLING, SIZE, OVERSAMPLING).mean(axis=(1, 3))
    return Case(f"{kind}_{view_count}", sinogram, angles, truth)


def compute_best_peer_error(case: Case) -> float:
    """Compute the minimum error of MLEM, TV and non-negative Tikhonov, tuned against `case.truth`."""
    weights = {"tv": [0.3, 0.6, 1.2], "smooth": [0.15, 0.5, 2]}
    penalized_images = (
        tomography.reconstruct(case.sinogram, case.angles, method, None, weight=weight, iterations=100).image
        for method in weights
        for weight in weights[method]
    )
    return min(
        tomography.relative_error(image, case.truth)
        for image in chain(penalized_images, _iterate_mlem_images(case))
    )


def _iterate_mlem_images(case):
    """Yield MLEM images of smoothed views, at several iteration counts and Gaussian post-filter widths."""
    disc_indices = np.flatnonzero(DISC[OVERSAMPLING // 2 :: OVERSAMPLING, OVERSAMPLING // 2 :: OVERSAMPLING])
    matrix = tomography.Radon(SIZE, case.angles).to_sparse()[:, disc_indices]
    views, sensitivity = ndimage.gaussian_filter1d(case.sinogram, 1).clip(0).ravel(), matrix.sum(axis=0)
    values, image = np.ones(len(disc_indices)), np.zeros((SIZE, SIZE))
    for iteration in range(1, 1001):
        values = np.maximum(values * (matrix.T @ (views / (matrix @ values + 1e-9))) / sensitivity, 1e-30)
        if iteration in (10, 20, 50, 100, 300, 1000):
            image.flat[disc_indices] = values
            yield from (ndimage.gaussian_filter(image, sigma) for sigma in (0, 0.7, 1, 1.5, 2.5))
