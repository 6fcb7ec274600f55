"""k-means cells of a constant size, in groups of a constant size.

A row is compared with the rows of its nearest few cells. It finds these among the cells of its
nearest few groups, so neither step grows with the graph.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp

from emsl_dist.graph.search import ByCell, Neighbours, Search, nearest, position_keys

ROWS_PER_CELL = 140
CELLS_PER_GROUP = 128
MOST_UNGROUPED_CELLS = 1024
SAMPLES_PER_CELL = 24
_LEAST_PROBED_GROUPS = 8
_LISTED_AT_ONCE = 2**20


@dataclass(frozen=True)
class Cells:
    centres: np.ndarray  # sorted by group
    group_sizes: np.ndarray

    @classmethod
    def of(cls, model: Mapping[str, np.ndarray]) -> Self:
        """Format 1 has no groups."""
        return cls(model["centres"], model.get("group_sizes", np.array([len(model["centres"])])))

    def __len__(self) -> int:
        return len(self.centres)

    def nearest(self, points: np.ndarray, n_cells: int) -> Neighbours:
        """Each point's nearest cells. Now and then one is missed, in a group that lies far off."""
        return Neighbours.joined(self._in_slabs(points, n_cells))

    def probes(self, points: np.ndarray, n_cells: int) -> np.ndarray:
        """`nearest`, without the distances."""
        return np.concatenate([s.keys for s in self._in_slabs(points, n_cells)])

    def _in_slabs(self, points: np.ndarray, n_cells: int) -> Iterator[Neighbours]:
        n_groups, n_probed = len(self.group_sizes), _LEAST_PROBED_GROUPS + n_cells // 6
        members, numbers = ByCell.in_runs(self.group_sizes), position_keys(len(self))
        step = _LISTED_AT_ONCE // max(n_cells, 32)
        for start in range(0, max(len(points), 1), step):
            search = Search(points[start : start + step], n_cells)
            if n_groups == 1:
                search.offer(self.centres, numbers)
            else:
                groups = nearest(points[start : start + step], self._group_centres, n_probed).keys
                for some in np.hsplit(groups, [1, 3]):  # the nearest first, to set tight limits
                    search.offer_by_cell(self.centres, numbers, members, ByCell.of(some, n_groups))
            yield search.found_ids()

    @cached_property
    def _group_centres(self) -> np.ndarray:
        groups = np.split(self.centres, np.cumsum(self.group_sizes)[:-1])
        return np.stack([centres.mean(axis=0) for centres in groups])


def fit_centres(sample: np.ndarray, n_cells: int, seed: int) -> np.ndarray:
    """A few Lloyd steps. Cells need only be compact, and stay more even short of convergence."""
    centres = sample[np.random.default_rng(seed).permutation(len(sample))[:n_cells]]
    for _ in range(4):
        cells = ByCell.of(nearest(sample, centres, 1).keys, len(centres))
        ones = np.ones(len(sample), np.float32)
        sums = sp.csr_array((ones, *cells), (len(centres), len(sample))) @ sample
        counts = cells.sizes[:, None].astype(np.float32)
        centres = np.where(counts > 0, sums / np.maximum(counts, 1), centres)
    return centres
