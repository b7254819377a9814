import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from sklar.tomography import phantoms
from sklar.tomography.scan_io.reader import ScanReader

PHANTOM = phantoms.ellipses([[0.05, 0.7, 0.3, 0.1, 0, 30], [0.1, 0.1, 0.1, 0.3, 0.2, 0]], 48)
DEGREES = np.arange(0, 180, 4.0)
SINOGRAM = PHANTOM.sinogram(np.deg2rad(DEGREES))
COUNTS = np.rint(40_000 * np.exp(-SINOGRAM)).astype(np.uint16)


def write_data_exchange(path, **datasets):
    with h5py.File(path, "w") as file:
        for name, (values, attributes) in datasets.items():
            file.create_dataset(f"exchange/{name}", data=values).attrs.update(attributes)
    return path


@pytest.mark.parametrize(
    ("degrees", "units"),
    [
        (np.linspace(90, 450, 45), "rad"),
        (np.linspace(90, 450, 45), np.bytes_("Radians")),
        (np.linspace(-5, 5, 45), "deg"),
        (np.linspace(-2, 2, 45), ["degrees"]),
    ],
)
def test_units_of_theta_are_honored(tmp_path, degrees, units):
    theta = degrees if "deg" in str(units) else np.deg2rad(degrees)
    path = write_data_exchange(tmp_path / "a.h5", data=(COUNTS[:, None], {}), theta=(theta, {"units": units}))
    assert_allclose(np.exp(1j * ScanReader(path).angles), np.exp(1j * np.deg2rad(degrees)))


def test_unknown_units_are_rejected(tmp_path):
    path = write_data_exchange(
        tmp_path / "a.h5", data=(COUNTS[:, None], {}), theta=(DEGREES, {"units": "mm"})
    )
    with pytest.raises(ValueError, match="units 'mm'"):
        ScanReader(path)


@pytest.mark.parametrize(
    ("flat_axis", "flat_attributes"),
    [(0, {}), (1, {}), (0, {"axes": "theta_white:y:x"}), (1, {"axes": "y:theta_white:x"})],
)
def test_axes_are_honored_when_lengths_are_equal(tmp_path, flat_axis, flat_attributes):
    flat = np.random.default_rng(0).uniform(900, 1100, (45, 48))
    path = write_data_exchange(
        tmp_path / "a.h5",
        data=(flat[:, None] * np.exp(-SINOGRAM), {"axes": "y:theta:x"}),
        data_white=(np.stack([flat - 1, flat + 1], flat_axis), flat_attributes),
        theta=(DEGREES, {}),
    )
    assert_allclose(ScanReader(path)[3], SINOGRAM, atol=1e-12)


@pytest.mark.parametrize("endpoint", [False, True])
def test_missing_theta_means_half_turn(tmp_path, endpoint):
    angles = np.linspace(0, np.pi, 45, endpoint=endpoint)
    counts = np.random.default_rng(0).poisson(40_000 * np.exp(-PHANTOM.sinogram(angles, center=22.3)))
    reader = ScanReader(write_data_exchange(tmp_path / "a.h5", data=(counts[:, None], {})))
    assert_allclose(reader.angles, angles)
    assert any("No theta" in note for note in reader.notes)


@pytest.mark.parametrize("counts", [COUNTS, np.stack([COUNTS] * 2, 1)], ids=["slice", "stack"])
def test_raw_counts_are_recognized(tmp_path, counts):
    tifffile.imwrite(tmp_path / "a.tif", counts, photometric="minisblack")
    reader = ScanReader(tmp_path / "a.tif", angles="0:180")
    assert_allclose(reader[0], SINOGRAM, atol=1e-3)
    assert "transmitted counts" in reader.notes[0]


def test_integer_emission_is_not_taken_for_transmission(tmp_path):
    values = (100 + 1000 * SINOGRAM).astype(np.uint16)
    np.save(tmp_path / "a.npy", values)
    assert_allclose(ScanReader(tmp_path / "a.npy", angles="0:180")[0], values)


@pytest.mark.parametrize("values", [COUNTS / 40_000, COUNTS[:, 20:38]], ids=["normalized", "truncated"])
def test_possible_counts_need_an_option(tmp_path, values):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(ValueError, match="may hold transmitted counts"):
        ScanReader(tmp_path / "a.npy", angles="0:180")
    assert_allclose(ScanReader(tmp_path / "a.npy", angles="0:180", counts=False)[0], values)
