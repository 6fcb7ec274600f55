"""Which rows are asked about: the cover, far regions, copies, and other people's questions."""

import numpy as np
import pytest
import scipy.sparse as sp

from emsl_dist import ActiveLearner, Graph, build_graph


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
    learner = ActiveLearner(graph, y)
    assert learner.label_distributions_[X[:, 0] > 15, 1].min() > 0.99
    assert X[learner.query(3), 0].max() > 15
    assert X[ActiveLearner(graph, y, exploration=0).query(3), 0].max() < 10


@pytest.mark.parametrize("strategy", ["megu", "bvsb", "random"])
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
    learner = ActiveLearner(islands[0], y, n_candidates=None)
    first, second = learner.query(2)
    assert learner.query(1, pending=[first]) == second
    assert learner.query(1, skip=[first]) != second
