"""Every Python block and command in the manual, and every example, runs."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
from click.testing import CliRunner

from sklar.cli import main
from tests.manual_inputs import write_input_files

ROOT = Path(__file__).parents[1]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELL_BLOCK = re.compile(r"^```(?:sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND_CELL = re.compile(r"^\| (`sklar [^|]*`) \|", re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    plt.switch_backend("Agg")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if PYTHON_BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_python_blocks_run(page):
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK.findall(page.read_text("utf-8")):
        exec(compile(block, page.name, "exec"), namespace)
    assert len(namespace) > 2


def list_commands(page):
    """List the commands in the page's shell blocks, and in table cells that hold only commands."""
    text = page.read_text("utf-8")
    lines = "".join(SHELL_BLOCK.findall(text)).splitlines()
    if page.name != "benchmarks.md":  # its cells are job names
        lines += [command for cell in COMMAND_CELL.findall(text) for command in re.findall("`(.*?)`", cell)]
    return [line for line in lines if line.startswith("sklar ") and not line.startswith("sklar lab")]


def expand_arguments(command):
    """Split `command` as a shell would: expand wildcards, and drop the redirection of standard output."""
    words = shlex.split(command.partition(" > ")[0], comments=True)[1:]
    return [str(match) for word in words for match in (sorted(Path().glob(word)) if "*" in word else [word])]


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize("page", list(filter(list_commands, PAGES)), ids=lambda page: page.name)
def test_commands_succeed(page):
    write_input_files()
    for command in list_commands(page):
        result = CliRunner().invoke(main, expand_arguments(command), catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"


@pytest.mark.slow
@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda script: script.name)
def test_example_runs(script, working_directory, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [script.name])
    runpy.run_path(str(working_directory / "examples" / script.name), run_name="__main__")
    assert capsys.readouterr().out or list(working_directory.glob("*.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_link_targets_exist(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_api_reference_is_current():
    builder = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
    assert builder["render_page"]() == builder["OUTPUT_PATH"].read_text("utf-8"), (
        "run: python docs/build_api.py"
    )
