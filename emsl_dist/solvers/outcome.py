"""What every solver leaves: "scores" and "label" on each block, and a report for the driver."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


@dataclass
class Report:
    method: str
    n_iter: int = 0
    n_inner_iter: int = 0
    converged: bool = True
    history: list[dict[str, float]] = field(default_factory=list)
    n_unreached: int = 0  # rows with no path to a label
    n_stalled: int = 0  # rows with a path that the solver did not follow to its end
    class_prior: list[float] | None = None
    note: str = ""  # a choice that the solver made and the user should hear of
    seconds: dict[str, float] = field(default_factory=dict)


def publish(
    team: Team, seeds: Seeds, evidence: Callable[[Block], np.ndarray], report: Report
) -> Report:
    """Turn each row's evidence for the classes into a distribution and a label.

    Needs "reached". Rows without evidence get a uniform distribution and no label.
    """

    def finish(block: Block) -> np.ndarray:
        scores = np.maximum(evidence(block), 0, dtype=np.float32)
        scores[~block["reached"]] = 0
        nodes, classes = seeds.within(block)
        scores[nodes] = 0
        scores[nodes, classes] = 1
        totals = scores.sum(axis=1, keepdims=True)
        blank = ~(totals[:, 0] > 0)
        scores[blank], totals[blank] = 1, seeds.n_classes
        block.put("scores", scores / totals)
        block.put("label", np.where(blank, UNLABELLED, scores.argmax(axis=1)).astype(np.int32))
        return np.array([np.sum(~block["reached"]), np.sum(blank & block["reached"])])

    report.n_unreached, report.n_stalled = team.count(finish).tolist()
    return report


def decide(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """Labels from scores. A row that favours no class gets none."""
    if multilabel:
        return (scores > 0.5).astype(np.int8)
    return np.where(
        (np.ptp(scores, axis=1) > 0) | (scores.shape[1] == 1), scores.argmax(axis=1), UNLABELLED
    )


def confidence(scores: np.ndarray, multilabel: bool) -> np.ndarray:
    """The probability of a row's label or, among several, that of its least certain answer."""
    return np.maximum(scores, 1 - scores).min(axis=1) if multilabel else scores.max(axis=1)
