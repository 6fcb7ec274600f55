import pickle
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

from emsl_dist import LGC, Graph, InputError, StoreError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.graph import append, append_stages
from emsl_dist.store import graph_store, writer
from emsl_dist.store.commit import ConflictError
from emsl_dist.store.graph_store import Adjacency
from tests.oracles import knn_weights
from tests.test_graph import assert_sound, noise, recall
from tests.test_store import contents, fail

X = noise(300, 4)
IDS = [f"r{row}" for row in range(300)]


def begun(path=None, n_rows=200, **options):
    return build_graph(X[:n_rows], path, **{"metric": "euclidean", "n_blocks": 2} | options)


def assert_brute_force(graph, X, k=10):
    np.testing.assert_allclose(graph.to_scipy().toarray(), knn_weights(X, k), atol=1e-4)


@pytest.mark.parametrize(("stops", "k", "n_blocks"), [((80, 81, 300), 10, 3), ((20, 45), 3, 1)])
def test_appends_give_the_brute_force_graph_and_lists(stops, k, n_blocks):
    graph = begun(None, stops[0], n_neighbors=k, n_blocks=n_blocks)
    for stop in stops[1:]:
        graph = graph.append(X[len(graph) : stop])
        assert_brute_force(graph, X[:stop], k)
    nearest = ((X[:stop, None] - X[:stop]) ** 2).sum(axis=2).argsort()[:, 1:31]
    for block in range(n_blocks):
        rows, found = graph.store.read("rows", block), graph.store.read_candidates(block)
        np.testing.assert_array_equal(found.rows, nearest[rows])
        np.testing.assert_array_equal(found.blocks == block, np.isin(found.rows, rows))
    assert_brute_force(pickle.loads(pickle.dumps(graph)), X[:stop], k)


@pytest.mark.parametrize("n_built", [19_000, 21_000])
def test_a_graph_searched_by_cells_keeps_its_recall_as_it_grows_on_workers(
    tmp_path, client, n_built
):
    X = noise(30_000, 10)
    graph = build_graph(X[:n_built], tmp_path / "g", metric="euclidean", n_blocks=3)
    graph = graph.append(X[n_built:25_000]).append(X[25_000:])
    assert 0.98 < recall(graph, X) < 1
    assert (graph.recall is None) == (n_built == 19_000)
    assert_sound(graph.to_scipy())


def test_only_touched_blocks_are_written_and_only_unnamed_files_deleted(tmp_path):
    def count(array):
        return len(list(tmp_path.glob(f"g/*/{array}/c/*")))

    line = np.column_stack([np.linspace(0, 100, 1000), noise(1000) / 100])
    first = build_graph(line, tmp_path / "g", metric="euclidean", n_blocks=4)
    W, before, graphs = first.to_scipy(), contents(Path(first.store.data.url)), [first]
    more = line[:3] + 0.04
    for row in more[:2]:
        graphs.append(graphs[-1].append(row[None]))
    assert sum(a != b for a, b in zip(first.store.blocks, graphs[2].store.blocks, strict=True)) == 1
    assert contents(Path(first.store.data.url)) == before and (first.to_scipy() != W).nnz == 0

    last = graphs[-1].append(more[2:])
    assert_brute_force(last, np.vstack([line, more]))
    assert graphs[1].verify() == last.verify() == []
    assert (count("weights"), count("patches")) == (4, 3)
    # So many rows outgrow the patch, and their block is written anew.
    assert last.append(line[:150] + 0.02, keep=0).verify() == []
    assert (count("weights"), count("patches")) == (4, 0)
    for old in first, last:
        with pytest.raises(StoreError, match="no longer kept"):
            old.to_scipy()


def by_row(store, name):
    rows, values = (
        np.concatenate([store.read(array, block) for block in range(len(store.blocks))])
        for array in ("rows", name)
    )
    return values[np.argsort(rows)]


def test_patched_blocks_hold_what_rewritten_ones_do(monkeypatch):
    batches = X[200:203], X[[7, 7, 201]], X[203:260], X[260:]
    graphs = []
    for share in 0, 100:
        monkeypatch.setattr(append, "_MOST_PATCH_SHARE", share)
        graphs.append(reduce(Graph.append, batches, begun(n_blocks=3)))
    rewritten, patched = (graph.store for graph in graphs)
    assert all(b.patch for b in patched.blocks) and not any(b.patch for b in rewritten.blocks)
    W = graphs[0].to_scipy()
    assert (graphs[1].to_scipy() != W).nnz == 0
    for name in set(rewritten.blocks[0].receipts) - {"copies", *Adjacency._fields}:
        np.testing.assert_array_equal(by_row(patched, name), by_row(rewritten, name), strict=True)
    np.testing.assert_array_equal(patched.read_copies(), rewritten.read_copies())
    assert graphs[1].n_edges == W.nnz // 2 and graphs[1].n_copies == 3
    assert sum(block.n_followers for block in patched.blocks) == 3
    assert patched.mean_degree == pytest.approx(W.sum() / W.shape[0])
    y = np.where(np.arange(W.shape[0]) < 20, np.arange(W.shape[0]) % 2, -1)
    fits = (LGC().fit(graph, y).label_distributions_ for graph in graphs)
    np.testing.assert_allclose(*fits, atol=1e-3)


def test_a_damaged_patch_is_named(tmp_path):
    graph = begun(tmp_path / "g", 299, n_blocks=1).append(X[299:])
    (patch,) = tmp_path.glob("g/*/patches/c/0/0")
    patch.write_bytes(patch.read_bytes()[:700] + b"harm" + patch.read_bytes()[704:])
    assert "patches/c/0" in graph.verify()[0]
    with pytest.raises(StoreError, match="patches/c/0"):
        graph.to_scipy()


def test_new_copies_join_the_sets_of_old_and_new_rows():
    more = np.vstack([X[[7] * 15], X[200:210], X[[203] * 15]])
    graph = begun().append(more).append(X[[7, 203]])
    rows, originals = graph.store.read_copies()
    assert rows.tolist() == [*range(200, 215), *range(225, 242)]
    assert originals.tolist() == [7] * 15 + [218] * 15 + [7, 218]
    W, distinct = graph.to_scipy(), np.r_[:200, 215:225]
    assert_sound(W)
    np.testing.assert_allclose(
        W[distinct][:, distinct].toarray(), knn_weights(X[:210], 10), atol=1e-4
    )


def test_new_copies_take_no_place_in_the_lists_of_other_blocks():
    graph = begun(n_blocks=4).append(np.vstack([X[200:], X[200:203].repeat(35, axis=0)]))
    nearest = ((X[:, None] - X) ** 2).sum(axis=2).argsort()[:, 1:31]
    np.testing.assert_array_equal(by_row(graph.store, "candidate_rows")[:300], nearest)
    assert_sound(graph.to_scipy())


@pytest.mark.parametrize("old_ids", [IDS[:128], IDS[:150], None])
def test_ids_run_on_across_their_parts(old_ids, monkeypatch):
    for module in graph_store, writer:
        monkeypatch.setattr(module, "IDS_PER_PART", 64)
    n_old = len(old_ids or range(150))
    graph = begun(None, n_old, ids=old_ids, n_blocks=1).append(X[n_old:], IDS[n_old:], keep=0)
    assert graph.ids.tolist() == (old_ids or list(map(str, range(150)))) + IDS[n_old:]


def test_the_command_adds_a_table_and_the_kept_solution_still_predicts(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    truth = np.arange(300) % 2
    table = pd.DataFrame(X + 6 * truth[:, None], pd.Index(IDS, name="id"), list("abcd"))
    table[:200].to_csv("old.csv")
    table[200:][list("dacb")].to_csv("new.csv")
    Path("labels.csv").write_text("id,label\nr0,0\nr1,1\nr2,0\nr3,1\n")
    run = "run old.csv labels.csv -o p.csv --store g --metric euclidean --method lgc"
    for command in (run, "add g new.csv", "predict g new.csv -o q.csv", "info g --verify"):
        assert main(command.split()) == 0
    assert "100 samples since the build" in capsys.readouterr().out
    assert Graph.open("g").ids.tolist() == IDS
    assert_brute_force(Graph.open("g"), table.to_numpy())
    assert pd.read_csv("q.csv")["label"].tolist() == truth[200:].tolist()
    assert main(["add", "g", "new.csv"]) == 2
    assert "100 of the 100 ids" in capsys.readouterr().err


def test_what_does_not_fit_is_refused_and_nothing_is_written(tmp_path):
    def embedded(name, rows, model):
        return zarr.create_array(tmp_path / name, data=rows, attributes={"model": model})

    graph = build_graph(embedded("old", X[:200], "one"), tmp_path / "g", ids=IDS[:200], n_blocks=1)
    before = contents(tmp_path / "g")
    for rows, ids, message in [
        (X[200:], IDS[199:299], "1 of the 100 ids of X, such as 'r199'"),
        (X[200:], None, "have none"),
        (X[200:, :3], IDS[200:], "3 features"),
        (X[200:] * [1, 1, np.nan, 1], IDS[200:], "column 2 .* NaN"),
        (embedded("new", X[200:], "two"), IDS[200:], "another model.*'two'"),
        (np.zeros((50_000, 4)), None, "can grow to 50,000"),
    ]:
        with pytest.raises(InputError, match=message):
            graph.append(rows, ids)
    assert contents(tmp_path / "g") == before
    assert len(graph.append(embedded("same", X[200:], "one"), IDS[200:])) == 300


def test_format_1_is_told_how_to_migrate(tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "fixtures/format-1.zip") as archive:
        archive.extractall(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(StoreError, match=r"To migrate, .*emsl graph"):
        Graph.open(tmp_path / "graph.zarr").append(tmp_path / "features.csv")
    assert contents(tmp_path) == before


def test_a_failed_append_is_invisible_resumes_and_is_not_made_twice(tmp_path, monkeypatch):
    graph = begun(tmp_path / "g")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(append_stages, "patch_block", fail)
        graph.append(X[200:])
    assert_brute_force(Graph.open(tmp_path / "g"), X[:200])
    monkeypatch.setattr(append_stages, "search_block", fail)
    grown = graph.append(X[200:])
    assert_brute_force(grown, X)
    assert not list(tmp_path.rglob("scratch"))
    with pytest.raises(InputError, match="added to this graph already"):
        grown.append(X[200:])
    with pytest.raises(ConflictError, match="changed since it was opened"):
        graph.append(X[200:210])


def test_of_two_appends_at_once_one_fails_and_the_store_is_whole(tmp_path, monkeypatch):
    graph, barrier = begun(tmp_path / "g"), threading.Barrier(2)
    switch = writer.StoreWriter._switch
    monkeypatch.setattr(
        writer.StoreWriter, "_switch", lambda *args: (barrier.wait(60), switch(*args))[1]
    )
    with ThreadPoolExecutor(2) as pool:
        tries = [pool.submit(graph.append, X[200:stop]) for stop in (250, 300)]
    assert {type(one.exception()) for one in tries} == {ConflictError, type(None)}
    grown = Graph.open(tmp_path / "g")
    assert_brute_force(grown, X[: 300 if tries[0].exception() else 250])
    assert len(list((tmp_path / "g").iterdir())) == 3


@pytest.mark.filterwarnings("error")
def test_drift_is_reported_only_when_there_is_some(digits):
    X, truth, _ = digits
    usual, unseen = X[truth < 5], X[truth >= 5]
    usual = usual[np.random.default_rng(0).permutation(len(usual))]
    graph = build_graph(usual[:600], n_blocks=1).append(usual[600:])
    with pytest.warns(UserWarning, match=r"drifted.*rebuild is better"):
        assert len(graph.append(unseen[:200])) == len(usual) + 200


def test_rows_that_differ_only_where_the_reduction_is_blind_are_refused():
    def two_classes(column, seed):
        rows = noise(200, 400, seed=seed)
        rows[::2, column] += 12
        return rows

    graph = build_graph(two_classes(0, 1), metric="euclidean", n_components=10, n_blocks=1)
    with pytest.raises(InputError, match=r"cannot tell them apart.*Build a new graph"):
        graph.append(two_classes(1, 2))
    assert len(graph.append(two_classes(0, 3))) == 400
