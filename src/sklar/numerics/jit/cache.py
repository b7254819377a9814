"""A content-addressed disk cache of machine code.

numba's own cache is invalidated only by the file that defines a function, so it serves stale code after a callee
changes. It also raises on a damaged or unwritable file. Here each of those is a cache miss.
"""

import hashlib
import pickle
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching, serialize
from numba.core.runtime import rtsys

from sklar.numerics.jit.fingerprint import compute_fingerprint
from sklar.numerics.jit.registry import Formula

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class MachineCodeCache(caching.NullCache):
    """Stores one checksummed file per fingerprint, signature and processor. `on_miss` precedes a compilation."""

    def __init__(self, function: Formula, options: dict[str, Any], on_miss: Callable[[], None]) -> None:
        self._function, self._options, self._on_miss = function, options, on_miss

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Return the cached compilation for `signature`, or `None`."""
        if entry := self._locate_entry(signature, target_context.codegen()):
            storage, path = entry
            with suppress(OSError):
                content = path.read_bytes()
                checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
                if checksum == hashlib.sha256(payload).digest():
                    rtsys.initialize(target_context)  # a refresh would import all of numba's implementations
                    return storage.rebuild(target_context, pickle.loads(payload))
        self._on_miss()
        return None

    def save_overload(self, signature: Any, compilation: Any) -> None:
        """Write `compilation` atomically, or not at all."""
        entry = self._locate_entry(signature, compilation.codegen)
        if entry and not compilation.library.has_dynamic_globals:
            storage, path = entry
            payload = serialize.dumps(storage.reduce(compilation))
            with suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as directory:
                temporary_path = Path(directory, path.name)
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)

    def _locate_entry(self, signature: Any, codegen: Any) -> tuple[caching.CacheImpl, Path] | None:
        storage, fingerprint = _open_storage(), compute_fingerprint(self._function)
        if storage is None or fingerprint is None:
            return None
        argument_types = tuple(getattr(signature, "args", signature))
        key = repr((fingerprint, self._options, argument_types, codegen.magic_tuple())).encode()
        return storage, Path(storage.locator.get_cache_path(), f"{hashlib.blake2s(key).hexdigest()}.nbc")


@cache
def _open_storage() -> caching.CacheImpl | None:
    """Let numba select a writable directory: `NUMBA_CACHE_DIR`, this package's, or the user's cache."""
    try:
        return caching.CompileResultCacheImpl(MachineCodeCache.load_overload)
    except RuntimeError:  # none is writable
        return None
