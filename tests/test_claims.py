"""Dask's scheduler sees a job: it starts workers for it, keeps them, and takes them back."""

import itertools
import threading
import time
import urllib.request

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client

from emsl_dist import LGC, ActiveLearner, ClusterError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.runtime import internals
from emsl_dist.runtime.cluster import loopback_cluster
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.tasks import run_tasks
from tests.services import in_process, wait_until


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("graph") / "g.zarr", n_blocks=3)


def linger(team, seconds):
    start = time.monotonic()
    while team.share(time.monotonic() - start < seconds)[0]:
        team.report("Slow stage", 0)
        time.sleep(0.05)
    return len(team.peers) + 1


def test_an_adaptive_cluster_gives_a_worker_for_each_block_and_takes_them_back(graph):
    with in_process(0) as client:
        adaptive = client.cluster.adapt(minimum=0, maximum=6, interval="200ms")
        with Session(graph.store, 2) as session:
            assert session.run(linger, 2) == 3
            time.sleep(1)
            assert session.run(linger, 0) == 3
            assert session.recoveries == 0
            # Dask may count a hold that has yet to leave its thread as work for one more.
            assert max(event.get("n", 0) for _, event in adaptive.log) in (3, 4)
        wait_until(lambda: not client.nthreads(), 30)
        assert not client.cluster.scheduler.tasks


def test_a_build_starts_an_adaptive_cluster(digits, graph, tmp_path):
    with in_process(0) as client:
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        built = build_graph(digits[0], tmp_path / "g.zarr", n_blocks=3)
        assert (built.to_scipy() != graph.to_scipy()).nnz == 0
        wait_until(lambda: not client.nthreads(), 30)


def test_a_long_program_moves_onto_workers_that_come_late(graph):
    def until_there_are_two(team):
        while not team.peers:
            team.sum(lambda block: time.sleep(0.02) or 0)
        return len(team.blocks)

    with in_process(1) as client, Session(graph.store, 2) as session:
        client.cluster.adapt(minimum=1, maximum=2, interval="200ms")
        assert sorted(session.run_on_all(until_there_are_two)) == [1, 2]
        assert session.recoveries == 0


def test_a_program_outlasts_the_idle_timeout_and_shows_its_stage(graph):
    brief = {"distributed.comm.timeouts.connect": "2s"}  # for closing, with no scheduler left
    with dask.config.set(brief), in_process(2, idle_timeout="2s") as client:
        scheduler = client.cluster.scheduler
        client.get_task_stream()
        with Session(graph.store, 2) as session:
            assert session.run(linger, 4) == 2
        assert any(task["key"].startswith("emsl-slow-stage-") for task in client.get_task_stream())
        wait_until(lambda: scheduler.status.name == "closed", 30)


def test_an_idle_learner_lets_the_workers_go_and_gets_new_ones(digits, graph):
    _, truth, y = digits
    with ActiveLearner(graph, y) as undisturbed:
        undisturbed.teach(rows := undisturbed.query(2), truth[rows])
        expected = undisturbed.query(3)
    with in_process(0) as client, dask.config.set({"emsl.idle-timeout": "1s"}):
        client.cluster.adapt(minimum=0, maximum=1, interval="200ms")
        with ActiveLearner(graph, y) as learner:
            learner.query(2)
            wait_until(lambda: not client.nthreads(), 30)
            np.testing.assert_array_equal(learner.teach(rows, truth[rows]).query(3), expected)
            assert learner._chooser._session.recoveries == 0


def test_an_idle_session_keeps_its_blocks_on_workers_that_stay(graph):
    with in_process(1) as client, dask.config.set({"emsl.idle-timeout": "1s"}):
        session = Session(graph.store, 2)
        session.run(lambda team: team.results.update(x=team.map(lambda block: block.rows)))
        wait_until(lambda: client.cluster.scheduler.tasks, 30)
        wait_until(lambda: not client.cluster.scheduler.tasks, 30)
        np.testing.assert_array_equal(session.read(["x"])[0], np.arange(graph.n_samples))
        session.close()


def test_predict_and_build_work_inside_tasks(digits, graph, tmp_path):
    X, _, y = digits
    model = LGC().fit(graph, y)
    expected = model.predict(X[:200])
    with in_process(1) as client:
        blocks = da.from_array(X[:200], chunks=(50, -1))
        lazy = blocks.map_blocks(model.predict, drop_axis=1, meta=expected[:0])
        np.testing.assert_array_equal(client.compute(lazy).result(60), expected)
        built = client.submit(build_graph, X[:300], tmp_path / "g.zarr", n_blocks=2)
        assert built.result(60).n_samples == 300


@pytest.mark.parametrize("obstinate", [None, 1])
def test_three_workers_agree_with_or_without_their_sockets(
    digits, graph, monkeypatch, caplog, obstinate
):
    calls, borrow = itertools.count(), internals.borrow_socket

    def borrow_but_one(comm):
        if next(calls) == obstinate:
            raise AttributeError("no such attribute")
        return borrow(comm)

    monkeypatch.setattr(internals, "borrow_socket", borrow_but_one)
    expected = LGC().fit(graph, digits[2]).label_distributions_
    with in_process(3):
        np.testing.assert_array_equal(LGC().fit(graph, digits[2]).label_distributions_, expected)
    assert next(calls) > 4
    assert ("go through Dask's own comms" in caplog.text) == (obstinate is not None)


GATE = threading.Event()


def wait_at_gate(seconds):
    GATE.wait(seconds)


def pause(client, address):
    (worker,) = (w for w in client.cluster.workers.values() if w.address == address)
    client.loop.add_callback(setattr, worker, "status", type(worker.status).paused)
    wait_until(lambda: client.scheduler_info()["workers"][address]["status"] == "paused")


def test_tasks_leave_a_paused_worker_and_the_last_one_is_named(caplog):
    settings = {"emsl.cluster-timeout": "1s", "emsl.worker-timeout": "2s"}
    settings["distributed.scheduler.work-stealing"] = False
    with dask.config.set(settings), in_process(2) as client:
        first, second = client.nthreads()
        results = run_tasks(wait_at_gate, [(0,)] + [(60,)] * 11)
        next(results)
        pause(client, first)
        GATE.set()
        assert len(list(results)) == 11
        assert f"Going on without {first}, which Dask has paused" in caplog.text
        pause(client, second)
        with pytest.raises(ClusterError, match=rf"Dask has paused .*{second}.* memory"):
            list(run_tasks(abs, [(-1,)]))


def test_the_dashboard_is_served_on_loopback_when_asked(graph, capsys):
    pytest.importorskip("bokeh")
    command = ["info", str(graph.store.root), "--verify", "--dashboard"]
    assert main(command) == 2
    with loopback_cluster(0, threads_per_worker=1, dashboard=True) as cluster, Client(cluster):
        with dask.config.set({"emsl.cluster-timeout": "0s"}):
            main(command)
        (link,) = (
            line.split()[1] for line in capsys.readouterr().err.splitlines() if "://" in line
        )
        assert link.startswith("http://127.0.0.1:")
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        assert b"bokeh" in fetch(link).read()
