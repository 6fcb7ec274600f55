"""A finding is answered only where some label supports the answer."""

import numpy as np
import pytest
import scipy.sparse as sp

from emsl_dist import EMS1L, LGC, ActiveLearner, AutoLabeller, Graph, InputError, build_graph

MODELS = {"auto": AutoLabeller(), "ems1l": EMS1L(), "apart": LGC(one_against_rest=True)}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(scope="module")
def job():
    """The findings of 30 of 300 rows: ordinary, only present, hardly checked, and never seen."""
    rng = np.random.default_rng(0)
    kind = np.arange(300) % 3
    X = 2 * np.eye(3, 6)[kind] + rng.normal(size=(300, 6))
    y = np.full((300, 4), -1)
    y[:30, 0], y[1:30:3, 1], y[0, 2], y[:29, 3] = kind[:30] == 0, 1, 0, 0
    return build_graph(X, n_blocks=2), y


@each_model
def test_findings_with_labels_of_one_kind_stay_unknown(job, model):
    graph, y = job
    labels = model.fit(graph, y).transduction_
    np.testing.assert_array_equal(labels[:, 1:3], y[:, 1:3])
    assert (labels[:, 0] >= 0).all() and (labels[:, 3] == 0).all()
    assert (model.label_distributions_[30:, 1:3] == 0.5).all()


def test_the_learner_guesses_no_finding_that_has_no_negative(job):
    graph, y = job
    with ActiveLearner(graph, y) as learner:
        np.testing.assert_array_equal(learner.transduction_[:, 1], y[:, 1])
        learner.teach([2], [[0, 0, -1, 0]])
        assert (learner.transduction_[:, 1] >= 0).all()


@each_model
def test_a_finding_is_unknown_in_a_component_where_no_label_knows_it(model):
    graph = Graph.from_scipy(sp.block_diag([np.ones((6, 6))] * 2))
    y = np.full((12, 2), -1)
    y[[0, 1, 2, 6]] = [[1, 1], [1, 1], [0, 0], [1, -1]]
    labels = model.fit(graph, y).transduction_
    assert (labels[6:, 1] == -1).all() and (labels[:6] >= 0).all() and (labels[:, 0] >= 0).all()


def test_labels_with_no_negative_at_all_are_refused(job):
    graph, y = job
    with pytest.raises(InputError, match="both present and absent"):
        AutoLabeller().fit(graph, np.where(y == 1, 1, -1))


@pytest.mark.filterwarnings("error")
def test_with_no_positive_to_hold_out_the_default_finds_as_many_as_the_labels_imply():
    X = np.random.default_rng(0).normal(size=(600, 8))
    y = np.full((600, 2), -1)
    y[:60] = np.eye(60, 2)
    n_found = AutoLabeller().fit(X, y).transduction_.sum(axis=0)
    np.testing.assert_allclose(n_found, 600 / 60, atol=1)
