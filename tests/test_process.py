"""Process-level behaviour: wheel contents, import cost and Ctrl-C."""

import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

import sklar

ROOT = Path(__file__).parents[1]
HEAVY_MODULES = {"matplotlib", "numba", "numpy", "pandas", "scipy", "sklearn"}


def run_python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (wheel,) = WheelBuilder(str(ROOT)).build(
        directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory)
    return directory


def test_wheel_holds_the_whole_package(installed):
    def list_files(directory):
        paths = (path.relative_to(directory) for path in (directory / "sklar").rglob("*") if path.is_file())
        return {path for path in paths if "__pycache__" not in path.parts}

    assert list_files(installed) == list_files(ROOT / "src")


@pytest.mark.slow
def test_runs_without_a_writable_cache_directory(installed):
    # Permissions do not bind root, so a regular file blocks each cache directory's path.
    for directory in {path.parent for path in installed.rglob("*.py")}:
        (directory / "__pycache__").touch()
    unwritable_path = str(installed / "sklar" / "__pycache__")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], unwritable_path)
    code = "import sklar; print(sklar.__file__, sklar.Clayton(2).cdf([0.5, 0.5]), sep='\\n')"
    source, value = run_python(code, env=environment | {"PYTHONPATH": str(installed)}).splitlines()
    assert Path(source).is_relative_to(installed)
    assert float(value) == pytest.approx(7**-0.5, rel=1e-14)


@pytest.mark.parametrize(
    "command", ["", *sorted(path.stem for path in ROOT.glob("src/sklar/cli/commands/[a-z]*.py"))]
)
def test_help_imports_no_heavy_module(command):
    arguments = [*command.split(), "--help"]
    printed = run_python(
        f"import sys, sklar.cli; sklar.cli.main({arguments}, standalone_mode=False); print(*sys.modules)"
    )
    assert "Example" in printed
    assert HEAVY_MODULES.isdisjoint(printed.splitlines()[-1].split())


def test_every_public_name_loads():
    assert [name for name in sklar.__all__ if not hasattr(sklar, name)] == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(
    "long_call",
    [
        "sklar.gof(u, sklar.Student, replicates=100_000)",
        "sklar.Student(0.5, 4.5, dim=8).cdf(np.random.default_rng(0).random((2_000_000, 8)))",
    ],
    ids=["repeats", "blocks"],
)
def test_ctrl_c_stops_long_work(long_call):
    code = f"""
import os, signal, threading, numpy as np, sklar
signal.signal(signal.SIGINT, signal.default_int_handler)
u = sklar.Student(0.5, 4.5).sample(2000, rng=0)
sklar.gof(u, sklar.Student, replicates=19), sklar.Student(0.5, 4.5, dim=8).cdf(np.full(8, 0.5))
threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
{long_call}
"""
    environment = os.environ | {"SKLAR_NUM_THREADS": "2"}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, timeout=180)
    assert process.returncode == -signal.SIGINT
    assert process.stderr.strip().endswith(b"KeyboardInterrupt")
