"""Logistic regression of the labels on the stored features."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.solvers.consensus import agreed_each
from emsl_dist.solvers.distributions import softmax
from emsl_dist.solvers.linear import Linear, fit_logistic
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import BatchSource, Training

_FITTED_LABELS = 30_000


class Logistic(BatchSource):
    name = "linear"
    prior_trust = 0.1
    model: Linear  # of the latest fit

    def __init__(self, labels: Folds, features: LinearFeatures) -> None:
        self.rows = features.rows
        self._positions, self._weights = capped_by_class(labels, _FITTED_LABELS)
        self._features = features.at(labels.rows[self._positions])
        self._classes = labels.seeds.own_classes[self._positions]

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        team = trainings[0].team
        models = agreed_each(team, [partial(self._fit, training) for training in trainings])
        self.model = models[-1]
        folds = zip(trainings, models, strict=True)
        tables = [training.columns.logits(model, self.rows) for training, model in folds]

        def to_probabilities(block: Block) -> None:
            for table in tables:
                np.copyto(table[block], softmax(table[block]))

        team.each(to_probabilities)
        return tables

    def _fit(self, training: Training) -> Linear:
        kept = training.taught[self._positions]
        data = self._features[kept], self._classes[kept], self._weights[kept]
        return fit_logistic(*data, training.seeds.n_own_classes)


def capped_by_class(labels: Folds, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` labels, taking all of the rare classes', and weights that restore the rest."""
    counts = labels.seeds.unfolded().counts
    ascending = np.sort(counts)
    cap = max(((most - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)).max(), 20)
    chance = np.minimum(cap / counts, 1)[labels.seeds.own_classes]
    kept = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    return kept, labels.weights[kept] / chance[kept]
