import importlib
import json
import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

try:
    with warnings.catch_warnings():  # Shiny's own use of a module that OpenTelemetry has renamed
        warnings.filterwarnings("ignore", r"The opentelemetry\._logs module", DeprecationWarning)
        importlib.import_module("shiny")
except ModuleNotFoundError:
    collect_ignore_glob = ["test_*.py"]

# The real command, in a process that reports each of its outgoing connections and DNS lookups. Its Design tab
# never finishes at theta = -0.31, so that the test of cancellation does not depend on the speed of the library.
AUDITED_LAB_SCRIPT = """
import sys

def report_network_event(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print("NETWORK", event, arguments, file=sys.stderr)

sys.addaudithook(report_network_event)

from sklar.cli import main
from sklar.lab.scripts import Script
from sklar.lab.tabs import design

def build_design_script(example, arguments_code, *args, build_script=design.build_script):
    if "theta=-0.31" in arguments_code:
        return Script("import time\\nwhile True: time.sleep(0.01)")
    return build_script(example, arguments_code, *args)

design.build_script = build_design_script
main(["lab", "--no-browser", "--json"])
"""


@pytest.fixture(scope="session")
def start_lab(tmp_path_factory):
    @contextmanager
    def start_process():
        temporary_directory, log_path = (
            tmp_path_factory.mktemp("temporary"),
            tmp_path_factory.mktemp("log") / "stderr",
        )
        command, environment = (
            [sys.executable, "-c", AUDITED_LAB_SCRIPT],
            os.environ | {"TMPDIR": str(temporary_directory)},
        )
        with (
            log_path.open("w") as stderr,
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr) as process,
        ):
            try:
                line = process.stdout.readline()
                assert line, log_path.read_text()
                yield SimpleNamespace(
                    url=json.loads(line)["url"],
                    process=process,
                    temporary_directory=temporary_directory,
                    log_path=log_path,
                )
            finally:
                process.kill()

    return start_process
