"""The accuracy of a fit on the unlabelled rows, estimated without their truth."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.outcome import HeldOut, Outcome
from emsl_dist.solvers.seeds import Seeds

_CORRECTION = 0.5  # confidence tracks accuracy only roughly, so its difference counts in part
_LEAST_JUDGED = 0.5


def estimate_accuracy(
    team: Team, seeds: Seeds, held_out: HeldOut, outcome: Outcome
) -> float | None:
    """The held-out accuracy, moved by how much more confident the fit is of the unlabelled rows.

    A class's only label counts as a miss. In a random sample, the share of such labels estimates
    that of the rows whose class has none (Good and Turing).
    """
    judged = held_out.judged
    if judged.mean() < _LEAST_JUDGED:
        return None

    def totals(block: Block) -> np.ndarray:
        counted = outcome.reached[block].copy()
        counted[block.locate(seeds.rows)[1]] = False
        best = outcome.scores[block].max(axis=1)
        return np.array([best[counted].sum(dtype=np.float64), counted.sum()])

    chances = held_out.probabilities[judged]
    accuracy = np.mean(chances.argmax(axis=1) == held_out.values[judged])
    confidence, n_reached = team.sum(totals)
    n_unlabelled = team.n_rows - len(seeds.rows)
    if n_reached:
        accuracy += _CORRECTION * (confidence / n_reached - chances.max(axis=1).mean())
    share_reached = n_reached / n_unlabelled if n_unlabelled else 1
    return float(np.clip(accuracy, 0, 1) * judged.mean() * share_reached)
