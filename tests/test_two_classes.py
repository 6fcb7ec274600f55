"""The sweep cut between two classes."""

import numpy as np

from emsl_dist import EMS1L, build_graph
from emsl_dist.solvers import two_classes


def test_the_cuts_of_the_sweep_are_those_of_the_dense_matrix(digits, monkeypatch):
    X, truth, _ = digits
    rows = np.r_[np.flatnonzero(truth == 8), np.flatnonzero(truth == 1)[:70]]
    graph, y = build_graph(X[rows], n_blocks=3), np.full(len(rows), -1)
    y[:3], y[-3:] = 0, 1
    bands, found, measure = np.empty(len(rows), int), [], two_classes._normalised_cuts

    def watched(team, own):
        team.each(lambda block: bands.put(block.rows, own[block]))
        found.append(measure(team, own))
        return found[-1]

    monkeypatch.setattr(two_classes, "_normalised_cuts", watched)
    labels = EMS1L().fit(graph, y).transduction_
    assert np.mean(labels == (truth[rows] == 1)) > 0.85

    W = graph.to_scipy().toarray()
    W /= W.sum(axis=1).mean()
    for band, cut in enumerate(found[0]):
        is_below = bands <= band
        share = W[is_below].sum() / W.sum()
        assert np.isclose(cut, W[is_below][:, ~is_below].sum() / (share * (1 - share)), rtol=1e-4)
