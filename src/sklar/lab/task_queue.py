"""A queue of cancellable computations for the main thread, which leaves the server's thread responsive.

Python runs signal handlers on the main thread only, so a signal can interrupt any computation there, as Ctrl-C does.
"""

import _thread
import asyncio
import queue
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

_CANCEL_SIGNAL = signal.Signals["SIGBREAK" if sys.platform == "win32" else "SIGUSR1"]
_POLL_INTERVAL_SECONDS, _SIGNAL_INTERVAL_SECONDS = 0.2, 0.02
# An exception in the middle of an import, a compilation or a drawing could corrupt state that later tasks share.
_UNINTERRUPTIBLE_PACKAGES = frozenset({"importlib", "numba", "llvmlite", "matplotlib", "threadpoolctl"})


class _TaskInterrupt(BaseException):
    """Unwinds a cancelled task. Like `KeyboardInterrupt`, it passes through `except Exception`."""


@dataclass
class _Task:
    function: Callable[[], Any]
    future: Future[Any] = field(default_factory=Future)
    is_cancelled: bool = False

    def run(self) -> None:
        if self.future.set_running_or_notify_cancel():
            try:
                self.future.set_result(self.call_interruptibly())
            except _TaskInterrupt:
                self.future.set_result(None)  # nothing awaits it
            except Exception as error:
                self.future.set_exception(error)

    def call_interruptibly(self) -> Any:
        """Call the function, in the stack frame that `_interrupt_cancelled_task` looks for."""
        return self.function()

    def cancel(self) -> None:
        """Remove the task from the queue, or else signal the main thread until the task has ended."""
        self.is_cancelled = True
        if not (self.future.cancel() or self.future.done()):
            _thread.interrupt_main(_CANCEL_SIGNAL)
            timer = threading.Timer(_SIGNAL_INTERVAL_SECONDS, self.cancel)
            timer.daemon = True
            timer.start()


_pending_tasks: queue.SimpleQueue[_Task] = queue.SimpleQueue()


async def run_on_main_thread[T](function: Callable[[], T]) -> T:
    """Queue `function` and await its result. Cancelling the caller cancels it, whether queued or running."""
    _pending_tasks.put(task := _Task(function))
    try:
        return await asyncio.wrap_future(task.future)
    finally:
        task.cancel()


def process_tasks(should_continue: Callable[[], bool]) -> None:
    """Run queued tasks one at a time, while `should_continue` returns true. Call it on the main thread."""
    signal.signal(_CANCEL_SIGNAL, _interrupt_cancelled_task)
    while should_continue():
        try:
            task = _pending_tasks.get(timeout=_POLL_INTERVAL_SECONDS)
        except queue.Empty:
            continue
        task.run()
        del task  # this reference would keep a user's table in memory after the session ends


def _interrupt_cancelled_task(signal_number: int, current_frame: FrameType | None) -> None:
    """Raise `_TaskInterrupt` if the main thread is in a cancelled task, at a point where that is safe."""
    for frame, _ in traceback.walk_stack(current_frame):
        if frame.f_globals.get("__name__", "").partition(".")[0] in _UNINTERRUPTIBLE_PACKAGES:
            return
        if frame.f_code is _Task.call_interruptibly.__code__ and frame.f_locals["self"].is_cancelled:
            raise _TaskInterrupt
