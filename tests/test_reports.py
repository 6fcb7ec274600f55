"""A fit says why it stopped, and which of its arguments had no effect."""

import pytest
from sklearn.exceptions import ConvergenceWarning

from emsl_dist import EMS1L, LGC, build_graph
from emsl_dist.solvers import flow


@pytest.fixture(scope="module")
def graph(digits):
    return build_graph(digits[0])


def test_a_solve_that_meets_its_tolerance_has_converged(graph, digits):
    report = EMS1L().fit(graph, digits[2]).report_
    assert report.converged and set(report.stopped.values()) == {"met its tolerance"}


@pytest.mark.parametrize("model", [LGC(max_iter=3), EMS1L(max_iter=1, tol=1e-9)], ids=repr)
def test_a_solve_that_hits_its_limit_has_not(graph, digits, model):
    with pytest.warns(ConvergenceWarning):
        report = model.fit(graph, digits[2]).report_
    assert not report.converged and "hit its limit" in report.stopped.values()


def test_nor_has_a_flow_that_its_growing_tolerance_stops(graph, digits, monkeypatch):
    monkeypatch.setattr(flow, "_PATIENCE", -60)
    report = EMS1L(tol=1e-9).fit(graph, digits[2]).report_
    assert not report.converged and report.stopped["flow"] == "met a raised tolerance"


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("groups", {}),
        ("one_against_rest", {"one_against_rest": True}),
        ("n_neighbors", {"n_neighbors": 3}),
    ],
)
def test_an_argument_that_does_not_apply_is_warned_of(graph, digits, name, parameters):
    extra = {} if parameters else {"groups": digits[1]}
    with pytest.warns(UserWarning, match=f"{name} is ignored"):
        LGC(**parameters).fit(graph, digits[2], **extra)
