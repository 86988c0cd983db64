import os
import signal
import time
import warnings

import pytest

from qcnb import InputError, parallel
from qcnb.parallel import map_in_parallel


@pytest.fixture
def cluster(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(parallel, "WORKER_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(parallel, "_POLL_INTERVAL_SECONDS", 0.1)
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with LocalCluster(
        n_workers=1, threads_per_worker=2, dashboard_address=None, **options
    ) as local:
        yield local


def test_results_keep_their_order_and_progress_counts_them():
    calls = []
    results = map_in_parallel(
        lambda delay: time.sleep(delay) or delay,
        [0.05, 0, 0.01],
        jobs=2,
        prefer_threads=True,
        progress=lambda *counts: calls.append(counts),
    )
    assert list(results) == [0.05, 0, 0.01]
    assert calls == [(1, 3), (2, 3), (3, 3)]


def test_closing_cancels_the_remaining_tasks_without_a_warning():
    started = []
    results = map_in_parallel(
        lambda item: started.append(time.sleep(0.01)), range(500), jobs=2, prefer_threads=True
    )
    with warnings.catch_warnings(action="error"):
        next(results)
        results.close()
    assert len(started) < 500


def test_killed_worker_raises_input_error():
    with pytest.raises(InputError, match="worker process was killed"):
        list(map_in_parallel(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4), jobs=2))


def test_cluster_returns_ordered_results_and_propagates_errors(cluster):
    address = cluster.scheduler_address
    assert list(map_in_parallel(abs, range(0, -30, -1), scheduler=address)) == list(range(30))
    with pytest.raises(ZeroDivisionError):
        list(map_in_parallel(lambda item: 1 / item, [1, 0], scheduler=address))


def test_cluster_without_workers_raises_input_error(cluster):
    results = map_in_parallel(abs, range(100), scheduler=cluster.scheduler_address)
    assert next(results) == 0
    cluster.scale(0)
    while cluster.scheduler.workers:
        time.sleep(0.01)
    with pytest.raises(InputError, match="no worker"):
        list(results)
    with pytest.raises(InputError, match="no worker"):
        list(map_in_parallel(abs, [1], scheduler=cluster.scheduler_address))
