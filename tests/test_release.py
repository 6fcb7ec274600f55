"""What the first release stored opens. fixtures/write_first_release.py tells what that is."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone

from emsl_dist import LGC, Graph, build_graph
from emsl_dist.cli.main import main

ARCHIVE = Path(__file__).parent / "fixtures" / "first-release.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    THEN = dict(np.load(archive.open("expected.npz")))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall()


def unpickle(name):
    with zipfile.ZipFile(ARCHIVE) as archive:
        return pickle.loads(archive.read(f"{name}.pickle"))


@pytest.mark.parametrize("name", ["ems1l", "lgc", "multilabel"])
def test_a_pickled_classifier_predicts_as_it_did_and_fits_again(name):
    model = unpickle(name)
    np.testing.assert_allclose(model.predict_proba(THEN["new"]), THEN[name], atol=1e-5)
    assert np.mean(model.predict(THEN["X"]) == model.transduction_) > 0.95
    assert type(model).__name__ in repr(model) and repr(model.report_)
    again = clone(pickle.loads(pickle.dumps(model))).fit(model.graph_, THEN["y"])
    assert np.mean(again.transduction_ == THEN["truth"]) > 0.95


def test_a_classifier_that_took_an_id_for_a_feature_still_does():
    model = unpickle("frame")
    frame = pd.DataFrame(THEN["X"], columns=list("abcd")).assign(id=np.arange(120) / 1000)
    np.testing.assert_allclose(model.predict_proba(frame), THEN["frame"], atol=1e-5)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame.iloc[:, ::-1])
    assert LGC().fit(model.graph_, THEN["y"]).score(frame, THEN["truth"]) > 0.95


def test_a_pickled_clustering_and_graph_are_whole():
    clustering, graph = unpickle("clustering"), unpickle("graph")
    np.testing.assert_array_equal(clustering.labels_, THEN["clusters"])
    assert len(set(clustering.fit(clustering.graph_).labels_)) == 3
    np.testing.assert_array_equal(graph.to_scipy().toarray(), THEN["W"])
    assert graph.ids.tolist() == [f"s{row}" for row in range(120)]
    assert graph.verify() == [] and graph.summary()["samples"] == "120"


def test_a_pickled_learner_goes_on_learning():
    with unpickle("learner") as learner:
        assert np.flatnonzero(learner.y_ >= 0).tolist() == [*range(9), 20, 21]
        assert np.mean(learner.predict(THEN["new"]) == THEN["learner"].argmax(axis=1)) > 0.95
        rows = learner.query(3)
        learner.teach(rows, THEN["truth"][rows]).withdraw([120])
        assert np.count_nonzero(learner.y_ >= 0) == 14
        assert np.mean(learner.transduction_ == THEN["truth"]) > 0.95


def test_a_store_predicts_from_the_columns_that_it_was_built_on(unpacked):
    assert Graph.open("mixed.zarr").verify() == []
    assert main(["predict", "mixed.zarr", "mixed.parquet", "-o", "now.csv"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("predicted.csv"), atol=1e-5)
    assert main(["propagate", "mixed.zarr", "labels.csv", "-o", "now.csv"]) == 0
    now, then = pd.read_csv("now.csv"), pd.read_csv("run.csv")
    assert list(now) == list(then) and np.mean(now["label"] == then["label"]) > 0.95


def test_embedded_features_open_and_a_saved_network_embeds_as_it_did(unpacked):
    graph = build_graph("embedded.zarr")
    assert (graph.n_features, graph.ids.tolist()) == (128, [str(row) for row in range(30)])
    assert main(["embed", "images.npy", "-o", "now.zarr", "--model", "network"]) == 0
    now = zarr.open_array("now.zarr", mode="r")[:]
    np.testing.assert_allclose(now, THEN["embedded"], rtol=1e-3, atol=1e-5)
