"""Who may commit and what may be deleted, on a local disk and on moto's imitation of S3."""

import gc
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import s3fs
import zarr
from botocore.exceptions import ClientError
from fsspec.implementations.memory import MemoryFileSystem

from emsl_dist import Graph, StoreError, build_graph
from emsl_dist.graph import stages
from emsl_dist.store import graph_store
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.commit import ConflictError, Pointer
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import remove_own
from emsl_dist.store.solution import Solution
from emsl_dist.store.writer import StoreWriter
from tests.test_store import X, fail

W = np.ones((4, 4))


@pytest.fixture
def s3(s3, monkeypatch):
    """The files of the imitated S3, which every s3:// URL then names."""
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.options)
    return s3.files


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path / "g")
    request.getfixturevalue("s3")
    return Location(f"s3://data/{uuid.uuid4().hex}")


def draft(store, value):
    solution = Solution.create(store, "a", ["x"], False, store.n_rows)
    solution.append(np.full((store.n_rows, 1), value))
    return solution


def test_of_two_builds_at_once_one_fails_and_the_store_is_whole(root, monkeypatch):
    barrier, advance = threading.Barrier(2), Pointer.advance
    monkeypatch.setattr(Pointer, "advance", lambda *args: (barrier.wait(60), advance(*args)))
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(Graph.from_scipy, np.ones((n, n)), root.url, 1) for n in (4, 5)]
    assert {type(one.exception()) for one in tries} == {ConflictError, type(None)}
    graph = Graph.open(root.url)
    assert len(graph) == (5 if tries[0].exception() else 4) and graph.verify() == []
    assert root.names() == [graph.store.data.name, "zarr.json"]


def test_s3_itself_refuses_a_commit_that_comes_just_after_another(s3, monkeypatch):
    file = Location("s3://data/pointer")
    file.write(b"old")
    pointer, check = Pointer.read(file), Pointer.check
    monkeypatch.setattr(Pointer, "check", lambda self: (check(self), file.write(b"rival")))
    with pytest.raises(ConflictError):
        pointer.advance(b"late", 1)
    assert file.read() == b"rival"


def refusal(status, code):
    """The error that s3fs raises for this answer."""
    reply = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
    return s3fs.errors.translate_boto_error(ClientError(reply, "PutObject"))


@pytest.mark.parametrize("server", ["Ceph", "busy", "no conditions"])
def test_every_kind_of_s3_takes_a_second_commit(s3, monkeypatch, server):
    def put(path, content, **condition):
        tries.append(condition)
        if server == "Ceph" and '"' in condition["IfMatch"]:
            raise refusal(412, "PreconditionFailed")
        if server == "busy" and len(tries) < 3:
            raise refusal(409, "ConditionalRequestConflict")
        if server == "no conditions" and condition:
            raise refusal(501, "NotImplemented")
        pipe_file(path, content)

    file = Location("s3://data/pointer")
    file.write(b"old")
    tries, pipe_file = [], file.filesystem.pipe_file
    monkeypatch.setattr(file.filesystem, "pipe_file", put)
    Pointer.read(file).advance(b"new", 1)
    assert file.read() == b"new"
    assert all(tries) == (server != "no conditions")


@pytest.mark.parametrize("work", ["append", "solution", "checkpoint"])
def test_a_commit_whose_reply_is_lost_succeeds_though_another_follows(s3, monkeypatch, work):
    def lose_reply(pointer, content):
        replace(pointer, content)
        if "scratch" not in pointer.file.url and rivals:
            rivals.pop()()
            replace(pointer, content)  # as botocore sends the request again

    def save():
        checkpoint.write_block(name := checkpoint.new_save(), 0, {"u": X})
        checkpoint.commit(name, "flow", {})

    root, replace = Location(f"s3://data/lost-{work}"), Pointer._replace_conditionally
    checkpoint, rivals = Checkpoint(root, "job"), []
    monkeypatch.setattr(Pointer, "_replace_conditionally", lose_reply)
    if work == "append":
        graph = build_graph(X[:30], root.url, n_blocks=1)
        rivals.append(lambda: Graph.open(root.url).append(X[35:37]))
        assert graph.append(X[30:35]).verify() == []
        assert len(Graph.open(root.url)) == 37 and Graph.open(root.url).verify() == []
    elif work == "solution":
        store = Graph.from_scipy(W, root.url, 1).store
        rivals.append(lambda: draft(store, 2).commit())
        draft(store, 1).commit()
        assert Solution.open(store, "a").take(np.array([3])) == 2
    else:
        rivals.append(save)
        save()
        latest = checkpoint.latest()
        assert latest["generation"] == 2 and checkpoint.read_block(latest["save"], 0)
    assert not rivals


def test_a_build_that_is_overtaken_says_so_and_leaves_nothing(tmp_path, monkeypatch):
    weigh = stages.weigh_block
    monkeypatch.setattr(
        stages, "weigh_block", lambda *args: (Graph.from_scipy(W, tmp_path), weigh(*args))[1]
    )
    with pytest.raises(ConflictError, match="Another process"):
        build_graph(X, tmp_path, n_blocks=1)
    assert len(Graph.open(tmp_path)) == 4 and len(list(tmp_path.iterdir())) == 2


def test_an_interrupt_just_after_the_commit_loses_nothing(tmp_path, monkeypatch):
    def interrupted(self, *args):
        advance(self, *args)
        raise KeyboardInterrupt

    advance = Pointer.advance
    monkeypatch.setattr(Pointer, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Graph.from_scipy(W, tmp_path)
    store = Graph.open(tmp_path).store
    solution = draft(store, 1)
    with pytest.raises(KeyboardInterrupt):
        solution.commit()
    solution.abandon()
    assert Graph(store).verify() == [] and Solution.open(store, "a").n_rows == 4


def test_a_commit_removes_what_killed_writers_left_but_not_later_work(root):
    store = Graph.from_scipy(W, root.url, 1).store
    for name in ("graph-0123456789abcdef-0/scratch/x.npz", "zarr.json.lock-0"):
        (root / name).write(b"")
    writer = StoreWriter(root.url, "f" * 16, overwrite=True)
    writer.begin()
    store.tidy()
    assert set(root.names()) == {store.data.name, writer.folder, "zarr.json"}

    (store.data / f"scores-{'0' * 32}/zarr.json").write(b"")
    draft(store, 0)  # as if killed
    late, first = draft(store, 1), draft(store, 2)
    first.commit()
    with pytest.raises(ConflictError):
        late.commit()
    assert Solution.open(store, "a").take(np.array([3])) == 2
    kept = [name for name in store.data.names() if name.startswith(("scores", "solution"))]
    assert kept == [first.scores.name, "solution-a.json"]


def test_a_solution_of_a_replaced_graph_is_refused(tmp_path):
    solution = draft(Graph.from_scipy(W, tmp_path).store, 1)
    Graph.from_scipy(W, tmp_path, overwrite=True)
    with pytest.raises(ConflictError, match="replaced"):
        solution.commit()


def test_a_build_is_not_resumed_on_values_that_have_changed(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path / "x.zarr", data=X)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(stages, "write_block", fail)
        build_graph(array, tmp_path / "g", n_blocks=1)
    array[:] = X[::-1]
    W = build_graph(array, tmp_path / "g", n_blocks=1).to_scipy()
    assert (build_graph(X[::-1], n_blocks=1).to_scipy() != W).nnz == 0
    assert not list(tmp_path.rglob("scratch"))


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_no_character_of_an_s3_path_is_a_wildcard(s3, name):
    for folder in (name, "run1", f"{name}2"):
        s3.pipe_file(f"data/glob/{folder}/deep/x", b"x")
    remove_own(Location(f"s3://data/glob/{name}"), ["deep/x"])
    left = s3.find("data/glob")
    assert f"data/glob/{name}/deep/x" not in left
    assert {"data/glob/run1/deep/x", f"data/glob/{name}2/deep/x"} <= set(left)


def test_an_s3_folder_made_in_the_console_takes_a_graph_and_more_rows(s3):
    s3.call_s3("put_object", Bucket="data", Key="made [1]?/", Body=b"")
    root = Location("s3://data/made [1]?")
    graph = build_graph(X[:60], root.url, n_blocks=1).append(X[60:70], keep=0)
    assert len(Graph.open(root.url)) == 70 and graph.verify() == []
    graph_store.remove_store(root)
    left = s3.call_s3("list_objects_v2", Bucket="data", Prefix="made")["Contents"]
    assert [entry["Key"] for entry in left] == ["made [1]?/"]


class Server(MemoryFileSystem):
    """Like SFTP, it takes its host and login from the URL."""

    protocol = "server"

    def __init__(self, host, username, password, **options):
        super().__init__(**options)
        assert (host, username, password) == ("box", "ann", "secret")

    @staticmethod
    def _get_kwargs_from_urls(url):
        options = fsspec.utils.infer_storage_options(url)
        return {key: options[key] for key in ("host", "username", "password")}

    @classmethod
    def _strip_protocol(cls, path):
        return fsspec.utils.infer_storage_options(path)["path"].rstrip("/")


def test_a_url_may_name_a_host_and_a_login_which_messages_hide():
    fsspec.register_implementation("server", Server, clobber=True)
    url = "server://ann:secret@box/graphs/g"
    Graph.from_scipy(W, url)
    assert Graph.open(url).n_edges == 6
    with pytest.raises(StoreError, match=r"ann:\*\*\*@box/graphs/g already holds"):
        Graph.from_scipy(W, url)
    graph_store.remove_store(Location(url))
    assert not Location(url).exists()


def test_a_store_in_memory_that_the_user_named_outlives_its_handles():
    Graph.from_scipy(W, "memory://mine")
    Graph.open("memory://mine")
    gc.collect()
    assert Graph.open("memory://mine").n_edges == 6
    graph_store.remove_store(Location("memory://mine"))
