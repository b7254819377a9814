"""Tomography from many views.

Speed is measured on the Shepp-Logan head, with `project` and `reconstruct` at their defaults, so sklar's time
includes its search for the axis and for faults, and its choice of filter. Errors are relative L2 errors against
the analytic phantom. ASTRA runs its CPU code, which has one thread, with the `linear` kernel to reconstruct
and both `line` and `linear` to project; algotom has all the threads. scikit-image and algotom's projector run
at 512² only. Both put the axis half a pixel off centre at even sizes, which inflates their errors.

Faulty scans are 401² × 600 views with noise at 0.3% of the peak. Each bin, or one in twenty, has a constant offset;
or the detector covers only the middle of the object. The tooth is a measured scan, cropped to 161 bins and compared
with the same library's image from all bins. algotom's error is the least over three ring filters at their defaults
and over its two reconstruction filters. Its time is that of its fastest ring filter and one reconstruction.
Both libraries are timed on the same work, with the axis and the kind of fault given; the note has sklar's time at its
defaults, which also search for the axis and for every other fault. sklar's errors are at its defaults.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import astra
import numpy as np
from algotom.prep import removal
from algotom.rec.reconstruction import fbp_reconstruction
from algotom.util.simulation import make_sinogram
from skimage.transform import iradon, radon

from benchmarks.timing import Job, compare_jobs, format_duration, measure_seconds
from sklar import tomography
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PEERS = ["astra-toolbox", "algotom", "scikit-image"]
SIZES = [(512, 720), (1024, 720)]
TOOTH_PATH = Path(__file__).parents[3] / "shared" / "data" / "tomo_tooth.npz"
RING_FILTERS = [
    removal.remove_stripe_based_normalization,
    removal.remove_stripe_based_sorting,
    removal.remove_all_stripe,
]


class Scan:
    """A phantom, each library's projection and reconstruction calls, and their recorded outputs."""

    def __init__(self, size: int, view_count: int) -> None:
        self.size, self.angles = size, np.arange(view_count) * np.pi / view_count
        self.name, self.outputs = f"{size}² × {view_count} views", {}
        phantom = tomography.phantoms.shepp_logan(size)
        self.image, self.sinogram = phantom.image(), phantom.sinogram(self.angles)

    def create_jobs(self) -> list[Job]:
        image, sinogram, angles, degrees = self.image, self.sinogram, self.angles, np.degrees(self.angles)
        reconstructors = {
            "sklar": lambda: tomography.reconstruct(sinogram, angles).image,
            "ASTRA": self._run_astra_fbp,
            "algotom": lambda: run_algotom_fbp(sinogram, angles),
        }
        projectors = {
            "sklar": lambda: tomography.project(image, angles),
            "ASTRA line": lambda: astra.create_sino(image, self._create_projector("line"))[1],
        }
        if self.size <= 512:
            reconstructors["algotom"]()  # compiles it
            reconstructors["scikit-image"] = lambda: iradon(sinogram.T, degrees)
            projectors["ASTRA linear"] = lambda: astra.create_sino(image, self._create_projector("linear"))[1]
            projectors["algotom"] = lambda: make_sinogram(image, angles)
            projectors["scikit-image"] = lambda: radon(image, degrees).T
        return [self._create_job("reconstruct", reconstructors), self._create_job("project", projectors)]

    def compute_errors(self) -> Iterable[list]:
        for (task, name), output in self.outputs.items():
            if task == "reconstruct":
                error = tomography.relative_error(output, self.image)
            else:
                error = np.linalg.norm(output - self.sinogram) / np.linalg.norm(self.sinogram)
            yield [f"{task} {self.name}", name, error]

    def _create_job(self, task: str, calls: dict[str, Callable]) -> Job:
        recording_calls = {
            name: lambda name=name, call=call: self.outputs.update({(task, name): call()})
            for name, call in calls.items()
        }
        return Job(f"{task} {self.name}", recording_calls.pop("sklar"), recording_calls)

    def _create_projector(self, kernel: str) -> int:
        detector = astra.create_proj_geom("parallel", 1.0, self.size, self.angles)
        return astra.create_projector(kernel, detector, astra.create_vol_geom(self.size, self.size))

    def _run_astra_fbp(self) -> np.ndarray:
        projector = self._create_projector("linear")
        views = astra.data2d.create("-sino", astra.projector.projection_geometry(projector), self.sinogram)
        image = astra.data2d.create("-vol", astra.projector.volume_geometry(projector))
        config = {"ProjectorId": projector, "ProjectionDataId": views, "ReconstructionDataId": image}
        astra.algorithm.run(astra.algorithm.create(astra.astra_dict("FBP") | config))
        return astra.data2d.get(image)


@dataclass(frozen=True)
class FaultyScan:
    """Line integrals with a fault, and the images that sklar and algotom should give."""

    name: str
    sinogram: np.ndarray
    angles: np.ndarray
    truth: np.ndarray
    has_rings: bool = False
    #: algotom's truth by the name of its filter, where that differs.
    peer_truths: dict = field(default_factory=dict)

    def run_sklar(self) -> np.ndarray:
        return tomography.reconstruct(self.sinogram, self.angles).image

    def create_job(self) -> Job:
        def run_peer() -> np.ndarray:
            views = self._remove_rings(RING_FILTERS[0]) if self.has_rings else self.sinogram
            return run_algotom_fbp(views, self.angles)

        def run_same_work() -> object:
            corrections = ["rings"] if self.has_rings else False
            return tomography.reconstruct(self.sinogram, self.angles, center=None, corrections=corrections)

        run_peer()  # compiles it
        note = f"{format_duration(measure_seconds(self.run_sklar))} at the defaults"
        return Job(self.name, run_same_work, {"algotom": run_peer}, note)

    def compute_errors(self) -> list:
        sinograms = map(self._remove_rings, RING_FILTERS) if self.has_rings else [self.sinogram]
        peer_error = min(
            tomography.relative_error(
                run_algotom_fbp(views, self.angles, name), self.peer_truths.get(name, self.truth)
            )
            for views in sinograms
            for name in (None, "hann")
        )
        return [self.name, tomography.relative_error(self.run_sklar(), self.truth), peer_error]

    def _remove_rings(self, ring_filter: Callable) -> np.ndarray:
        return -np.log(ring_filter(np.exp(-self.sinogram)))


def run_algotom_fbp(sinogram: np.ndarray, angles: np.ndarray, filter_name: str | None = None) -> np.ndarray:
    center = (sinogram.shape[1] - 1) / 2
    options = {"apply_log": False, "gpu": False, "ncore": get_thread_count()}
    return fbp_reconstruction(sinogram, center, angles=angles, filter_name=filter_name, **options)


def generate_faulty_scans(size: int = 401, view_count: int = 600) -> Iterable[FaultyScan]:
    rng, angles = np.random.default_rng(2_027), np.arange(view_count) * np.pi / view_count
    grains = [
        [rng.uniform(0.3, 1), *rng.uniform(0.02, 0.1, 2), *rng.uniform(-0.5, 0.5, 2), 0] for _ in range(30)
    ]
    tables_by_name = {
        "head": tomography.phantoms.SHEPP_LOGAN,
        "grains": [[0.3, 0.85, 0.8, 0.05, 0, 0], *grains],
        "concentric tube": [[1, 0.6, 0.6, 0, 0, 0], [-1, 0.55, 0.55, 0, 0, 0]],
    }
    for name, table in tables_by_name.items():
        phantom = tomography.phantoms.ellipses(table, size)
        views = phantom.sinogram(angles)
        truth, views = (
            phantom.image() / views.max(),
            tomography.add_noise(views / views.max(), 0.003, rng=rng),
        )
        for label, fraction in (("all bins", 1), ("one bin in twenty", 0.05)):
            offsets = rng.normal(0, 0.01 / np.sqrt(fraction), size) * (rng.random(size) < fraction)
            yield FaultyScan(f"rings in {label}, {name}", views + offsets, angles, truth, has_rings=True)
        if name != "concentric tube":
            middle = slice(size // 4, size - size // 4)
            yield FaultyScan(f"truncated to half, {name}", views[:, middle], angles, truth[middle, middle])


def load_cropped_tooth(center: int = 296, radius: int = 80) -> FaultyScan:
    with np.load(TOOTH_PATH) as scan:
        sinogram = tomography.line_integrals(scan["counts"], scan["flats"], scan["darks"])
        angles = np.deg2rad(scan["angles_deg"])
    symmetric, middle = sinogram[:, : 2 * center + 1], slice(center - radius, center + radius + 1)
    truth = tomography.reconstruct(sinogram, angles, shape=2 * radius + 1).image
    peer_truths = {name: run_algotom_fbp(symmetric, angles, name)[middle, middle] for name in (None, "hann")}
    return FaultyScan(
        "truncated to 161 bins, tooth", sinogram[:, middle], angles, truth, peer_truths=peer_truths
    )


def tables() -> list[Table]:
    scans = [Scan(*size) for size in SIZES]
    faulty_scans = [*generate_faulty_scans(), *([load_cropped_tooth()] if TOOTH_PATH.exists() else [])]
    return [
        compare_jobs("Many views: speed", [job for scan in scans for job in scan.create_jobs()]),
        Table(
            "Many views: error",
            ["job", "library", "error"],
            [row for scan in scans for row in scan.compute_errors()],
        ),
        compare_jobs("Faulty scans: speed", [scan.create_job() for scan in faulty_scans]),
        Table(
            "Faulty scans: error",
            ["scan", "sklar", "algotom"],
            [scan.compute_errors() for scan in faulty_scans],
        ),
    ]
