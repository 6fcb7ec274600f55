"""Data frames and Series in Python give what the same tables give in files."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import zarr
from sklearn.model_selection import cross_val_score

from emsl_dist import LGC, InputError, StoreError, build_graph
from emsl_dist.graph.reading import open_source

N = 90
TRUTH = np.arange(N) % 3
X = np.random.default_rng(0).normal(size=(N, 3)) + 6 * np.eye(3)[TRUTH]
Y = np.where(np.arange(N) < 9, TRUTH, -1)
IDS = np.random.default_rng(1).permutation(N) * 1000
FRAME = pd.DataFrame(X, columns=list("abC"))
NAMED = FRAME.assign(id=IDS)
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*left out")


@pytest.fixture(scope="module")
def model():
    return LGC().fit(NAMED, Y)


@pytest.mark.parametrize(
    "frame",
    [
        NAMED,
        NAMED.set_index("id"),
        FRAME.set_axis([f"cell {name}" for name in IDS]),
        NAMED.assign(label=TRUTH, note="x").convert_dtypes(),
        NAMED.astype(str),
    ],
    ids=["column", "named index", "index", "more columns", "text"],
)
def test_a_frame_reads_as_its_file(tmp_path, frame):
    frame.to_csv(tmp_path / "x.csv")
    for form in tmp_path / "x.csv", frame, dd.from_pandas(frame, 4, sort=False):
        source, ids = open_source(form)
        np.testing.assert_allclose(source.array, X)
        assert [name.removeprefix("cell ") for name in ids] == [*map(str, IDS)]
        assert source.column_names == ["a", "b", "c"]


def test_an_index_that_only_counts_holds_no_ids():
    twice = pd.concat([FRAME, FRAME])
    for frame in FRAME, twice, dd.from_pandas(FRAME, 3).reset_index(drop=True):
        assert open_source(frame)[1] is None
    with pytest.raises(InputError, match="share the id"):
        open_source(pd.concat([NAMED, NAMED]))


def test_new_columns_are_matched_by_name(model):
    assert model.feature_names_in_.tolist() == ["a", "b", "C"]
    for frame in NAMED.iloc[:, ::-1], pa.table(NAMED), FRAME[["C", "a", "b"]].assign(more=1e6):
        np.testing.assert_array_equal(model.predict(frame), TRUTH)


def test_labels_are_matched_by_id(model):
    y = pd.Series(Y, IDS)
    table = y.rename_axis("ID").rename("label").reset_index()
    for form in y.sort_index(), y[y >= 0][::-1], table[::-1], pd.Series(Y):
        assert LGC().fit(model.graph_, form).transduction_.tolist() == TRUTH.tolist()
    with pytest.raises(InputError, match="'7', which no sample is named"):
        LGC().fit(model.graph_, pd.Series([0, 1], [0, 7]))


def test_only_labelled_rows_are_scored(model):
    wrong = np.where(np.arange(N) < 3, (Y + 1) % 3, Y)
    assert model.score(FRAME, wrong) == pytest.approx(6 / 9)
    assert model.score(FRAME, wrong, sample_weight=np.arange(N)) == pytest.approx(33 / 36)
    assert model.score(NAMED, pd.Series(wrong, IDS)[:6][::-1]) == 0.5
    assert cross_val_score(LGC(), X, Y, cv=3).tolist() == [1, 1, 1]


def test_only_known_findings_are_scored():
    truth = pd.DataFrame(np.eye(3, dtype=int)[TRUTH], columns=list("xyz"))
    model = LGC().fit(X, truth)
    y = truth.astype(float).mask(truth.index.to_series() >= 4)
    y.loc[0, "x"], y.loc[1, "y"] = 0, -1
    assert model.score(X, y[["z", "x", "y"]]) == 0.75


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({}, {"groups": TRUTH}, "groups is ignored by LGC, as y has one label a row"),
        ({"one_against_rest": True}, {}, "one_against_rest is ignored"),
        ({"n_neighbors": 5}, {}, "n_neighbors is ignored, as X is a graph"),
    ],
)
def test_an_argument_that_does_not_apply_is_named(model, settings, arguments, message):
    with pytest.warns(UserWarning, match=message):
        LGC(**settings).fit(model.graph_, Y, **arguments)


def test_new_samples_get_the_graphs_own_fill():
    holed = FRAME.assign(a=FRAME["a"].mask(FRAME.index % 7 == 0))
    with pytest.raises(InputError, match="impute"):
        build_graph(holed.to_numpy())
    store = build_graph(holed, impute="mean").store
    source, _ = open_source(holed[:1].iloc[:, ::-1], like=store)
    np.testing.assert_allclose(source.array, [[holed["a"].mean(), *X[0, 1:]]])


@pytest.mark.filterwarnings("default")
def test_with_a_store_a_dask_array_stays_on_the_workers(tmp_path, client):
    def only_on_workers(rows):
        import distributed

        distributed.get_worker()
        return rows

    def computed(*_, **__):
        raise AssertionError("the array was fetched")

    lazy = da.from_array(X, 30).map_blocks(only_on_workers, meta=X[:0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dask.array.Array, "__array__", computed)
        patch.setattr(dask.array.Array, "compute", computed)
        model = LGC(store=tmp_path / "g").fit(lazy, Y)
    assert model.transduction_.tolist() == TRUTH.tolist()
    assert not model.graph_.store.root.in_memory


def test_a_store_is_reused_only_for_the_same_values(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=X)
    first = LGC(store=tmp_path / "g").fit(array, Y)
    again = LGC(store=tmp_path / "g").fit(array, Y)
    assert again.graph_.store.manifest["data"] == first.graph_.store.manifest["data"]
    array[:] = X[::-1]
    with pytest.raises(StoreError, match="other features"):
        LGC(store=tmp_path / "g").fit(array, Y)
    assert first.graph_.verify() == []
