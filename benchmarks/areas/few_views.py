"""Tomography from few views.

Errors are relative L2 errors. A ratio is the error of `auto`, which sees only the data, over the minimum error of a
peer that was tuned against the truth. For the reference cases, the peers are FBP, SIRT, SART, MLEM, TV, non-negative
Tikhonov and svmbir. For the random objects of `benchmarks/few_views.py` they are MLEM with smoothing, TV and
non-negative Tikhonov, as implemented here. The noise is 1% of the peak. Cases run in parallel processes, and their
times are CPU times.

The faults are an offset of each view with a standard deviation of half a bin, a pedestal of 2% of the peak, and
noise that is averaged over three bins. The part of the offsets that translates the object is left in, although no
method can detect it.

Coverage is that of nominal 90% intervals, for the five first and second moments and for the pixels above 5% of the
peak. Blobs and copulas are inside the model families, and the other objects outside.

On the ISTTOK tokamak, every fourth chord is left out in turn, in frames that are sampled in proportion to their
signal, since most hold no plasma. Tikhonov regularisation of the gradient has the weight that predicts those chords
best, whereas `auto` does not see them. `auto` estimates the two cameras' relative gain, so Tikhonov regularisation
runs both with the étendues alone and with those gains, and the ratio is to the better of the two.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy import sparse

from benchmarks import few_views
from benchmarks.timing import format_duration
from sklar import tomography
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table
from sklar.tomography.chord_geometry import ImageDomain

PEERS = []
DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
SEED = 2_027  # not used to tune the priors of the `auto` method
KINDS_BY_FAMILY = {
    "inside": ("smooth_1blob", "smooth_3blobs", "smooth_4blobs", "smooth_copula"),
    "outside": ("smooth_warped", "smooth_hollow", "sharp_ellipses", "sharp_photo"),
}
FAULTY_KINDS = ("smooth_1blob", "smooth_4blobs", "smooth_copula", "smooth_warped")
VESSEL_RADIUS, FOLD_COUNT, HELD_OUT_FRAME_COUNT = 100.0, 4, 6
TIKHONOV_SIDE_LENGTH, TIKHONOV_WEIGHTS = 32, np.geomspace(1e-7, 1, 22)
MAX_FAULTY_RATIO, MIN_COVERAGE, MAX_SERIES_SECONDS = 0.5, 0.8, 60
#: The median ratio of release 0.2.0 on the smooth reference cases.
MAX_CLEAN_RATIO = 0.22


class Score(NamedTuple):
    """The outcome of one case. `coverage` holds the values of `measure_coverage`, if it was measured."""

    name: str
    method: str
    error: float
    peer_error: float
    seconds: float
    coverage: Sequence[float] = ()

    @property
    def ratio(self) -> float:
        return self.error / self.peer_error


def map_in_processes(function: Callable, argument_lists: Iterable[tuple]) -> list:
    return Parallel(get_thread_count())(delayed(function)(*arguments) for arguments in argument_lists)


def load_reference_cases() -> Iterable[tuple[few_views.Case, float]]:
    with np.load(DATA_DIRECTORY / "tomo_few_views.npz") as file:
        for name in sorted({key.split("/")[0] for key in file}):
            arrays = (file[f"{name}/{part}"] for part in ("sinogram", "angles", "truth"))
            yield few_views.Case(name, *arrays), float(file[f"{name}/peer_error"])


def measure_coverage(result: tomography.Reconstruction, truth: np.ndarray) -> list[float]:
    """Return the coverage of the moments and of the pixels, the expected error, and its map's correlation."""
    (x, y), is_bright = result.coordinates, truth > 0.05 * truth.max()

    def compute_statistics(image):
        weights = image / image.sum()
        mean_x, mean_y = np.sum(weights * x), np.sum(weights * y)
        products = [(x - mean_x) ** 2, (x - mean_x) * (y - mean_y), (y - mean_y) ** 2]
        return np.r_[mean_x, mean_y, [np.sum(weights * product) for product in products], image[is_bright]]

    (lower, upper), expected = result.interval(compute_statistics), compute_statistics(truth)
    is_covered = (lower <= expected) & (expected <= upper)
    correlation = np.corrcoef(result.stderr.ravel(), np.abs(result.image - truth).ravel())[0, 1]
    return [is_covered[:5].mean(), is_covered[5:].mean(), result.expected_error, correlation]


def score_case(case: few_views.Case, peer_error: float, with_coverage: bool = False) -> Score:
    start = time.process_time()
    result = tomography.reconstruct(case.sinogram, case.angles)
    seconds, error = time.process_time() - start, tomography.relative_error(result.image, case.truth)
    coverage = measure_coverage(result, case.truth) if with_coverage else ()
    return Score(case.name, result.method, error, peer_error, seconds, coverage)


def score_random_object(kind: str, fault: str | None) -> Score:
    case = few_views.generate_case(kind, SEED, fault)
    return score_case(case, few_views.compute_best_peer_error(case), with_coverage=fault is None)


def score_random_objects() -> dict[str, list[Score]]:
    """Score the clean objects by model family, and the others by fault."""
    cases = [(family, kind, None) for family, kinds in KINDS_BY_FAMILY.items() for kind in kinds]
    cases += [(fault, kind, fault) for fault in few_views.FAULTS for kind in FAULTY_KINDS]
    scores = map_in_processes(score_random_object, (case[1:] for case in cases))
    groups = {}
    for (group, *_), score in zip(cases, scores, strict=True):
        groups.setdefault(group, []).append(score)
    return groups


def tabulate_scores(title: str, scores: list[Score]) -> Table:
    columns = ["object and views", "method", "error", "best peer's", "ratio", "time"]
    if scores[0].coverage:
        columns += ["moments covered", "pixels covered", "expected error", "correlation of stderr and error"]
    rows = [
        [
            *(score.name, score.method, round(score.error, 3), round(score.peer_error, 3)),
            *(round(score.ratio, 2), format_duration(score.seconds), *np.round(score.coverage, 2)),
        ]
        for score in scores
    ]
    return Table(title, columns, rows)


class Tokamak:
    """ISTTOK's frames, and the Gram matrices of its chords with a free and with a zero emission at the wall."""

    def __init__(self) -> None:
        with np.load(DATA_DIRECTORY / "tomo_isttok.npz") as file:
            self.frames, self.chords, self.gains = (
                file["signals"].astype(float),
                file["chords"],
                file["etendue"],
            )
        self.folds = np.arange(len(self.chords)) % FOLD_COUNT == np.arange(FOLD_COUNT)[:, None]
        domain = ImageDomain.from_arguments(VESSEL_RADIUS, None, TIKHONOV_SIDE_LENGTH, self.chords)
        is_inside, identity = domain.mask.ravel(), np.eye(TIKHONOV_SIDE_LENGTH)
        matrix = self.gains[:, None] * domain.build_chord_matrix(self.chords).toarray()[:, is_inside]
        steps = sparse.csr_array(np.diff(identity, axis=0, prepend=0, append=0))
        gradient = sparse.vstack([sparse.kron(steps, identity), sparse.kron(identity, steps)]).tocsr()
        gradient, ridge = gradient[:, is_inside], 1e-8 * np.eye(is_inside.sum())
        self.kernels = [
            matrix @ np.linalg.solve(rows.T @ rows + ridge, matrix.T) / np.sum(matrix**2)
            for rows in (gradient, gradient[gradient.sum(axis=1) == 0])
        ]

    def reconstruct_signals(
        self, signals: np.ndarray
    ) -> tomography.ChordReconstruction | tomography.ChordSeries:
        return tomography.reconstruct_chords(signals, self.chords, gains=self.gains, boundary=VESSEL_RADIUS)

    def compute_errors(self, index: int) -> list[float]:
        """Compute the held-out errors of `auto`, and of Tikhonov regularisation without and with its gains."""
        signals = self.frames[index]
        results = [self.reconstruct_signals(np.where(fold, np.nan, signals)) for fold in self.folds]
        gains = np.repeat(
            [result.findings.get("gains", [1, 1]) for result in results], len(signals) // 2, axis=1
        )
        return [
            self._compute_error(signals, [result.predicted for result in results]),
            self._compute_tikhonov_error(signals, np.ones(gains.shape)),
            self._compute_tikhonov_error(signals, gains),
        ]

    def _compute_error(self, signals: np.ndarray, predictions: list[np.ndarray]) -> float:
        return np.linalg.norm((predictions - signals)[self.folds]) / np.linalg.norm(signals)

    def _compute_tikhonov_error(self, signals: np.ndarray, gains_by_fold: np.ndarray) -> float:
        def predict_signals(kernel: np.ndarray, weight: float, is_used: np.ndarray) -> np.ndarray:
            regularized = kernel[is_used][:, is_used] + weight * np.eye(is_used.sum())
            return kernel[:, is_used] @ np.linalg.solve(regularized, signals[is_used])

        folds = list(zip(gains_by_fold, ~self.folds, strict=True))
        return min(
            self._compute_error(
                signals,
                [
                    predict_signals(kernel * np.outer(gains, gains), weight, is_used)
                    for gains, is_used in folds
                ],
            )
            for kernel in self.kernels
            for weight in TIKHONOV_WEIGHTS
        )


def measure_tokamak(frame_step: int = 1) -> tuple[Table, list[list]]:
    """Return the table of held-out errors, and the rows of the tokamak's targets."""
    tokamak = Tokamak()
    cumulative = tokamak.frames.sum(axis=1).cumsum()
    fractions = (np.arange(HELD_OUT_FRAME_COUNT) + 0.5) / HELD_OUT_FRAME_COUNT
    indices = np.searchsorted(cumulative, fractions * cumulative[-1]).tolist()
    errors = np.array(map_in_processes(tokamak.compute_errors, zip(indices)))
    ratios = errors[:, 0] / errors[:, 1:].min(axis=1)
    rows = [
        [index, *row.round(3), ratio.round(2)]
        for index, row, ratio in zip(indices, errors, ratios, strict=True)
    ]
    start = time.perf_counter()
    frame_count = len(tokamak.reconstruct_signals(tokamak.frames[::frame_step]).frames)
    seconds = time.perf_counter() - start
    columns = ["frame", "error", "Tikhonov's", "Tikhonov's with the same gains", "ratio"]
    return Table("ISTTOK: chords left out", columns, rows), [
        compare_with_maximum("ISTTOK, median ratio to Tikhonov with the same gains", median(ratios), 1),
        compare_with_maximum(f"ISTTOK, seconds for {frame_count} frames", seconds, MAX_SERIES_SECONDS),
    ]


def compare_with_maximum(name: str, value: float, maximum: float) -> list:
    return [name, round(value, 2), f"at most {maximum}", "yes" if round(value, 2) <= maximum else "no"]


def compare_smooth_ratio(name: str, scores: list[Score], maximum: float) -> list:
    ratio = median(score.ratio for score in scores if score.name.startswith("smooth"))
    return compare_with_maximum(f"{name}, median ratio on smooth objects", ratio, maximum)


def compare_coverage(family: str, scores: list[Score]) -> list[list]:
    coverages = np.mean([score.coverage[:2] for score in scores], axis=0)
    return [
        [
            f"Coverage of {name} {family} the families",
            round(value, 2),
            f"at least {MIN_COVERAGE}",
            "yes" if value >= MIN_COVERAGE else "no",
        ]
        for name, value in zip(("moments", "pixels"), coverages, strict=True)
    ]


def tables() -> list[Table]:
    groups, results, targets = score_random_objects(), [], []
    for family in KINDS_BY_FAMILY:
        results.append(tabulate_scores(f"Random objects {family} the model families", groups[family]))
        targets += compare_coverage(family, groups[family])
    for fault in few_views.FAULTS:
        results.append(tabulate_scores(f"Random objects with {fault}", groups[fault]))
        targets.append(compare_smooth_ratio(f"With {fault}", groups[fault], MAX_FAULTY_RATIO))
    if DATA_DIRECTORY.exists():
        scores = map_in_processes(score_case, load_reference_cases())
        tokamak_table, tokamak_targets = measure_tokamak()
        results += [tabulate_scores("Reference cases", scores), tokamak_table]
        targets += [compare_smooth_ratio("Clean reference cases", scores, MAX_CLEAN_RATIO), *tokamak_targets]
    return [Table("Targets", ["quantity", "measured", "target", "met"], targets), *results]
