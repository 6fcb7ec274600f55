"""Copies, fill values, skewed and sparse columns, and neighbours that were found elsewhere."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from emsl_dist import LGC, Graph, InputError, build_graph
from emsl_dist.graph import build, copies, stages
from tests.oracles import knn_weights
from tests.test_graph import assert_sound, noise

TRUTH = np.arange(600) % 10
CLASSES = noise(600, 20) + 5 * np.eye(20)[TRUTH]
Y = np.where(np.arange(600) < 50, TRUTH, -1)


def accuracy(X, y=Y, truth=TRUTH):
    return np.mean(LGC().fit(build_graph(X, n_blocks=1), y).transduction_ == truth)


def test_copies_leave_the_graph_of_the_other_rows_as_it_was():
    X = noise(120, 5)
    sources = np.r_[:120, np.random.default_rng(0).integers(0, 30, 400)]
    graph = build_graph(X[sources], metric="euclidean", n_blocks=2)
    W = graph.to_scipy()
    assert_sound(W)
    np.testing.assert_allclose(W[:120, :120].toarray(), knn_weights(X, 10), atol=1e-4)
    rows, originals = graph.store.read_copies()
    assert rows.tolist() == list(range(120, 520)) and originals.tolist() == sources[120:].tolist()
    assert graph.summary()["copies"].startswith("400 rows repeat")


@pytest.mark.parametrize(("times", "blur"), [(12, 0), (12, 0.4), (40, 1e-3)])
def test_copies_and_near_copies_cost_no_accuracy(digits, times, blur):
    X, truth = digits[0][:300], digits[1][:300]
    y, repeated = np.where(np.arange(300) < 30, truth, -1), np.full(300 * times, -1)
    repeated[times - 1 :: times] = y
    blurred = X.repeat(times, axis=0) + blur * noise(300 * times, 64)
    assert accuracy(blurred, repeated, truth.repeat(times)) > accuracy(X, y, truth) - 0.02


def test_blank_rows_are_searched_once_and_make_no_hub(monkeypatch):
    def counted(block, plan):
        rows, found = search(block, plan)
        searched.append(len(rows))
        return rows, found

    searched, search = [], stages.search_leaders
    monkeypatch.setattr(stages, "search_leaders", counted)
    monkeypatch.setattr(build, "_ALWAYS_EXACT_ROWS", 0)
    X = np.vstack([noise(1000, 4), np.zeros((2500, 4)), -np.zeros((2500, 4))])
    W = build_graph(X, n_blocks=1).to_scipy()
    assert searched == [1001]
    assert np.diff(W.indptr).max() < 100 and connected_components(W)[0] == 1


def test_digests_tell_rows_apart_whatever_their_form():
    X = np.random.default_rng(0).integers(-2, 3, (30_000, 7))
    digests, n_distinct = copies.row_digests(X), len(np.unique(X, axis=0))
    assert len(np.unique(digests)) == n_distinct
    np.testing.assert_array_equal(copies.row_digests(sp.csr_array(X.astype(np.float32))), digests)
    sketches = [copies.sketch(part) for part in np.array_split(digests, 3)]
    assert copies.count_distinct(sketches) == pytest.approx(n_distinct, rel=0.1)


@pytest.mark.parametrize(
    ("value", "columns", "width"),
    [(1e20, slice(None), 20), (-9999, 3, 20), (-3.4e38, slice(None), 120)],
)
def test_fill_values_harm_no_other_row_and_are_named(value, columns, width):
    X = (CLASSES @ np.linalg.qr(noise(width, 20))[0].T).astype(np.float32)
    X[[77, 300, 599], columns] = value
    with pytest.warns(UserWarning, match="3 of 600 rows .* rows 77, 300, 599"):
        assert accuracy(X) > 0.98


@pytest.mark.filterwarnings("error")
def test_a_rare_class_far_away_is_no_fill_value():
    X = np.vstack([noise(400, 2), 100 + noise(15, 2, seed=1)])
    W = build_graph(X, metric="euclidean").to_scipy()
    np.testing.assert_allclose(W.toarray(), knn_weights(X, 10), atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spread", [1.5, 2])
def test_log_normal_columns_do_as_well_as_their_logarithms(spread):
    prices = np.exp(spread * CLASSES + np.arange(20))
    prices[::50, 4] = 0
    assert accuracy(prices) > accuracy(CLASSES) - 0.02


def words(n_columns):
    rng = np.random.default_rng(0)
    own, other = rng.integers(0, 30, (600, 12)), rng.integers(1000, n_columns, (600, 20))
    columns = np.hstack([100 * TRUTH[:, None] + own, other]).ravel()
    return sp.csr_array((np.ones(600 * 32), columns, np.arange(601) * 32), (600, n_columns))


def test_a_million_sparse_columns_are_reduced_as_they_are():
    X = words(2**20)
    build_graph(X[:20, :3000], n_blocks=1)  # imports
    tracemalloc.start()
    graph = build_graph(X[:500], n_blocks=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6  # dense, the rows would take 4 GB
    model = LGC().fit(graph, Y[:500])
    assert np.mean(model.predict(X[500:]) == TRUTH[500:]) > 0.97
    assert np.mean(LGC().fit(graph.append(X[500:]), Y).transduction_ == TRUTH) > 0.97


def test_sparse_features_may_be_lazy_and_their_faults_are_named():
    X = words(70_000)
    lazy = da.from_array(sp.csr_matrix(X), (250, -1), asarray=False)
    assert accuracy(lazy) > 0.97
    with pytest.raises(InputError, match="n_components"):
        build_graph(X, n_components=None)
    X.data[32 * 41] = np.nan
    with pytest.raises(InputError, match=f"row 41, column {X.indices[32 * 41]} .* NaN"):
        build_graph(X)


@pytest.mark.parametrize("form", ["umap", "faiss", "scanpy"])
def test_neighbours_from_elsewhere_get_the_usual_weights(form):
    X = noise(80, 3)
    search = NearestNeighbors(n_neighbors=11).fit(X)
    distances, indices = search.kneighbors(X)
    if form == "umap":
        graph = Graph.from_neighbors(indices, distances)
    elif form == "faiss":
        indices = np.pad(indices, [(0, 0), (0, 2)], constant_values=-1)
        squares = np.pad(distances**2 - 1e-7, [(0, 0), (0, 2)], constant_values=3.4e38)
        graph = Graph.from_neighbors(indices, squares, squared=True)
    else:
        graph = Graph.from_neighbors(search.kneighbors_graph(None, 15, "distance"), n_neighbors=10)
    np.testing.assert_allclose(graph.to_scipy().toarray(), knn_weights(X, 10), atol=1e-4)


def test_neighbours_that_cannot_be_meant_are_refused():
    distances, indices = NearestNeighbors(n_neighbors=4).fit(noise(20, 3)).kneighbors()
    for arguments, message in [
        ((distances, indices), "swap them"),
        ((indices, 9 - distances), "similarities"),
        ((indices + 1, distances), "count from 0"),
        ((indices, distances * np.nan), "0 or more"),
        ((indices,), "one shape"),
    ]:
        with pytest.raises(InputError, match=message):
            Graph.from_neighbors(*arguments)


@pytest.mark.filterwarnings("error")
def test_nearly_constant_pixels_are_no_fill_values(digits):
    X = digits[0][:700] + 0.01 * noise(700, 64)
    W = build_graph(X, metric="euclidean", n_components=None, n_blocks=1).to_scipy()
    np.testing.assert_allclose(W.toarray(), knn_weights(X, 10), atol=1e-4)
    X[5, 0] = 9999
    with pytest.warns(UserWarning, match="1 of 700 rows"):
        build_graph(X, n_components=None, n_blocks=1)


@pytest.mark.parametrize(
    "size",
    [{"n_blocks": 10**9}, {"n_blocks": 600}, {"n_components": 10**9}, {"n_neighbors": 10**9}],
)
def test_sizes_past_their_limits_are_refused(size):
    with pytest.raises(InputError, match=next(iter(size))):
        build_graph(CLASSES, **size)
