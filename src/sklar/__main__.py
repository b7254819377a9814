"""The `sklar` command as a process of its own, which `python -m sklar` also starts."""

import atexit
import gc
import io
import sys

from sklar.cli import main


def run() -> None:
    """Run the command that the process was started with."""
    # Imports leave half a million objects and no garbage, and full collections of them, the last at exit, are a
    # fifth of a short command. The lab runs for hours, and needs them.
    if sys.argv[1:2] != ["lab"]:
        gc.set_threshold(2000, 10, 1000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack characters of a column's name
        sys.stdout.reconfigure(errors="backslashreplace")
    main(prog_name="sklar")


if __name__ == "__main__":
    run()
