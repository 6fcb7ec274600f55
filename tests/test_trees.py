"""The forest that the default method consults for a table."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from emsl_dist import AutoLabeller, build_graph

N = 900
X = np.random.default_rng(0).uniform(size=(N, 12))
TRUTH = (X[:, 0] > 0.5) * (1 + (X[:, 1] > 0.5))  # which no distance follows
Y = np.where(np.arange(N) < 150, TRUTH, -1)


def error(labels):
    return np.mean((labels != TRUTH)[Y < 0])


def test_thresholds_among_noise_are_learnt_as_a_forest_learns_them(tmp_path, client):
    forest = RandomForestClassifier(50, random_state=0).fit(X[Y >= 0], Y[Y >= 0])
    graph = build_graph(X, tmp_path / "g", n_blocks=3)
    model = AutoLabeller().fit(graph, Y)
    assert max(model.trust_, key=model.trust_.get) == "trees"
    assert error(model.transduction_) < error(forest.predict(X)) + 0.01
    alone = AutoLabeller().fit(build_graph(X, n_blocks=3), Y)
    np.testing.assert_array_equal(alone.label_distributions_, model.label_distributions_)


def test_a_projected_table_is_split_on_its_own_columns():
    noise = np.random.default_rng(1).uniform(size=(N, 48))
    assert error(AutoLabeller().fit(np.hstack([X, noise]), Y).transduction_) < 0.1


@pytest.mark.filterwarnings("error")
def test_labels_of_nearly_as_many_classes_raise_no_warning():
    y = np.append(np.arange(30) % 24, np.full(170, -1))
    assert "trees" in AutoLabeller().fit(X[:200], y).trust_


def test_no_tree_is_judged_by_labels_that_it_saw():
    random = np.where(Y >= 0, np.random.default_rng(2).integers(0, 2, N), -1)
    held = AutoLabeller().fit(X, random).report_.held_out
    assert np.mean(held.probabilities.argmax(axis=1) == held.values) < 0.65


@pytest.mark.parametrize(
    ("features", "labels"),
    [(normalize(X), Y), (X, np.append([0, 1, 2], np.full(N - 3, -1)))],
    ids=["an embedding", "one label a class"],
)
def test_there_are_none_for(features, labels):
    assert "trees" not in AutoLabeller().fit(features, labels).trust_


def test_findings_gain_from_trees_though_some_are_unknown():
    truth = np.column_stack([abs(X[:, 0] - 0.5) < 0.2, abs(X[:, 1] - 0.5) > 0.3]).astype(int)
    y = np.where(np.arange(N)[:, None] < [300, 200], truth, -1)
    scores = AutoLabeller().fit(X, y).label_distributions_
    assert roc_auc_score(truth[300:], scores[300:]) > 0.95
