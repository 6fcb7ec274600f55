"""Rows of classes that have no label: their scores, the rule that marks them, and their groups."""

import numpy as np
import pytest
from distributed import Client
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score

from emsl_dist import Graph, build_graph
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.novelty import groups, survey_novelty
from emsl_dist.solvers.seeds import Seeds


def survey(graph, y, client=None):
    seeds = Seeds.from_codes(y, int(y.max()) + 1 if y.ndim == 1 else y.shape[1])
    with Session(graph.store, seeds.n_classes, client) as session:
        n_novel, found = session.run(survey_novelty, seeds)
        scores, is_novel, group = session.read(["novelty", "novel", "novel_group"])
    assert n_novel == is_novel.sum() and not is_novel[seeds.rows].any()
    assert [each.size for each in found] == np.bincount(group + 1)[1:].tolist()
    return scores, is_novel, found


def labels(truth, classes, count):
    y, random = np.full(len(truth), -1), np.random.default_rng(0)
    for code in classes:
        y[random.choice(np.flatnonzero(truth == code), count, replace=False)] = code
    return y


@pytest.fixture(scope="module")
def graph(digits):
    return build_graph(digits[0], n_blocks=3)


@pytest.mark.parametrize("kind", ["features", "matrix", "findings", 100, 150, 200])
def test_withheld_digits_are_ranked_first_and_form_the_largest_groups(
    kind, graph, digits, monkeypatch
):
    truth = (digits[1] + 3) % 10  # so that 5 and 6 are the last codes
    y = labels(truth, range(8), 20)
    if kind == "matrix":
        graph = Graph.from_scipy(graph.to_scipy(), n_blocks=2)
    elif kind == "findings":
        y = np.where(y[:, None] < 0, -1, y[:, None] == np.arange(7))
    elif isinstance(kind, int):  # fewer cells than novel rows, as in a large job
        monkeypatch.setattr(groups, "_MOST_CELLS", kind)
    scores, is_novel, found = survey(graph, y)
    assert roc_auc_score(truth >= 8, scores) > 0.97
    assert is_novel[truth >= 8].mean() > 0.8 and (truth[is_novel] >= 8).mean() > 0.7
    assert sorted(tuple(set(truth[each.typical])) for each in found[:2]) == [(8,), (9,)]
    assert all(140 < each.size < 220 for each in found[:2])


@pytest.mark.parametrize("count", [1, 5, 20])
def test_almost_nothing_is_novel_when_every_class_has_labels(graph, digits, count):
    assert survey(graph, labels(digits[1], range(10), count))[1].mean() < 0.03


@pytest.mark.parametrize("count", [1, 10])
def test_a_small_class_far_away_is_found_from_few_labels(count):
    X, truth = make_blobs([500, 500, 20], centers=[[0, 0], [5, 0], [60, 0]], random_state=0)
    _, is_novel, found = survey(build_graph(X), labels(truth, range(2), count))
    assert is_novel[truth == 2].all() and is_novel[truth < 2].mean() < 0.03
    assert 20 in [each.size for each in found if set(truth[each.typical]) == {2}]


def test_workers_give_the_same_bits(digits, cluster, tmp_path):
    graph = build_graph(digits[0], n_blocks=3, store=tmp_path / "g.zarr")
    y = labels(digits[1], range(8), 10)
    expected, _, expected_groups = survey(graph, y)
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        scores, _, found = survey(graph, y, client)
    assert (scores == expected).all() and found == expected_groups != []
