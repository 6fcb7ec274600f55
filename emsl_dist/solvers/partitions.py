"""Partitions of the graph into classes, and random walks that measure how well they hold."""

from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray, SharedField
from emsl_dist.runtime.backend import neighbour_mean
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import Seeds


def winners(scores: np.ndarray, seeds: Seeds, block: Block) -> np.ndarray:
    """Return each node's class of highest score, or its label if it has one."""
    classes = scores.argmax(axis=1).astype(np.int32)
    nodes, given = seeds.within(block)
    classes[nodes] = given
    return classes


def indicate(team: Team, partition: BlockArray, n_classes: int) -> SharedField:
    """Return the partition in one-hot form. A node of class -1 gets a row of zeros."""
    indicator = team.shared(n_classes)

    def fill(block: Block) -> None:
        classes = partition[block]
        indicator[block][np.arange(block.n_rows), classes] = classes >= 0

    team.each(fill)
    team.exchange(indicator)
    return indicator


def walk(team: Team, x: SharedField, n_steps: int) -> None:
    """Replace x by the mean of its neighbours, D⁻¹ W x, several times."""
    for _ in range(n_steps):
        x.table = team.shared(x.n_columns, partial(neighbour_mean, x=x)).table


def cuts(
    team: Team, partition: BlockArray, n_classes: int, reached: BlockArray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight of the edges that leave each class, and each class's volume."""
    indicator = indicate(team, partition, n_classes)

    def measure(block: Block) -> np.ndarray:
        classes, degree = partition[block], block.degree * reached[block]
        leaving = degree * (1 - neighbour_mean(block, indicator)[np.arange(block.n_rows), classes])
        return np.array([np.bincount(classes, w, n_classes) for w in (leaving, degree)])

    return tuple(team.sum(measure))
