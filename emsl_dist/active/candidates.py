"""Which rows may be asked about, and how many are considered."""

from typing import NamedTuple

import numpy as np

_FEWEST_CANDIDATES = 1000
_CANDIDATES_PER_PICK = 50


class Copies(NamedTuple):
    """Rows whose features equal an earlier row's, in order, and the first row of each one's set."""

    rows: np.ndarray
    originals: np.ndarray

    def first_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the first row of each row's set of copies."""
        if not len(self.rows):
            return rows
        slots = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[slots] == rows, self.originals[slots], rows)

    def closed(self, rows: np.ndarray) -> np.ndarray:
        """Return the sorted rows not to ask about: all copies, and the sets that `rows` lie in."""
        return np.union1d(self.rows, self.first_of(rows))


def enough_candidates(n: int, fewest: int = _FEWEST_CANDIDATES) -> int:
    """Return the size of the pool. In a small one, a batch's later picks are near random."""
    return max(fewest, _CANDIDATES_PER_PICK * n)


def draw_rows(rng: np.random.Generator, n_rows: int, closed: np.ndarray, most: int) -> np.ndarray:
    """Return up to `most` uniform draws from the rows outside the sorted `closed`."""
    n_open = n_rows - len(closed)
    ranks = rng.choice(n_open, min(most, n_open), replace=False)
    return ranks + np.searchsorted(closed - np.arange(len(closed)), ranks, "right")
