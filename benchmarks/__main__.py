"""Run the named areas (all by default), and rewrite their sections of `docs/benchmarks.md`.

`--summary` rebuilds only the summary, from the stored sections.
"""

import subprocess
import sys

from benchmarks.page import AREAS, update_section, update_summary

match sys.argv[1:] or AREAS:
    case ["--summary"]:
        update_summary()
    case [area] if area in AREAS:
        update_section(area)
    case [area]:
        sys.exit(f"Unknown area {area!r}. Choose from {', '.join(AREAS)}.")
    case areas:
        for area in areas:  # each in a fresh process, without the threads and memory of earlier peers
            subprocess.run([sys.executable, "-m", "benchmarks", area], check=True)
