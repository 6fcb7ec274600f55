"""Fits that go on from the last one, and folds that run together."""

import pickle
from dataclasses import replace

import dask
import numpy as np
import pytest
from sklearn.cluster import KMeans

from benchmarks.datasets import draw_labels
from emsl_dist import ActiveLearner, AutoLabeller, Graph, InputError, build_graph
from emsl_dist.runtime.session import Session
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.conjugate_gradient import LinearSystem, solve, solve_together
from emsl_dist.solvers.methods import classify
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking import stack
from emsl_dist.steps.refit import Refitter
from tests.oracles import random_graph
from tests.turns import run_in_turns


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("refit") / "g.zarr", n_blocks=4)


def seeds_of(truth, per_class):
    """Larger draws hold the smaller ones."""
    return Seeds.from_codes(draw_labels(truth, per_class, 0), 10)


def test_a_refit_agrees_with_a_cold_fit_for_a_fraction_of_the_passes(digits, graph, monkeypatch):
    truth, passes, each = digits[1], [], Team.each
    monkeypatch.setattr(Team, "each", lambda *args: passes.append(1) or each(*args))
    with Refitter(graph.store) as refitter:
        (first,) = refitter.fit(seeds_of(truth, 5)).read("scores")
        n_cold = len(passes)
        fit = refitter.fit(seeds_of(truth, 10))
        assert fit.report.refitted and len(passes) - n_cold < n_cold / 3
        (labels,) = fit.read("label")
    plain = AutoLabeller().fit(graph, draw_labels(truth, 5, 0))
    np.testing.assert_array_equal(first, plain.label_distributions_)
    cold = AutoLabeller().fit(graph, draw_labels(truth, 10, 0)).transduction_
    assert np.mean(labels != truth) < np.mean(cold != truth) + 0.005


def test_a_refit_forgets_labels_that_were_corrected(digits, graph):
    truth = digits[1]
    right = seeds_of(truth, 3)
    right = right.subset((right.values != 0) | (np.cumsum(right.values == 0) == 1))
    wrong = replace(right, values=right.values.copy())
    swapped = [np.argmax(right.values == code) for code in (0, 1)]
    wrong.values[swapped] = 1, 0
    with Refitter(graph.store) as refitter:
        (before,) = refitter.fit(wrong).read("label")
        fit = refitter.fit(right)
        (after,) = fit.read("label")
    assert fit.report.refitted
    assert np.mean(before[truth == 0] == 0) < 0.1 and np.mean(after[truth == 0] == 0) > 0.95
    np.testing.assert_array_equal(fit.report.held_out.rows, np.delete(right.rows, swapped))


def test_a_fit_is_cold_once_the_trust_no_longer_holds(digits, graph):
    few, many = seeds_of(digits[1], 2), seeds_of(digits[1], 5)
    renamed = replace(many, values=(many.values + 1) % 10)
    merged = replace(renamed, values=np.minimum(renamed.values, 8), n_classes=9)
    with Refitter(graph.store) as refitter:
        kinds = [refitter.fit(s).report.refitted for s in (few, many, many, renamed, merged)]
        assert kinds == [False, False, True, False, False]
        assert not refitter.fit(merged, cold=True).report.refitted


def test_a_learner_refits_across_appends_until_the_rows_have_doubled(digits):
    X, truth, _ = digits
    graph = build_graph(X[:800], n_blocks=2)
    with ActiveLearner(graph, draw_labels(truth[:800], 5, 0), refit=True) as learner:
        learner.query(1)
        learner.move_to(graph.append(X[800:1300], keep=0))
        rows = learner.query(20)
        assert rows.max() >= 800 and learner._chooser.report.refitted
        labels = learner.teach(rows, truth[rows]).transduction_
        assert learner._chooser.report.refitted and np.sum(learner.y_ >= 0) == 70
        cold = AutoLabeller().fit(learner.graph, learner.y_).transduction_
        assert np.mean(labels != truth[:1300]) < np.mean(cold != truth[:1300]) + 0.01

        learner.move_to(learner.graph.append(X[1300:]))
        assert len(learner.transduction_) == len(X) and not learner._chooser.report.refitted


def test_a_learner_that_moves_equals_a_new_one_and_renumbers_outside_samples():
    X = np.random.default_rng(0).normal(size=(91, 2)) + 20 * (np.arange(91) % 3)[:, None]
    learner = ActiveLearner(X[:60], np.r_[-1, 1, 2, [-1] * 57])
    assert learner.teach_new(X[90:], [7]).tolist() == [60]
    with pytest.raises(InputError, match="did not come from this one"):
        learner.move_to(build_graph(X))
    handles = learner.move_to(learner.graph.append(X[60:90]))
    assert handles.tolist() == [90] and learner.transduction_.tolist() == [7, 1, 2] * 30
    learner.withdraw(handles)
    expected = ActiveLearner(learner.graph, learner.y_).score_rows(range(90))
    for moved in learner, pickle.loads(pickle.dumps(learner)):
        np.testing.assert_allclose(moved.score_rows(range(90)), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["findings", "shortlists"])
def test_other_kinds_of_job_refit(digits, graph, kind):
    truth = digits[1]
    if kind == "findings":
        values = np.column_stack([truth < 3, truth % 2, truth > 5])
        hidden = [draw_labels(truth, n, 0)[:, None] < 0 for n in (6, 10)]
        few, many = (Seeds.from_codes(np.where(mask, -1, values), 3) for mask in hidden)
    else:
        values = KMeans(70, n_init=1, random_state=0).fit_predict(digits[0])
        few, many = (Seeds.from_codes(draw_labels(values, n, 0), 70) for n in (3, 5))
    with dask.config.set({"emsl.dense-values": 1}), Refitter(graph.store) as refitter:
        refitter.fit(few)
        fit = refitter.fit(many)
        (labels,) = fit.read("label")
        (cold,) = refitter.fit(many, cold=True).read("label")
    assert fit.report.refitted
    np.testing.assert_array_equal(labels[many.rows], many.values)
    assert np.mean(labels != values) < np.mean(cold != values) + 0.02


def test_refits_have_the_same_bits_on_workers_and_outlive_their_blocks(digits, graph, request):
    def series():
        with Refitter(graph.store) as refitter:
            refitter.fit(seeds_of(digits[1], 5))
            fit = refitter.fit(seeds_of(digits[1], 8))
            (scores,) = fit.read("scores")
            fit.session.close()  # as when a worker is lost
            assert np.mean(fit.read("label")[0] == scores.argmax(axis=1)) > 0.98
            return scores

    on_threads = series()
    request.getfixturevalue("client")
    np.testing.assert_array_equal(series(), on_threads)


def test_folds_that_run_together_give_the_same_bits_in_fewer_messages(digits, graph, monkeypatch):
    def program(team, _):
        classify(team, seeds_of(digits[1], 5), AutoSettings(), None)
        return team.results["scores"][team.blocks[0]].tobytes(), team.post.messages_sent

    together, n_together = run_in_turns(graph.store, 4, program)[0]
    monkeypatch.setattr(stack, "_VALUES_TOGETHER", 1)
    apart, n_apart = run_in_turns(graph.store, 4, program)[0]
    assert together == apart and n_together < 0.7 * n_apart


def test_a_guess_saves_iterations_and_systems_solved_together_are_solved_alike():
    W = random_graph(150, seed=0)
    W *= 150 / W.sum()
    b = np.random.default_rng(0).normal(size=(150, 3)).astype(np.float32)
    exact = np.linalg.solve(np.diag(W.toarray().sum(axis=1)) - 0.9 * W.toarray(), b)
    system = LinearSystem(lambda block: b[block.rows], 3, 0.9)

    def program(team):
        cold, short = (solve(team, s, 1e-5, 99) for s in (system, system._replace(alpha=0.2)))
        warm = solve(team, system._replace(guess=lambda block: 1.001 * exact[block.rows]), 1e-5, 99)
        both = solve_together(team, [system._replace(alpha=0.2), system], 1e-5, 99)
        team.results = {"warm": warm.x, "cold": cold.x, "together": both[1].x}
        return warm.n_iter, [short.n_iter, cold.n_iter], [solved.n_iter for solved in both]

    with Session(Graph.from_scipy(W, n_blocks=2).store, 3) as session:
        n_warm, n_alone, n_together = session.run(program)
        warm, cold, together = session.read(["warm", "cold", "together"])
    assert n_together == n_alone and n_warm < 0.6 * n_alone[1]
    np.testing.assert_allclose(warm, exact, atol=1e-3)
    np.testing.assert_array_equal(together, cold)
