"""Graded scores from the flow's flat ones, by mixing the start back in.

Where classes are clusters the flow's cuts are better than the start's. Where they overlap, the
cheapest cuts are not the class borders, and the flow drifts. The labels show which is the case:
a drifting flow leaves them among nodes of other classes.
"""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.partitions import indicate, walk, winners
from emsl_dist.solvers.seeds import Seeds

_SMOOTHING_STEPS, _SUPPORT_STEPS = 2, 5
_LEAST_WEIGHT, _DRIFT_WEIGHT, _OVERLAP_WEIGHT = 0.5, 8000.0, 2500.0
_PEAK_SUPPORT = 0.05
_COLLAPSE = 0.25  # a class that keeps less of its starting size has been lost by the flow
_CORE_ODDS = 90.0  # of a class against all others, where its score is 1 and theirs are 0


def blend(team: Team, seeds: Seeds) -> float:
    """Mix the classes of "u" into "start". Returns the start's part of the mixture."""
    team.each(lambda block: block.put("start.class", winners(block["start"], seeds, block)))
    team.each(lambda block: block.put("flow.class", winners(block["u"], seeds, block)))
    _restore_collapsed(team, seeds.n_classes)

    indicate(team, lambda block: block["start.class"], seeds.n_classes)
    walk(team, _SUPPORT_STEPS)
    before = _support(team, seeds)
    indicate(team, lambda block: block["flow.class"], seeds.n_classes)
    walk(team, _SMOOTHING_STEPS)
    team.each(lambda block: block.put("smoothed", block["walk"][: block.n_rows, : seeds.n_classes]))
    walk(team, _SUPPORT_STEPS - _SMOOTHING_STEPS)
    weight = start_weight(before, _support(team, seeds), seeds.n_classes, team.n_rows)
    part = np.float32(weight / (1 + weight))

    def mix(block: Block) -> None:
        scores = block["start"]
        informed = scores.any(axis=1, keepdims=True)
        scores += (1 - part) * (block["smoothed"] * informed - scores)
        block.drop("start.class", "flow.class", "smoothed", "walk")

    team.each(mix)
    return float(part)


def start_weight(before: np.ndarray, after: np.ndarray, n_classes: int, n_rows: int) -> float:
    """The start's weight against the flow's 1, from each label's support under the two."""
    loss, n_labels = before - after, len(after)
    drift = max(loss.mean() - loss.std(ddof=1) / np.sqrt(n_labels), 0)
    # A class's only label is the peak of its potential, so a little is lost even to a good flow.
    drift -= min(drift, _PEAK_SUPPORT) * n_classes / n_labels
    # Dense labels hold the flow in place, which hides its drift but not the overlap.
    overlap = (1 - after.mean()) ** 2 * n_labels / n_rows
    return _LEAST_WEIGHT + _DRIFT_WEIGHT * drift**2 + _OVERLAP_WEIGHT * overlap


def probabilities(block: Block) -> np.ndarray:
    """The softmax of "start", not yet normalised; 0 in rows that have no scores."""
    scores = block["start"]
    sharpness = np.float32(np.log(_CORE_ODDS * (scores.shape[1] - 1)))
    odds = np.exp(sharpness * (scores - scores.max(axis=1, keepdims=True)))
    return odds * scores.any(axis=1, keepdims=True)


def _restore_collapsed(team: Team, n_classes: int) -> None:
    def sizes(block: Block) -> np.ndarray:
        partitions = block["start.class"], block["flow.class"]
        return np.array([np.bincount(p[block["reached"]], minlength=n_classes) for p in partitions])

    at_start, at_end = team.count(sizes)
    collapsed = at_end < _COLLAPSE * at_start

    def restore(block: Block) -> None:
        np.copyto(block["flow.class"], block["start.class"], where=collapsed[block["start.class"]])

    team.each(restore)


def _support(team: Team, seeds: Seeds) -> np.ndarray:
    """For each label, the chance that the walk from it ended in its own class."""
    return np.concatenate(team.gather(lambda b: b["walk"][seeds.within(b)].astype(np.float64)))
