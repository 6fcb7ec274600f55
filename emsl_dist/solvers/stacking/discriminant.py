"""A linear discriminant of rows that lie on the blocks. Only sums leave a block."""

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Values
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import sharpness_for, softmax
from emsl_dist.solvers.linear import Linear, fit_discriminant
from emsl_dist.solvers.stacking.source import Training


def discriminate(
    training: Training, rows: BlockArray, classes: Values, moments: np.ndarray, shrinkage: float
) -> tuple[Linear, BlockArray]:
    """Fit the rows whose `classes` are not -1, and return the model and every row's probabilities.

    `moments` is the sum of those rows' `second_moments`.
    """
    team, seeds = training.team, training.seeds

    def class_sums(block: Block) -> np.ndarray:
        codes = classes(block)
        nodes = np.flatnonzero(codes >= 0)
        entries = np.ones(len(nodes), np.float32), (codes[nodes], nodes)
        members = sp.coo_array(entries, (seeds.n_own_classes, block.n_rows))
        return np.column_stack([members @ rows[block], members.sum(axis=1)]).astype(float)

    def lead(block: Block) -> float:
        best, total = table[block].max(axis=1), table[block].sum(dtype=float)
        return best.sum(dtype=float) - total / seeds.n_classes

    sums = team.sum(class_sums)
    model = agreed(team, lambda: fit_discriminant(moments, sums[:, :-1], sums[:, -1], shrinkage))
    table = training.columns.logits(model, rows)
    sharpness = np.float32(sharpness_for(team.sum(lead) / team.n_rows, seeds.n_classes))
    team.each(lambda block: np.copyto(table[block], softmax(table[block] * sharpness)))
    return Linear(*(part * sharpness for part in model)), table


def second_moments(rows: np.ndarray) -> np.ndarray:
    return (rows.T @ rows).astype(np.float64)
