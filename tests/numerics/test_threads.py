"""Cancellation of parallel calls, and their worker counts."""

import os
import threading

import joblib
import pytest

from sklar.numerics.parallel.jobs import map_jobs
from sklar.numerics.parallel.threads import get_thread_count, map_in_threads, raise_if_cancelled

TIMEOUT_SECONDS = 30


@pytest.fixture(params=[map_in_threads, map_jobs], ids=["map_in_threads", "map_jobs"])
def parallel_map(request, monkeypatch):
    monkeypatch.setenv("SKLAR_NUM_THREADS", "2")
    return lambda function, items: list(request.param(function, items))


def fail_during_task(parallel_map, error_type, started, run_long_task):
    """Raise in one task once another has `started`. Return an event that is set when the other ends."""
    finished = threading.Event()

    def run_task(item):
        if item == "fail":
            started.wait(TIMEOUT_SECONDS)
            raise error_type
        try:
            run_long_task()
        finally:
            finished.set()

    with pytest.raises(error_type):
        parallel_map(run_task, ["fail", "long"])
    return finished


def test_error_cancels_other_tasks_at_their_next_item(parallel_map):
    started, failed, visited = threading.Event(), threading.Event(), []

    def visit_item(index):
        visited.append(index)
        started.set()
        failed.wait(TIMEOUT_SECONDS)

    finished = fail_during_task(
        parallel_map, ValueError, started, lambda: map_in_threads(visit_item, range(99))
    )
    failed.set()
    assert finished.wait(TIMEOUT_SECONDS)
    assert visited == [0]


def test_ctrl_c_cancels_a_running_loop(parallel_map):
    started, timed_out = threading.Event(), threading.Event()

    def loop_forever():
        while not timed_out.wait(0.001):
            started.set()
            raise_if_cancelled()

    is_finished = fail_during_task(parallel_map, KeyboardInterrupt, started, loop_forever).wait(
        TIMEOUT_SECONDS
    )
    timed_out.set()
    assert is_finished
    barrier = threading.Barrier(2)
    assert sorted(parallel_map(lambda _: barrier.wait(TIMEOUT_SECONDS), "ab")) == [0, 1]


def test_workers_start_no_threads(parallel_map):
    results = parallel_map(lambda n: (get_thread_count(), sum(map_in_threads(abs, [n, -n]))), [1, 2])
    assert results == [(1, 2), (1, 4)]
    assert get_thread_count() == 2


def test_configured_job_count_overrides_the_thread_count(monkeypatch):
    monkeypatch.setenv("SKLAR_NUM_THREADS", "1")
    with joblib.parallel_config(backend="loky", n_jobs=2):
        assert os.getpid() not in set(map_jobs(lambda _: os.getpid(), range(4)))
    assert set(map_jobs(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}
