"""Score how unlike the labelled classes each row is, and choose the threshold for novelty.

A class with no label is a dense region that little label mass reaches, while a stray row is far
from everything. So the score adds up signs of both kinds, each in units of its own spread. Labelled
rows, scored without their own fold, show what the rows of known classes score.
"""

from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import features_reach_all, reached_from
from emsl_dist.solvers.copies import make_copies_agree
from emsl_dist.solvers.novelty import signs
from emsl_dist.solvers.novelty.signs import References
from emsl_dist.solvers.seeds import Seeds

# The weights of remoteness, the distance to a class's centre, and that to the k-th neighbour.
# They are close to what a logistic regression finds on CLINC150, Banking77, CIFAR-10 and USPS.
_WEIGHTS = np.array([0.75, 1.0, 0.4])
_UNREACHED = 100.0  # added where there is no path to a label
_LABEL_MARGIN = 0.01  # below the threshold, so that no rounding of a mean passes it
_SPREAD_ROWS = 4096
_FEWEST_KNOWN = 10
_FALSE_SHARES = 0.25, 0.5


class Novelty(NamedTuple):
    """Each row's novelty score, and the thresholds on it.

    Rows above `threshold` are novel, with a false discovery rate of about a quarter at most.
    `group_threshold` is looser, at a half, because a group is judged by all its members.
    """

    scores: BlockArray
    is_novel: BlockArray
    threshold: float
    group_threshold: float
    n_novel: int
    model: dict[str, np.ndarray]  # what a new sample's score needs besides its neighbours' scores


def score_novelty(team: Team, seeds: Seeds) -> Novelty:
    """Return every row's novelty score, and which rows pass the threshold.

    Labelled rows and their exact copies are never novel. Where too few labels can be held out to
    tell what known classes score, only rows with no path to a label are.
    """
    reached, references = reached_from(team, seeds.rows), References(team, seeds)
    table, known, centres = signs.measure(team, seeds, references)
    stride = -(-team.n_rows // _SPREAD_ROWS)
    sample = np.concatenate(team.gather(lambda block: table[block][::stride]))
    low, middle, high = np.quantile(sample, [0.16, 0.5, 0.84], axis=0)
    spread = np.maximum((high - low) / 2, 0.1 * sample.std(axis=0) + 1e-6)
    weights = _WEIGHTS[: len(spread)] / spread

    def combine(block: Block) -> np.ndarray:
        centred = table[block] - middle
        total = centred @ weights
        if features_reach_all(team):  # so a lack of links says nothing of a node's class
            if_unreached = centred[:, 1:] @ weights[1:]
        else:
            if_unreached = np.maximum(total, 0) + _UNREACHED
        return np.where(reached[block], total, if_unreached).astype(np.float32)

    scores, known = team.map(combine), np.sort((known[references.is_judged] - middle) @ weights)
    threshold, group_threshold = _thresholds(team, seeds, scores, known)
    threshold = float(np.float32(threshold))

    def settle(block: Block) -> np.ndarray:
        is_given = ~_is_unlabelled(block, seeds)
        scores[block][is_given] = np.minimum(scores[block][is_given], threshold - _LABEL_MARGIN)
        make_copies_agree(block, scores[block][:, None], is_given[:, None])
        return scores[block] > threshold

    is_novel = team.map(settle)
    n_novel = int(team.sum(lambda block: is_novel[block].sum()))
    model = {"novelty_threshold": np.array([threshold], np.float32)}
    if centres is not None:
        model["novelty_centres"] = centres.astype(np.float32)
        model["novelty_weights"] = weights[1:].astype(np.float32)
    return Novelty(scores, is_novel, threshold, group_threshold, n_novel, model)


def _is_unlabelled(block: Block, seeds: Seeds) -> np.ndarray:
    unlabelled = np.ones(block.n_rows, bool)
    unlabelled[block.locate(seeds.rows)[1]] = False
    return unlabelled


def _thresholds(team: Team, seeds: Seeds, novelty: BlockArray, known: np.ndarray) -> list[float]:
    """Return the thresholds by Benjamini and Hochberg's rule, one for each false discovery rate.

    The p-values come from `known`, the sorted scores of held-out labels.

    A few labels cannot give a small p-value, so their tail is continued as an exponential one.
    """
    ceiling = _UNREACHED - 1
    if len(known) < _FEWEST_KNOWN:
        return [ceiling] * len(_FALSE_SHARES)
    tail = known[-max(len(known) // 5, _FEWEST_KNOWN // 2) :]
    steps = np.linspace(0, 20, 81)[1:]
    levels = np.append(known, known[-1] + steps * max(np.mean(tail - tail[0]), 0.1))
    p_values = np.append(np.arange(len(known), 0, -1), np.exp(-steps)) / (len(known) + 1)

    def count_above(block: Block) -> np.ndarray:
        scores = np.sort(novelty[block][_is_unlabelled(block, seeds)])
        return len(scores) - np.searchsorted(scores, levels, side="right")

    above = team.sum(count_above)
    by_chance = p_values * (team.n_rows - len(seeds.rows))
    return [
        float(levels[(by_chance <= share * above) & (above > 0)].min(initial=ceiling))
        for share in _FALSE_SHARES
    ]
