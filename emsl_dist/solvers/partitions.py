"""Partitions of the graph into classes, and random walks that measure how well they hold."""

from collections.abc import Callable

import numpy as np

from emsl_dist.kernels.linear import apply_operator
from emsl_dist.kernels.simd import lanes_of
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import Seeds

Partition = Callable[[Block], np.ndarray]  # a class for each of the block's nodes


def winners(scores: np.ndarray, seeds: Seeds, block: Block) -> np.ndarray:
    """Each node's class of highest score, or its label if it has one."""
    classes = scores[:, : seeds.n_classes].argmax(axis=1).astype(np.int32)
    nodes, given = seeds.within(block)
    classes[nodes] = given
    return classes


def indicate(team: Team, partition: Partition, n_classes: int) -> None:
    """Leave "walk" on each block: 1 in each node's class and 0 in the others."""

    def fill(block: Block) -> None:
        block.field("walk", n_classes, halo=True)[np.arange(block.n_rows), partition(block)] = 1

    team.each(fill)


def neighbour_mean(block: Block, x: np.ndarray, factor: float = 1.0) -> np.ndarray:
    """factor · D⁻¹ W x at the block's own nodes, for a field whose halo is filled."""
    product, dot, no_diagonal = np.empty_like(x), np.empty_like(x[:1]), np.zeros_like(block.degree)
    apply_operator(lanes_of(x), block.edges, no_diagonal, -factor, x, product, dot)
    own = product[: block.n_rows]
    return np.divide(own, block.degree[:, None], out=own)


def walk(team: Team, n_steps: int) -> None:
    """Replace "walk" by the mean of its neighbours, D⁻¹ W x, several times."""

    def step(block: Block) -> None:
        block["walk"][: block.n_rows] = neighbour_mean(block, block["walk"])

    for _ in range(n_steps):
        team.exchange("walk")
        team.each(step)


def cuts(team: Team, partition: Partition, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the weight of the edges that leave it, and its volume. Needs "reached"."""

    def measure(block: Block) -> np.ndarray:
        classes, degree = partition(block), block.degree * block["reached"]
        leaving = degree * (1 - block["walk"][np.arange(block.n_rows), classes])
        block.drop("walk")
        return np.array([np.bincount(classes, w, n_classes) for w in (leaving, degree)])

    indicate(team, partition, n_classes)
    walk(team, 1)
    return tuple(team.sum(measure))
