"""A discriminant of the labels, where logistic regression would cost more than all else."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.solvers.linear import Linear
from emsl_dist.solvers.seeds import UNLABELLED
from emsl_dist.solvers.stacking.discriminant import discriminate, second_moments
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.source import Source, Training

_SHRINKAGE = 3.0


class Fisher(Source):
    name = "linear"
    prior_trust = 0.1
    model: Linear  # of the latest fit

    def __init__(self, features: LinearFeatures) -> None:
        self.rows = features.rows

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        rows, seeds = self.rows, training.seeds

        def given(block: Block) -> np.ndarray:
            classes = np.full(block.n_rows, UNLABELLED)
            which, nodes = block.locate(seeds.rows)
            classes[nodes] = seeds.own_classes[which]
            return classes

        moments = training.team.sum(lambda b: second_moments(rows[b][b.locate(seeds.rows)[1]]))
        self.model, table = discriminate(training, rows, given, moments, _SHRINKAGE)
        return table
