"""Which rows may be asked about, how many are considered, and how a batch is shared out."""

from typing import NamedTuple

import numpy as np

from emsl_dist.solvers.seeds import Seeds

_FEWEST_CANDIDATES = 1000
_CANDIDATES_PER_PICK = 50
_LABELS_A_CLASS = 5, 10  # over which the borders' share of a batch grows
_MOST_BORDERING = 0.8


class Copies(NamedTuple):
    """Rows whose features equal an earlier row's, in order, and the first row of each one's set."""

    rows: np.ndarray
    originals: np.ndarray

    def first_of(self, rows: np.ndarray) -> np.ndarray:
        """The row that stands for each row's set."""
        if not len(self.rows):
            return rows
        slots = np.minimum(np.searchsorted(self.rows, rows), len(self.rows) - 1)
        return np.where(self.rows[slots] == rows, self.originals[slots], rows)

    def closed(self, rows: np.ndarray) -> np.ndarray:
        """The rows not to ask about once `rows` are dealt with, in order."""
        return np.union1d(self.rows, self.first_of(rows))


def enough_candidates(n: int, fewest: int = _FEWEST_CANDIDATES) -> int:
    """A large batch needs a large pool, or its later picks are little better than chance."""
    return max(fewest, _CANDIDATES_PER_PICK * n)


def split_batch(n: int, seeds: Seeds, has_features: bool) -> tuple[int, int]:
    """How many of n rows cover the data, and how many the borders between classes.

    Labels cannot say where many more than their own number should go. And MEGU finds groups that
    the graph has wrong, which soon run out: a linear model of the features then gains more from
    rows all along the borders.
    """
    if not seeds.multilabel and seeds.n_classes < 2:
        return n, 0
    n_covering = max(n - len(seeds.rows), 0)
    if seeds.multilabel or not has_features:
        return n_covering, 0
    share = np.interp(len(seeds.rows) / seeds.n_classes, _LABELS_A_CLASS, [0, _MOST_BORDERING])
    return n_covering, int(share * (n - n_covering))


def draw_rows(rng: np.random.Generator, n_rows: int, closed: np.ndarray, most: int) -> np.ndarray:
    """Random rows outside the sorted `closed`, with no list of all the others."""
    n_open = n_rows - len(closed)
    ranks = rng.choice(n_open, min(most, n_open), replace=False)
    return ranks + np.searchsorted(closed - np.arange(len(closed)), ranks, "right")
