"""Graded scores from the flow's flat ones, by mixing the start back in.

Where classes are clusters the flow's cuts are better than the start's. Where they overlap, the
cheapest cuts are not the class borders, and the flow drifts. The labels show which is the case:
a drifting flow leaves them among nodes of other classes.
"""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray, Field, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.partitions import indicate, walk, winners
from emsl_dist.solvers.seeds import Seeds

_SMOOTHING_STEPS, _SUPPORT_STEPS = 2, 5
_LEAST_WEIGHT, _DRIFT_WEIGHT, _OVERLAP_WEIGHT = 0.5, 8000.0, 2500.0
_PEAK_SUPPORT = 0.05
_COLLAPSE = 0.25  # a class that keeps less of its starting size has been lost by the flow
_CORE_ODDS = 90.0  # of a class against all others, where its score is 1 and theirs are 0


def blend(
    team: Team,
    seeds: Seeds,
    start: BlockArray,
    u: Field,
    reached: BlockArray,
    start_part: float | None = None,
) -> float:
    """Mix the classes of u into `start`. Returns the start's part, which is found if not given."""
    at_start = team.map(lambda block: winners(start[block], seeds, block))
    at_end = team.map(lambda block: winners(u[block], seeds, block))
    _restore_collapsed(team, at_start, at_end, reached, seeds.n_classes)

    indicator = indicate(team, at_end, seeds.n_classes)
    walk(team, indicator, _SMOOTHING_STEPS)
    smoothed = team.map(indicator.__getitem__)
    if start_part is None:
        after = _support(team, seeds, indicator, _SUPPORT_STEPS - _SMOOTHING_STEPS)
        indicator = indicate(team, at_start, seeds.n_classes)
        before = _support(team, seeds, indicator, _SUPPORT_STEPS)
        weight = start_weight(before, after, seeds.n_classes, team.n_rows)
        start_part = weight / (1 + weight)
    part = np.float32(start_part)

    def mix(block: Block) -> None:
        informed = start[block].any(axis=1, keepdims=True)
        start[block] += (1 - part) * (smoothed[block] * informed - start[block])

    team.each(mix)
    return float(part)


def start_weight(before: np.ndarray, after: np.ndarray, n_classes: int, n_rows: int) -> float:
    """Return the start's weight against the flow's 1, from each label's support under the two."""
    loss, n_labels = before - after, len(after)
    drift = max(loss.mean() - loss.std(ddof=1) / np.sqrt(n_labels), 0)
    # A class's only label is the peak of its potential, so a little is lost even to a good flow.
    drift -= min(drift, _PEAK_SUPPORT) * n_classes / n_labels
    # Dense labels hold the flow in place, which hides its drift but not the overlap.
    overlap = (1 - after.mean()) ** 2 * n_labels / n_rows
    return _LEAST_WEIGHT + _DRIFT_WEIGHT * drift**2 + _OVERLAP_WEIGHT * overlap


def probabilities(scores: np.ndarray) -> np.ndarray:
    """Return the softmax, not yet normalised. A row that has no scores stays 0."""
    sharpness = np.float32(np.log(_CORE_ODDS * (scores.shape[1] - 1)))
    odds = np.exp(sharpness * (scores - scores.max(axis=1, keepdims=True)))
    return odds * scores.any(axis=1, keepdims=True)


def _restore_collapsed(
    team: Team, at_start: BlockArray, at_end: BlockArray, reached: BlockArray, n_classes: int
) -> None:
    """Give each class that the flow has all but lost the nodes that it had at the start."""

    def sizes(partition: BlockArray) -> np.ndarray:
        return team.sum(lambda b: np.bincount(partition[b][reached[b]], minlength=n_classes))

    collapsed = sizes(at_end) < _COLLAPSE * sizes(at_start)
    team.each(lambda b: np.copyto(at_end[b], at_start[b], where=collapsed[at_start[b]]))


def _support(team: Team, seeds: Seeds, indicator: SharedField, n_steps: int) -> np.ndarray:
    """Return, for each label, the chance that a walk from it ends in its own class."""
    walk(team, indicator, n_steps)
    return np.concatenate(team.gather(lambda b: indicator[b][seeds.within(b)].astype(np.float64)))
