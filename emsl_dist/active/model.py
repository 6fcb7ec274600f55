"""The scores that MEGU looks ahead from: F = T Y, plus pseudo-counts that follow the predictor.

T has a short range. With a long one, the cheapest way to lower the entropy is to let one class
flood the graph. The predictor is whichever program has left its results on the team.

Scores have the shape (nodes, questions, answers). A single label is one question whose answers are
the classes. Several labels are a question each, answered by no and yes. With shortlists, the
answers are buckets of classes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emsl_dist.active.propagator import Impulses, Propagator
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds

Nodes = np.ndarray | slice


@dataclass(frozen=True)
class Model:
    """The settings of the look-ahead. `far` and `class_balance` are those of the paper's LGC."""

    near: Propagator
    far: Propagator
    prior: float  # a mean pseudo-count for each score, so that little evidence leaves doubt
    guidance: float  # the pseudo-counts follow the predictor's probabilities to this power
    class_balance: bool
    exploration: float = 0.0  # the share of the pseudo-counts that goes to all classes alike


class Known(NamedTuple):
    """The labels as the matrix Y, which has a column for each question and answer."""

    sources: Impulses
    multilabel: bool

    @classmethod
    def of(cls, seeds: Seeds) -> "Known":
        rows, columns = entries_of(seeds.rows, seeds.values)
        n_columns = int(np.prod(table_shape(seeds)))
        return cls(Impulses(rows, columns, np.ones(len(rows)), n_columns), seeds.multilabel)


def table_shape(seeds: Seeds) -> tuple[int, int]:
    """Return (questions, answers). An unseen class is added to a lone one, to leave doubt."""
    return (seeds.n_classes, 2) if seeds.multilabel else (1, max(seeds.n_classes, 2))


def entries_of(rows: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and the columns of Y that these labels set to 1."""
    if values.ndim == 1:
        return rows, values
    who, finding = np.nonzero(values != UNLABELLED)
    return rows[who], 2 * finding + values[who, finding]


def distributions(evidence: np.ndarray) -> np.ndarray:
    """Normalise over the last axis. No evidence gives a uniform distribution."""
    evidence = np.maximum(evidence, 0)
    totals = np.einsum("...j->...", evidence)[..., None]  # far quicker than sum on short rows
    blank = totals[..., 0] <= 0
    evidence[blank], totals[blank] = 1, evidence.shape[-1]
    evidence /= totals
    return evidence


def predicted(team: Team, known: Known, block: Block, nodes: Nodes) -> np.ndarray:
    """Return the predictor's (nodes, questions, answers) probabilities, or a shortlist's."""
    scores = team.results["scores"][block][nodes]
    if known.multilabel:
        return np.stack([1 - scores, scores], axis=2)
    if scores.shape[1] < 2:
        return np.full((len(scores), 1, 2), 0.5, np.float32)
    return distributions(scores[:, None])


def weigh_evidence(team: Team, model: Model, known: Known) -> BlockArray:
    """Return the F that selection works on.

    Out of the labels' short reach, a row is about as uncertain as the predictor is. The even share
    keeps some doubt there, or a region that is confidently wrong would never be visited.
    """
    sources, shortlists = known.sources, team.results.get("classes")
    if shortlists:
        sources = sources._replace(columns=sources.columns % N_BUCKETS, n_columns=N_BUCKETS)
    near = model.near.apply(team, sources)
    # A rare finding's small chance must stay small, and needs no sharpening.
    power = np.float32(min(model.guidance, 1) if known.multilabel else model.guidance)
    even = np.float32(0 if known.multilabel else model.exploration)

    def with_pseudo_counts(block: Block) -> np.ndarray:
        chances = predicted(team, known, block, slice(None))
        if shortlists:
            chances = _in_buckets(chances[:, 0], shortlists[block])[:, None]
        n_answers = chances.shape[2]
        guide = distributions((chances / chances.max(axis=2, keepdims=True)) ** power)
        counts = np.float32(model.prior) * ((1 - even) * n_answers * guide + even)
        return near[block].reshape(counts.shape) + counts

    return team.map(with_pseudo_counts)


def _in_buckets(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    cells = np.arange(len(scores))[:, None] * N_BUCKETS + classes % N_BUCKETS
    totals = np.bincount(cells.ravel(), (scores * (classes >= 0)).ravel(), len(scores) * N_BUCKETS)
    return distributions(totals.reshape(-1, N_BUCKETS).astype(np.float32))
