"""Atomic file replacement."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
_temporary_directories: set[Path] = set()


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same file name, and rename it to `path` if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise ValueError(f"Cannot write {path}: it is not a regular file.")
    with _handle_termination_signals(), _create_temporary_directory(target.parent) as directory:
        temporary_path = directory / Path(path).name
        yield temporary_path
        with temporary_path.open("rb+") as stream:
            # Otherwise a power failure could replace the old file with an empty one.
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, temporary_path)
        temporary_path.replace(target)


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    directory = parent / f".sklar-{secrets.token_hex(8)}"
    _temporary_directories.add(directory)  # before it exists, since a signal can arrive at any time
    try:
        directory.mkdir(mode=0o700)
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        _temporary_directories.discard(directory)


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Handle the signals whose default action would skip `finally`. The program's own handlers are kept."""
    is_main_thread = threading.current_thread() is threading.main_thread()  # no other can set a handler
    numbers = [
        number
        for number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    for number in numbers:
        signal.signal(number, _remove_directories_and_terminate)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _remove_directories_and_terminate(signal_number: int, _frame: object) -> None:
    for directory in list(_temporary_directories):
        shutil.rmtree(directory, ignore_errors=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
