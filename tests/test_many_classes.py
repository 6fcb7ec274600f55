"""Rows that keep only their best few classes."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from emsl_dist import EMS1L, LGC, ActiveLearner, AutoLabeller, Graph, build_graph
from emsl_dist.cli.main import main
from emsl_dist.review import review
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.seeds import N_BUCKETS, Seeds
from emsl_dist.solvers.shortlist import nearest
from emsl_dist.solvers.shortlist.buckets import colour
from tests.oracles import random_graph

N_CLASSES = 80


def clusters(n_classes, each, n_labels, noise):
    """Features, truth and y. The classes take turns, so the first rows are the labelled ones."""
    rng, truth = np.random.default_rng(0), np.arange(n_classes * each) % n_classes
    X = rng.normal(size=(n_classes, 12))[truth] + noise * rng.normal(size=(len(truth), 12))
    return X, truth, np.where(np.arange(len(truth)) < n_labels * n_classes, truth, -1)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    X, truth, y = clusters(N_CLASSES, 30, 5, 0.55)
    path = tmp_path_factory.mktemp("classes") / "g.zarr"
    return build_graph(X[:-200], path, n_blocks=3), truth[:-200], y[:-200], X[-200:], truth[-200:]


@pytest.fixture
def in_buckets():
    with dask.config.set({"emsl.dense-values": 1}):
        yield


@pytest.mark.parametrize("kind", [AutoLabeller, EMS1L, LGC])
def test_shortlists_are_as_accurate_as_all_the_scores(job, kind):
    graph, truth, y, new, new_truth = job
    dense = kind().fit(graph, y)
    with dask.config.set({"emsl.dense-values": 1}):
        model = pickle.loads(pickle.dumps(kind().fit(graph, y)))
    assert dense.shortlist_ is None and np.diff(model.shortlist_.indptr).max() <= N_BUCKETS
    errors = [np.mean(m.transduction_ != truth) for m in (dense, model)]
    assert 0.01 < errors[0] < 0.2 and errors[1] < errors[0] + 0.015
    assert model.score(new, new_truth) > dense.score(new, new_truth) - 0.05
    np.testing.assert_allclose(model.label_distributions_.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(model.label_distributions_.argmax(axis=1), model.transduction_)
    np.testing.assert_array_equal(model.predict_proba(new).argmax(axis=1), model.predict(new))


def test_workers_give_the_same_shortlists(job, in_buckets, request):
    alone = AutoLabeller().fit(job[0], job[2]).shortlist_
    request.getfixturevalue("client")
    assert (AutoLabeller().fit(job[0], job[2]).shortlist_ != alone).nnz == 0


def test_a_shortlist_names_the_nearest_label_of_each_bucket(monkeypatch):
    monkeypatch.setattr(nearest, "_SETTLED", 0)
    W, buckets = random_graph(300, 0), np.arange(N_CLASSES, dtype=np.int32) % N_BUCKETS
    seeds = Seeds(np.arange(N_CLASSES), np.arange(N_CLASSES, dtype=np.int32), N_CLASSES)

    def program(team):
        team.results["listed"] = nearest.find_shortlist(team, seeds.in_buckets(buckets))

    with Session(Graph.from_scipy(W, n_blocks=4).store, N_BUCKETS) as session:
        session.run(program)
        (listed,) = session.read(["listed"])
    lengths = sp.csr_matrix(W * (300 / W.sum()))
    lengths.data = np.clip(np.rint(-4 * np.log(lengths.data)), 1, 64)
    far = dijkstra(lengths, indices=seeds.rows)
    for bucket in range(N_BUCKETS):
        assert set(buckets[listed[:, bucket]]) == {bucket}
        np.testing.assert_array_equal(
            far[listed[:, bucket], range(300)], far[buckets == bucket].min(0)
        )


def test_classes_that_touch_are_dealt_into_different_buckets():
    borders = sp.csr_array(random_graph(500, 1))
    buckets = colour(borders)
    first, second = borders.nonzero()
    assert np.all(buckets[first] != buckets[second]) and np.bincount(buckets).max() <= 17


def test_a_review_and_a_learner_speak_of_classes(job, in_buckets):
    graph, truth, y = job[:3]
    wrong = np.where(np.arange(len(y)) == 7, 70, y)
    found = review(graph, wrong)
    model = AutoLabeller().fit(graph, wrong)
    assert 7 in np.argsort(-np.nan_to_num(model.label_doubt_))[:20]
    assert abs(model.estimated_accuracy_ - np.mean((model.transduction_ == truth)[y < 0])) < 0.06
    assert found.doubtful and found.estimate

    with ActiveLearner(graph, np.where(y == 75, -1, y)) as learner:
        rows = learner.query(6)
        assert len(set(rows)) == 6 and np.all((y[rows] < 0) | (y[rows] == 75))
        learner.teach(rows, truth[rows]).teach([75, 155], [75, 75])
        assert np.mean(learner.transduction_ == truth) > 0.85
        assert np.mean(learner.transduction_[truth == 75] == 75) > 0.5


def test_the_commands_take_more_classes_than_fit_in_columns(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, truth, y = clusters(1100, 12, 2, 0.2)
    np.save("x.npy", X[:-100])
    np.save("new.npy", X[-100:])
    pd.Series(y, name="label").rename_axis("id")[y >= 0].to_csv("labels.csv")
    for command in (
        "run x.npy labels.csv --store g.zarr -o p.csv --top 3",
        "predict g.zarr new.npy -o new.csv --top 2",
        "suggest g.zarr labels.csv -n 5 -o next.csv",
    ):
        assert main(command.split()) == 0
    own, new, asked = map(pd.read_csv, ("p.csv", "new.csv", "next.csv"))
    assert own.shape[1] < 12 and np.mean(own["label"] == truth[:-100]) > 0.97
    assert np.mean(new["label"] == truth[-100:]) > 0.95
    assert len(asked) == 5 and np.all(y[asked["id"]] < 0) and asked["guess"].between(0, 1099).all()
