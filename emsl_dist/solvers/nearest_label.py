"""The label fewest edges away, for rows that a linear solve does not get to on a long graph."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def nearest_classes(team: Team, seeds: Seeds) -> BlockArray:
    """Return the class of each node's nearest label, or -1 if it has no path to one.

    A round crosses a whole block, where an iteration of a solver crosses one edge.
    """

    def begin(block: Block) -> np.ndarray:
        distances_and_classes = np.full((block.n_rows, 2), [np.inf, UNLABELLED])
        nodes, classes = seeds.within(block)
        distances_and_classes[nodes] = np.column_stack([np.ones(len(nodes)), classes])
        return distances_and_classes

    def relax(block: Block) -> int:
        (_, indptr, heads, *_), found = block.adjacency, so_far(block)
        size, known = len(found), np.flatnonzero(np.isfinite(found[:, 0]))
        tails = np.repeat(np.arange(block.n_rows), np.diff(indptr))
        # One more node for each class, joined to its known nodes by edges of their distance.
        origins = size + found[known, 1].astype(int)
        lengths = np.concatenate([np.ones(len(heads)), found[known, 0]])
        ends = np.concatenate([heads, origins]), np.concatenate([tails, known])
        graph = sp.csr_array((lengths, np.array(ends, np.int32)), (size + seeds.n_classes,) * 2)
        starts = size + np.arange(seeds.n_classes)
        distances, _, sources = dijkstra(graph, True, starts, True, min_only=True)
        nearer = np.flatnonzero(distances[: block.n_rows] < found[: block.n_rows, 0])
        nearest[block][nearer] = np.column_stack([distances[nearer], sources[nearer] - size])
        return len(nearer)

    nearest = team.map(begin)
    so_far = team.with_halo(nearest)
    while team.sum(relax):
        so_far = team.with_halo(nearest)
    return team.map(lambda block: nearest[block][:, 1].astype(np.int32))
