"""Fits on a store that another fit writes too, or that cannot be written."""

import os
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from emsl_dist import StoreError, build_graph
from emsl_dist.store.commit import Pointer
from emsl_dist.store.solution import Solution
from tests.services import ROOT, environment

X = np.random.default_rng(0).normal(size=(120, 4))


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    if request.param == "disk":
        return str(tmp_path / "g")
    request.getfixturevalue("s3")
    return f"s3://data/{uuid.uuid4().hex}"


def race(monkeypatch, *writers):
    """Each writer's result or StoreError, when all come to commit at one moment."""
    barrier, advance = threading.Barrier(len(writers)), Pointer.advance

    def together(*args, **options):
        barrier.wait(60)
        return advance(*args, **options)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(Pointer, "advance", together)
        futures = [pool.submit(writer) for writer in writers]
        outcomes = [future.exception() or future.result() for future in futures]
    (loser,) = (outcome for outcome in outcomes if isinstance(outcome, Exception))
    assert isinstance(loser, StoreError) and "Another process changed" in str(loser)
    return 1 - outcomes.index(loser)


def test_of_two_solutions_at_once_one_is_kept_whole(place, monkeypatch):
    store = build_graph(X, place, n_blocks=1).store
    drafts = [Solution.create(store, "a", ["x", "y"], False, len(X)) for _ in range(2)]
    for value, draft in enumerate(drafts):
        draft.append(np.full((len(X), 2), value, np.float32))
    winner = race(monkeypatch, *(draft.commit for draft in drafts))
    assert (Solution.open(store, "a").take(np.arange(len(X))) == winner).all()
    assert sum(name.startswith("scores-") for name in store.data.names()) == 1


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("unshare"), reason="needs root to mount")
def test_a_job_runs_on_a_read_only_store(tmp_path):
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "l.csv").write_text("id,label\n0,a\n1,b\n")
    build_graph(tmp_path / "x.npy", tmp_path / "g")
    mount = 'mount --bind g g && mount -o remount,bind,ro g && ! touch g/x 2>&- || exit 77; "$@"'
    run = "-m emsl_dist run x.npy l.csv -o p.csv --store g --method lgc"
    command = ["unshare", "--mount", "sh", "-c", mount, "sh", sys.executable, *run.split()]
    status = subprocess.run(command, cwd=tmp_path, env=environment(PYTHONPATH=str(ROOT))).returncode
    if status == 77:
        pytest.skip("mounting is not allowed here")
    assert status == 0 and len((tmp_path / "p.csv").read_text().splitlines()) == 1 + len(X)
