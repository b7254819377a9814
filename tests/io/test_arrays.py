import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from sklar.io.arrays import (
    list_array_keys,
    read_array,
    reading,
    validate_output_format,
    write_array,
    write_slices,
)

h5py = pytest.importorskip("h5py")
nibabel = pytest.importorskip("nibabel")
tifffile = pytest.importorskip("tifffile")

SUFFIXES = [".npy", ".NPY", ".npz", ".tif", ".h5", ".nii", ".nii.gz"]
STACK = np.random.default_rng(0).uniform(0, 100, (3, 5, 4))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("values", [STACK, STACK[0].T.astype("f4"), STACK.astype("i8"), STACK > 50])
def test_arrays_round_trip(tmp_path, suffix, values):
    write_array(tmp_path / f"a{suffix}", values)
    actual = read_array(tmp_path / f"a{suffix}").values
    assert type(actual) is np.ndarray
    assert_array_equal(actual, values)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_stacks_are_written_and_read_by_slices(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(reading, "MAX_IN_MEMORY_BYTES", 0)
    write_slices(tmp_path / f"a{suffix}", iter(STACK), STACK.shape, float)
    stack = read_array(tmp_path / f"a{suffix}", lazy=True).values
    assert type(stack) is not np.ndarray
    assert (stack.shape, stack.ndim) == (STACK.shape, 3)
    assert_array_equal(pickle.loads(pickle.dumps(stack))[:, 1:3], STACK[:, 1:3])


@pytest.mark.parametrize("suffix", [".npy", ".tif", ".h5"])
@pytest.mark.parametrize("count", [2, 4])
def test_wrong_count_of_slices_leaves_no_file(tmp_path, suffix, count):
    with pytest.raises(ValueError, match="shape"):
        write_slices(tmp_path / f"a{suffix}", [STACK[0]] * count, STACK.shape)
    assert not list(tmp_path.iterdir())


def test_key_selects_an_array(tmp_path):
    np.savez(tmp_path / "a.npz", counts=STACK, center=2.5)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["exchange/data"], file["exchange/theta"] = STACK, [0, 1, 2]
    assert list_array_keys(tmp_path / "a.h5") == ["exchange/data", "exchange/theta"]
    assert_array_equal(read_array(tmp_path / "a.h5", "/exchange/theta").values, [0, 1, 2])
    assert read_array(tmp_path / "a.npz", "center").values == 2.5
    with pytest.raises(ValueError, match=r"several arrays.*counts, center"):
        read_array(tmp_path / "a.npz")
    with pytest.raises(ValueError, match="no array 'flats'"):
        read_array(tmp_path / "a.npz", "flats")


def test_nifti_keeps_its_geometry_but_not_its_scaling(tmp_path):
    affine = np.array([[-2.0, 0, 0, 90], [0, 3, 0, -126], [0, 0, 4, -72], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(STACK, affine, dtype="i2")
    image.set_sform(affine, "mni")
    image.to_filename(tmp_path / "in.nii")
    source = read_array(tmp_path / "in.nii")
    assert source.spacing == (2, 3, 4)
    np.testing.assert_allclose(source.values, STACK, atol=0.01)
    write_array(tmp_path / "out.nii.gz", STACK / 7, like=source)
    written = nibabel.load(tmp_path / "out.nii.gz")
    assert_array_equal(written.affine, affine)
    assert written.header["sform_code"] == 4
    assert_array_equal(written.get_fdata(), STACK / 7)


@pytest.mark.parametrize("max_bytes", [0, 2**28])
def test_compressed_tiff_written_page_by_page_is_one_stack(tmp_path, monkeypatch, max_bytes):
    monkeypatch.setattr(reading, "MAX_IN_MEMORY_BYTES", max_bytes)
    for page in STACK:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True, compression="zlib")
    assert_array_equal(read_array(tmp_path / "a.tif").values, STACK)


def test_big_endian_values_become_native(tmp_path):
    np.save(tmp_path / "a.npy", STACK.astype(">f8"))
    assert read_array(tmp_path / "a.npy").values.dtype.isnative


def test_png_spans_the_finite_values(tmp_path):
    write_array(tmp_path / "a.png", [[-1, 0], [3, np.nan]])
    with Image.open(tmp_path / "a.png") as image:
        assert_array_equal(np.asarray(image), [[0, 64], [255, 0]])
    with pytest.raises(ValueError, match="3-D"):
        validate_output_format("a.png", 3)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrupt_file_is_named_in_the_error(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_bytes(pickle.dumps(STACK))
    with pytest.raises(ValueError, match=r"Cannot read .*a\."):
        read_array(tmp_path / f"a{suffix}")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
@pytest.mark.parametrize("values", [np.array([{}]), np.array([1j]), np.array(["a"]), np.zeros((0, 3))])
def test_only_real_numbers_are_read(tmp_path, name, save, values):
    save(tmp_path / name, values)
    with pytest.raises(ValueError, match=name):
        read_array(tmp_path / name)


@pytest.mark.parametrize(("compression", "tolerance"), [("tiff_lzw", 0), ("packbits", 0), ("jpeg", 3)])
def test_compressed_tiff_is_read(tmp_path, compression, tolerance):
    values = np.add.outer(np.arange(16), 4 * np.arange(24)).astype("u1")
    Image.fromarray(values).save(tmp_path / "a.tif", compression=compression)
    np.testing.assert_allclose(read_array(tmp_path / "a.tif").values.astype(int), values, atol=tolerance)


@pytest.mark.parametrize(("shape", "planarconfig"), [((3, 5, 6), "separate"), ((5, 6, 3), "contig")])
def test_color_tiff_is_rejected(tmp_path, shape, planarconfig):
    tifffile.imwrite(tmp_path / "a.tif", np.ones(shape, "u1"), photometric="rgb", planarconfig=planarconfig)
    with pytest.raises(ValueError, match="colour"):
        read_array(tmp_path / "a.tif")


@pytest.mark.parametrize("indices", [STACK.astype("u1"), STACK[0].astype("u1")])
def test_tiff_palette_gives_grey_values(tmp_path, indices):
    grey_values = np.random.default_rng(0).permutation(256).astype("u2")
    palette = np.tile(257 * grey_values, (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", indices, photometric="palette", colormap=palette)
    assert_array_equal(read_array(tmp_path / "a.tif").values, grey_values[indices])
    palette[0] //= 2
    tifffile.imwrite(tmp_path / "a.tif", indices, photometric="palette", colormap=palette)
    with pytest.raises(ValueError, match="colour"):
        read_array(tmp_path / "a.tif")
