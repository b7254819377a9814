"""Independent jobs, run through joblib so that processes or a Dask cluster can execute them unchanged."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from sklar.numerics.parallel.blas import single_threaded_blas
from sklar.numerics.parallel.threads import CancellationScope, get_thread_count, is_worker_thread
from sklar.numerics.types import Seed


def track_progress[Item](
    items: Iterable[Item], label: str | None, total: int | None = None
) -> Iterator[Item]:
    """Yield `items`, with a progress bar on a terminal after two seconds. `label=None` disables the bar."""
    if label is None:
        return iter(items)
    from tqdm import tqdm

    return iter(tqdm(items, desc=label, total=total, delay=2, leave=False, disable=None))


def map_jobs[Item, Output](
    function: Callable[[Item], Output],
    items: Iterable[Item],
    label: str | None = None,
    total: int | None = None,
) -> Iterator[Output]:
    """Yield `function(item)` in order, from threads or from the backend of `joblib.parallel_config`."""
    from joblib import Parallel, delayed

    parallel = Parallel(n_jobs=_get_worker_count(), prefer="threads", return_as="generator")
    with CancellationScope() as scope:
        outputs = parallel(delayed(_run_job)(scope, function, item) for item in items)
        try:
            yield from track_progress((output for output in outputs), label, total)
        except GeneratorExit:
            with warnings.catch_warnings(action="ignore"):  # joblib warns about unconsumed results
                outputs.close()
            raise


def map_jobs_if_several[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], label: str | None = None
) -> Iterator[Output]:
    """Like `map_jobs`, but run a single item in the caller, where it can use all threads and needs no joblib."""
    return map_jobs(function, items, label, len(items)) if len(items) > 1 else map(function, items)


def run_replicates[Output](
    function: Callable[[np.random.Generator], Output],
    replicate_count: int,
    rng: Seed,
    label: str | None = None,
) -> list[Output]:
    """Call `function` with independent generators. The results depend on `rng`, not on the backend."""
    seeds = np.random.SeedSequence(np.random.default_rng(rng).integers(2**63, size=2)).spawn(replicate_count)
    return list(map_jobs(lambda seed: function(np.random.default_rng(seed)), seeds, label, replicate_count))


def _get_worker_count() -> int:
    """Return the `n_jobs` of the caller's `joblib.parallel_config`, or else the thread count."""
    from joblib.parallel import get_active_backend

    _, configured_count = get_active_backend()
    return get_thread_count() if configured_count is None or is_worker_thread() else configured_count


def _run_job[Item, Output](
    scope: CancellationScope, function: Callable[[Item], Output], item: Item
) -> Output:
    with single_threaded_blas:
        return scope.run_task(function, item)
