import threading
import time

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from emsl_dist import ClusterError, StoreError, build_graph
from emsl_dist.graph import build, chunk_stages, descent, pipeline, search, stages
from emsl_dist.graph import recall as recalls
from emsl_dist.graph.cells import Cells
from emsl_dist.graph.search import ByCell, Search, nearest
from emsl_dist.kernels.bounds import tilings
from emsl_dist.kernels.nearest import positions_in
from emsl_dist.store.location import Location
from emsl_dist.store.ownership import remove_own
from emsl_dist.store.shuffle import Inbox, inboxes, send
from tests.test_graph import assert_sound, noise, recall

PLAIN = {"metric": "euclidean", "n_components": None}


def listed_recall(graph, X):
    """The share of 1,000 rows' 10 nearest that head their own lists."""
    lists = np.empty((len(X), 10), int)
    for block in range(graph.n_blocks):
        lists[graph.store.read("rows", block)] = graph.store.read_candidates(block).rows[:, :10]
    true = np.argpartition(cdist(X[:1000], X), 10)[:, :11]
    return (lists[:1000, :, None] == true[:, None]).any(axis=2).mean()


@pytest.mark.parametrize("way", tilings(), ids=lambda way: f"{way.term.__name__}-{way.width}")
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 1200), st.integers(1, 40), st.integers(1, 70), st.sampled_from([0, 2**20]))
def test_a_search_by_cells_equals_brute_force_with_ties_and_far_points(way, n, n_axes, k, offset):
    rng = np.random.default_rng(n)
    points = rng.integers(4, size=(n, n_axes)) + offset * rng.integers(2, size=(n, 1))
    cells, keys, asking = (
        rng.integers(-1, 3, n),
        rng.permutation(n) << 32 | 7,
        rng.integers(n, size=19),
    )
    probes = np.where(rng.random((19, 3)) < 0.7, [0, 1, 2], -1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "tilings", lambda: [way])
        searching = Search(points[asking], k, keys[asking])
    searching.offer_by_cell(points, keys, ByCell.of(cells, 3), ByCell.of(probes, 3))
    for query, probed, *found in zip(asking, probes, *searching.found(), strict=True):
        met = np.isin(cells, probed) & (cells >= 0) & (np.arange(n) != query)
        squares = ((points[met] - points[query]) ** 2).sum(axis=1)
        best = np.lexsort([keys[met], squares])[:k]
        near = squares[best] < 2**24  # beyond which float32 breaks ties otherwise
        np.testing.assert_allclose(found[0][: len(best)], squares[best], 1e-6)
        np.testing.assert_array_equal(found[1][: len(best)][near], keys[met][best][near])
        assert np.isinf(found[0][len(best) :]).all() and (found[1][len(best) :] == -1).all()


@pytest.mark.parametrize("way", tilings(), ids=lambda way: f"{way.term.__name__}-{way.width}")
@pytest.mark.parametrize("n_axes", [2, 50, 3000])
@pytest.mark.parametrize("kind", ["signs", "heavy tails", "many scales", "one wild row"])
def test_rounding_never_hides_a_neighbour(way, n_axes, kind, monkeypatch):
    rng, shape = np.random.default_rng(n_axes), (700, n_axes)
    noisy = rng.normal(size=shape)
    points = {
        "signs": rng.choice([-1, 1], (700, 1)) + 1e-3 * noisy,  # the largest sums of products
        "heavy tails": rng.standard_cauchy(shape),
        "many scales": noisy * 10.0 ** rng.uniform(-9, 9, (700, 1)),
        "one wild row": noisy + 1e12 * (np.arange(700) == 0)[:, None],
    }[kind].astype(np.float32)
    monkeypatch.setattr(search, "tilings", lambda: [way])
    found, squares = nearest(points[:60], points, 12), cdist(points[:60], points, "sqeuclidean")
    np.testing.assert_allclose(found.distances, np.sort(squares)[:, :12], 1e-5)
    np.testing.assert_allclose(found.distances, np.take_along_axis(squares, found.keys, 1), 1e-5)

    # Nor does rounding the queries once, about their mean, however far off that lies.
    monkeypatch.setattr(search, "_MOST_SPREAD", np.inf)
    once, keys = search.Search(points[:60], 12), search.position_keys(700)
    once.offer(points[:50], keys[:50])
    once.prepare_for_many_cells()
    once.offer(points[50:], keys[50:])
    assert len(once._ready.words) == 60
    np.testing.assert_array_equal(once.found_ids(), found)


@pytest.mark.parametrize("n_cells", [30, 700])
def test_guessed_limits_do_not_change_the_nearest_cells(n_cells):
    rng = np.random.default_rng(0)
    centres = (rng.normal(size=(600, 6)) * rng.lognormal(size=(600, 1))).astype(np.float32)
    points = np.vstack([centres, rng.standard_cauchy((2500, 6)).astype(np.float32)])
    found = Cells(centres, np.full(6, 100)).nearest(points, n_cells)
    true = np.sort(cdist(points, centres, "sqeuclidean"))[:, :n_cells]
    np.testing.assert_allclose(found.distances[:, :600], true, 1e-5)
    assert (found.keys[:, 600:] == -1).all()


@pytest.mark.parametrize("n", [0, 1, 5000])
def test_rows_are_looked_up(n):
    rows = np.random.default_rng(0).choice(2**31 - 1, n + 9, replace=False)
    np.testing.assert_array_equal(positions_in(rows[9:], rows), [-1] * 9 + list(range(n)))


def test_two_levels_of_cells_give_one_graph_in_any_blocks_and_record_its_recall(monkeypatch):
    monkeypatch.setattr(build, "MOST_UNGROUPED_CELLS", 16)
    monkeypatch.setattr(build, "CELLS_PER_GROUP", 6)
    X = noise(30_000, 10)
    few, many = (build_graph(X, n_blocks=n, **PLAIN) for n in (1, 5))
    assert len(many.store.read_model()["group_sizes"]) == 35
    assert 0.98 <= many.recall < 1 and abs(listed_recall(many, X) - many.recall) < 0.005
    assert (few.to_scipy() != many.to_scipy()).nnz == 0
    assert many.n_halo < 2.5 * len(X)  # a random cut gives nearly 4
    assert f"{many.recall:.3f}" in many.summary()["recall"]


@pytest.mark.parametrize(("n_axes", "is_exact"), [(14, False), (40, True)])
def test_harder_data_is_searched_further_until_the_recall_is_met(n_axes, is_exact):
    X = noise(40_000, n_axes)
    graph = build_graph(X, **PLAIN)
    record = graph.store.manifest["settings"]
    assert record["search"] == "exact" if is_exact else record["n_probes"] > 32
    assert listed_recall(graph, X) >= 0.98


def test_a_recall_beyond_the_most_probes_is_reported(monkeypatch):
    monkeypatch.setattr(recalls, "_PROBES", (4, 8))
    X = noise(21_000, 20)
    with pytest.warns(UserWarning, match="short of 98%.*--knn exact"):
        graph = build_graph(X, **PLAIN)
    assert graph.recall < 0.9 and abs(listed_recall(graph, X) - graph.recall) < 0.03


def test_nndescent_finds_the_neighbours_and_leaves_this_process_free(digits):
    def beat():
        while not done.wait(0.01):
            beats.append(time.monotonic())

    X = digits[0] + 1e-3 * noise(*digits[0].shape)
    build_graph(X[:100], **PLAIN)  # which loads the kernels
    done, beats = threading.Event(), [time.monotonic()]
    threading.Thread(target=beat).start()
    try:
        graph = build_graph(X, knn="nndescent", n_blocks=2, **PLAIN)
    finally:
        done.set()
    assert graph.store.manifest["settings"]["search"] == "nndescent"
    assert recall(graph, X) > 0.98 and np.diff(beats).max() < 5
    assert_sound(graph.to_scipy())

    descent._helper().kill()
    with pytest.raises(ClusterError, match="pynndescent's process ended"):
        build_graph(X, knn="nndescent", **PLAIN)


def test_a_descent_that_falls_short_is_followed_by_a_search_by_cells(monkeypatch):
    def poor(points, k, seed):
        return np.tile(np.arange(k), (len(points), 1))

    monkeypatch.setattr(build.block_search, "descend", poor)
    X = noise(1000, 4)
    graph = build_graph(X, knn="nndescent", n_blocks=2, **PLAIN)
    assert graph.recall == listed_recall(graph, X) == 1


@pytest.mark.parametrize("root", ["{}", "memory://{}"])
def test_a_shuffle_delivers_in_order_and_notices_damage(root, tmp_path):
    folder, rng = Location.of(root.format(tmp_path)), np.random.default_rng(0)
    records, receivers = (
        rng.integers(2**31, size=(3, 50), dtype="i4"),
        rng.integers(4, size=(3, 50)),
    )
    sent = np.stack([send(folder, s, records[s], receivers[s], 5) for s in range(3)])
    for receiver, inbox in enumerate(inboxes(folder, sent)):
        np.testing.assert_array_equal(inbox.read(records.dtype), records[receivers == receiver])
    whole, file = Inbox(folder, sent[1]), folder / "1"
    content = file.read()
    assert whole.read(records.dtype).tobytes() == content
    for harmed in (content[:-4], bytes([content[0] ^ 1]) + content[1:], None):
        file.remove() if harmed is None else file.write(harmed)
        with pytest.raises(StoreError, match="missing or damaged"):
            whole.read(records.dtype)
    remove_own(folder, [r"\d+"])


def test_a_build_resumes_on_other_workers_with_the_chunks_that_it_began_with(tmp_path, monkeypatch):
    def build(threads, store):
        with dask.config.set(num_workers=threads):
            return build_graph(da.from_array(X, (100, 3), name="X"), store, **PLAIN)

    X, senders = noise(4000, 3), []
    monkeypatch.setattr(pipeline, "_LEAST_PIECE_ROWS", 100)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            chunk_stages, "route_pieces", lambda pieces, *_: senders.append(pieces) or 1 / 0
        )
        build(4, tmp_path / "g")
    assert senders[0] == range(1)  # of a piece for each block
    monkeypatch.setattr(chunk_stages, "reduce_chunk", None)
    resumed = build(3, tmp_path / "g")
    assert resumed.n_blocks == 4 and listed_recall(resumed, X) == 1


def test_large_chunks_are_cut_for_the_later_stages_and_give_the_same_graph(tmp_path, monkeypatch):
    X, assigned, assign = noise(4000, 3), [], chunk_stages.assign_piece
    monkeypatch.setattr(pipeline, "_LEAST_PIECE_ROWS", 100)
    monkeypatch.setattr(
        chunk_stages, "assign_piece", lambda i, *rest: assigned.append(i) or assign(i, *rest)
    )
    graph = build_graph(da.from_array(X, (3000, 3)), tmp_path / "g", n_blocks=4, **PLAIN)
    assert sorted(assigned) == [0, 1, 2, 3]
    assert abs(graph.to_scipy() - build_graph(X, n_blocks=1, **PLAIN).to_scipy()).max() < 1e-6


def test_a_build_goes_on_when_a_quicker_attempt_has_deleted_its_inputs(tmp_path, monkeypatch):
    def overtaken(*args):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(chunk_stages, "route_pieces", route)
            patch.setattr(stages, "search_block", lambda *_: 1 / 0)
            build_graph(X, tmp_path / "g", n_blocks=1, **PLAIN)
        assert not list(tmp_path.glob("g/*/scratch/searched/*"))
        return route(*args)

    X, route = noise(500, 3), chunk_stages.route_pieces
    monkeypatch.setattr(chunk_stages, "route_pieces", overtaken)
    assert listed_recall(build_graph(X, tmp_path / "g", n_blocks=1, **PLAIN), X) == 1
