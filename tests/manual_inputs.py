"""Small versions of the input files that the manual's commands name."""

import h5py
import nibabel
import numpy as np
import pandas as pd
import tifffile
from scipy import stats
from scipy.spatial import Delaunay

import sklar
from sklar import fields, tomography

VOLUME_SHAPE = (10, 10, 10)


def write_input_files():
    """Write every input file to the current directory."""
    rng = np.random.default_rng(0)
    write_tables(rng)
    write_fields(rng)
    write_scans(rng)
    write_chords(rng)
    write_prices(rng)


def write_tables(rng):
    margins = [stats.lognorm(1, scale=5e4), stats.lognorm(1, scale=5e3)]
    claims = sklar.Joint(sklar.Gumbel(2), margins, ["loss", "expense"]).sample(150, rng=rng)
    claims.to_csv("claims.csv", index=False)
    claims[:100].to_csv("simulated.csv", index=False)
    claims[100:].to_csv("holdout.csv", index=False)
    class_indices = np.arange(60) % 2
    features = pd.DataFrame(rng.normal(3 * class_indices[:, None], 1, (60, 2)), columns=["length", "depth"])
    features.assign(species=np.array(["Adelie", "Gentoo"])[class_indices]).to_csv("train.csv", index=False)
    features.head().to_csv("new.csv", index=False)


def write_prices(rng):
    returns = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 305) / 100
    prices = pd.DataFrame(100 * np.exp(returns.cumsum(axis=0)), columns=["MSFT", "GE"])
    prices.insert(0, "date", pd.bdate_range("2020-01-01", periods=len(prices)))
    prices[:300].to_csv("prices.csv", index=False)
    prices[300:].to_csv("latest.csv", index=False)


def write_nifti(path, volume):
    nibabel.save(nibabel.Nifti1Image(volume.astype(np.float32), np.eye(4)), path)


def write_gifti(path, arrays):
    nibabel.GiftiImage(darrays=[nibabel.gifti.GiftiDataArray(*array) for array in arrays]).to_filename(path)


def write_fields(rng):
    volumes = fields.simulate(VOLUME_SHAPE, fwhm=3, n=8, rng=rng)
    for index, volume in enumerate(volumes):
        write_nifti(f"sub-{index}.nii.gz", volume)
    for path in ("spmT.nii", "scan.nii.gz"):
        write_nifti(path, volumes[0])
    for path in ("brain.nii.gz", "mask.nii"):
        write_nifti(path, np.ones(VOLUME_SHAPE))
    np.save("scans.npy", volumes)
    pd.DataFrame({"intercept": 1, "dose": np.arange(len(volumes))}).to_csv("design.csv", index=False)
    for path in ("before.csv", "after.csv"):
        np.savetxt(path, fields.simulate(30, fwhm=5, n=8, rng=rng), delimiter=",")
    curves = fields.simulate(30, fwhm=5, n=24, rng=0)
    np.savetxt("curves.csv", curves, delimiter=",")
    np.save("angles.npy", curves.reshape(8, 3, 30).mT)
    pd.DataFrame({"id": np.arange(24) // 2, "speed": ["slow", "fast"] * 12}).to_csv("trials.csv", index=False)
    vertices = np.indices((5, 6, 1), np.float32).reshape(3, -1).T
    write_gifti("lh.surf.gii", [(vertices, "pointset"), (Delaunay(vertices[:, :2]).simplices, "triangle")])
    write_gifti("lh.func.gii", [(curve.astype(np.float32), "none") for curve in curves[:8]])
    image = fields.simulate((32, 32), fwhm=4, rng=rng)
    np.save("field.npy", image)
    tifffile.imwrite("density.tif", image)


def write_scans(rng):
    phantom = tomography.phantoms.gaussians(1, 24, rng=rng)
    degrees = np.linspace(0, 360, 81)
    sinogram = phantom.sinogram(np.deg2rad(degrees))
    sinogram /= sinogram.max()
    with h5py.File("scan.h5", "w") as file:
        file["sinogram"], file["angles_deg"] = np.stack([sinogram, sinogram]), degrees
    tifffile.imwrite("counts.tif", 100 + 10_000 * np.exp(-sinogram))
    for path, count in [("flats.tif", 10_100.0), ("darks.tif", 100.0)]:
        tifffile.imwrite(path, np.full((2, sinogram.shape[1]), count))
    profiles = tomography.add_noise(phantom.sinogram(np.deg2rad([0, 45, 90])), 0.01, rng=rng)
    np.savetxt("profiles.csv", profiles, delimiter=",")


def write_chords(rng):
    offsets, ends = np.linspace(-80, 80, 9), np.full(9, 100)
    chords = np.r_[np.c_[offsets, -ends, offsets, ends], np.c_[-ends, offsets, ends, offsets]]
    np.savetxt("chords.csv", chords, delimiter=",")
    signals = np.outer([1, 2], np.tile(np.exp(-(offsets**2) / 1800), 2))
    np.savetxt("signals.csv", tomography.add_noise(signals, 0.01, rng=rng), delimiter=",")
