"""What a row's group, such as its patient, says about it: the mean of another source."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.solvers.stacking.source import Source, Training


class GroupMean(Source):
    name = "group"
    is_stateless = True

    def __init__(self, source: Source, groups: np.ndarray, prior_trust: float = 0.1) -> None:
        self.inputs, self.groups, self.prior_trust = (source.name,), groups, prior_trust

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, groups, source = training.team, self.groups, inputs[0]
        sizes = np.bincount(groups)

        def partial_sums(block: Block) -> tuple[np.ndarray, np.ndarray]:
            shared = sizes[groups[block.rows]] > 1
            present, slots = np.unique(groups[block.rows[shared]], return_inverse=True)
            sums = np.zeros((len(present), source[block].shape[1]), np.float32)
            np.add.at(sums, slots, source[block][shared])
            return present, sums

        def average(block: Block) -> np.ndarray:
            group = groups[block.rows]
            shared = sizes[group] > 1
            mean = source[block].copy()
            mean[shared] = totals[group[shared]] / sizes[group[shared], None]
            return mean

        pieces = team.gather(partial_sums)
        totals = np.zeros((len(sizes), pieces[0][1].shape[1]), np.float32)
        for present, sums in pieces:
            totals[present] += sums
        return team.map(average)
