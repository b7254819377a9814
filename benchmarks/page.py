"""docs/benchmarks.md: a section for each area, under a summary."""

import importlib
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path

from cpuinfo import get_cpu_info

from benchmarks.summary import render_summary
from sklar.numerics.parallel.threads import get_thread_count
from sklar.results import Table

PAGE_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"
AREAS = (
    *(
        "main_job",
        "first_runs",
        "tables",
        "files",
        "sizes",
        "copulas",
        "families",
        "constructions",
        "vines",
        "whatif",
    ),
    *("testing", "risk", "time_series", "calibration", "classifier", "prediction", "design", "tomography"),
    *("few_views", "fields", "field_errors"),
)
PAGE_HEADER = """# Benchmarks

`make benchmarks` regenerates this page, `python -m benchmarks AREA` one section of it, and
`python -m benchmarks --summary` only the summary. Times are the best wall time of repeated calls, with compiled code
already cached. A ratio marked × is the fastest peer's time over sklar's, from the same run, with the peer given the
same threads. A headline gives the geometric mean and the range of an area's ratios, small jobs included.
"""


def update_section(area: str) -> None:
    """Measure one area, and replace its section of the page."""
    new_section = _measure_section(area)
    _write_page(_read_sections() | {area: new_section})


def update_summary() -> None:
    """Rebuild the summary from the stored sections, without measuring."""
    _write_page(_read_sections())


def _read_sections() -> dict[str, str]:
    matches = re.finditer(r"<!-- (\w+) -->.*?(?=<!--|\Z)", PAGE_PATH.read_text("utf-8"), re.DOTALL)
    return {match[1]: match[0] for match in matches}


def _write_page(sections: Mapping[str, str]) -> None:
    ordered = {area: sections[area] for area in AREAS if area in sections}
    absent = ", ".join(f"`{area}`" for area in AREAS if area not in sections)
    header = PAGE_HEADER + f"\nThese areas have no stored figures: {absent}.\n" * bool(absent)
    PAGE_PATH.write_text(f"{header}\n{render_summary(ordered)}\n\n{''.join(ordered.values())}", "utf-8")


def _measure_section(name: str) -> str:
    area = importlib.import_module(f"benchmarks.areas.{name}")
    title, _, method = str(area.__doc__).partition("\n")
    versions = ", ".join(
        f"{package} {version(package)}" for package in ["numpy", "scipy", "numba", *area.PEERS]
    )
    cpu = get_cpu_info()
    instruction_set = next(
        (flag.upper() for flag in ("avx512f", "avx2") if flag in cpu["flags"]), cpu["arch"]
    )
    processor = f"{cpu['brand_raw']} ({instruction_set})"
    machine = f"{processor}, {get_thread_count()} threads, Python {platform.python_version()}"
    parts = [f"<!-- {name} -->\n## {title.rstrip('.')}", method.strip(), f"{machine}; {versions}."]
    return "\n\n".join([*parts, *map(_render_table, area.tables())]) + "\n\n"


def _render_table(table: Table) -> str:
    header, *rows = table.cells()
    lines = [f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]]
    return "\n\n".join([f"### {table.title}", "\n".join(lines), *table.notes])
