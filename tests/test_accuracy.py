"""What makes the defaults accurate: class sizes, the start and the blend."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning

from benchmarks import datasets
from emsl_dist import EMS1L, LGC, AutoLabeller, Graph, build_graph
from emsl_dist.solvers import start
from emsl_dist.solvers.blend import start_weight
from emsl_dist.solvers.sizes import pool_sizes, shifts_for


def error(model, truth, y):
    return np.mean((model.transduction_ != truth)[y < 0])


@pytest.fixture(scope="module")
def digits_graph(digits):
    return build_graph(digits[0])


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(1, 10), min_size=2, max_size=8), st.integers(0, 99))
def test_shifts_give_each_column_its_share(sizes, seed):
    shares = np.array(sizes) / sum(sizes)
    scores = np.random.default_rng(seed).normal(size=(2000, len(shares)))
    won = np.bincount((scores + shifts_for(scores, shares)).argmax(axis=1), minlength=len(shares))
    np.testing.assert_allclose(won, 2000 * shares, rtol=0.02, atol=2)


def test_sizes_that_are_equal_within_their_noise_are_evened_out():
    sizes = np.array([80, 125, 100, 90, 115, 105, 85, 120])
    shares = pool_sizes(sizes, np.full(8, 0.04), np.full(8, 3))
    assert np.std(np.log(shares)) < 0.3 * np.std(np.log(sizes))


@pytest.mark.parametrize("label_counts", [[5] * 6, [3, 4, 5, 6, 8, 9]])
def test_a_long_tail_survives_labels_that_do_not_reflect_it(label_counts):
    sizes = 5000 * 50 ** -np.linspace(0, 1, 6)
    shares = pool_sizes(sizes, np.full(6, 0.01), np.array(label_counts))
    np.testing.assert_allclose(shares, sizes / sizes.sum(), rtol=0.1)


def test_many_random_labels_outweigh_an_uncertain_graph():
    labels = np.array([100, 200, 400, 800])
    shares = pool_sizes(labels * [1.3, 0.8, 1.2, 0.75], np.full(4, 0.1), labels)
    np.testing.assert_allclose(shares, labels / labels.sum(), rtol=0.08)


def test_the_start_is_the_dense_solution_with_its_columns_scaled_and_shifted():
    X, truth = make_blobs([40, 60, 80], centers=[[0, 0], [2, 0], [1, 2]], random_state=0)
    y = datasets.draw_labels(truth, 0.1, 0)
    W = build_graph(X).to_scipy().toarray().astype(float)
    W /= W.sum(axis=1).mean()
    counts = np.bincount(y[y >= 0])
    m = np.where(y >= 0, counts.mean() / counts[y], 0)
    potentials = np.linalg.solve(np.diag(W.sum(axis=1) + m) - W, m[:, None] * np.eye(3)[y])
    standard = (potentials / potentials.std(axis=0))[y < 0]

    model = EMS1L(max_iter=0).fit(Graph.from_scipy(sp.csr_array(W), n_blocks=3), y)
    logits = np.log(model.label_distributions_[y < 0])
    for other in (1, 2):
        expected = standard[:, 0] - standard[:, other]
        assert np.corrcoef(logits[:, 0] - logits[:, other], expected)[0, 1] > 0.9999


@pytest.mark.parametrize("gap", [5, 20], ids=["touching", "apart"])
@pytest.mark.parametrize("n_labels", [1, 5])
def test_unequal_clusters_are_found_from_equal_labels(gap, n_labels):
    X, truth = make_blobs([100, 900], centers=[[0, 0], [gap, 0]], random_state=0)
    y = datasets.draw_labels(truth, n_labels, 1)
    model = EMS1L().fit(X, y)
    assert error(model, truth, y) < 0.02
    assert model.report_.class_prior[0] == pytest.approx(0.1, abs=0.02)


def test_given_sizes_move_a_border_that_the_graph_does_not_show():
    X = np.random.default_rng(0).uniform(size=(1500, 2)) * [4, 1]
    y = np.full(len(X), -1)
    y[[X[:, 0].argmin(), X[:, 0].argmax()]] = 0, 1
    graph = build_graph(X)
    for share in (0.35, 0.65):
        model = EMS1L(class_prior=[share, 1 - share]).fit(graph, y)
        assert np.mean(model.transduction_ == 0) == pytest.approx(share, abs=0.07)


def test_the_start_counts_for_more_when_the_flow_leaves_the_labels():
    before = np.full(50, 0.8)
    kept, one_lost, many_lost = (np.where(np.arange(50) < n, 0, before) for n in (0, 1, 8))
    weights = [start_weight(before, after, 10, 10**6) for after in (kept, one_lost, many_lost)]
    assert weights[0] == pytest.approx(weights[1], abs=0.01)
    assert weights[1] < 1 and weights[2] > 10


def test_a_flow_that_strands_lone_labels_is_overruled_too():
    before = np.full(10, 0.9)
    assert start_weight(before, before - 0.03, 10, 10**6) < 1
    assert start_weight(before, np.where(np.arange(10) < 3, 0, before), 10, 10**6) > 10


def test_the_flow_improves_its_start_on_clusters_and_beats_lgc(digits, digits_graph):
    truth = digits[1]
    draws = [datasets.draw_labels(truth, 5, seed) for seed in range(3)]
    ours, at_start, lgc = (
        np.mean([error(model.fit(digits_graph, y), truth, y) for y in draws])
        for model in (EMS1L(), EMS1L(max_iter=0), LGC())
    )
    assert ours < min(at_start, lgc)


def test_confident_rows_are_wrong_half_as_often(digits, digits_graph):
    truth = digits[1]
    y = datasets.draw_labels(truth, 2, 0)
    model = EMS1L().fit(digits_graph, y)
    confidence = model.label_distributions_.max(axis=1)[y < 0]
    wrong = (model.transduction_ != truth)[y < 0]
    assert len(np.unique(confidence)) > 0.9 * len(confidence)
    assert wrong[confidence > np.median(confidence)].mean() < wrong.mean() / 2


def test_wrong_labels_do_not_spread(digits, digits_graph):
    truth = digits[1]
    y = datasets.draw_labels(truth, 10, 0, wrong=0.1)
    assert error(EMS1L().fit(digits_graph, y), truth, y) < 0.05


def test_no_class_vanishes_from_data_with_no_structure():
    X = np.random.default_rng(0).normal(size=(1200, 20))
    y = np.full(len(X), -1)
    y[:18] = np.arange(18) % 6
    assert np.bincount(EMS1L().fit(X, y).transduction_[18:], minlength=6).min() > 10


def test_columns_in_different_units_give_the_same_labels():
    X, truth = datasets.load("wine")
    y = datasets.draw_labels(truth, 5, 0)
    rescaled = X * 10.0 ** np.random.default_rng(0).integers(-3, 4, X.shape[1])
    model = EMS1L().fit(X, y)
    assert error(model, truth, y) < 0.1
    assert np.mean(EMS1L().fit(rescaled, y).transduction_ == model.transduction_) > 0.99


def test_sizes_from_a_sample_do_not_depend_on_the_blocks(digits, digits_graph, monkeypatch):
    monkeypatch.setattr(start, "_SAMPLED_ROWS", 600)
    _, truth, y = digits
    W = digits_graph.to_scipy()
    one, many = (EMS1L().fit(Graph.from_scipy(W, n_blocks=n), y) for n in (1, 5))
    np.testing.assert_allclose(one.report_.class_prior, many.report_.class_prior, rtol=0.01)
    assert np.mean(one.transduction_ == many.transduction_) >= 0.999
    assert error(one, truth, y) < 0.06


@pytest.mark.parametrize(("amount", "n_labels"), [(3, 30), (0.001, 10), (0.1, 180)])
def test_label_draws_cover_every_class_and_spoil_the_stated_share(digits, amount, n_labels):
    truth = digits[1]
    y = datasets.draw_labels(truth, amount, 0, wrong=0.1)
    assert np.sum(y >= 0) == n_labels
    assert set(y[y == truth]) == set(truth)
    assert np.sum((y >= 0) & (y != truth)) == (n_labels // 10 if n_labels > 10 else 0)


def path_graph(n, n_blocks=None):
    W = sp.diags_array([np.ones(n - 1)] * 2, offsets=[1, -1]).tocsr()
    return Graph.from_scipy(W, n_blocks=n_blocks)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [EMS1L(max_iter=2), LGC(), AutoLabeller()], ids=repr)
def test_every_row_of_a_long_graph_takes_the_nearer_label(model):
    y = np.full(6000, -1)
    y[[300, 5700]] = 0, 1
    labels = model.fit(path_graph(6000, n_blocks=4), y).transduction_
    assert (labels[:2800] == 0).all() and (labels[3200:] == 1).all()
    assert (labels >= 0).all()


def test_a_report_says_why_each_solve_stopped(digits, digits_graph):
    y = digits[2]
    assert EMS1L().fit(digits_graph, y).report_.stopped == {
        "start": "met its tolerance",
        "flow": "met its tolerance",
    }
    for model, solve in ((EMS1L(max_iter=1, tol=0), "flow"), (LGC(max_iter=3), "spreading")):
        with pytest.warns(ConvergenceWarning, match=f"the {solve} hit its limit"):
            report = model.fit(digits_graph, y).report_
        assert not report.converged and report.stopped[solve] == "hit its limit"
    noise = np.random.default_rng(0).normal(size=(len(y), 10))
    report = EMS1L(tol=1e-5, inner_iter=2).fit(noise, y).report_
    assert not report.converged and report.stopped["flow"] == "met a raised tolerance"


def test_a_row_midway_between_two_labels_gets_one_of_them():
    assert EMS1L().fit(path_graph(3), np.array([0, -1, 1])).transduction_[1] in (0, 1)
