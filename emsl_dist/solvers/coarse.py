"""A coarse level for conjugate gradients, which alone spread a label by one edge an iteration.

The nodes fall into a few hundred regions, made of the build's cells. With P their indicators, the
preconditioner gains the term P (PᵀAP)⁻¹ Pᵀ, which moves whole regions at once.
"""

from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from emsl_dist.runtime import backend
from emsl_dist.runtime.arrays import BlockArray, Field, SharedField
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.consensus import agreed

_MOST_REGIONS = 512
_RIDGE = 1e-10  # regions that no label reaches would make the coarse system singular


class Regions:
    def __init__(self, team: Team) -> None:
        of_cell = agreed(team, lambda: _merge_cells(team.store.read_model()["centres"]))
        self.count = int(of_cell.max()) + 1
        self.of_node = team.map(lambda block: of_cell[team.store.read("cells", block.index)])
        of_slot = team.halo.table((), np.int32)
        team.each(lambda block: np.copyto(of_slot[block.slots], self.of_node[block]))
        team.halo.send(of_slot)()
        # A block touches few regions, so its part is sparse.
        weights = team.sum(
            lambda block: sp.csr_array(backend.weights_between(block, of_slot, self.count))
        )
        weights = weights + weights.T
        self.laplacian = sp.diags_array(weights.sum(axis=1)) - weights


class CoarseLevel:
    """For A = D − W + diag(`anchors`). Nodes that are not `reached` stay out of it."""

    def __init__(self, team: Team, anchors: Values, reached: BlockArray) -> None:
        self._regions = team.kept(Regions)
        self._size = size = self._regions.count + 1  # the last takes the nodes that stay out
        self._of_node = of_node = team.map(
            lambda block: np.where(reached[block], self._regions.of_node[block], np.int32(size - 1))
        )
        self._anchors = team.sum(lambda block: np.bincount(of_node[block], anchors(block), size))

    def restrict(self, block: Block, residual: Field) -> np.ndarray:
        """The block's part of Pᵀr."""
        return backend.sum_by_region(block, self._of_node[block], self._size, residual)

    def solve(self, sums: np.ndarray) -> np.ndarray:
        """Return how far each region moves. One member asks, for all to use the same numbers."""
        moves = np.zeros_like(sums)
        moves[:-1] = scipy.linalg.cho_solve(self._factor, sums[:-1], check_finite=False)
        return moves

    def prolong(self, block: Block, moves: np.ndarray, direction: SharedField) -> None:
        """direction += P moves."""
        backend.add_by_region(block, self._of_node[block], moves, direction)

    @cached_property
    def _factor(self) -> tuple[np.ndarray, bool]:
        matrix = self._regions.laplacian.toarray("F")  # in place, as the other members wait
        ridge = _RIDGE * (matrix.diagonal() + 1)
        np.fill_diagonal(matrix, matrix.diagonal() + self._anchors[:-1] + ridge)
        return scipy.linalg.cho_factor(matrix, overwrite_a=True, check_finite=False)


def _merge_cells(centres: np.ndarray) -> np.ndarray:
    """Each cell joins the nearest of some evenly spaced ones."""
    if len(centres) <= _MOST_REGIONS:
        return np.arange(len(centres), dtype=np.int32)
    heads = centres[np.linspace(0, len(centres) - 1, _MOST_REGIONS).astype(int)]
    halves = np.square(heads).sum(axis=1) / 2
    slabs = np.array_split(centres, -(-len(centres) // 4096))
    return np.concatenate([(s @ heads.T - halves).argmax(axis=1) for s in slabs]).astype(np.int32)
