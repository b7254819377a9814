"""Behaviour that depends on the process: termination signals and the encoding of standard output."""

import io
import signal
import subprocess
import sys

import click
import pytest

import sklar.__main__
from sklar.io.atomic import atomic_path

SIGNAL_SCRIPT = """
import signal, sys
from sklar.io.atomic import atomic_path
number = signal.Signals[sys.argv[2]]
signal.signal(number, signal.Handlers[sys.argv[3]])
with atomic_path(sys.argv[1]) as outer, atomic_path(sys.argv[1]) as inner:
    outer.write_text("new")
    inner.write_text("new")
    signal.raise_signal(number)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize(
    ("name", "handler"), [("SIGTERM", "SIG_DFL"), ("SIGHUP", "SIG_DFL"), ("SIGHUP", "SIG_IGN")]
)
def test_signal_during_a_write_leaves_no_temporary_directory(tmp_path, name, handler):
    path = tmp_path / "a.csv"
    path.write_text("old")
    process = subprocess.run([sys.executable, "-c", SIGNAL_SCRIPT, path, name, handler], check=False)
    expected = (0, "new") if handler == "SIG_IGN" else (-signal.Signals[name], "old")
    assert (process.returncode, path.read_text()) == expected
    assert list(tmp_path.iterdir()) == [path]


def test_signal_handler_is_restored_after_a_write(tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with atomic_path(tmp_path / "a.csv") as path:
        path.touch()
    assert signal.getsignal(signal.SIGTERM) is handler


def test_characters_that_standard_output_lacks_are_escaped(monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\n")
    monkeypatch.setattr(sys, "stdout", stdout)
    monkeypatch.setattr(sys, "argv", ["sklar", "lab"])  # this command leaves the garbage collector unchanged
    monkeypatch.setattr(sklar.__main__, "main", lambda **_: click.echo("Δx é"))
    sklar.__main__.run()
    assert stdout.buffer.getvalue() == b"\\u0394x \xe9\n"
