import warnings

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from emsl_dist import EMS1L, LGC, EMS1LClustering, Graph, UnreachedWarning, build_graph
from emsl_dist.runtime.session import Session
from emsl_dist.solvers import start as starting
from emsl_dist.solvers.balance import BALANCES
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.ems1l import EMS1LSettings
from emsl_dist.solvers.flow import FlowSettings, centre, run_flow
from emsl_dist.solvers.methods import classify
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.primal_dual import PrimalDual
from emsl_dist.solvers.seeds import Seeds
from tests.oracles import dense_propagator, incidence, random_graph


@pytest.mark.parametrize(("alpha", "n_blocks"), [(0.2, 1), (0.9, 3), (0.99, 7)])
def test_lgc_equals_the_dense_closed_form(alpha, n_blocks):
    W = random_graph(150, seed=n_blocks)
    y = np.full(150, -1)
    y[:7] = [0, 1, 2, 0, 1, 0, 0]
    F = dense_propagator(W, alpha) @ (y[:, None] == np.arange(3))
    graph = Graph.from_scipy(W, n_blocks=n_blocks)
    plain = LGC(alpha, class_balance=False, tol=1e-12).fit(graph, y)
    np.testing.assert_allclose(plain.scores_, F, atol=2e-6)
    np.testing.assert_allclose(LGC(alpha, tol=1e-12).fit(graph, y).scores_, F / F.sum(0), atol=2e-6)


def dense_balance(name, u, d, p):
    if name == "quantile":
        gaps = (u / d)[:, None] - (u / d)[None, :]
        return (d @ np.maximum((1 - p) / p * gaps, -gaps)).min()
    return {"l1": abs(u).sum(), "l2": np.linalg.norm(u), "median": abs(u - np.median(u)).sum()}[
        name
    ]


def free_flow(W, start, balance, max_iter):
    """The flow without labels, solved tightly. Returns u and the ratio before each step."""
    n_columns = start.shape[1]
    settings = FlowSettings(balance=balance, max_iter=max_iter, inner_iter=600, tol=0)

    def program(team):
        u = team.results["u"] = team.shared(n_columns, lambda block: start[block.rows])
        centre(team, u)
        report, solver = Report("ems1l"), PrimalDual(team, u, coupled=n_columns > 1)
        run_flow(solver, np.full(n_columns, 0.3), settings, report)
        return [step["ratio"] for step in report.history]

    with Session(Graph.from_scipy(W, n_blocks=2).store, n_columns) as session:
        ratios = session.run(program)
        return session.read(["u"])[0].astype(float), ratios


@pytest.mark.parametrize("balance", BALANCES)
def test_the_two_class_flow_keeps_the_papers_invariants(balance):
    W = random_graph(80, seed=1)
    B, w, d = incidence(W)
    start = np.random.default_rng(0).normal(size=(80, 1))
    u, ratios = free_flow(W, start, balance, 8)

    first = start[:, 0] - d * (d @ start[:, 0]) / (d @ d)
    expected = w @ abs(B @ (first / d)) / dense_balance(balance, first, d, 0.3)
    assert ratios[0] == pytest.approx(expected, rel=1e-4)
    assert np.diff(ratios).max() < 1e-3 * ratios[0] and ratios[-1] < ratios[0] / 2
    assert abs(d @ u[:, 0]) < 1e-4 * np.linalg.norm(d) * np.linalg.norm(u)
    assert np.sum(u**2) == pytest.approx(80, rel=1e-4)


def test_the_multiclass_flow_stays_coupled_and_orthogonal_to_d():
    W = random_graph(80, seed=2)
    d = incidence(W)[2]
    start = np.random.default_rng(0).normal(size=(80, 3))
    u, _ = free_flow(W, start - start.mean(axis=1, keepdims=True), "l1", 5)
    np.testing.assert_allclose(u.sum(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(d @ u / 80, 0, atol=1e-4)


def test_the_label_constraints_hold_and_soft_labels_are_the_positive_parts(digits):
    X, _, y = digits
    with Session(build_graph(X, n_blocks=3).store, 10) as session:
        session.run(classify, Seeds.from_codes(y, 10), EMS1LSettings(blend=False), None)
        u, scores = session.read(["raw", "scores"])
    u, own = u[:, :10], y[y >= 0, None] == np.arange(10)
    np.testing.assert_allclose(u[y < 0].sum(axis=1), 0, atol=1e-5)
    margin = -u[y >= 0][~own].max()  # ε, as the last normalisation has scaled it
    assert 0.15 < margin <= 0.3 and u[y >= 0][own].min() >= margin
    positive = np.maximum(u, 0)
    np.testing.assert_allclose(scores, positive / positive.sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("balance", BALANCES)
def test_every_balance_classifies_digits(digits, balance):
    X, truth, y = digits
    model = EMS1L(balance=balance).fit(X, y)
    assert np.mean(model.transduction_ == truth) > 0.9
    assert model.n_inner_iter_ == model.n_iter_ * model.inner_iter > 0


@pytest.mark.parametrize("model", [EMS1L(), LGC()], ids=["EMS1L", "LGC"])
def test_blocks_threads_and_workers_agree(digits, model, request):
    X, _, y = digits
    one, many = build_graph(X, n_blocks=1), build_graph(X, n_blocks=7)
    with dask.config.set(num_workers=1):
        single = model.fit(one, y).transduction_
    with dask.config.set(num_workers=3):
        threaded = model.fit(many, y).label_distributions_
    assert np.mean(model.transduction_ == single) >= 0.999
    request.getfixturevalue("client")
    np.testing.assert_array_equal(model.fit(many, y).label_distributions_, threaded)
    assert np.mean(model.fit(one, y).transduction_ == single) >= 0.999  # with a worker to spare


@pytest.mark.parametrize("model", [EMS1L(), LGC()], ids=["EMS1L", "LGC"])
def test_rows_with_no_path_to_a_label_get_none(model):
    W = sp.block_diag([random_graph(60, 0), random_graph(30, 1), [[0]]])
    y = np.full(91, -1, object)
    y[:4] = ["a", "b", "a", "b"]
    with pytest.warns(UnreachedWarning, match="31 samples"):
        model.fit(Graph.from_scipy(W, n_blocks=5), y)
    assert set(model.transduction_[:60]) == {"a", "b"} and set(model.transduction_[60:]) == {-1}
    np.testing.assert_array_equal(model.label_distributions_[60:], 0.5)
    assert np.isfinite(model.label_distributions_).all()


@pytest.mark.parametrize("model", [EMS1L(), LGC(), LGC(0.1)], ids=["EMS1L", "LGC", "short LGC"])
def test_every_row_of_a_long_path_takes_the_label_at_its_end(model):
    path = sp.diags_array([np.ones(99)] * 2, offsets=[-1, 1])
    with warnings.catch_warnings(action="error"):
        model.fit(Graph.from_scipy(path, n_blocks=3), [0] + [-1] * 98 + [1])
    assert (model.transduction_[:45] == 0).all() and (model.transduction_[55:] == 1).all()


def test_stopping_at_the_limit_warns(digits):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        LGC(max_iter=3).fit(digits[0], digits[2])


def test_two_way_clustering_separates_the_moons():
    X, truth = make_moons(600, noise=0.09, random_state=0)
    model = EMS1LClustering(2).fit(build_graph(X, n_blocks=3))
    assert adjusted_rand_score(truth, model.labels_) > 0.95
    assert model.embedding_.shape == (600, 1)


def test_the_flow_improves_a_spectral_clustering_of_digits(digits):
    graph = build_graph(digits[0], n_blocks=2)
    start, end = (EMS1LClustering(10, max_iter=n).fit(graph) for n in (0, 100))
    assert end.history_[-1]["ratio"] < end.history_[0]["ratio"]
    scores = [adjusted_rand_score(digits[1], model.labels_) for model in (start, end)]
    assert scores[1] > max(scores[0], 0.75)


def test_the_coarse_level_finds_the_same_potentials_in_fewer_iterations(monkeypatch):
    graph = build_graph(np.random.default_rng(0).random((12_000, 2)), n_blocks=3)
    seeds = Seeds(np.arange(4), np.array([0, 1, 0, 1], np.int32), 2)

    def program(team):
        solved = starting.find_potentials(team, seeds, reached_from(team, seeds.rows), 1e-5)
        team.results["x"] = solved.x
        return solved.n_iter

    def potentials():
        with Session(graph.store, 2) as session:
            return session.run(program), session.read(["x"])[0][:, 0]

    W, anchors = graph.to_scipy().astype(float), np.arange(12_000) < 4
    W *= 12_000 / W.sum()
    sources = np.r_[0.5, -0.5, 0.5, -0.5, np.zeros(11_996)]
    expected = spsolve(sp.csc_matrix(sp.diags_array(W.sum(axis=1) + anchors) - W), sources)
    monkeypatch.setattr(starting, "_PATIENCE", 2000)
    n_with, found = potentials()
    np.testing.assert_allclose(found, expected, atol=2e-3)
    monkeypatch.setattr(starting, "CoarseLevel", lambda *_: None)
    assert n_with < potentials()[0] / 2
