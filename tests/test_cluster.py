"""Repeated work on a real Dask cluster, on loopback, gives what it gives in one process."""

import os
import signal
import subprocess
import sys
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_info

import sklar
from sklar import design, fields, tomography
from sklar.numerics.parallel.jobs import run_replicates
from sklar.numerics.parallel.threads import get_thread_count

distributed = pytest.importorskip("distributed")
# Dask leaves sockets to the garbage collector when a worker is killed.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)


RNG = np.random.default_rng(0)
U = sklar.pseudo_obs(RNG.random((80, 2)) + RNG.random((80, 1)))
VIEWS, IMAGES = RNG.random((3, 40, 24)), RNG.normal(0.5, 1, (8, 12, 12))
ANGLES = np.linspace(0, np.pi, 40, endpoint=False)
LATENT = sklar.Gaussian(0.6, dim=4).sample(120, rng=0)
RETURNS = pd.DataFrame(stats.t(5).ppf(LATENT[:, :2]), columns=["x", "y"])
TABLE = RETURNS.assign(label=np.where(LATENT[:, 2] > 0.5, "high", "low"))
INCOMPLETE = TABLE.assign(y=TABLE.y.mask(TABLE.index % 3 == 0))
SERIES_OPTIONS = {"max_order": 1, "copulas": ["gaussian"]}


@cache
def fit_table():
    return sklar.fit(TABLE)


@cache
def fit_series():
    return sklar.fit_time_series(RETURNS, **SERIES_OPTIONS)


def reconstruct_frames():
    chords = np.random.default_rng(0).uniform(-1, 1, (24, 4))
    signals = np.outer([1, 2, 3], np.hypot(*(chords[:, 2:] - chords[:, :2]).T))
    return tomography.reconstruct_chords(signals, chords, "maxent", shape=12, noise=0.05).image


def simulate_experiment():
    def build_response(x, p):
        return sklar.Joint(sklar.Gaussian(0.5), [stats.norm(p["a"] * x), stats.norm(p["b"] * x)])

    return design.rehearse(
        design.Model(build_response, {"a": 1, "b": 2}), design.Schedule([1], [30]), 10, rng=1
    ).estimates


JOBS = {
    "gof": lambda: sklar.gof(U, sklar.Clayton, replicates=99, rng=1).null,
    "multipliers": lambda: sklar.gof(U, sklar.Clayton, method="multiplier", replicates=99, rng=1).null,
    "bootstrap": lambda: sklar.bootstrap(U, sklar.fit_copula(U, sklar.Clayton), replicates=99, rng=1).draws,
    "independence": lambda: sklar.independence_test(U, replicates=99, rng=1).null,
    "select": lambda: sklar.select(U, [sklar.Clayton, sklar.Frank], "cv", rng=1).scores,
    "classifier": lambda: sklar.CopulaClassifier("frank").report(U, U[:, 0] > U[:, 1]).log_loss,
    "risk": lambda: sklar.Joint(sklar.Clayton(2), [stats.norm()] * 2).risk(n=16384).expected_shortfall,
    "rehearsal": simulate_experiment,
    "permutations": lambda: fields.one_sample(IMAGES, permutations=99, rng=1).permutations.maxima,
    "slices": lambda: tomography.reconstruct(VIEWS, ANGLES, method="fbp").image,
    "table fit": lambda: sklar.fit(TABLE).model.logpdf(TABLE),
    "table imputation": lambda: fit_table().model.impute(pd.concat([INCOMPLETE] * 20)).y,
    "table risk": lambda: fit_table().model.risk(n=16384).expected_shortfall,
    "intervals": lambda: [model.logpdf(TABLE) for model in sklar.fit(TABLE).sample_models(2, rng=1)],
    "sample scores": lambda: repr(sklar.evaluate_sample(TABLE[:60], TABLE[60:]).to_dict()),
    "filters": lambda: sklar.fit_time_series(RETURNS, **SERIES_OPTIONS).innovations,
    "series risk": lambda: fit_series().model.risk(horizon=3, n=16384).expected_shortfall,
    "backtest": lambda: (
        sklar.backtest_risk(RETURNS, window=100, refit_interval=10, **SERIES_OPTIONS).value_at_risk
    ),
    "regressor": lambda: (
        sklar.CopulaRegressor().fit(TABLE[["x", "label"]], TABLE.y).predict(TABLE[["x", "label"]])
    ),
    "multiple imputation": lambda: (
        pd.concat(sklar.CopulaImputer().fit(INCOMPLETE).sample(INCOMPLETE, 3, rng=1)).y
    ),
    "structure search": lambda: sklar.fit_vine(
        LATENT, [sklar.Gaussian], structure_count=8, rng=1
    ).model.logpdf(LATENT),
    "cluster mass": lambda: fields.anova(
        IMAGES, pd.DataFrame({"group": [0, 1] * 4}), correction="mass", permutations=99, rng=1
    ).to_dict(),
    "chord frames": reconstruct_frames,
}


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def count_scheduler_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_cluster_result_equals_local_result(job, client):
    expected, initial_count = JOBS[job](), count_scheduler_tasks(client)
    with joblib.parallel_config(backend="dask"):
        assert_array_equal(JOBS[job](), expected)
    assert count_scheduler_tasks(client) > initial_count


@pytest.mark.slow
def test_command_takes_a_scheduler(client, tmp_path):
    np.save(tmp_path / "images.npy", IMAGES)
    options = [tmp_path / "images.npy", "--permutations=99", "--seed=0"]
    command, initial_count = (
        [sys.executable, "-m", "sklar", "threshold", *options],
        count_scheduler_tasks(client),
    )
    printed = subprocess.check_output([*command, "--scheduler", client.scheduler.address])
    assert count_scheduler_tasks(client) > initial_count
    assert printed == subprocess.check_output(command)


@pytest.mark.slow
@pytest.mark.usefixtures("client")
def test_jobs_survive_a_killed_worker_and_start_no_threads(tmp_path):
    def draw_or_crash(rng):
        value, flag = rng.random(), tmp_path / "died"
        if value < 0.2 and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        blas = [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]
        return value, get_thread_count(), max(blas, default=1), os.getpid()

    with joblib.parallel_config(backend="dask"):
        values, threads, blas, processes = zip(*run_replicates(draw_or_crash, 40, rng=2), strict=True)
    assert (tmp_path / "died").exists()
    assert os.getpid() not in processes
    assert set(threads) == set(blas) == {1}
    assert list(values) == run_replicates(lambda rng: rng.random(), 40, rng=2)
