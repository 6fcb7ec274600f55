"""The default method: as users see it, and its parts against dense forms and scikit-learn."""

import json
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from benchmarks.datasets import draw_labels
from emsl_dist import EMS1L, AutoLabeller, Graph, UnreachedWarning, build_graph
from emsl_dist.cli.main import main
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.distributions import factors_for
from emsl_dist.solvers.linear import fit_discriminant, fit_logistic
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking import stack
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds
from emsl_dist.store.checkpoint import Checkpoint
from tests.test_checkpoints import cut_off

NO_COPIES = (np.empty(0, int), np.empty(0, int))


def error(labels, truth, y):
    return np.mean((labels != truth)[y < 0])


@pytest.fixture(scope="module")
def faint():
    """Four classes that differ in directions of low variance, which neighbours barely see."""
    rng = np.random.default_rng(0)
    truth = np.arange(3000) % 4
    X = rng.normal(size=(3000, 120)) * np.linspace(1.5, 0.7, 120)
    X[:, 70:] += 0.3 * rng.normal(size=(4, 50))[truth]
    return X[:2400], truth[:2400], draw_labels(truth[:2400], 0.15, 0), X[2400:], truth[2400:]


@pytest.fixture(scope="module")
def graph(faint, tmp_path_factory):
    return build_graph(faint[0], tmp_path_factory.mktemp("auto") / "g.zarr", n_blocks=5)


@pytest.fixture(scope="module")
def model(faint, graph):
    return AutoLabeller().fit(graph, faint[2])


def test_it_follows_the_features_where_the_graph_is_blind(faint, graph, model):
    X, truth, y, new, new_truth = faint
    peer = LogisticRegression(C=0.1).fit(X[y >= 0], y[y >= 0])
    flow = EMS1L().fit(graph, y)
    assert error(model.transduction_, truth, y) < error(peer.predict(X), truth, y) + 0.01
    assert error(model.transduction_, truth, y) < error(flow.transduction_, truth, y) / 2
    assert max(model.trust_, key=model.trust_.get) != "flow" and model.n_iter_ == 0
    assert np.mean(model.predict(new) != new_truth) < error(model.transduction_, truth, y) + 0.03


def test_it_follows_the_flow_where_classes_are_clusters(digits):
    X, truth, y = digits
    model = AutoLabeller().fit(X, y)
    flow = EMS1L().fit(model.graph_, y)
    assert error(model.transduction_, truth, y) < error(flow.transduction_, truth, y) + 0.005
    assert max(model.trust_, key=model.trust_.get) == "flow" and model.n_iter_ > 0
    assert "chosen by 50 held-out labels: flow" in model.report_.note


def test_confidence_and_the_estimate_mean_what_they_say(faint, model):
    _, truth, y, *_ = faint
    confidence = model.label_distributions_.max(axis=1)[y < 0]
    is_right = (model.transduction_ == truth)[y < 0]
    for third in np.array_split(np.argsort(confidence), 3):
        assert confidence[third].mean() == pytest.approx(is_right[third].mean(), abs=0.07)
    assert model.estimated_accuracy_ == pytest.approx(is_right.mean(), abs=0.04)


def test_no_fit_that_judges_a_label_has_seen_it(faint, graph):
    """Labels drawn at random can be told from nothing but themselves."""
    y = np.where(faint[2] < 0, -1, np.random.default_rng(0).integers(0, 4, len(faint[2])))
    model = AutoLabeller().fit(graph, y)
    held = model.report_.held_out
    assert held.judged.all()
    assert np.mean(held.probabilities.argmax(axis=1) == held.values) < 0.35
    assert np.median(model.label_distributions_[y < 0].max(axis=1)) < 0.4


def test_wrong_labels_are_doubted(faint, graph):
    truth = faint[1]
    y = draw_labels(truth, 0.15, 0, wrong=0.1)
    doubt = AutoLabeller().fit(graph, y).label_doubt_
    np.testing.assert_array_equal(np.isnan(doubt), y < 0)
    assert roc_auc_score((y != truth)[y >= 0], doubt[y >= 0]) > 0.9


def test_one_label_a_class_gives_fixed_weights(digits):
    X, truth, _ = digits
    y = draw_labels(truth[:600], 1, 0)
    model = AutoLabeller().fit(X[:600], y)
    assert "fixed" in model.report_.note and np.isnan(model.estimated_accuracy_)
    assert error(model.transduction_, truth[:600], y) < 0.2


def test_held_out_labels_of_one_class_do_not_move_the_weights(digits):
    X, truth = digits[0][:600], digits[1][:600] < 3
    models = []
    for others in np.flatnonzero(~truth)[:18].reshape(2, 9):
        y = np.full(600, -1)
        y[others], y[truth.argmax()] = 0, 1
        models.append(AutoLabeller().fit(X, y))
    assert models[0].trust_ == models[1].trust_ and "fixed" in models[0].report_.note


def test_workers_give_the_same_bits(faint, graph, model, client):
    shared = AutoLabeller(client).fit(graph, faint[2])
    np.testing.assert_array_equal(shared.label_distributions_, model.label_distributions_)
    np.testing.assert_allclose(
        shared.predict_proba(faint[3]), model.predict_proba(faint[3]), atol=1e-5
    )


def test_a_fit_resumes_between_folds(faint, graph, model, tmp_path, monkeypatch):
    commit, saved = Checkpoint.commit, []
    monkeypatch.setattr(stack, "_VALUES_TOGETHER", 1)  # one at a time, which changes no bit

    def commit_and_stop_once(checkpoint, save, stage, state):
        commit(checkpoint, save, stage, state)
        saved.append((stage, state.get("n_done")))
        if saved[-1] == ("folds", 2):
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "commit", commit_and_stop_once)
    with dask.config.set({"emsl.checkpoint-share": 1e9}):
        with pytest.raises(KeyboardInterrupt):
            AutoLabeller().fit(graph, faint[2], checkpoint=tmp_path / "saves")
        saved.clear()
        resumed = AutoLabeller().fit(graph, faint[2], checkpoint=tmp_path / "saves")
    assert saved == [("folds", 3), ("folds", 4), ("folds", 5)]
    np.testing.assert_array_equal(resumed.label_distributions_, model.label_distributions_)


def test_a_fit_resumes_in_the_flow_after_its_folds(digits, tmp_path, monkeypatch):
    graph, y = build_graph(digits[0], n_blocks=2), digits[2]
    expected = AutoLabeller().fit(graph, y).label_distributions_
    cut_off(AutoLabeller(), graph, y, tmp_path / "saves", "flow")
    monkeypatch.delattr(stack.Stack, "_hold_out")
    resumed = AutoLabeller().fit(graph, y, checkpoint=tmp_path / "saves")
    np.testing.assert_array_equal(resumed.label_distributions_, expected)


def test_the_commands_and_a_pickle_give_the_estimators_answers(faint, graph, model, tmp_path):
    _, _, y, new, _ = faint
    pd.Series(y, name="label").rename_axis("id")[y >= 0].to_csv(tmp_path / "labels.csv")
    np.save(tmp_path / "new.npy", new)
    store, own, placed = str(graph.store.root), tmp_path / "own.csv", tmp_path / "new.csv"
    assert main(["propagate", store, str(tmp_path / "labels.csv"), "-o", str(own)]) == 0
    assert main(["predict", store, str(tmp_path / "new.npy"), "-o", str(placed)]) == 0
    restored = pickle.loads(pickle.dumps(model))
    for path, expected in {
        own: model.label_distributions_,
        placed: restored.predict_proba(new),
    }.items():
        np.testing.assert_allclose(pd.read_csv(path).filter(like="score_"), expected, atol=1e-5)
    assert json.loads((tmp_path / "own.csv.run.json").read_text())["trust"] == model.trust_


def test_groups_are_held_out_whole_and_inform_one_another():
    rng = np.random.default_rng(0)
    groups, kinds = np.repeat(np.arange(300), 5), rng.integers(0, 2, 300)
    X = (rng.normal(size=(300, 10)) * 0.3 + kinds[:, None] * 0.4)[groups]
    truth, X = kinds[groups], X + rng.normal(size=(1500, 10))
    y, graph = np.where(groups < 80, truth, -1), build_graph(X)
    alone, together = AutoLabeller().fit(graph, y), AutoLabeller().fit(graph, y, groups)
    assert error(together.transduction_, truth, y) < 0.8 * error(alone.transduction_, truth, y)


def test_a_rare_class_survives_and_given_sizes_move_a_border():
    X, truth = make_blobs([1200, 300, 12], centers=[[0, 0], [1.5, 0], [0, 6]], random_state=0)
    y, graph = draw_labels(truth, 0.03, 0), build_graph(X)
    assert np.mean(AutoLabeller().fit(graph, y).transduction_[truth == 2] == 2) > 0.8
    shares = [0.49, 0.5, 0.01]
    scores = AutoLabeller(class_prior=shares).fit(graph, y).label_distributions_
    np.testing.assert_allclose(scores.mean(axis=0), shares, atol=0.02)


def test_a_matrix_with_a_part_that_no_label_reaches():
    clique = np.ones((8, 8))
    y = np.r_[0, 0, np.full(6, -1), 1, 1, np.full(14, -1)]
    with pytest.warns(UnreachedWarning, match="8 samples"):
        model = AutoLabeller().fit(Graph.from_scipy(sp.block_diag([clique] * 3)), y)
    np.testing.assert_array_equal(model.transduction_, np.repeat([0, 1, -1], 8))


def test_novel_rows_can_be_left_unlabelled():
    X, truth = make_blobs([300, 300, 150], centers=np.eye(3, 8) * 7, random_state=0)
    y = np.where(truth == 2, -1, draw_labels(truth, 40, 0))
    labels = AutoLabeller(reject_novel=True, n_neighbors=200).fit(X, y).transduction_
    assert np.mean(labels[truth == 2] == -1) > 0.8 > 0.1 > np.mean(labels[truth < 2] == -1)


@pytest.mark.parametrize("estimator", [AutoLabeller, EMS1L])
def test_exact_copies_agree_unless_their_labels_differ(estimator):
    X, truth = make_blobs(300, centers=[[0, 0], [2, 0]], random_state=0)
    y = np.r_[draw_labels(truth, 10, 0), np.full(600, -1)]
    free = np.flatnonzero(y < 0)[:2]
    y[300 + free[0]], y[free[1]], y[300 + free[1]] = 1 - truth[free[0]], 0, 1
    scores = estimator().fit(np.tile(X, (3, 1)), y).label_distributions_.reshape(3, 300, 2)
    np.testing.assert_array_equal(scores[:, free[1]], [[1, 0], [0, 1], [0.5, 0.5]])
    assert scores[0, free[0], 1 - truth[free[0]]] == 1
    assert not np.ptp(np.delete(scores, free[1], axis=1), axis=0).any()


def test_each_finding_gets_a_threshold_for_f1_or_sensitivity():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 12))
    truth = (X[:, :3] + 1.5 * rng.normal(size=(2500, 3)) > 2.6).astype(int)
    y, graph = np.where(np.arange(2000)[:, None] < 800, truth[:2000], -1), build_graph(X[:2000])
    model, hidden = AutoLabeller().fit(graph, y), slice(800, 2000)
    at_half = f1_score(truth[hidden], model.label_distributions_[hidden] > 0.5, average="macro")
    assert f1_score(truth[hidden], model.transduction_[hidden], average="macro") > at_half + 0.1
    assert f1_score(truth[2000:], model.predict(X[2000:]), average="macro") > at_half + 0.1
    found = AutoLabeller(sensitivity=0.9).fit(graph, y).transduction_[hidden]
    assert recall_score(truth[hidden], found, average="macro") == pytest.approx(0.9, abs=0.07)


def _walk_on_wide_graph(team, features, seeds):
    wide = WideGraph(team)
    wide.reweigh(team.map(lambda block: features[block.rows]))
    team.results["walk"] = team.map(lambda block: seeds[block.rows])
    wide.spread(team.results["walk"], 0.7, 3)


def test_the_wide_graph_against_dense_matrices(client):
    rng = np.random.default_rng(0)
    X, features = rng.normal(size=(200, 5)), rng.normal(size=(200, 21)).astype(np.float32)
    seeds = rng.random((200, 19), np.float32)
    with Session(build_graph(X, metric="euclidean", n_blocks=4).store, 19, client) as session:
        session.run(_walk_on_wide_graph, features, seeds)
        (found,) = session.read(["walk"])

    ranks = np.square(X[:, None] - X).sum(axis=2).argsort().argsort()
    is_listed = (ranks > 0) & (ranks <= 30)
    squares = np.square(features[:, None] - features).sum(axis=2) * is_listed
    radii = np.sqrt(squares.max(axis=1))
    P = np.exp(-5 * np.clip(squares / np.outer(radii, radii), 0.5, 1.5)) * is_listed
    P /= P.sum(axis=1, keepdims=True)
    expected = sum(np.linalg.matrix_power(0.7 * P, t) @ seeds for t in range(4))
    np.testing.assert_allclose(found, expected, rtol=4e-3)  # a hop reads values of 8 bits


def test_the_linear_models_against_scikit_learn():
    X, truth = make_blobs(3000, 6, centers=3, cluster_std=8, random_state=0)
    X, weights = ((X - X.mean(axis=0)) / 25).astype(np.float32), np.linspace(0.5, 2, 3000)
    expected = LogisticRegression(C=30, tol=1e-8).fit(X, truth, weights).predict_proba(X)
    found = softmax(fit_logistic(X, truth, weights, 3).logits(X), axis=1)
    np.testing.assert_allclose(found, expected, atol=0.02)

    sums = np.eye(3)[truth].T @ X
    found = softmax(fit_discriminant(X.T @ X, sums, np.bincount(truth), 0.05).logits(X), axis=1)
    expected = LinearDiscriminantAnalysis().fit(X, truth).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=0.03)


def test_factors_give_the_classes_their_sizes():
    chances = softmax(np.random.default_rng(0).normal(size=(500, 3)), axis=1)
    chances *= factors_for(chances, np.array([7, 2, 1]))
    shares = (chances / chances.sum(axis=1, keepdims=True)).mean(axis=0)
    np.testing.assert_allclose(shares, [0.7, 0.2, 0.1], atol=1e-3)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=40))
def test_folds_keep_groups_whole_and_leave_no_class_without_a_label(labels):
    classes, groups = np.array(labels).T
    classes = np.unique(classes, return_inverse=True)[1]
    folds = Folds(Seeds(np.arange(len(classes)), classes, classes.max() + 1, groups), NO_COPIES)
    times_left_out = np.zeros(len(classes))
    for fold in range(N_FOLDS):
        taught = folds.taught((fold,))
        assert set(classes[taught]) == set(classes)
        assert not set(groups[taught]) & set(groups[~taught])
        times_left_out += ~taught
    assert times_left_out.max() <= 1
