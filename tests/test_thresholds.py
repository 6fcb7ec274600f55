"""Each finding's threshold, judged on fresh rows by scikit-learn's metrics."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import f1_score, precision_recall_curve

from emsl_dist.solvers.multilabel.thresholds import choose_thresholds, scarcity_warning


def findings(n_rows, offsets, seed):
    random = np.random.default_rng(seed)
    probabilities = expit(np.add(offsets, random.normal(size=(n_rows, len(offsets)))))
    return probabilities, (random.random(probabilities.shape) < probabilities).astype(np.int8)


def best_f1(probabilities, values):
    precision, recall, thresholds = precision_recall_curve(values, probabilities)
    f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
    return f1.max(), thresholds[f1.argmax()]


@pytest.mark.parametrize("distort", [lambda p: p, lambda p: p**3, lambda p: 0.4 + p / 5])
def test_many_labels_reach_the_best_f1_however_the_scores_are_scaled(distort):
    (held, values), (fresh, truth) = (findings(20_000, [-3, -1], seed) for seed in (0, 1))
    found = distort(fresh) > choose_thresholds(distort(held), values)
    for column in range(2):
        best = best_f1(fresh[:, column], truth[:, column])[0]
        assert f1_score(truth[:, column], found[:, column]) > best - 0.015


def test_few_positives_do_better_than_their_own_best_threshold():
    (held, values), (fresh, truth) = findings(200, [-4] * 40, 0), findings(5000, [-4] * 40, 1)
    naive = [best_f1(p, v)[1] if v.any() else 0.5 for p, v in zip(held.T, values.T, strict=True)]
    ours = f1_score(truth, fresh > choose_thresholds(held, values), average="macro")
    assert ours > 1.1 * f1_score(truth, fresh >= naive, average="macro")


@pytest.mark.parametrize("n_rows", [40, 300, 3000])
def test_the_sensitivity_is_reached_on_new_rows(n_rows):
    (held, values), (fresh, truth) = findings(n_rows, [-3] * 100, 0), findings(3000, [-3] * 100, 1)
    found = fresh > choose_thresholds(held, values, sensitivity=0.9)
    assert 0.89 < found[truth == 1].mean() < 0.95


def test_weights_count_as_copies_and_unknown_values_as_nothing():
    held, values = findings(300, [-2, 0, -30, 30, 0], 0)
    values[:, 4], values[:50, 0] = -1, -1
    weights = np.arange(300) % 3
    thresholds = choose_thresholds(held, values, weights)
    copies = np.repeat(np.arange(300), weights)
    assert thresholds == pytest.approx(choose_thresholds(held[copies], values[copies]))
    assert thresholds[0] == choose_thresholds(held[50:], values[50:], weights[50:])[0]
    assert thresholds[4] == 0.5
    assert ((thresholds > 0) & (thresholds < 1)).all()


def test_only_a_run_that_finds_almost_nothing_is_warned_of():
    assert "almost nothing" in scarcity_warning(3, 400)
    assert scarcity_warning(200, 400) is scarcity_warning(0, 0) is None
