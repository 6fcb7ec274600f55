"""Real workers that die, freeze, crowd one another or lack memory."""

import _thread
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster

from benchmarks.faults import Rig
from emsl_dist import EMS1L, LGC, ActiveLearner, ClusterError, build_graph
from emsl_dist.runtime import preflight
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.tasks import run_tasks
from tests.services import wait_until


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("rig"), n_rows=6000, n_workers=2) as rig:
        rig.rehearse()
        yield rig


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("graph") / "g.zarr", n_blocks=5)


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("embed", "kill worker"),
        ("graph", "kill worker"),
        ("graph", "kill driver"),
        ("solve", "freeze worker"),
        ("solve", "kill scheduler"),
    ],
)
def test_a_command_survives_a_fault_with_the_same_answer(rig, stage, fault):
    outcome = rig.disturb(stage, fault, moment=0.05)
    assert outcome.struck and outcome.store_is_whole
    assert outcome.agreement >= 0.999


def open_runs(dask_worker):
    busy = [thread for thread in threading.enumerate() if thread.name.startswith("emsl-")]
    return len(dask_worker.plugins["emsl"].service.runs) + len(busy)


def test_a_learner_outlives_a_worker(digits, graph, client):
    _, truth, y = digits
    with ActiveLearner(graph, y) as learner, ActiveLearner(graph, y) as undisturbed:
        for each in (learner, undisturbed):
            each.teach(rows := each.query(2), truth[rows])
        expected = undisturbed.query(3)
        os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
        np.testing.assert_array_equal(learner.query(3), expected)
        assert learner._session.recoveries >= 1


def test_the_tasks_of_a_frozen_worker_go_elsewhere(client):
    frozen, healthy = client.run(os.getpid).values()
    os.kill(frozen, signal.SIGSTOP)
    try:
        with dask.config.set({"emsl.worker-timeout": "2s"}):
            assert list(run_tasks(os.getpid, [()] * 8)) == [healthy] * 8
    finally:
        os.kill(frozen, signal.SIGCONT)


def test_a_cluster_with_no_workers_is_an_error(digits, graph):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=0, **options) as cluster,
        Client(cluster),
        dask.config.set({"emsl.cluster-timeout": "1s"}),
        pytest.raises(ClusterError, match="no working worker"),
    ):
        LGC().fit(graph, digits[2])


def test_an_interrupt_stops_the_workers_and_frees_them(graph, client):
    def endless(team):
        while True:
            team.sum(lambda block: 1)

    session = Session(graph.store, 2)
    session.run(lambda team: None)
    assert all(client.run(open_runs).values())
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(endless)
    wait_until(lambda: not any(client.run(open_runs).values()), seconds=10)


def test_an_error_on_one_worker_reaches_the_user_and_frees_the_rest(graph, client):
    def lopsided(team):
        return team.sum(lambda block: 1 / (team.rank - 1))

    with pytest.raises(ZeroDivisionError):
        Session(graph.store, 2).run(lopsided)
    wait_until(lambda: not any(client.run(open_runs).values()), seconds=10)


def test_two_jobs_share_a_cluster_and_a_store(digits, graph, client):
    labellings = [digits[2], np.where(digits[2] < 0, -1, digits[2] % 3)]

    def fit(y):
        return EMS1L(client=client).fit(graph, y).label_distributions_

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(fit, labellings))
    for y, scores in zip(labellings, together, strict=True):
        np.testing.assert_array_equal(scores, fit(y))


def test_a_worker_with_another_version_is_named(digits, graph, client, monkeypatch):
    monkeypatch.setattr(preflight, "__version__", "0.0.0")
    with pytest.raises(
        ClusterError, match=r"tcp://127.0.0.1:\d+: has emsl_dist .* client has 0.0.0"
    ):
        LGC().fit(graph, digits[2])


def test_a_worker_that_cannot_reach_the_store_is_named(digits, tmp_path, client):
    graph = build_graph(digits[0], tmp_path / "g.zarr")
    (tmp_path / "g.zarr").rename(tmp_path / "gone")
    with pytest.raises(ClusterError, match=r"tcp://127.0.0.1:\d+: cannot reach .*g.zarr"):
        LGC().fit(graph, digits[2])
