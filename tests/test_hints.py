"""Hints in a fit: good ones help, bad ones cost nothing, and no label is needed."""

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from emsl_dist import AutoLabeller, Graph, InputError, build_graph
from emsl_dist.solvers.hints import Guesses, Hints
from tests.test_many_classes import clusters

N_CLASSES = 5


def noisy(truth, accuracy, seed=0):
    rng, n_classes = np.random.default_rng(seed), truth.max() + 1
    wrong = (truth + rng.integers(1, n_classes, len(truth))) % n_classes
    return np.where(rng.random(len(truth)) < accuracy, truth, wrong)


def error(model, truth):
    return np.mean(model.transduction_ != truth)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    X, truth, y = clusters(N_CLASSES, 330, 30, 1.25)
    graph = build_graph(X[:1500], tmp_path_factory.mktemp("hints") / "g.zarr", n_blocks=3)
    return graph, truth[:1500], y[:1500], X[1500:], truth[1500:]


@pytest.fixture(scope="module")
def alone(job):
    return AutoLabeller().fit(job[0], job[2])


def test_entries_are_found_by_row():
    rng = np.random.default_rng(0)
    entries = Guesses.of(rng.integers(50, size=200), rng.integers(3, size=200), np.arange(200))
    rows = rng.permutation(60)[:25]
    found = Hints.of("abc", [entries]).at(rows)
    expected = {(r, c) for r, c in zip(entries.rows, entries.classes, strict=True) if r in rows}
    assert set(zip(rows[found.rows], found.classes, strict=True)) == expected


def test_with_no_label_the_graph_cleans_a_hint_and_claims_no_accuracy(job):
    graph, truth, y, new, new_truth = job
    votes = noisy(truth, 0.7)
    hints = {"model": votes, "copy": votes, "constant": 0 * votes}
    model = AutoLabeller().fit(graph, np.full_like(y, -1), hints=hints)
    assert error(model, truth) < 0.15 and model.score(new, new_truth) > 0.8
    assert np.isnan(model.estimated_accuracy_)
    assert [(h["coverage"], h["accuracy"]) for h in model.hints_] == [(1, None)] * 3


def test_a_good_hint_helps_and_is_judged_by_the_labels(job, alone):
    graph, truth, y, new, new_truth = job
    votes = np.where(np.arange(len(y)) % 4, noisy(truth, 0.9), -1)
    model = AutoLabeller().fit(graph, y, hints={"rule": votes})
    assert error(model, truth) < 0.7 * error(alone, truth)
    assert model.score(new, new_truth) > alone.score(new, new_truth) - 0.03
    judged = (y >= 0) & (votes >= 0)
    (hint,) = model.hints_
    assert hint["accuracy"] == pytest.approx(np.mean(votes[judged] == y[judged]))
    assert (hint["coverage"], hint["n_judged"]) == (0.75, judged.sum())
    assert hint["low"] < hint["accuracy"] < hint["high"] < hint["low"] + 0.15


def test_bad_hints_change_nothing(job, alone):
    graph, _, y, *_ = job
    random = np.random.default_rng(0).integers(N_CLASSES, size=len(y))
    hints = {"random": random, "constant": 0 * y, "leak": np.where(y >= 0, y, random)}
    model = AutoLabeller().fit(graph, y, hints=hints)
    np.testing.assert_array_equal(model.label_distributions_, alone.label_distributions_)
    assert [hint["trust"] for hint in model.hints_] == [0, 0, 0]
    assert model.hints_[2]["accuracy"] is None


def test_scores_give_a_class_that_has_no_label(job):
    graph, truth, y, *_ = job
    scores = 0.1 + 0.5 * np.eye(N_CLASSES)[noisy(truth, 0.8)]
    model = AutoLabeller().fit(graph, np.where(y == 2, -1, y), hints={"model": scores})
    assert model.classes_.tolist() == list(range(N_CLASSES))
    assert np.mean(model.transduction_[truth == 2] == 2) > 0.75 and error(model, truth) < 0.12
    assert np.isnan(model.estimated_accuracy_)


def test_a_graph_needs_no_features_and_every_row_may_have_a_label(job):
    graph, truth, y, *_ = job
    hints, bare = {"a": noisy(truth, 0.7)}, Graph.from_scipy(graph.to_scipy())
    assert error(AutoLabeller().fit(bare, 0 * y - 1, hints=hints), truth) < 0.22
    assert error(AutoLabeller().fit(bare, truth, hints=hints), truth) == 0


def test_workers_give_the_same_bits(job, cluster):
    graph, truth, y, *_ = job
    y, hints = np.where(y == 2, -1, y), {"a": noisy(truth, 0.7), "b": noisy(truth, 0.6, seed=1)}
    here = AutoLabeller().fit(graph, y, hints=hints)
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        there = AutoLabeller(client).fit(graph, y, hints=hints)
    np.testing.assert_array_equal(here.label_distributions_, there.label_distributions_)


@pytest.mark.parametrize("n_labels", [0, 2])
def test_hints_serve_shortlists(n_labels):
    X, truth, y = clusters(70, 30, n_labels, 0.5)
    with dask.config.set({"emsl.dense-values": 1}):
        model = AutoLabeller().fit(X, y, hints={"model": noisy(truth, 0.7)})
    assert np.diff(model.shortlist_.indptr).max() <= 32 and error(model, truth) < 0.06
    np.testing.assert_allclose(model.shortlist_.sum(axis=1), 1, atol=1e-5)
    assert (model.transduction_[y >= 0] == y[y >= 0]).all() and model.score(X + 0.01, truth) > 0.9


def test_hints_serve_findings(job):
    graph, classes, y, *_ = job
    rng = np.random.default_rng(0)
    truth = np.column_stack([classes < 2, classes % 2 == 0, rng.random(len(y)) < 0.3]).astype(int)
    hint = np.where(rng.random(truth.shape) < 0.85, truth, 1 - truth)
    marks = np.where(y[:, None] >= 0, truth, -1)
    errors = [
        np.mean(AutoLabeller().fit(graph, given, hints=hints).transduction_ != truth, axis=0)
        for given, hints in [(marks, None), (marks, {"a": hint}), (0 * marks - 1, {"a": hint})]
    ]
    assert errors[1][2] < 0.2 < errors[0][2] and errors[1].mean() < errors[0].mean()
    assert (errors[2][:2] < 0.14).all()


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (np.full(1500, 9), "which y does not"),
        (np.zeros(7), "for each of the 1500 samples"),
        (np.full((1500, 5), 2.0), "must be probabilities"),
        (np.full((1500, 3), 0.3), "3 columns"),
        (pd.DataFrame({"label": ["cat"] * 1500}), "as one Series"),
        (pd.Series(["cat"] * 1500), "by text or by number"),
    ],
)
def test_bad_input_is_refused(job, hint, message):
    with pytest.raises(InputError, match=message):
        AutoLabeller().fit(job[0], job[2], hints={"a": hint})
