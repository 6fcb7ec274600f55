"""The label fewest edges away, for rows that a linear solve does not get to on a long graph."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import Seeds

_NAME = "nearest"


def indicate_nearest(team: Team, seeds: Seeds, name: str) -> None:
    """Leave the field `name`, with its halo: 1 in the class of each node's nearest label.

    A round crosses a whole block, where an iteration of a solver crosses one edge.
    """

    def begin(block: Block) -> None:
        found = block.put(_NAME, np.full((block.n_rows + block.n_halo, 2), np.inf))
        nodes, classes = seeds.within(block)
        found[nodes] = np.column_stack([np.ones(len(nodes)), classes])

    def relax(block: Block) -> int:
        (indptr, heads, _), found = block.edges, block[_NAME]
        size, known = len(found), np.flatnonzero(np.isfinite(found[:, 0]))
        tails = np.repeat(np.arange(block.n_rows), np.diff(indptr))
        # One more node for each class, joined to its known nodes by edges of their distance.
        origins = size + found[known, 1].astype(int)
        lengths = np.concatenate([np.ones(2 * len(heads)), found[known, 0]])
        ends = np.concatenate([tails, heads, origins]), np.concatenate([heads, tails, known])
        graph = sp.csr_array((lengths, np.array(ends, np.int32)), (size + seeds.n_classes,) * 2)
        starts = size + np.arange(seeds.n_classes)
        distances, _, sources = dijkstra(graph, True, starts, True, min_only=True)
        nearer = np.flatnonzero(distances[: block.n_rows] < found[: block.n_rows, 0])
        found[nearer] = np.column_stack([distances[nearer], sources[nearer] - size])
        return len(nearer)

    def finish(block: Block) -> None:
        known = np.flatnonzero(np.isfinite(block[_NAME][:, 0]))
        block.field(name, seeds.n_classes, halo=True)[known, block[_NAME][known, 1].astype(int)] = 1
        block.drop(_NAME)

    team.each(begin)
    team.exchange(_NAME)
    while team.count(relax):
        team.exchange(_NAME)
    team.each(finish)
