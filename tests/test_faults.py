"""Real workers that die, freeze, crowd one another or lack memory."""

import _thread
import os
import re
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import numpy as np
import pytest

from benchmarks.faults.rig import Rig, Strike
from emsl_dist import EMS1L, LGC, ActiveLearner, ClusterError, build_graph
from emsl_dist.runtime import preflight
from emsl_dist.runtime.recoveries import recording_recoveries, recoveries
from emsl_dist.runtime.roster import Roster
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.tasks import run_tasks
from tests.services import in_process, wait_until

RUN = "run --store"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("rig"), [RUN, "embed"])


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("graph") / "g.zarr", n_blocks=5)


@pytest.mark.parametrize(
    ("strike", "exit_statuses", "evidence"),
    [
        (Strike(RUN, "worker killed", True, "exchange", 0.5), [0], "Lost a worker"),
        (Strike(RUN, "worker frozen", True, "exchange", 0.5), [0], "Lost a worker"),
        (Strike(RUN, "worker retired", True, "exchange", 0.5), [0], "Lost a worker"),
        (Strike(RUN, "worker killed", True, "task", 0.3), [0], "Going on without .* has left"),
        (Strike(RUN, "scheduler killed", True, "exchange", 0.95), [1, 0], "Resuming from"),
        (Strike(RUN, "driver killed", False, "exchange", 0.95), [-9, 0], "Resuming from"),
        (Strike(RUN, "SIGTERM", False, "file", 0.1), [143, 0], "Resuming after the stage"),
        (Strike("embed", "driver killed", False, "file", 0.5), [-9, 0], "done already"),
    ],
    ids=lambda value: f"{value.fault}-{value.kind}" if isinstance(value, Strike) else "",
)
def test_a_struck_command_recovers_to_the_same_answer(rig, strike, exit_statuses, evidence):
    outcome = rig.strike(strike)
    assert outcome.struck and not outcome.flaws, outcome.log
    assert outcome.exit_statuses == exit_statuses, outcome.log
    assert re.search(evidence, outcome.log), outcome.log


def test_the_rig_sees_a_changed_answer_and_a_leftover(rig, monkeypatch):
    reference = rig.reference("embed", False)
    files = reference.files - Counter(["x.zarr/zarr.json"])
    other = reference._replace(after={"x.zarr": "another digest"}, files=files)
    monkeypatch.setattr(rig, "reference", lambda *_: other)
    flaws = rig.strike(Strike("embed", "SIGTERM", False, "file", 0.5)).flaws
    assert {flaw.partition(":")[0] for flaw in flaws} == {"changed", "leftover"}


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
        assert learner._chooser._session.recoveries >= 1


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_silent_worker_is_dropped_on_record_and_gets_more_time_once_it_is_back(client):
    (address, slow), (_, healthy) = client.run(os.getpid).items()
    roster = Roster(client)
    with dask.config.set({"emsl.worker-timeout": "2s"}), recording_recoveries():
        with frozen(slow):
            assert list(run_tasks(os.getpid, [()] * 8)) == [healthy] * 8
        assert recoveries() == [f"Going on without {address}, silent for over 2 s"]
        wait_until(lambda: address in roster.live())
        with frozen(slow):
            wait_until(lambda: address not in roster.live())
        assert recoveries()[1:] == [f"Going on without {address}, silent for over 4 s"]


def test_a_cluster_with_no_workers_is_an_error(digits, graph):
    with (
        in_process(0),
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
