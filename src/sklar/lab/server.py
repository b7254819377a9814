"""Start-up and shutdown of the lab's HTTP server."""

import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress

import matplotlib
import uvicorn

from sklar.core.errors import OptionError
from sklar.lab.app import create_app
from sklar.lab.same_origin import restrict_to_same_origin
from sklar.lab.task_queue import process_tasks

LOOPBACK_ADDRESS = "127.0.0.1"


def run_server(port: int, on_ready: Callable[[str], None]) -> None:
    """Serve the lab until it is interrupted, and call `on_ready` with its URL. Port 0 is any free port.

    This blocks the main thread, and sets the process's matplotlib backend and temporary directory.
    """
    matplotlib.use("Agg")
    os.environ["SHINY_OTEL_COLLECT"] = "none"  # even if the user's Python has an OpenTelemetry exporter
    _install_signal_handlers()
    with (
        create_listener(port) as listener,
        tempfile.TemporaryDirectory(prefix="sklar-lab-") as upload_directory,
    ):
        tempfile.tempdir = upload_directory  # Shiny stores uploads in the default temporary directory
        app = restrict_to_same_origin(create_app())
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        with suppress(KeyboardInterrupt):
            on_ready(f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}/")
            process_tasks(should_continue=thread.is_alive)
        server.should_exit = True
        thread.join(timeout=3)


def create_listener(port: int) -> socket.socket:
    """Create a socket that listens on the loopback interface only."""
    try:
        return socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise OptionError(
            f"Cannot listen on port {port}: {reason}. Set another {{port}}, or omit it.", port=None
        ) from error


def _install_signal_handlers() -> None:
    """Handle SIGTERM and SIGHUP like Ctrl-C, so that uploads are deleted on exit."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if (
        hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN
    ):  # nohup ignores it
        signal.signal(signal.SIGHUP, signal.default_int_handler)
