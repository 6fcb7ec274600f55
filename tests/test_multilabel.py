"""Several labels a row, against dense closed forms and peers."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score

from emsl_dist import EMS1L, LGC, AutoLabeller, Graph, UnreachedWarning, build_graph
from emsl_dist.cli.main import main
from emsl_dist.solvers.multilabel.joint import SMOOTHING
from emsl_dist.solvers.ridge import LinearModel, Moments, Prior
from emsl_dist.solvers.stacking.findings import fit_blend


def hide(truth, labelled):
    return np.where(labelled[:, None], truth, -1)


def auc(truth, model, rows):
    return roc_auc_score(truth[rows], model.label_distributions_[rows])


@pytest.fixture(scope="module")
def properties(digits):
    """Whether a digit is even, large, prime, a seven: classes that only the graph can follow."""
    X, digit, y = digits
    truth = np.column_stack([digit % 2 == 0, digit > 4, np.isin(digit, [2, 3, 5, 7]), digit == 7])
    return X, truth.astype(int), y >= 0


@pytest.fixture(scope="module")
def graph(properties):
    return build_graph(properties[0], n_blocks=4)


@pytest.fixture(scope="module")
def patients():
    """Faint linear findings that belong to a patient, seen in three noisy images each."""
    rng = np.random.default_rng(0)
    state, groups = rng.normal(size=(600, 30)), np.repeat(np.arange(600), 3)
    truth = (state @ rng.normal(size=(30, 5)) > 4)[groups].astype(int)
    return state[groups] + 1.5 * rng.normal(size=(1800, 30)), truth, groups


@pytest.mark.parametrize("estimator", [EMS1L, LGC])
def test_the_graph_is_trusted_where_it_is_right(properties, graph, estimator):
    _, truth, labelled = properties
    model = estimator().fit(graph, hide(truth, labelled))
    assert auc(truth, model, ~labelled) > 0.98
    assert np.mean(model.transduction_ != truth) < 0.05
    np.testing.assert_array_equal(model.label_distributions_[labelled], truth[labelled])


def test_the_features_and_groups_are_trusted_where_they_are_right(patients):
    X, truth, groups = patients
    labelled, graph = groups < 200, build_graph(X, n_blocks=3)
    y = hide(truth, labelled)
    peers = [LogisticRegression(C=0.01).fit(X[labelled], column) for column in y[labelled].T]
    scores = np.column_stack([peer.decision_function(X[~labelled]) for peer in peers])
    peer_auc = roc_auc_score(truth[~labelled], scores)
    assert auc(truth, EMS1L().fit(graph, y), ~labelled) > peer_auc - 0.01
    model = EMS1L().fit(graph, y, groups)
    assert auc(truth, model, ~labelled) > peer_auc + 0.04
    assert model.label_distributions_[~labelled].mean() == pytest.approx(truth.mean(), abs=0.03)
    unrelated = np.random.default_rng(1).permutation(groups)
    assert auc(truth, EMS1L().fit(graph, y, unrelated), ~labelled) > peer_auc - 0.02


def test_workers_and_blocks_do_not_change_the_scores(patients, tmp_path, request):
    X, truth, groups = patients
    y = hide(truth, groups < 100)
    y[::7, 2] = -1
    alone = EMS1L().fit(build_graph(X, n_blocks=1), y, groups)
    graph = build_graph(X, tmp_path / "graph.zarr", n_blocks=5)
    shared = EMS1L(client=request.getfixturevalue("client")).fit(graph, y, groups)
    np.testing.assert_allclose(shared.label_distributions_, alone.label_distributions_, atol=5e-3)


def test_unknown_is_not_negative(properties, graph):
    _, truth, _ = properties
    rows = np.arange(len(truth))
    y = hide(truth, rows < 600)
    unsure = (rows >= 100) & (rows < 600)
    y[unsure, 0] = -1
    assert np.mean(EMS1L().fit(graph, y).transduction_[unsure, 0] == truth[unsure, 0]) > 0.93
    y[unsure, 0] = 0
    assert EMS1L().fit(graph, y).transduction_[600:, 0].mean() < 0.2


def test_a_prior_moves_its_own_finding_alone(properties, graph):
    _, truth, labelled = properties
    y = hide(truth, labelled)
    before = EMS1L(class_prior=[0.5, 0.5, 0.4, 0.1]).fit(graph, y).label_distributions_
    after = EMS1L(class_prior=[0.5, 0.05, 0.4, 0.1]).fit(graph, y).label_distributions_
    assert (after <= before + 1e-3).all()
    assert after[:, 1].mean() < before[:, 1].mean() - 0.05
    np.testing.assert_allclose(after[:, [0, 2, 3]], before[:, [0, 2, 3]], atol=1e-3)


def test_new_samples(properties):
    X, truth, labelled = properties
    model = EMS1L().fit(X[:1400], hide(truth, labelled)[:1400])
    assert roc_auc_score(truth[1400:], model.predict_proba(X[1400:])) > 0.95
    assert np.mean(model.predict(X[1400:]) != truth[1400:]) < 0.1


@pytest.mark.parametrize("estimator", [EMS1L, LGC])
def test_one_against_rest_is_the_two_class_solver(properties, graph, estimator):
    _, truth, labelled = properties
    y = hide(truth, labelled)[:, :2]
    y[np.flatnonzero(labelled)[:10], 1] = -1
    together = estimator(one_against_rest=True).fit(graph, y).label_distributions_
    alone = estimator().fit(graph, y[:, 1]).label_distributions_
    np.testing.assert_allclose(together[:, 1], alone[:, 1], atol=1e-5)


@pytest.mark.parametrize("one_against_rest", [False, True])
def test_findings_with_one_answer_or_none_and_rows_out_of_reach(one_against_rest):
    clique = np.ones((6, 6))
    graph = Graph.from_scipy(sp.block_diag([clique, clique]))
    y = np.full((12, 4), -1)
    y[:2] = [[1, 0, 1, -1], [0, 0, 1, -1]]
    with pytest.warns(UnreachedWarning, match="6 samples"):
        model = EMS1L(one_against_rest=one_against_rest).fit(graph, y)
    assert np.isfinite(model.label_distributions_).all()
    assert (model.transduction_[6:] == -1).all()
    assert (model.transduction_[:6, 1:] == [[0, 1, -1]] * 2 + [[0, -1, -1]] * 4).all()


def test_a_single_labelled_row_and_constant_features():
    y = np.full((30, 2), -1)
    y[0] = 1, 0
    graph = build_graph(np.ones((30, 3)), n_neighbors=29)
    assert (EMS1L().fit(graph, y).transduction_ == [1, 0]).all()  # they are its exact copies


def test_denoising_against_its_dual_problem():
    rng = np.random.default_rng(0)
    W = np.triu(rng.random((40, 40)) * (rng.random((40, 40)) < 0.15) + np.eye(40, k=1), 1)
    graph = Graph.from_scipy(sp.csr_array(W + W.T), n_blocks=2)
    y = hide(rng.integers(0, 2, (40, 2)), np.arange(40) % 4 == 0)
    f = logit(LGC(tol=1e-4).fit(graph, y).scores_[:, 0].astype(float))
    model = EMS1L(epsilon=0.5, tol=1e-6, max_iter=200).fit(graph, y)

    # v = f + γ s D⁻¹ (−Kᵀz + multipliers of the bounds), from a dense quadratic programme.
    tails, heads = np.nonzero(W)
    K = W[tails, heads, None] * (np.eye(40)[tails] - np.eye(40)[heads])
    labelled = y[:, 0] >= 0
    signs = 2 * y[:, 0] - 1
    forces = np.hstack([-K.T, (np.eye(40) * signs)[:, labelled]])
    mobility = SMOOTHING * f.std() / (W + W.T).sum(axis=1)
    H, g = forces.T @ (mobility[:, None] * forces), forces.T @ f
    g[len(K) :] -= 0.5
    dual = minimize(
        lambda z: (z @ H @ z / 2 + g @ z, H @ z + g),
        np.zeros(len(g)),
        jac=True,
        bounds=[(-1, 1)] * len(K) + [(0, None)] * labelled.sum(),
        options={"ftol": 0, "gtol": 1e-10},
    ).x
    v = f + mobility * (forces @ dual)
    found = logit(model.label_distributions_[~labelled, 0])
    np.testing.assert_allclose(found, v[~labelled], atol=0.01 * SMOOTHING * f.std())


def test_ridge_without_sharing_against_scikit_learn():
    rng = np.random.default_rng(0)
    X, R, weights = rng.normal(3, 2, (50, 6)), rng.normal(size=(50, 3)), rng.random(50)
    table = np.column_stack([np.ones(50), X, R])
    (model,) = LinearModel.fit(
        Moments((table.T * weights) @ table, 6), np.ones(3), [Prior(2, False)]
    )
    variance = np.trace(np.cov(X.T, aweights=weights, ddof=0))
    expected = Ridge(2 * variance).fit(X, R, weights).predict(X) - np.average(R, 0, weights)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-5)


def test_sharing_helps_findings_that_go_together():
    rng = np.random.default_rng(0)
    X, direction = rng.normal(size=(100, 40)), rng.normal(size=40)
    R = (X @ direction / 20)[:, None] + rng.normal(size=(100, 8))
    table = np.column_stack([np.ones(100), X, R / R.std(axis=0)])
    models = LinearModel.fit(
        Moments(table.T @ table, 40), np.ones(8), [Prior(8, True), Prior(8, False)]
    )
    shared, alone = (np.corrcoef(direction, m.coefficients.T)[0, 1:].mean() for m in models)
    assert shared > alone + 0.15


def test_the_blend_recovers_the_weights_that_made_the_labels():
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=(20_000, 2, 2))
    present = evidence @ [2, 0.5] + [-3, 1] > rng.logistic(size=(20_000, 2))
    blend = fit_blend(evidence, present, np.ones((20_000, 2)), np.ones(2), np.full(2, 0.5))
    np.testing.assert_allclose(np.concatenate(blend), [2, 0.5, -3, 1], atol=0.1)


def test_a_table_like_nihs_from_the_command_line(patients, tmp_path, monkeypatch):
    X, truth, groups = patients
    monkeypatch.chdir(tmp_path)
    names = np.array(["Edema", "Effusion", "Hernia", "Mass", "Nodule"])
    ids = [f"{group:08}_{row % 3:03}.png" for row, group in enumerate(groups)]
    findings = ["|".join(names[row == 1]) or "No Finding" for row in truth]
    table = pd.DataFrame({"Image Index": ids, "Finding Labels": findings, "Patient ID": groups})
    table.to_csv("Data_Entry_2017.csv", index=False)
    table["Image Index"][:600].to_csv("train.txt", index=False, header=False)
    pd.DataFrame(X).add_prefix("x").assign(id=ids).to_parquet("x.parquet")
    arguments = ["x.parquet", "Data_Entry_2017.csv", "--only", "train.txt", "--store", "g.zarr"]
    assert main(["run", *arguments, "-o", "all.csv"]) == 0
    assert main(["predict", "g.zarr", "x.parquet", "-o", "again.csv"]) == 0

    expected = AutoLabeller().fit(Graph.open("g.zarr"), hide(truth, groups < 200), groups)
    columns = [f"score_{name}" for name in names]
    written = pd.read_csv("all.csv")
    np.testing.assert_allclose(written[columns], expected.label_distributions_, atol=1e-3)
    assert list(written["label"][:600]) == findings[:600]
    induced = pd.read_csv("again.csv")[columns]
    np.testing.assert_allclose(induced, expected.predict_proba(X), atol=1e-3)
