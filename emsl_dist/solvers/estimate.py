"""The accuracy of a fit on the unlabelled rows, estimated without their truth."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.choice import signs_of_choice, take_census
from emsl_dist.solvers.copies import copies_of_labels
from emsl_dist.solvers.outcome import HeldOut, Outcome
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.views import copies_may_differ

_CORRECTION = 0.5  # confidence tracks accuracy only roughly, so its difference counts in part
_LEAST_JUDGED = 0.5
_ASSUMED_AGREEING = 2  # copies of a label share it, until labels that disagree show otherwise


def estimate_accuracy(
    team: Team, seeds: Seeds, held_out: HeldOut, outcome: Outcome
) -> float | None:
    """Return the held-out accuracy, corrected by the fit's confidence in the unlabelled rows.

    It is None if too few labels can be held out, or if they do not look like a random sample:
    on labels that were chosen for being hard, it would be too low by 10 points or more.

    A class's only label counts as a miss. In a random sample, the share of such labels estimates
    that of the rows whose class has none (Good and Turing). Copies of labelled rows are counted
    apart, by how well the labels within a set agree: the folds hold a set out whole.
    """
    judged = held_out.judged
    if judged.mean() < _LEAST_JUDGED:
        return None
    if signs_of_choice(take_census(team, seeds, outcome), seeds, held_out):
        return None

    def totals(block: Block) -> np.ndarray:
        is_copy, is_right = copies_of_labels(block, seeds)
        is_copy &= not copies_may_differ(outcome.report.trust)
        counted = outcome.reached[block].copy()
        counted[block.locate(seeds.rows)[1]] = False
        best = outcome.scores[block].max(axis=1)[counted & ~is_copy]
        of_copies = np.sum(counted & is_copy), is_right.sum(), len(is_right)
        return np.array([best.sum(dtype=np.float64), len(best), *of_copies])

    chances = held_out.probabilities[judged]
    accuracy = np.mean(chances.argmax(axis=1) == held_out.values[judged])
    confidence, n_others, n_copies, n_agreeing, n_compared = team.sum(totals)
    if n_others:
        accuracy += _CORRECTION * (confidence / n_others - chances.max(axis=1).mean())
    accuracy = np.clip(accuracy, 0, 1) * judged.mean()
    agreement = (n_agreeing + _ASSUMED_AGREEING) / (n_compared + _ASSUMED_AGREEING)
    n_unlabelled = team.n_rows - len(seeds.rows)
    if not n_unlabelled:
        return float(accuracy)
    return float((accuracy * n_others + agreement * n_copies) / n_unlabelled)
