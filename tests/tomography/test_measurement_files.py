from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from sklar.tomography.scan_io.measurement_files import read_beam_arguments, read_chord_arguments

WIRES = "Profile,Position (mm),Value [V]\nb,0,1\nb,1,2\na,0,3\na,1,4\n"
OPTICS = "profile,R11,R21,R12 (m),R22\na,1,3,2,4\nb,5,7,6,8\n"


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_beam(wires, optics):
    Path("wires.csv").write_text(wires)
    Path("optics.csv").write_text(optics)
    return read_beam_arguments(Path("wires.csv"), None, {}, {"transfer_matrices": "optics.csv"})


def test_transfer_matrices_are_matched_by_label_and_column_name():
    arguments = read_beam(WIRES, OPTICS)
    assert_array_equal(arguments["profiles"], [[1, 2], [3, 4]])
    assert_array_equal(arguments["transfer_matrices"], [[[5, 6], [7, 8]], [[1, 2], [3, 4]]])


def test_unnamed_transfer_matrices_follow_the_profiles():
    assert_array_equal(read_beam(WIRES, "1,2,3,4\n5,6,7,8\n")["transfer_matrices"][0], [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("wires", "optics", "message"),
    [
        (WIRES, OPTICS.replace("\nb", "\nc"), "profile 'b', but has 0"),
        (WIRES.replace("b,1", ",1"), OPTICS, "1 rows whose profile is empty"),
        (WIRES.replace("Value", "Signal"), OPTICS, "lacks value"),
        ("profile,position,value\na,left,1\na,right,2\n", OPTICS, "'position' of wires.csv"),
    ],
)
def test_ambiguous_beam_tables_are_rejected(wires, optics, message):
    with pytest.raises(ValueError, match=message):
        read_beam(wires, optics)


@pytest.mark.parametrize(("options", "gains"), [({}, [0.1, 0.2]), ({"gains": "2,3"}, [2, 3])])
def test_chords_are_read_by_column_name(options, gains):
    Path("signals.csv").write_text("time_us,top,side\n0,1,2\n1,3,4\n")
    Path("chords.csv").write_text("camera,x0,x1,y0,y1,etendue\ntop,1,3,2,4,0.1\nside,5,7,6,8,0.2\n")
    arguments = read_chord_arguments(Path("signals.csv"), None, {}, {"chords": "chords.csv"} | options)
    assert_array_equal(arguments["signals"], [[1, 2], [3, 4]])
    assert_array_equal(arguments["chords"], [[1, 2, 3, 4], [5, 6, 7, 8]])
    assert_array_equal(arguments["gains"], gains)
