"""Stores that are shared with other writers, lie at odd addresses, or cannot be written."""

import gc
import os
import shutil
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_storage_options

from emsl_dist import Graph, StoreError, build_graph
from emsl_dist.graph import stages
from emsl_dist.store.commit import Pointer
from emsl_dist.store.location import Location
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

    def together(*args):
        barrier.wait(60)
        return advance(*args)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(Pointer, "advance", together)
        futures = [pool.submit(writer) for writer in writers]
        outcomes = [future.exception() or future.result() for future in futures]
    (loser,) = (outcome for outcome in outcomes if isinstance(outcome, Exception))
    assert isinstance(loser, StoreError) and "Another process changed" in str(loser)
    return 1 - outcomes.index(loser)


def test_of_two_builds_at_once_one_fails_and_the_store_is_the_others(place, monkeypatch):
    tables = X, X[:100]
    builds = (lambda rows=rows: build_graph(rows, place, n_blocks=1) for rows in tables)
    winner = tables[race(monkeypatch, *builds)]
    graph = Graph.open(place)
    assert graph.verify() == [] and len(Location.of(place).names()) == 2
    assert (graph.to_scipy() != build_graph(winner).to_scipy()).nnz == 0


def test_of_two_solutions_at_once_one_is_kept_whole(place, monkeypatch):
    store = build_graph(X, place, n_blocks=1).store
    drafts = [Solution.create(store, "a", ["x", "y"], False, len(X)) for _ in range(2)]
    for value, draft in enumerate(drafts):
        draft.append(np.full((len(X), 2), value, np.float32))
    winner = race(monkeypatch, *(draft.commit for draft in drafts))
    assert (Solution.open(store, "a").take(np.arange(len(X))) == winner).all()
    assert sum(name.startswith("scores-") for name in store.data.names()) == 1


def test_a_build_is_not_resumed_from_an_array_that_was_rewritten(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path / "x.zarr", data=X)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(stages, "write_block", lambda *_: 1 / 0)
        build_graph(array, tmp_path / "g")
    array[:] = X[::-1]
    resumed = build_graph(array, tmp_path / "g").to_scipy()
    assert (resumed != build_graph(X[::-1]).to_scipy()).nnz == 0


@pytest.mark.parametrize("name", ["run[12]", "run*", "run?"])
def test_no_character_of_an_s3_path_is_a_wildcard(s3, name):
    folder = f"data/{uuid.uuid4().hex}"
    s3.files.pipe_file(neighbour := f"{folder}/run1/zarr.json", b"another's")
    (own := Location(f"s3://{folder}/{name}") / "zarr.json").write(b"ours")
    assert own.read() == b"ours"
    own.parent.remove()
    assert s3.files.find(folder) == [neighbour]


def test_a_graph_is_built_and_replaced_in_an_s3_folder_with_a_marker_and_brackets(s3):
    s3.files.call_s3("put_object", Bucket="data", Key="made[1]/", Body=b"")
    s3.files.pipe_file("data/made1/zarr.json", b"another's")
    for rows in (X, X[:50]):
        build_graph(rows, "s3://data/made[1]", n_blocks=1, overwrite=True)
    graph = Graph.open("s3://data/made[1]")
    assert graph.n_samples == 50 and graph.verify() == []
    assert s3.files.cat_file("data/made1/zarr.json") == b"another's"


class ServerFiles(LocalFileSystem):
    """Takes its host and login from the URL, as fsspec's SFTP, SMB and FTP do."""

    protocol = "server"

    def __init__(self, host, username, password, **options):
        super().__init__(**options | {"auto_mkdir": True})
        assert (host, username, password) == ("nas", "me", "secret")

    @classmethod
    def _strip_protocol(cls, path):
        return infer_storage_options(path)["path"].rstrip("/")

    @staticmethod
    def _get_kwargs_from_urls(url):
        return {
            k: v for k, v in infer_storage_options(url).items() if k not in ("path", "protocol")
        }


def test_a_stores_url_may_name_a_host_and_a_login(tmp_path):
    fsspec.register_implementation("server", ServerFiles, clobber=True)
    graph = build_graph(X, url := f"server://me:secret@nas{tmp_path}/g")
    assert (graph.to_scipy() != Graph.open(tmp_path / "g").to_scipy()).nnz == 0
    with pytest.raises(StoreError, match=r"me:\*\*\*@nas.* already holds a graph"):
        build_graph(X, url)


def test_a_users_store_in_memory_outlives_its_handles():
    build_graph(X, url := f"memory://{uuid.uuid4().hex}")
    Graph.open(url)
    gc.collect()
    assert Graph.open(url).verify() == []
    Location(url).remove()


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
