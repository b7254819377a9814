"""Cached machine code is reused when it is current, and never when it is stale, damaged or unwritable."""

import importlib
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sklar
from sklar.numerics.jit.fingerprint import compute_fingerprint
from sklar.numerics.jit.registry import IMPLEMENTATIONS

# A kernel and a formula of the package that reach their callee through a module attribute.
KERNEL_MODULE = """
from sklar.numerics import elementary, folded
from sklar.numerics.elementwise import elementwise
from sklar.numerics.jit.compilation import compile_kernel

@compile_kernel
def unfold_scalar(u):
    return folded.below(u)

@elementwise
def unfold(u):
    return folded.below(u)
"""
PROBE = """
from numba.core.event import install_recorder
from sklar.probe import unfold, unfold_scalar
with install_recorder("numba:compile") as compilations:
    print(unfold_scalar(-0.25), unfold(-0.25))
print(bool(compilations.buffer))
"""


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new process, on a private copy of the package with an empty cache."""
    package = tmp_path / "sklar"
    shutil.copytree(Path(sklar.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "probe.py").write_text(KERNEL_MODULE)
    defaults = {
        "PYTHONPATH": str(tmp_path),
        "PYTHONDONTWRITEBYTECODE": "1",
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
    }

    def run(code, **variables):
        environment = os.environ | defaults | variables
        return subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()

    return run


def test_cache_is_reused_until_it_is_damaged_or_a_callee_changes(run_python, tmp_path):
    assert run_python(PROBE) == ["0.75", "0.75", "True"]
    assert run_python(PROBE) == ["0.75", "0.75", "False"]

    first, second = (tmp_path / "cache").rglob("*.nbc")
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:-100])
    assert run_python(PROBE) == ["0.75", "0.75", "True"]
    assert run_python(PROBE) == ["0.75", "0.75", "False"]

    callee = tmp_path / "sklar" / "numerics" / "folded.py"
    callee.write_text(callee.read_text().replace("u + np.signbit(u)", "u + 2.0 * np.signbit(u)"))
    assert run_python(PROBE) == ["1.75", "1.75", "True"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_failed_cache_write_leaves_no_file(run_python, tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1024, 1024))"
    assert run_python(limit + PROBE) == ["0.75", "0.75", "True"]
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


@pytest.mark.slow
def test_user_formula_sees_changes_in_another_module(run_python, tmp_path):
    (tmp_path / "formula.py").write_text(
        "import config\nfrom sklar.numerics.elementwise import elementwise\n"
        "@elementwise\ndef scale(x): return config.K * config.helper(x)"
    )
    for constant, offset in [(2, 1), (3, 1), (3, 5)]:
        (tmp_path / "config.py").write_text(
            "from sklar.numerics.elementwise import elementwise\n"
            f"K = {constant}\n@elementwise\ndef helper(x): return x + {offset}"
        )
        assert run_python("import formula; print(formula.scale(1.0))") == [f"{constant * (1.0 + offset)}"]


@pytest.mark.slow
def test_formulas_run_in_the_interpreter_without_jit(run_python):
    expressions = [
        f"sklar.{copula}.{method}([0.3, 0.6])"
        for copula in ["Clayton(2)", "Gaussian(0.5)", "Student(0.5, 4)", "Gumbel(2).rotate(90)", "BB7(2, 1)"]
        for method in ["pdf", "cdf", "h", "h_inverse"]
    ]
    printed = run_python(f"import sklar; print({', '.join(expressions)})", NUMBA_DISABLE_JIT="1")
    assert list(map(float, printed)) == pytest.approx(list(map(eval, expressions)), rel=1e-12)


def test_every_kernel_of_the_library_can_be_cached():
    for module in pkgutil.walk_packages(sklar.__path__, "sklar."):
        importlib.import_module(module.name)
    kernels = [kernel for kernel in IMPLEMENTATIONS if ".<locals>." not in kernel.__qualname__]
    kernels = [kernel for kernel in kernels if str(kernel.__module__).startswith("sklar.")]
    assert len(kernels) > 20
    assert [kernel for kernel in kernels if compute_fingerprint(kernel) is None] == []
