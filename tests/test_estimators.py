import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from emsl_dist import EMS1L, LGC, AutoLabeller, EMS1LClustering, Graph, InputError, build_graph
from emsl_dist.estimators import base
from emsl_dist.graph import build
from tests.oracles import new_sample_weights, random_graph

CLASSIFIER_EXCEPTIONS = {
    "check_classifiers_classes": "-1 marks an unlabelled row, so it cannot be a class",
}


@pytest.fixture(scope="module")
def shared_graph_of():
    """`graph_of`, but the same features get the same graph. Builds are most of the checks' time."""
    graphs, graph_of = {}, base.graph_of

    def remembered(source, ids, store, settings, client):
        key = settings.fingerprint(source), repr((source.column_names, ids))
        if key not in graphs:
            graphs[key] = graph_of(source, ids, store, settings, client)
        return graphs[key]

    yield remembered
    graphs.clear()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "exceptions"),
    [
        (AutoLabeller(), CLASSIFIER_EXCEPTIONS),
        (EMS1L(), CLASSIFIER_EXCEPTIONS),
        (LGC(), CLASSIFIER_EXCEPTIONS),
        (EMS1LClustering(), {}),
    ],
    ids=["auto", "EMS1L", "LGC", "clustering"],
)
def test_scikit_learns_checks(estimator, exceptions, shared_graph_of, monkeypatch):
    if not isinstance(estimator, EMS1LClustering):  # which checks the shared code with real builds
        monkeypatch.setattr(base, "graph_of", shared_graph_of)
    results = check_estimator(estimator, expected_failed_checks=exceptions, on_fail=None)
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert failed == {}
    assert {r["check_name"] for r in results if r["status"] == "xfail"} == set(exceptions)


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    X = rng.normal(size=(300, 3)) + 4 * np.eye(3)[truth]
    return X, truth, np.where(np.arange(300) < 9, truth, -1)


@pytest.mark.parametrize(
    ("classes", "blank", "form"),
    [
        ([3, 7, 100], -1, np.array),
        ([3.0, 7.0, 100.0], np.nan, np.array),
        ([3, 7, 100], None, lambda y: pd.Series(y, dtype="Int64")),
        (["cat", "dog", "NA"], -1, list),
        (["cat", "dog", "NA"], -1, np.array),
        (["cat", "dog", "NA"], None, pd.Categorical),
    ],
)
def test_classes_come_back_as_given(blobs, classes, blank, form):
    X, truth, y = blobs
    model = LGC().fit(X, form([blank if code < 0 else classes[code] for code in y]))
    assert model.classes_.tolist() == sorted(classes)
    assert np.mean(model.transduction_ == np.array(classes)[truth]) > 0.95
    assert model.predict(4 * np.eye(3)).tolist() == classes


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([-1] * 300, "no labels"),
        ([0] * 5 + [-1] * 295, "only one class"),
        ([0, 1], "a row for each of the 300"),
        (["a", 1] * 150, "mixes text and numbers"),
        (np.full((300, 2), 2), "only 1"),
    ],
)
def test_unusable_labels_are_explained(blobs, y, message):
    with pytest.raises(InputError, match=message):
        EMS1L().fit(blobs[0], y)


def test_a_label_for_every_row_is_refused_past_the_limit():
    with pytest.raises(InputError, match="limit is 20,000"):
        EMS1L().fit(np.zeros((20_001, 2)), np.arange(20_001))


def test_induction_is_the_weighted_mean_of_the_neighbours(blobs):
    X, _, y = blobs
    new = np.random.default_rng(1).normal(1, 2, (40, 3))
    model = LGC().fit(build_graph(X, metric="euclidean", n_blocks=4), y)
    expected = new_sample_weights(X, new, 10) @ model.label_distributions_
    np.testing.assert_allclose(model.predict_proba(new), expected, atol=1e-4)


def test_induction_by_cells_on_workers_finds_the_same_neighbours(tmp_path, monkeypatch, client):
    monkeypatch.setattr(build, "_ALWAYS_EXACT_ROWS", 0)
    X, new = np.split(np.random.default_rng(0).normal(size=(5100, 4)), [5000])
    y = np.where(np.arange(5000) < 200, X[:, 0] > 0, -1)
    model = LGC().fit(build_graph(X, tmp_path / "g", metric="euclidean"), y)
    expected = new_sample_weights(X, new, 10) @ model.label_distributions_
    np.testing.assert_allclose(model.predict_proba(da.from_array(new, 30)), expected, atol=1e-3)


def test_a_graph_with_no_features_cannot_predict():
    model = LGC().fit(Graph.from_scipy(random_graph(20, 0)), np.arange(20) % 3 - 1)
    with pytest.raises(InputError, match="holds no features"):
        model.predict(np.zeros((1, 2)))


def test_pipeline_clone_and_pickle_with_a_client(blobs, client):
    X, truth, y = blobs
    frame = pd.DataFrame(X, columns=list("abc"))
    pipeline = clone(make_pipeline(StandardScaler(), EMS1L(client=client))).fit(frame, pd.Series(y))
    assert pipeline[-1].client is client
    assert pickle.loads(pickle.dumps(pipeline)).score(frame, truth) > 0.95


def test_dask_collections_on_the_cluster_are_accepted(blobs, client):
    import dask.dataframe as dd

    X, _, y = blobs
    expected = LGC().fit(X, y).transduction_
    for features in (da.from_array(X, 70).persist(), dd.from_pandas(pd.DataFrame(X), 3)):
        np.testing.assert_array_equal(LGC().fit(features, da.from_array(y)).transduction_, expected)
