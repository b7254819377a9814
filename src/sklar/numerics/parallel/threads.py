"""The thread count, the thread pool, and cooperative cancellation of its tasks."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Self

from sklar.numerics.jit.interpreter import current_mode
from sklar.numerics.parallel.blas import single_threaded_blas

_POLL_INTERVAL_SECONDS = 0.2


class CancellationScope:
    """The tasks of one parallel call. Leaving the `with` block, by an error or Ctrl-C too, cancels them.

    Cancellation is cooperative: a running task stops at its next `raise_if_cancelled`.
    """

    def __init__(self) -> None:
        self.is_cancelled, self._interpreter_mode = False, current_mode.get()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_cancelled = True

    def run_task[Item, Output](self, function: Callable[[Item], Output], item: Item) -> Output:
        """Call `function(item)` as a worker, which starts no threads of its own, in the caller's interpreter mode."""
        outer_scope, _thread_state.scope = _thread_state.scope, self
        try:
            with current_mode.set(self._interpreter_mode):
                return _run_unless_cancelled(function, item)
        finally:
            _thread_state.scope = outer_scope


class _ThreadState(threading.local):
    scope: CancellationScope | None = None


_thread_state = _ThreadState()


def is_worker_thread() -> bool:
    """Return whether the caller is a task of a parallel call."""
    return _thread_state.scope is not None


def raise_if_cancelled() -> None:
    """Raise `CancelledError` in a cancelled task. Long loops call this once per iteration."""
    if (scope := _thread_state.scope) and scope.is_cancelled:
        raise CancelledError


def get_thread_count() -> int:
    """Return `SKLAR_NUM_THREADS`, or else the core count. Inside a worker, return 1."""
    if is_worker_thread():
        return 1
    setting = os.environ.get("SKLAR_NUM_THREADS")
    if not setting:
        return _count_cores()
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"SKLAR_NUM_THREADS must be a positive integer, not {setting!r}.")
    return int(setting)


def map_in_threads[Item, Output](
    function: Callable[[Item], Output], items: Iterable[Item], is_threaded: bool = True
) -> list[Output]:
    """Compute `[function(item) for item in items]` on all threads. `function` should release the GIL.

    Callers pass `is_threaded=False` for tasks so short that threads would mostly wait for the GIL.
    """
    items = list(items)
    if not is_threaded or len(items) < 2 or (thread_count := get_thread_count()) == 1:
        return [_run_unless_cancelled(function, item) for item in items]
    pool = _get_pool(thread_count, os.getpid())
    with single_threaded_blas, CancellationScope() as scope:
        return list(map(_wait_for_result, [pool.submit(scope.run_task, function, item) for item in items]))


def _wait_for_result[Output](future: Future[Output]) -> Output:
    """Poll, because a signal delivered to another thread does not interrupt a wait without a timeout."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=_POLL_INTERVAL_SECONDS)
    return future.result()


def _run_unless_cancelled[Item, Output](function: Callable[[Item], Output], item: Item) -> Output:
    raise_if_cancelled()
    return function(item)


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Keep one pool per process, since a forked child inherits the pool but not its threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="sklar")


@cache
def _count_cores() -> int:
    import joblib

    return joblib.cpu_count()
