"""Stores and checkpoints delete only the files that they wrote."""

import shutil

import pytest
import zarr

from emsl_dist import Graph, StoreError, build_graph
from emsl_dist.graph import stages
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.graph_store import remove_store
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import ZARR_ARRAY, foreign_files, remove_own
from emsl_dist.store.solution import Solution
from tests.test_commit import W, draft
from tests.test_store import X, contents, fail

# Names that are near those of the store's own files.
MINE = [
    "notes.txt",
    "zarr.json.bak",
    "checkpoint.json.old",
    "state-7/0.npz",
    "graph-old/zarr",
    "a.partial",
    "solution-a.json.copy-0",
]


def plant(root):
    """Put a person's files into every folder, and return them."""
    planted = {}
    for folder in [root, *filter(lambda path: path.is_dir(), root.rglob("*"))]:
        for file in (folder / name for name in MINE):
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(b"mine")
            planted[file] = b"mine"
    return planted


def test_a_persons_files_outlast_all_that_happens_to_a_store(tmp_path, monkeypatch):
    root = tmp_path / "g"
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(stages, "write_block", fail)
        build_graph(X[:60], root, n_blocks=2)
    mine = plant(root)
    graph = build_graph(X[:60], root, n_blocks=2)
    draft(graph.store, 1).commit()
    mine |= plant(root / graph.store.data.name)
    draft(graph.store, 2).commit()
    assert graph.append(X[60:65], keep=0).verify() == []
    assert Graph.from_scipy(W, root, overwrite=True).verify() == []
    remove_store(Location.of(root))
    assert contents(root) == mine


def test_a_store_alone_goes_with_its_folder_and_an_array_is_no_store(tmp_path):
    draft(build_graph(X[:60], tmp_path / "g", n_blocks=2).append(X[60:65]).store, 1).commit()
    zarr.create_array(tmp_path / "array", data=X)
    before = contents(tmp_path / "array")
    for name in "g", "array", "missing":
        remove_store(Location.of(tmp_path / name))
    assert contents(tmp_path) == before and not (tmp_path / "g").exists()


def test_links_and_a_persons_empty_folders_stay(tmp_path):
    for name in "ours", "theirs":
        zarr.create_array(tmp_path / name, data=X)
    theirs = contents(tmp_path / "theirs")
    (tmp_path / "ours/c/7").symlink_to(tmp_path / "theirs/c/0")
    (tmp_path / "ours/later").mkdir()
    assert foreign_files(Location.of(tmp_path / "ours"), ZARR_ARRAY) == ["c/7"]
    remove_own(Location.of(tmp_path / "ours"), ZARR_ARRAY)
    assert sorted(path.name for path in (tmp_path / "ours").rglob("*")) == ["7", "c", "later"]
    assert contents(tmp_path / "theirs") == theirs


def save(checkpoint, name=None):
    name = name or checkpoint.new_save()
    checkpoint.write_block(name, 0, {"u": X})
    checkpoint.commit(name, "flow", {})
    return name


def test_a_persons_files_outlast_a_checkpoint(tmp_path):
    save(checkpoint := Checkpoint(Location.of(tmp_path), "job"))
    mine = plant(tmp_path)
    save(checkpoint)
    checkpoint.remove()
    assert contents(tmp_path) == mine


@pytest.mark.parametrize("name", ["saves", "saves/checkpoint.json"])
def test_a_persons_file_in_the_place_of_a_checkpoint_is_refused(tmp_path, name):
    Location.of(tmp_path / name).write_json({"epoch": 3})
    checkpoint = Checkpoint(Location.of(tmp_path / "saves"), "job")
    for action in checkpoint.latest, checkpoint.remove:
        with pytest.raises(StoreError, match="Move it away"):
            action()
    assert Location.of(tmp_path / name).read_json() == {"epoch": 3}


def test_of_two_saves_at_once_the_first_to_commit_stays_whole(tmp_path):
    checkpoint = Checkpoint(Location.of(tmp_path), "job")
    late = checkpoint.new_save()
    first = save(checkpoint)
    save(checkpoint, late)
    assert checkpoint.latest()["save"] == first and checkpoint.read_block(first, 0)
    assert checkpoint.folder.names() == ["checkpoint.json", f"state-{first}"]


def test_a_solution_opens_on_its_own_graph_as_it_grows_and_on_no_other(tmp_path):
    graph, other = (build_graph(X[n : n + 60], tmp_path / str(n), n_blocks=1) for n in (0, 1))
    solution = Solution.create(graph.store, "a", ["x"], False, 60, origin={"labels": "digest"})
    solution.append(X[:60, :1])
    solution.commit()
    origin = {"labels": "digest", "graph": graph.store.manifest["fingerprint"], "n_rows": 60}
    grown = graph.append(X[60:65])
    assert Solution.open(grown.store, "a").origin == origin
    for name in solution.manifest.name, solution.scores.name:
        shutil.move((graph.store.data / name).url, other.store.data.url)
    with pytest.raises(StoreError, match="another graph"):
        Solution.open(other.store, "a")
    draft(grown.store, 1).commit()
    assert Solution.open(graph.store, "a").n_rows == 65
