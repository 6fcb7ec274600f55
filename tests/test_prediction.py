"""New samples: copies, novel and unreached ones, and features of another kind."""

from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from sklearn.neighbors import KNeighborsClassifier

from emsl_dist import EMS1L, LGC, ActiveLearner, AutoLabeller, InputError, build_graph
from emsl_dist.cli.main import main

METHODS = AutoLabeller, EMS1L, LGC


def write_labels(y):
    rows = np.flatnonzero(y >= 0)
    pd.DataFrame({"id": rows, "label": y[rows]}).to_csv("labels.csv", index=False)


def emsl(line):
    return main(line.split())


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::emsl_dist.UnreachedWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_graphs_own_rows_are_predicted_as_they_were_fitted(seed):
    """Classes are drawn at random, so no neighbour can stand in for a row."""
    rng = np.random.default_rng(seed)
    n_distinct, width = rng.choice([15, 60]), rng.choice([2, 8, 70])
    repeats = rng.choice([1, 2, 3, 12, 90], n_distinct, p=[0.4, 0.2, 0.2, 0.15, 0.05])
    source = rng.permutation(np.repeat(np.arange(n_distinct), repeats))
    is_blurred = rng.random((len(source), 1)) < rng.choice([0, 0.5, 1])
    X = rng.normal(size=(n_distinct, width))[source]
    X += 1e-3 * is_blurred * rng.normal(size=X.shape)
    is_given = rng.random(len(X)) < 0.2
    if seed % 4 == 3:
        y = np.where(is_given[:, None], rng.integers(0, 2, (n_distinct, 3))[source], -1)
    else:
        y = np.where(is_given, rng.integers(0, 3, n_distinct)[source], -1)
    model = METHODS[seed % 3]().fit(build_graph(X, n_blocks=1 + seed % 2), y)
    np.testing.assert_array_equal(model.predict(X), model.transduction_)
    np.testing.assert_allclose(model.predict_proba(X), model.label_distributions_, atol=1e-5)


@pytest.mark.parametrize("blur", [0, 0.01])
def test_a_table_of_categories_is_predicted_and_estimated_as_well_as_it_is_fitted(blur):
    rng = np.random.default_rng(1)
    codes = rng.integers(0, 4, (1200, 2))
    truth = rng.integers(0, 3, 16)[codes @ [1, 4]]
    X, y = codes + blur * rng.normal(size=codes.shape), np.where(np.arange(1200) < 150, truth, -1)
    new = codes + 0.03 * rng.normal(size=codes.shape)
    model = AutoLabeller().fit(X, y)
    assert (model.transduction_ == truth).all() and (model.predict(new) == truth).all()
    assert model.estimated_accuracy_ > 0.98
    with ActiveLearner(model.graph_, y) as learner:
        assert (learner.predict(new) == truth).all()


def test_copies_outvote_a_wrong_label_and_the_estimate_counts_it():
    rng = np.random.default_rng(2)
    codes = rng.integers(0, 3, (3000, 3))
    truth = rng.integers(0, 2, 27)[codes @ [1, 3, 9]]
    noisy = truth ^ (rng.random(3000) < 0.15)
    X = codes + 0.01 * rng.normal(size=codes.shape)
    model = AutoLabeller().fit(X, np.where(np.arange(3000) < 300, noisy, -1))
    assert np.mean(model.transduction_[300:] == truth[300:]) > 0.98
    assert model.estimated_accuracy_ == pytest.approx(0.85, abs=0.05)


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize(
    ("method", "size", "n_labels", "shortlisted"),
    [(AutoLabeller, 10, 2, False), (EMS1L, 5, 1, False), (LGC, 8, 1, True)],
)
def test_small_tight_classes_do_as_well_as_by_the_nearest_label(
    method, size, n_labels, shortlisted
):
    rng = np.random.default_rng(3)
    centres = 8 * rng.normal(size=(24, 12)).repeat(3, axis=0) + 0.4 * rng.normal(size=(72, 12))
    truth = np.arange(72).repeat(size)
    X, new = centres[truth] + 0.1 * rng.normal(size=(2, len(truth), 12))
    is_given = np.arange(len(X)) % size < n_labels
    with dask.config.set({"emsl.dense-values": 1 if shortlisted else 2**25}):
        model = method().fit(X, np.where(is_given, truth, -1))
    nearest = KNeighborsClassifier(1).fit(X[is_given], truth[is_given])
    assert (model.shortlist_ is not None) == shortlisted
    assert np.mean(model.transduction_ == truth) >= nearest.score(X, truth)
    assert model.score(new, truth) >= nearest.score(new, truth)


def test_new_samples_are_rejected_as_added_ones_are(digits, folder):
    X, truth, _ = digits
    order = np.random.default_rng(0).permutation(len(X))
    old, new = order[:1200], order[1200:]
    y = np.where((np.arange(1200) < 250) & (truth[old] < 8), truth[old], -1)
    model = AutoLabeller(reject_novel=True).fit(X[old], y)
    is_rejected = model.predict(X[new]) == -1
    np.testing.assert_array_equal(model.predict(X[old]), model.transduction_)
    grown = AutoLabeller(reject_novel=True).fit(model.graph_.append(X[new]), np.r_[y, [-1] * 597])
    assert np.mean(is_rejected == (grown.transduction_[1200:] == -1)) > 0.93
    assert is_rejected[truth[new] >= 8].mean() > 0.7 > 0.1 > is_rejected[truth[new] < 8].mean()

    np.save("old.npy", X[old]), np.save("new.npy", X[new]), write_labels(y)
    assert emsl("run old.npy labels.csv -o fit.csv --store g --reject-novel") == 0
    assert emsl("predict g new.npy -o new.csv") == 0
    assert np.mean(pd.read_csv("new.csv")["label"].isna() == is_rejected) > 0.99


@pytest.mark.filterwarnings("ignore::emsl_dist.UnreachedWarning")
def test_findings_that_no_label_supports_are_unknown_in_new_samples(folder):
    rng = np.random.default_rng(4)
    cluster = np.arange(300) % 3
    X, new = 30 * np.eye(3)[cluster] + rng.normal(size=(2, 300, 3))
    truth = np.column_stack([cluster == 0, cluster == 1]).astype(int)
    y = np.where(((np.arange(300) < 45) & (cluster < 2))[:, None], truth, -1)
    expected = np.where(cluster[:, None] < 2, truth, -1)
    graph = build_graph(X)
    for method in METHODS:
        np.testing.assert_array_equal(method().fit(graph, y).predict(new), expected)
    with ActiveLearner(graph, y) as learner:
        np.testing.assert_array_equal(learner.predict(new), expected)
    only_present = np.column_stack([y, np.where(y[:, 0] == 1, 1, -1)])
    assert (AutoLabeller().fit(graph, only_present).predict(new)[:, 2] == -1).all()

    np.save("old.npy", X), np.save("new.npy", new)
    rows = np.flatnonzero(y[:, 0] >= 0)
    pd.DataFrame(y[rows], pd.Index(rows, name="id"), ["a", "b"]).to_csv("labels.csv")
    assert emsl("run old.npy labels.csv -o fit.csv --store g --multilabel") == 0
    assert emsl("predict g new.npy -o new.csv") == 0
    assert pd.read_csv("new.csv")["label"].fillna("").tolist() == ["a", "b", ""] * 100


def test_features_of_another_model_are_refused_wherever_they_meet_the_graph(folder, capsys):
    def embedded(name, rows, **changes):
        origin = {"model": "one", "model_settings": {"size": 224}} | changes
        return zarr.create_array(name, data=rows, attributes=origin)

    raw = np.random.default_rng(5).normal(size=(80, 6)) + 4 * np.eye(6)[np.arange(80) % 2]
    X, y = raw / np.linalg.norm(raw, axis=1, keepdims=True), np.r_[0, 1, 0, 1, [-1] * 76]
    graph = build_graph(embedded("old.zarr", X), "g", n_blocks=1)
    model = LGC().fit(graph, y)
    write_labels(y), np.save("raw.npy", raw)
    embedded("model.zarr", X, model="two"), embedded("size.zarr", X, model_settings={"size": 64})
    assert emsl("propagate g labels.csv -o fit.csv --method lgc") == 0
    with ActiveLearner(graph, y) as learner:
        for name in "model.zarr", "size.zarr", "raw.npy":
            for meet in model.predict, learner.predict, learner.score_new, graph.append:
                with pytest.raises(InputError, match="another model"):
                    meet(name)
            assert emsl(f"predict g {name} -o new.csv") == 2
            assert "another model" in capsys.readouterr().err and not Path("new.csv").exists()
    np.testing.assert_array_equal(model.predict(X), model.transduction_)
    with pytest.raises(InputError, match="only one side was normalised"):
        LGC().fit(raw, y).predict(X)


@pytest.mark.parametrize("form", ["sparse", "dense"])
def test_rows_of_unseen_words_are_refused_and_a_stray_one_is_unknown(form):
    def documents(n, topics, n_common):
        truth = np.resize(topics, n)
        own = 100 * truth[:, None] + rng.integers(0, 40, (n, 12))
        words = np.hstack([own, rng.integers(0, 10, (n, n_common))])
        places = np.arange(n).repeat(words.shape[1]), words.ravel()
        rows = sp.csr_array((np.ones(words.size), places), (n, 3000))
        return rows if form == "sparse" else rows.toarray()[:, :500]

    rng = np.random.default_rng(6)
    graph = build_graph(documents(200, [1, 2], 6), n_blocks=1)
    model = LGC().fit(graph, np.r_[1, 2, 1, 2, [-1] * 196])
    for n_common in 0, 6:
        for meet in graph.append, model.predict:
            with pytest.raises(InputError, match="Build a new graph"):
                meet(documents(60, [1, 3, 4], n_common))
    assert model.predict(documents(4, [1, 2, 3, 1], 0)).tolist() == [1, 2, -1, 1]
    assert len(graph.append(documents(60, [1, 2], 6))) == 260
