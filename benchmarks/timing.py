"""Timing one job in sklar and in its peers, side by side."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from statistics import geometric_mean

from sklar.results import Table

Call = Callable[[], object]


@dataclass(frozen=True)
class Job:
    """The same work for sklar and for each peer. `note` reports accuracy or memory."""

    name: str
    sklar_call: Call
    peers: Mapping[str, Call] = field(default_factory=dict)
    note: str = ""


def measure_seconds(call: Call, budget_seconds: float = 0.3) -> float:
    """Return the minimum wall time over calls repeated for `budget_seconds`. At least one call is made."""
    best, end = math.inf, time.perf_counter() + budget_seconds
    while (start := time.perf_counter()) < end:
        call()
        best = min(best, time.perf_counter() - start)
    return best


# A child's peak memory starts from its parent's size, so a small process in between launches and measures it.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_process(*arguments: object, **environment: str) -> tuple[float, float]:
    """Return the wall time and the peak memory in bytes of a new Python process with `arguments`."""
    command = [sys.executable, "-S", "-c", _MEASURE_SCRIPT, sys.executable, *map(str, arguments)]
    # Enable bytecode caching, as for an installed package.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment}
    wall_seconds, peak_rss = map(float, subprocess.check_output(command, env=environment).split())
    return wall_seconds, peak_rss * (1 if sys.platform == "darwin" else 1024)


def format_duration(seconds: float) -> str:
    """Format a duration in s, ms or µs."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def compare_jobs(title: str, jobs: Iterable[Job], budget_seconds: float = 0.3) -> Table:
    """Time each job against its fastest peer, after one warm-up call of sklar to load compiled code."""
    rows, ratios = [], []
    for job in jobs:
        job.sklar_call()
        sklar_seconds = measure_seconds(job.sklar_call, budget_seconds)
        peer_cells = ["", "", ""]
        if job.peers:
            peer_seconds, peer = min(
                (measure_seconds(call, budget_seconds), name) for name, call in job.peers.items()
            )
            ratios.append(peer_seconds / sklar_seconds)
            peer_cells = [peer, format_duration(peer_seconds), f"{peer_seconds / sklar_seconds:.1f}×"]
        rows.append([job.name, format_duration(sklar_seconds), *peer_cells, job.note])
        print(*rows[-1], sep=" | ", file=sys.stderr)
    columns = ["job", "sklar", "fastest peer", "peer time", "ratio", "note"]
    nonempty_indices = [index for index in range(len(columns)) if any(row[index] for row in rows)]
    return Table(
        title,
        [columns[i] for i in nonempty_indices],
        [[row[i] for i in nonempty_indices] for row in rows],
        _summarize_ratios(ratios),
    )


def _summarize_ratios(ratios: list[float]) -> list[str]:
    if not ratios:
        return []
    return [f"Geometric mean {geometric_mean(ratios):.1f}×, minimum {min(ratios):.1f}×."]
