"""A one-thread limit on BLAS, for workers and for small products that thread start-up would slow."""

import sys
import threading
from contextlib import ContextDecorator
from functools import lru_cache

from threadpoolctl import ThreadpoolController


class _SingleThreadLimit(ContextDecorator):
    """The limit is process-wide, so it is reference-counted across concurrent workers."""

    def __init__(self) -> None:
        self._lock, self._reference_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._limit = _get_controller(len(sys.modules)).limit(limits=1, user_api="blas")
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if not self._reference_count:
                self._limit.restore_original_limits()


@lru_cache(maxsize=1)
def _get_controller(module_count: int) -> ThreadpoolController:
    """Cache the millisecond scan for libraries by `module_count`, since only an import can add one."""
    return ThreadpoolController()


single_threaded_blas = _SingleThreadLimit()
