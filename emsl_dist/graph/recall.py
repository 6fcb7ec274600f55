"""Choose how many cells a row must probe, and measure what the search found.

A sample of rows is compared with every row. Their true neighbours' cells then tell the recall of
any number of probes, before the search is run.
"""

from typing import NamedTuple

import numpy as np

from emsl_dist.graph.cells import Cells

TARGET = 0.98
SAMPLE_ROWS = 1024
EVERY_CELL = 0
# Fewer would save little, and would cost the far end of the lists of candidates.
_PROBES = (28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 112, 128, 160, 192, 256, 320, 384, 512)
# Probing a quarter of the cells costs about as much as comparing every pair.
_LEAST_CELLS_PER_PROBE = 4
_STANDARD_ERRORS = 2.5


class Sample(NamedTuple):
    """Some rows' features, with the squared distances and the cells of their true nearest rows."""

    features: np.ndarray
    distances: np.ndarray
    cells: np.ndarray

    def choose_probes(self, cells: Cells) -> int:
        """The fewest that reach the target, beyond the sample's error; else the most allowed."""
        for n_probes in _PROBES:
            if len(cells) <= _LEAST_CELLS_PER_PROBE * n_probes:
                return EVERY_CELL
            probes = cells.probes(self.features, n_probes)
            is_found = (self.cells[:, :, None] == probes[:, None]).any(axis=2)
            shares = (is_found | np.isinf(self.distances)).mean(axis=1)
            if shares.mean() - _STANDARD_ERRORS * shares.std() / len(shares) ** 0.5 >= TARGET:
                break
        return n_probes

    def recall(self, distances: np.ndarray) -> float:
        """Of lists with these distances. A tie with the last true neighbour counts as found."""
        return float(np.mean(distances <= self.distances[:, -1:]))
