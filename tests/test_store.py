import json
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from emsl_dist import LGC, Graph, StoreError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.graph import stages
from emsl_dist.store import parts
from emsl_dist.store.graph_store import FORMAT_VERSION
from emsl_dist.store.location import Location
from emsl_dist.store.solution import Solution

X = np.random.default_rng(0).normal(size=(200, 4))
IDS = [f"{row:03}é" for row in range(200)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "g.zarr"
    build_graph(X, path, n_blocks=3, ids=IDS)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "g.zarr")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_plain_zarr_reads_it_with_one_shard_a_block(path):
    root = zarr.open_group(path, mode="r")
    manifest = root.attrs["emsl_dist"]
    rows = root[manifest["data"]]["rows"]
    assert rows.shards == (1, rows.shape[1])
    listed = [rows[b, : block["n_rows"]] for b, block in enumerate(manifest["blocks"])]
    assert sorted(np.concatenate(listed)) == list(range(200))
    assert not list(path.rglob("scratch"))


@pytest.mark.parametrize(("dtype", "row"), [("f4", (3,)), ("u8", ()), ("?", ()), ("i4", (2, 2))])
@pytest.mark.parametrize("length", [1, 64, 100])
def test_zarr_and_the_store_read_each_others_shards(tmp_path, monkeypatch, dtype, row, length):
    monkeypatch.setattr(parts, "_CHUNK_BYTES", 64)
    values = np.random.default_rng(0).integers(0, 3, (length, *row)).astype(dtype)
    values[0], location = 1, Location.of(tmp_path / "a")
    parts.create_parts(location, (2, 100, *row), dtype)
    receipt = parts.write_part(location, 0, values)
    with zarr.config.set({"array.write_empty_chunks": True}):
        array = zarr.open_array(location.url, mode="r+")
        np.testing.assert_array_equal(array[0, :length], values)
        array[1, :length] = values
    np.testing.assert_array_equal(parts.read_part(location, 1, receipt), values, strict=True)


def test_it_can_be_moved_and_keeps_its_ids(path, tmp_path):
    W = Graph.open(path).to_scipy()
    graph = Graph.open(shutil.move(path, tmp_path / "moved [1]"))
    assert graph.ids.tolist() == IDS
    assert (graph.to_scipy() != W).nnz == 0
    assert graph.verify() == []


@pytest.mark.parametrize("rows", [[], [199, 0, 77]])
def test_values_are_read_by_row_from_any_blocks(original, rows):
    store, rows = Graph.open(original).store, np.array(rows, int)
    assert store.read_rows("rows", rows).tolist() == rows.tolist()
    assert store.read_rows("features", rows).shape == (len(rows), 4)


@pytest.mark.parametrize("url", ["memory://parts", "memory:///parts"])
def test_a_part_in_memory_is_found_however_its_url_is_spelt(url):
    location, ids = Location(url) / str(len(url)), np.array(IDS, np.dtypes.StringDType())
    parts.create_parts(location, (1, 200), str)
    assert parts.read_part(location, 0, parts.write_part(location, 0, ids)).tolist() == IDS


def test_it_is_replaced_only_when_asked(path):
    before = contents(path)
    with pytest.raises(StoreError, match="already holds a graph"):
        build_graph(X[:50], path)
    assert contents(path) == before
    build_graph(X[:50], path, overwrite=True)
    assert Graph.open(path).n_samples == 50
    assert len(list(path.iterdir())) == 2


@pytest.mark.parametrize("target", ["folder", "folder/notes.txt", "array.zarr"])
def test_other_files_are_never_replaced(tmp_path, target):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/notes.txt").write_text("mine")
    zarr.create_array(tmp_path / "array.zarr", data=X)
    before = contents(tmp_path)
    with pytest.raises(StoreError, match="not a graph store"):
        build_graph(X, tmp_path / target, overwrite=True)
    assert contents(tmp_path) == before


def fail(*_):
    raise OSError(28, "No space left on device")


def test_a_failed_build_is_invisible_and_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(stages, "write_block", fail)
        build_graph(X, tmp_path / "g")
    with pytest.raises(StoreError, match="unfinished"):
        Graph.open(tmp_path / "g")
    expected = build_graph(X).to_scipy()
    monkeypatch.setattr(stages, "search_block", fail)
    assert (build_graph(X, tmp_path / "g").to_scipy() != expected).nnz == 0


def test_a_failed_replacement_leaves_the_old_graph(path, monkeypatch):
    monkeypatch.setattr(stages, "write_block", fail)
    with pytest.raises(OSError, match="No space"):
        build_graph(X[:50], path, overwrite=True)
    assert Graph.open(path).n_samples == 200
    assert Graph.open(path).verify() == []


@pytest.mark.parametrize("harm", ["delete", "flip", "truncate", "swap"])
def test_damage_is_named_and_never_read_as_zeros(path, harm, capsys):
    (shard,) = path.glob("*/weights/c/1/0")
    content = shard.read_bytes()
    if harm == "delete":
        shard.unlink()
    else:
        flipped = content[:9] + bytes([content[9] ^ 1]) + content[10:]
        other = (shard.parents[1] / "0/0").read_bytes()
        shard.write_bytes({"flip": flipped, "truncate": content[:-30], "swap": other}[harm])
    with pytest.raises(StoreError, match="weights/c/1"):
        LGC().fit(Graph.open(path), np.arange(200) % 3 - 1)
    assert main(["info", str(path), "--verify"]) == 2
    assert "weights/c/1" in capsys.readouterr().err


def test_each_rows_candidates_are_its_nearest_rows_with_their_distances_and_blocks():
    store = build_graph(X, metric="euclidean", n_blocks=3).store
    rows = [store.read("rows", block) for block in range(3)]
    block_of = np.repeat(range(3), list(map(len, rows)))[np.argsort(np.concatenate(rows))]
    squares = (((X[:, None] - X) * store.read_model()["scale"]) ** 2).sum(axis=2)
    for block in range(3):
        found = store.read_candidates(block)
        np.testing.assert_array_equal(found.rows, squares[rows[block]].argsort()[:, 1:31])
        np.testing.assert_allclose(found.distances, np.sort(squares[rows[block]])[:, 1:31], 1e-4)
        np.testing.assert_array_equal(found.blocks, block_of[found.rows])
        gaps = store.read("features", block)[:, None] - store.read_model()["centres"]
        np.testing.assert_array_equal(store.read("cells", block), (gaps**2).sum(axis=2).argmin(1))


@pytest.mark.parametrize("top", [None, 2, 9])
def test_a_solution_keeps_its_best_scores_and_its_model(path, top):
    store = Graph.open(path).store
    scores = np.random.default_rng(0).random((200, 5), np.float32)
    model = {"coef": X[:3], "bias": np.float32(2), "none": np.zeros((0, 3)), "zeros": np.zeros(4)}
    per_row = {"novelty": scores[:, 0], "label": (scores > 0.5).astype(np.int8)}
    solution = Solution.create(store, "a", list("vwxyz"), False, 64, top, per_row=per_row)
    for part in (slice(start, start + 64) for start in range(0, 200, 64)):
        solution.append(scores[part], None, {key: values[part] for key, values in per_row.items()})
    solution.model = model
    solution.commit()

    solution, rows = Solution.open(store, "a"), np.array([199, 3, 64, 3])
    kept = np.where(scores >= np.sort(scores)[:, [-2 if top == 2 else 0]], scores, 0)
    np.testing.assert_array_equal(solution.take(rows), kept[rows])
    assert solution.n_rows == 200 and solution.model.keys() == model.keys()
    for name, values in per_row.items():
        np.testing.assert_array_equal(solution.take_per_row(name, rows), values[rows], strict=True)
    for name, values in model.items():
        np.testing.assert_array_equal(solution.model[name], values, strict=True)
    assert Graph.open(path).verify() == []
    if top == 2:
        np.testing.assert_array_equal(solution.take_top(rows)[0], (-scores[rows]).argsort()[:, :2])
        next(path.glob("*/scores-*/classes/c/1/0/0")).unlink()
        assert "classes/c/1" in Graph.open(path).verify()[0]


def test_a_newer_format_is_refused(path):
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["emsl_dist"] = {"format": FORMAT_VERSION + 1}
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(StoreError, match="Upgrade emsl_dist"):
        Graph.open(path)


def test_opening_a_typo_creates_nothing(tmp_path):
    with pytest.raises(StoreError, match="does not exist"):
        Graph.open(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_a_graph_in_memory_outlives_its_original_through_pickle():
    graph = build_graph(X, ids=IDS)
    W, saved, root = graph.to_scipy(), pickle.dumps(graph), graph.store.root
    del graph
    assert not root.exists()
    twin = pickle.loads(saved)
    assert (twin.to_scipy() != W).nnz == 0 and twin.ids.tolist() == IDS


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_store_of_every_format_opens_whole(version, tmp_path):
    """The archive is a store as that format's first release wrote it. Never write it again."""
    with zipfile.ZipFile(Path(__file__).parent / f"fixtures/format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    store, features = tmp_path / "graph.zarr", tmp_path / "features.csv"
    graph, table = Graph.open(store), pd.read_csv(features, index_col="id")
    assert graph.verify() == []
    assert graph.ids.tolist() == table.index.tolist()
    np.testing.assert_allclose(graph.to_scipy().toarray(), np.load(tmp_path / "weights.npy"))

    assert main(["predict", str(store), str(features), "-o", str(tmp_path / "new.csv")]) == 0
    assert (
        main(["propagate", str(store), str(tmp_path / "labels.csv"), "-o", str(tmp_path / "p.csv")])
        == 0
    )
    for name in ("new.csv", "p.csv"):
        predicted = pd.read_csv(tmp_path / name)
        assert (predicted["label"] == predicted["id"].str[:3]).all()


def test_a_commit_removes_the_shards_that_killed_workers_left_half_written(tmp_path, monkeypatch):
    def write_after_a_kill(location, part, values):
        draft = Path(location.url, "c", str(part), f"0.{'a' * 32}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        drafts.append(draft)
        return parts.write_part(location, part, values)

    drafts, store = [], tmp_path / "g.zarr"
    for module in "writer", "solution":
        monkeypatch.setattr(f"emsl_dist.store.{module}.write_part", write_after_a_kill)
    build_graph(X, store)
    n_of_graph = len(drafts)
    (labels := tmp_path / "labels.csv").write_text("id,label\n0,a\n1,b\n")
    assert main(["propagate", str(store), str(labels), "-o", str(tmp_path / "p.csv")]) == 0
    assert 0 < n_of_graph < len(drafts) and not any(draft.exists() for draft in drafts)
    assert Graph.open(store).verify() == []
