"""What release 0.2.0 stored opens whole. fixtures/write_second_release.py tells what that is."""

import json
import pickle
import zipfile
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone

from benchmarks.annotate import Tab
from emsl_dist import Graph, build_graph
from emsl_dist.cli.annotate import running
from emsl_dist.cli.main import build_parser, main
from tests.page_tools import finish

ARCHIVE = Path(__file__).parent / "fixtures" / "second-release.zip"
with zipfile.ZipFile(ARCHIVE) as archive:
    THEN = dict(np.load(archive.open("expected.npz")))
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall()


def unpickle(name):
    model = pickle.loads(Path(f"{name}.pickle").read_bytes())
    assert all(hasattr(model, attribute) for attribute in THEN[f"{name}_attributes"])
    return model


def emsl(line):
    assert main(line.split()) == 0


def printed(line, capsys):
    capsys.readouterr()
    emsl(line)
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "name", ["auto", "multilabel", "reject_novel", "stored_auto", "stored_ems1l"]
)
def test_a_pickled_classifier_predicts_as_it_did(name):
    model = unpickle(name)
    # The third class was never labelled for the model that rejects.
    known = THEN["truth"] < (2 if name == "reject_novel" else 3)
    new = THEN["new"][known]
    np.testing.assert_allclose(model.predict_proba(new), THEN[name][known], atol=1e-5)
    np.testing.assert_array_equal(model.predict(new).astype(str), THEN[f"{name}_labels"][known])
    assert type(model).__name__ in repr(model) and repr(model.report_)
    assert len(model.label_distributions_) == 150 and model.graph_.verify() == []


def test_a_pickled_classifier_on_a_stored_graph_is_pickled_and_fitted_again():
    model = pickle.loads(pickle.dumps(unpickle("stored_auto")))
    assert model.graph_.store.root.name == "stored.zarr" and model.estimated_accuracy_ > 0.9
    again = clone(model).set_params(store=None).fit(model.graph_, THEN["y"])
    assert np.mean(again.transduction_ == THEN["truth"]) > 0.95


def test_a_pickled_classifier_of_many_classes_keeps_its_shortlists():
    model = unpickle("shortlisted")
    assert model.shortlist_.shape == (280, 70)
    assert np.mean(model.label_distributions_.argmax(axis=1) == np.arange(280) % 70) > 0.95
    with dask.config.set({"emsl.dense-values": 1}):
        now = model.predict_proba(THEN["many"][140:] + 0.05)
    # A near copy of a row now takes that row's scores, so some of these are surer than they were.
    truth, then = np.arange(140) % 70, THEN["shortlisted"]
    assert np.isclose(now, then, atol=1e-5).all(axis=1).any()
    assert np.mean(now.argmax(axis=1) == truth) >= np.mean(then.argmax(axis=1) == truth)


def test_a_pickled_learner_goes_on_learning():
    with unpickle("learner") as learner:
        assert np.flatnonzero(learner.y_ >= 0).tolist() == [*range(30), 40, 41]
        assert np.mean(learner.predict(THEN["new"]).astype(str) == THEN["learner_labels"]) > 0.95
        rows = learner.query(3)
        learner.teach(rows, THEN["truth"][rows]).withdraw([150])
        assert np.count_nonzero(learner.y_ >= 0) == 35
        assert np.mean(learner.transduction_ == THEN["truth"]) > 0.95


def test_a_pickled_deep_classifier_predicts_as_it_did_and_saves_its_network():
    pytest.importorskip("torch")
    from emsl_dist.vision.networks import load_classifier

    model = unpickle("deep")
    np.testing.assert_allclose(model.predict_proba(THEN["images"]), THEN["deep"], atol=1e-5)
    assert clone(model).recipe.steps == 8
    model.save("network")
    assert load_classifier("network").image_shape == (8, 8, 1)


def test_a_grown_store_predicts_from_its_solution_and_grows_again():
    assert Graph.open("graph.zarr").verify() == []
    emsl("predict graph.zarr new.csv -o now.csv")
    then = pd.read_csv("predicted.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[list(then)], then, atol=1e-5)
    pd.read_csv("new.csv")[:5].assign(id=list("vwxyz")).to_csv("five.csv", index=False)
    emsl("add graph.zarr five.csv")
    emsl("propagate graph.zarr given.csv -o grown.csv")
    assert pd.read_csv("grown.csv")["label"][150:].tolist() == ["ant", "bee", "cow", "ant", "bee"]


def test_predictions_are_scored_and_certified_as_they_were(capsys):
    now = printed("evaluate run.csv truth.csv --json", capsys)
    then = json.loads(Path("evaluated.json").read_text())
    assert (now["n_given"], now["n_samples"], now["error"]) == (30, 120, then["error"])
    now = printed("certify run.csv audit.csv --precision 0.9 -o now.csv --json", capsys)
    then = json.loads(Path("certified.json").read_text())
    assert (now["n_answers"], now["accuracy"]) == (80, then["accuracy"])
    assert pd.read_csv("now.csv")["accepted"].equals(pd.read_csv("certified.csv")["accepted"])


def test_an_audit_grows_and_keeps_its_answers():
    then = pd.read_csv("audit.csv")
    emsl("audit run.csv -n 90 -o audit.csv")
    now = pd.read_csv("audit.csv")
    assert len(now) == 90 and now[:80][list(then)].equals(then)


def test_earlier_predictions_are_replaced_only_if_nobody_edited_them():
    line, untouched = "propagate graph.zarr given.csv -o run.csv", Path("run.csv").read_bytes()
    table = pd.read_csv("run.csv", dtype=str)
    table.assign(label=table["label"][::-1].to_numpy()).to_csv("run.csv", index=False)
    edited = Path("run.csv").read_bytes()
    assert main(line.split()) == 2 and Path("run.csv").read_bytes() == edited
    Path("run.csv").write_bytes(untouched)
    emsl(line)


def test_the_page_goes_on_where_it_was(capsys):
    folder = Path("labels.csv.annotate")
    line = f"certify {folder}/predictions.csv {folder}/audit.csv --precision 0.8 --json"
    assert printed(line, capsys)["n_answers"] == 40
    labels, audit = pd.read_csv("labels.csv"), pd.read_csv(folder / "audit.csv")
    with running(build_parser().parse_args(["annotate", "graph.zarr", "labels.csv"])) as address:
        tab, auditor = Tab(address), Tab(address, "audit")
        assert tab.call("results")["audit"]["n_answers"] == 40 and tab.state["n_labels"] == 35
        assert finish(auditor, "audit") is None
        assert f"s{auditor.question()['row']}" not in {*labels["id"], *audit["id"]}
        tab.answer("ant")
        assert tab.call("history", query="s148")["items"][0]["is_skip"]
    assert pd.read_csv("labels.csv")[:-1].equals(labels)
    assert pd.read_csv(folder / "audit.csv").equals(audit)


def test_embedded_features_open_and_match_those_of_today():
    graph = build_graph("embedded.zarr")
    assert graph.ids.tolist() == [f"{number:02}.png" for number in range(30)]
    pd.DataFrame({"id": graph.ids[:9], "label": THEN["truth"][:9]}).to_csv("few.csv", index=False)
    emsl("propagate pictures.zarr few.csv -o fit.csv --method lgc")
    emsl("embed pictures -o embedded.zarr --model pixels")
    np.testing.assert_array_equal(zarr.open_array("embedded.zarr", mode="r")[:], THEN["embedded"])
    emsl("predict pictures.zarr embedded.zarr -o now.csv")
    assert pd.read_csv("now.csv")["label"].tolist() == THEN["truth"][:30].tolist()
