import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

from emsl_dist import Graph, InputError, build_graph
from tests.oracles import knn_weights, random_graph


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def recall(graph, X):
    """Of up to 2,000 rows, against scikit-learn."""
    rows = np.linspace(0, len(X) - 1, min(len(X), 2000)).astype(int)
    true = NearestNeighbors(n_neighbors=11, algorithm="brute").fit(X).kneighbors(X[rows])[1]
    return np.mean(graph.to_scipy()[rows[:, None], true[:, 1:]].toarray() > 0)


def assert_sound(W):
    assert np.isfinite(W.data).all() and (W.data > 0).all()
    assert not W.diagonal().any()
    assert (W != W.T).nnz == 0


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(12, 150), st.integers(1, 8), st.integers(2, 11), st.integers(1, 6))
def test_the_graph_equals_brute_force_in_any_blocks(n, n_columns, k, n_blocks):
    X = noise(n, n_columns, seed=n)
    graph = build_graph(X, n_neighbors=k, metric="euclidean", n_blocks=n_blocks)
    assert graph.n_blocks == n_blocks
    np.testing.assert_allclose(graph.to_scipy().toarray(), knn_weights(X, k), atol=1e-4)


def test_cosine_ignores_each_rows_length():
    X = noise(200, 70) + 1
    stretched = X * np.exp(noise(200, 1, seed=1))
    graph = build_graph(stretched, metric="cosine", n_components=None)
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    np.testing.assert_allclose(graph.to_scipy().toarray(), knn_weights(unit, 10), atol=1e-4)


def test_wide_features_are_searched_on_their_principal_components():
    X = noise(300, 5) @ noise(5, 120, seed=1)
    assert (
        recall(build_graph(X + 1e-4 * noise(300, 120), metric="euclidean", n_components=5), X)
        > 0.999
    )


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_tight_clusters_far_apart_keep_their_true_neighbours(scale):
    X = scale * (noise(400, 3) + np.repeat([[1e9], [1e9 + 2e4]], 200, axis=0))
    assert recall(build_graph(X, metric="euclidean"), (X - X[0]) / scale) > 0.995


@pytest.mark.parametrize(
    "form", ["dask", "zarr", "npy", "parquet", "csv", "frame", "sparse", "images"]
)
def test_every_form_of_features_gives_the_same_graph(form, tmp_path, client):
    X = np.random.default_rng(0).integers(0, 1000, (300, 12)).astype(np.float32)
    frame, path = pd.DataFrame(X).add_prefix("x"), tmp_path / f"x.{form}"
    np.save(tmp_path / "x.npy", X)
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_csv(tmp_path / "x.csv", index=False)
    features = {
        "dask": da.from_array(X, (70, 5)),
        "zarr": zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(50, 12)),
        "frame": frame,
        "sparse": sp.coo_matrix(X),
        "images": X.reshape(300, 3, 4),
    }.get(form, path)
    graph = build_graph(features, tmp_path / "g.zarr", n_blocks=3)
    np.testing.assert_allclose(
        graph.to_scipy().toarray(), build_graph(X).to_scipy().toarray(), atol=1e-6
    )


def test_the_same_seed_gives_the_same_graph(digits):
    first, second = (build_graph(digits[0], random_state=7).to_scipy() for _ in range(2))
    assert (first != second).nnz == 0


@pytest.mark.parametrize("metric", ["auto", "cosine", "euclidean"])
@pytest.mark.parametrize("n_columns", [4, 120])
def test_copies_zero_rows_and_constant_columns_give_a_sound_graph(metric, n_columns):
    X = noise(100, n_columns)
    X[:30], X[40:42], X[:, 2] = X[0], 0, 0
    W = build_graph(X, metric=metric, n_blocks=3).to_scipy()
    assert_sound(W)
    assert np.diff(W.indptr).min() >= 10


def test_rows_that_are_all_alike_give_a_sound_graph():
    assert_sound(build_graph(np.ones((50, 60)), n_blocks=2).to_scipy())


def test_k_is_lowered_for_few_rows():
    with pytest.warns(UserWarning, match="lowered from 10 to 4"):
        assert build_graph(noise(5, 3)).n_edges == 10


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_first_bad_row_is_named_and_nothing_is_left(value, name, tmp_path, client):
    X = noise(300_000, 2)
    X[[200_003, 280_000], 1] = value
    with pytest.raises(InputError, match=f"row 200003, column 1 .* is {name}"):
        build_graph(da.from_array(X, 50_000), tmp_path / "g.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": np.zeros(5)}, "row for each sample"),
        ({"X": np.zeros((1, 3))}, "at least 2"),
        ({"X": np.array([["a"], ["b"]])}, "real numbers"),
        ({"X": np.broadcast_to(0.0, (2**31, 2))}, "limits"),
        ({"n_neighbors": 201}, "n_neighbors"),
        ({"metric": "manhattan"}, "metric"),
        ({"n_components": 0}, "n_components"),
        ({"ids": ["a"] * 20}, "different name"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        build_graph(**{"X": noise(20, 2)} | arguments)


@pytest.mark.parametrize("n_blocks", [1, 4, 40, 100])
def test_a_matrix_comes_back_symmetrised_without_loops(n_blocks):
    A = sp.triu(random_graph(40, 0)).toarray() + np.eye(40)
    A[7], A[:, 7] = 0, 0
    expected = (A + A.T) / 2
    np.fill_diagonal(expected, 0)
    W = Graph.from_scipy(sp.csr_matrix(A), n_blocks=n_blocks).to_scipy()
    np.testing.assert_allclose(W.toarray(), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("W", "message"),
    [
        (np.ones((2, 3)), "square"),
        ([[0, -1], [1, 0]], r"W\[0, 1\].*negative"),
        ([[0, 1], [np.nan, 0]], "finite"),
    ],
)
def test_a_bad_matrix_is_refused(W, message):
    with pytest.raises(InputError, match=message):
        Graph.from_scipy(W)


def test_the_summary_keeps_a_path_as_text(tmp_path):
    page = build_graph(noise(30, 2), tmp_path / "<b>.zarr")._repr_html_()
    assert "&lt;b&gt;.zarr" in page and "<td>30</td>" in page
