"""EMS-1L's probabilities. Within a fold its start stands in, at a fraction of the cost."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.blend import probabilities
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, normalise, sharpness_for, softmax
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.start import find_potentials, sample_reached, scores_in_buckets

_FOLD_TOL = 1e-2


class Flow(Source):
    """`scores` is EMS-1L's result from all the labels."""

    name = "flow"
    prior_trust = 0.55  # few labels are best used by the flow

    def __init__(self, team: Team, labels: Folds, scores: BlockArray) -> None:
        self.scores = scores
        reached = reached_from(team, labels.rows)
        self._sizes = team.sum(lambda b: scores[b][reached[b]].sum(0, dtype=np.float64))

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        if not training.left_out:
            return self.scores
        team, seeds, shortlist = training.team, training.seeds, training.columns.shortlist
        reached = reached_from(team, seeds.rows)
        potentials = find_potentials(team, seeds, reached, _FOLD_TOL).x
        if shortlist is not None:
            scores = scores_in_buckets(team, seeds, potentials, shortlist, reached)[0]
            return team.map(lambda block: normalise(probabilities(scores[block])))
        sample = sample_reached(team, potentials, reached)
        scale, offset = agreed(team, partial(_meet_sizes, sample, self._sizes))
        return team.map(lambda block: softmax(potentials[block] * scale + offset))


def _meet_sizes(potentials: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scale and an offset for each column, whose softmax gives the classes these sizes."""
    mean, spread = potentials.mean(axis=0), np.maximum(potentials.std(axis=0), 1e-20)
    scores = (potentials - mean) / spread
    sharpness = sharpness_for(scores.max(axis=1).mean() - scores.mean(), len(sizes))
    factors = factors_for(softmax(scores * np.float32(sharpness)), sizes)
    return sharpness / spread, np.log(factors) - sharpness * mean / spread
