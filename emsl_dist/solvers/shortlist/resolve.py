"""From scores of buckets to scores of classes."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.nearest_label import nearest_classes
from emsl_dist.solvers.outcome import Outcome
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.nearest import find_shortlist


def resolve(team: Team, seeds: Seeds, outcome: Outcome) -> Outcome:
    """Return the outcome with each row's buckets replaced by their classes, best first."""
    classes = find_shortlist(team, seeds)
    scores, label, raw = outcome.scores, outcome.label, outcome.raw

    def lacking(block: Block) -> np.ndarray:
        """Return the nodes whose best bucket has no class, as its labels are too far away."""
        buckets = label[block]
        best = classes[block][np.arange(len(buckets)), buckets]
        return np.flatnonzero((buckets >= 0) & (best < 0))

    def fill(block: Block) -> None:
        assert seeds.buckets is not None
        nodes = lacking(block)
        found = nearest[block][nodes]
        cells = nodes, seeds.buckets[found]
        classes[block][cells], scores[block][cells] = found, 1

    def order(block: Block) -> None:
        table = scores[block] * (classes[block] >= 0)
        table /= np.maximum(table.sum(axis=1, keepdims=True), 1e-30)
        ranks = np.argsort(-table, axis=1, kind="stable")
        scores[block][:] = np.take_along_axis(table, ranks, axis=1)
        classes[block][:] = np.take_along_axis(classes[block], ranks, axis=1)
        label[block][:] = np.where(label[block] < 0, UNLABELLED, classes[block][:, 0])
        if raw:
            raw[block][:] = np.take_along_axis(raw[block], ranks, axis=1)

    if team.sum(lambda block: len(lacking(block))):
        nearest = nearest_classes(team, seeds.unfolded())
        team.each(fill)
    team.each(order)
    return replace(outcome, classes=classes)


def by_bucket(
    team: Team, scores: BlockArray, classes: BlockArray, buckets: np.ndarray
) -> BlockArray:
    """Return the scores with a column for each bucket again, undoing the sort of `resolve`."""

    def scatter(block: Block) -> np.ndarray:
        table, (nodes, ranks) = np.zeros_like(scores[block]), np.nonzero(classes[block] >= 0)
        table[nodes, buckets[classes[block][nodes, ranks]]] = scores[block][nodes, ranks]
        return table

    return team.map(scatter)


def as_sparse(scores: np.ndarray, classes: np.ndarray, n_classes: int) -> sp.csr_array:
    """Return shortlisted scores as a sparse (rows, classes) matrix."""
    is_listed = classes >= 0
    indptr = np.concatenate([[0], np.cumsum(is_listed.sum(axis=1))])
    return sp.csr_array((scores[is_listed], classes[is_listed], indptr), (len(scores), n_classes))


def as_distributions(scores: sp.csr_array) -> np.ndarray:
    """Return dense rows that sum to 1. A row with no shortlist becomes uniform."""
    table = scores.toarray()
    totals = table.sum(axis=1)
    table[totals == 0], totals[totals == 0] = 1, table.shape[1]
    return np.divide(table, totals[:, None], out=table)
