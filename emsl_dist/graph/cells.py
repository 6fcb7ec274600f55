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
_LEAST_GUESSED_CELLS, _LEAST_GUESSED_POINTS, _PILOTS = 24, 2048, 192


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
        step = _LISTED_AT_ONCE // max(n_cells, 32)
        for start in range(0, max(len(points), 1), step):
            if len(self.group_sizes) == 1:
                yield nearest(points[start : start + step], self.centres, n_cells)
            else:
                yield self._by_groups(points[start : start + step], n_cells)

    def _by_groups(self, points: np.ndarray, n_cells: int) -> Neighbours:
        """Long lists fill sooner with a guess at their last distance. It changes no result."""

        def search(rows: slice | np.ndarray, limits: np.ndarray | None = None) -> Neighbours:
            lists = Search(points[rows], n_cells, limits=limits)
            # Without limits, the nearest groups go first, to set tight ones.
            for some in np.hsplit(groups.keys[rows], [1, 3] if limits is None else 1):
                lists.offer_by_cell(self.centres, keys, members, ByCell.of(some, n_groups))
            return lists.found_ids()

        n_groups, keys = len(self.group_sizes), position_keys(len(self))
        n_probed = min(_LEAST_PROBED_GROUPS + n_cells // 6, n_groups)
        groups = nearest(points, self._group_centres, n_probed)
        members = ByCell.in_runs(self.group_sizes)
        if n_cells < _LEAST_GUESSED_CELLS or len(points) < _LEAST_GUESSED_POINTS:
            return search(slice(None))
        pilots = slice(None, None, len(points) // _PILOTS)
        limits = _guess(groups.distances, pilots, search(pilots).distances[:, -1])
        found = search(slice(None), limits)
        short = np.flatnonzero(found.keys[:, -1] < 0)
        found.distances[short], found.keys[short] = search(short)
        return found

    @cached_property
    def _group_centres(self) -> np.ndarray:
        groups = np.split(self.centres, np.cumsum(self.group_sizes)[:-1])
        return np.stack([centres.mean(axis=0) for centres in groups])


def _guess(clues: np.ndarray, pilots: slice, known: np.ndarray) -> np.ndarray:
    """A bound on a distance for each row of other distances, which held for 95 % of the pilots."""
    clues = clues[:, np.geomspace(1, clues.shape[1], 5).astype(int) - 1]
    clues, known = (np.log(np.clip(x, 1e-30, 1e30), dtype=float) for x in (clues, known))
    clues = np.column_stack([clues, np.ones(len(clues))])
    logs = clues @ np.linalg.lstsq(clues[pilots], known, rcond=1e-9)[0]
    return np.exp(np.minimum(logs + np.quantile(known - logs[pilots], 0.95), 80))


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
