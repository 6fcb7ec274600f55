"""EMS-1L's probabilities. Within a fold its start stands in, at a fraction of the cost."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.blend import probabilities
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.consensus import agreed_each
from emsl_dist.solvers.distributions import factors_for, normalise, sharpness_for, softmax
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import BatchSource, Training
from emsl_dist.solvers.start import (
    ROUGH_TOL,
    find_potentials_together,
    sample_reached,
    scores_in_buckets,
)

_VALUES_TOGETHER = 2**20  # of one fold on a member. The solves' shared tables cannot spill.
_ROWS_PER_CLASS, _SAMPLED_ROWS = 400, (4000, 20_000)


class Flow(BatchSource):
    """`scores` are from all the labels. The flow may overwrite them once the folds are done."""

    name = "flow"
    prior_trust = 0.55  # few labels are best used by the flow

    def __init__(self, team: Team, labels: Folds, scores: BlockArray) -> None:
        self.scores = scores
        reached = reached_from(team, labels.rows)
        self._sizes = team.sum(lambda b: scores[b][reached[b]].sum(0, dtype=np.float64))

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        team = trainings[0].team
        if not trainings[0].left_out:
            return [self.scores]
        is_small = team.most_rows * max(len(self._sizes), 16) <= _VALUES_TOGETHER
        if len(trainings) > 1 and not (team.peers and is_small):
            # Solving together saves only messages, and takes several times the memory.
            return [self.predict(training, ()) for training in trainings]
        seeds = [training.seeds for training in trainings]
        reached = [reached_from(team, some.rows) for some in seeds]
        potentials = find_potentials_together(team, seeds, reached, ROUGH_TOL)
        if seeds[0].buckets is not None:
            return list(map(_in_buckets, trainings, potentials, reached))
        size = int(np.clip(_ROWS_PER_CLASS * len(self._sizes), *_SAMPLED_ROWS))
        samples = [
            sample_reached(team, *fold, size) for fold in zip(potentials, reached, strict=True)
        ]
        maps = agreed_each(team, [partial(_meet_sizes, sample, self._sizes) for sample in samples])

        def chances(fold: int, block: Block) -> np.ndarray:
            scale, offset = maps[fold]
            return softmax(potentials[fold][block] * scale + offset)

        return [team.map(partial(chances, fold)) for fold in range(len(trainings))]


def _in_buckets(training: Training, potentials: BlockArray, reached: BlockArray) -> BlockArray:
    team, shortlist = training.team, training.columns.shortlist
    assert shortlist
    scores = scores_in_buckets(team, training.seeds, potentials, shortlist, reached)[0]
    return team.map(lambda block: normalise(probabilities(scores[block])))


def _meet_sizes(potentials: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scale and an offset for each column, whose softmax gives the classes these sizes."""
    mean, spread = potentials.mean(axis=0), np.maximum(potentials.std(axis=0), 1e-20)
    scores = (potentials - mean) / spread
    sharpness = sharpness_for(scores.max(axis=1).mean() - scores.mean(), len(sizes))
    factors = factors_for(softmax(scores * np.float32(sharpness)), sizes)
    return sharpness / spread, np.log(factors) - sharpness * mean / spread
