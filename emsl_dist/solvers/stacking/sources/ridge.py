"""Findings by a ridge regression on the stored components. Only sums leave a block."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.ridge import LinearModel, Moments, choose_prior, tamed
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.stacking.tally import residuals, tally

_ROWS_PER_PRODUCT = 8192


class Ridge(Source):
    name = "features"
    model: LinearModel  # of the latest fit

    def __init__(
        self,
        team: Team,
        labels: Folds,
        features: BlockArray | None = None,
        name: str = "features",
        prior_trust: float = 0.5,
    ) -> None:
        self.name, self.prior_trust = name, prior_trust
        counts = tally(labels)
        self._labels, self._prevalence = labels, counts.prevalence
        self.deviation = np.sqrt(self._prevalence * (1 - self._prevalence)).astype(np.float32)
        self._features = features or team.map(Block.features)
        n_features = self._features[team.blocks[0]].shape[1]
        self._moments = [Moments(sums, n_features) for sums in team.sum(self._products)]
        self._coverage = counts.known / labels.weights.sum()
        self._prior = agreed(team, lambda: choose_prior(self._moments, self._coverage))

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team = training.team
        kept = [
            fold.products for at, fold in enumerate(self._moments) if at not in training.left_out
        ]
        moments = self._moments[0]._replace(products=np.sum(kept, axis=0))
        (self.model,) = agreed(
            team, lambda: LinearModel.fit(moments, self._coverage, [self._prior])
        )
        return team.map(lambda b: tamed(self.model.predict(self._features[b]), self.deviation))

    def _products(self, block: Block) -> np.ndarray:
        labels, features = self._labels, self._features[block]
        which, nodes = block.locate(labels.rows)
        width = 1 + features.shape[1] + labels.seeds.n_classes
        sums = np.zeros((N_FOLDS, width, width))
        for fold in range(N_FOLDS):
            inside = np.flatnonzero(labels.folds[which] == fold)
            for some in np.array_split(inside, len(inside) // _ROWS_PER_PRODUCT + 1):
                targets = residuals(labels.values[which[some]], self._prevalence) / self.deviation
                table = np.column_stack([np.ones(len(some)), features[nodes[some]], targets])
                sums[fold] += (table.T * labels.weights[which[some]]) @ table
        return sums
