"""Which rows are asked about: the cover, far regions, copies, and other people's questions."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from emsl_dist import ActiveLearner, Graph, build_graph
from emsl_dist.cli.main import main


@pytest.fixture(scope="module")
def islands():
    """Twelve round clusters, joined by a few stray rows so that the graph is one component."""
    rng = np.random.default_rng(0)
    centres = 9.0 * np.array([(i, j) for i in range(4) for j in range(3)])
    island = np.repeat(np.arange(12), 100)
    X = np.vstack([centres[island] + rng.normal(size=(1200, 2)), rng.uniform(0, [27, 18], (90, 2))])
    graph = build_graph(X, metric="euclidean", n_blocks=3)
    assert sp.csgraph.connected_components(graph.to_scipy())[0] == 1
    return graph, X, centres


def islands_of(rows, islands):
    _, X, centres = islands
    distances = np.linalg.norm(X[rows, None] - centres, axis=2)
    return distances.argmin(axis=1), distances.min(axis=1)


def test_the_first_batch_is_the_middle_of_every_cluster(islands):
    found, distances = islands_of(ActiveLearner(islands[0]).query(12), islands)
    assert sorted(found) == list(range(12))
    assert distances.max() < 0.6


def test_the_cover_needs_no_features(islands):
    graph = Graph.from_scipy(islands[0].to_scipy(), n_blocks=3)
    found, _ = islands_of(ActiveLearner(graph).query(12), islands)
    assert len(set(found)) >= 11  # twelve random rows find 8 on average


def test_the_cover_leaves_out_labelled_and_pending_regions(islands):
    graph, X, centres = islands
    middles = np.linalg.norm(X[:, None] - centres, axis=2).argmin(axis=0)
    y = np.full(len(X), -1)
    y[middles[:3]] = 0
    found, _ = islands_of(ActiveLearner(graph, y).query(7, pending=middles[3:5]), islands)
    assert sorted(found) == list(range(5, 12))


@pytest.mark.filterwarnings("ignore:.*far beyond all others")
def test_a_wild_row_takes_no_place_in_the_cover(islands):
    X = np.vstack([islands[1], [[3000, 3000]]])
    assert len(X) - 1 not in ActiveLearner(build_graph(X, metric="euclidean")).query(12)


def test_a_region_far_from_every_label_is_visited_though_the_predictor_is_sure():
    # A long band whose left end is labelled closely. The rest takes the class of the last labels.
    X = np.random.default_rng(0).uniform(0, [30, 1], (900, 2))
    y = np.full(900, -1)
    known = np.flatnonzero(X[:, 0] < 10)[::6]
    y[known] = X[known, 0] > 5
    graph = build_graph(X, metric="euclidean")
    learner = ActiveLearner(graph, y, "megu", predictor="lgc")
    assert learner.label_distributions_[X[:, 0] > 15, 1].min() > 0.99
    assert X[learner.query(3), 0].max() > 15
    assert X[ActiveLearner(graph, y, "megu", predictor="lgc", exploration=0).query(3), 0].max() < 10
    assert X[ActiveLearner(graph, y).query(10), 0].max() > 15


@pytest.mark.parametrize("strategy", ["auto", "megu", "bvsb", "random"])
def test_pending_and_skipped_rows_are_not_asked_about(strategy):
    X = np.random.default_rng(0).normal(size=(40, 2))
    X[25:] += 100
    y = np.full(40, -1)
    y[:2] = 0, 1
    rows = ActiveLearner(X, y, strategy).query(40, pending=[2, 3], skip=range(10, 39))
    assert sorted(rows) == [4, 5, 6, 7, 8, 9, 39]


def test_a_pending_row_turns_the_choice_elsewhere(islands):
    y = np.full(len(islands[1]), -1)
    y[[0, 100, 500]] = 0, 1, 2
    learner = ActiveLearner(islands[0], y, "megu", n_candidates=None)
    first, second = learner.query(2)
    assert learner.query(1, pending=[first]) == second
    beside = islands[0].to_scipy()[[first]].argmax()
    assert learner.query(1, skip=[beside]) == first
    assert learner.query(1, pending=[beside]) != first


@pytest.mark.parametrize("cell", ["Effusion", "No Finding"])
def test_suggest_takes_a_multilabel_job_with_one_finding_or_none(tmp_path, cell):
    build_graph(np.random.default_rng(0).normal(size=(30, 2)), store=tmp_path / "g")
    labels, out = tmp_path / "labels.csv", tmp_path / "out.csv"
    labels.write_text(f"Image Index,Finding Labels\n0,{cell}\n1,No Finding\n")
    assert main(["suggest", str(tmp_path / "g"), str(labels), "-n", "30", "-o", str(out)]) == 0
    assert sorted(pd.read_csv(out)["id"]) == list(range(2, 30))


def test_the_nearest_labelled_rows_are_those_of_a_plain_search(islands):
    graph, X, _ = islands
    y, rows = np.full(len(X), -1), np.array([5, 40, 700])
    y[::40] = 0
    distances = np.linalg.norm(X[rows, None] - X, axis=2)
    distances[(distances == 0) | (y == -1)] = np.inf
    found = ActiveLearner(graph, y).nearest_labelled(rows, 4)
    np.testing.assert_array_equal(found, np.argsort(distances)[:, :4])


def test_with_no_features_the_nearest_labelled_rows_follow_the_edges():
    path = sp.diags_array([np.ones(59)] * 2, offsets=[1, -1])
    y = np.full(60, -1)
    y[[8, 13, 55]] = 0, 1, 1
    learner = ActiveLearner(Graph.from_scipy(path, n_blocks=3), y)
    assert learner.nearest_labelled([10, 13], 3).tolist() == [[8, 13, -1], [8, -1, -1]]


@pytest.mark.parametrize("strategy", ["auto", "random"])
def test_a_set_of_copies_is_asked_about_once(strategy):
    X = np.tile(np.random.default_rng(0).normal(size=(40, 3)), (3, 1))
    y = np.full(120, -1)
    y[[0, 41]] = 0, 1
    rows = ActiveLearner(X, y, strategy).query(120, pending=[82], skip=[43])
    assert sorted(rows % 40) == list(range(4, 40))


def test_with_many_labels_a_batch_spreads_along_the_border():
    X = np.random.default_rng(0).uniform(size=(1500, 2))
    y = np.where(np.arange(1500) < 60, X[:, 0] > 0.5, -1)
    across, along = X[ActiveLearner(X, y).query(10)[2:]].T
    assert np.abs(across - 0.5).mean() < 0.12  # 0.25 for random rows
    assert np.ptp(along) > 0.4


def test_the_tiny_components_of_a_list_of_edges_take_no_questions(islands):
    edges = sp.triu(islands[0].to_scipy()).tocoo()
    pairs = np.vstack([np.column_stack(edges.coords), 1290 + np.arange(400).reshape(-1, 2)])
    graph = Graph.from_edges(pd.DataFrame(pairs, columns=["source", "target"]))
    learner = ActiveLearner(graph)
    for _ in range(2):
        rows = learner.query(12)
        assert graph.ids[rows].astype(int).max() < 1290
        learner.teach(rows, np.arange(12) % 3)
