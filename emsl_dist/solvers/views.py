"""Further views of the rows, beside the graph's features: a text's words, or a table's columns."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from emsl_dist.io.words import marks_of, stacked, unit_rows
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

WORDS, COLUMNS = "words", "columns"
SIDE_TREES = f"trees on {COLUMNS}"
_TERMS_PER_TILE = 2**20
_TELLING_TRUST = 0.2


class WordRows(NamedTuple):
    """Each node's terms, as the two index arrays of a sparse matrix of ones."""

    indices: BlockArray
    indptr: BlockArray
    lengths: BlockArray  # of each node's weights, and 1 if it has no term
    weights: np.ndarray  # of each term of the vocabulary

    def marks(self, block: Block, nodes: slice = slice(None)) -> sp.csr_array:
        """Return a (nodes, terms) matrix of ones."""
        start, stop, _ = nodes.indices(block.n_rows)
        indptr = self.indptr[block][start : stop + 1]
        indices = self.indices[block][indptr[0] : indptr[-1]]
        return marks_of(indices, indptr - indptr[0], len(self.weights))

    def tiles(self, block: Block) -> Iterator[tuple[slice, sp.csr_array]]:
        """Yield ranges of nodes with their `marks`, so that long texts need little memory."""
        indptr = self.indptr[block]
        step = max(1, _TERMS_PER_TILE * block.n_rows // max(int(indptr[-1]), _TERMS_PER_TILE))
        for start in range(0, block.n_rows, step):
            nodes = slice(start, start + step)
            yield nodes, self.marks(block, nodes)

    def at(self, team: Team, rows: np.ndarray) -> sp.csr_array:
        """Return the weighted terms of some of the user's rows, at length 1, on every member."""

        def take(block: Block) -> tuple[np.ndarray, sp.csr_array]:
            which, nodes = block.locate(rows)
            return which, self.marks(block)[nodes]

        which, parts = zip(*team.gather(take), strict=True)
        return unit_rows(stacked(parts)[np.argsort(np.concatenate(which))], self.weights)


class ColumnRows(NamedTuple):
    """Each node's encoded columns."""

    rows: BlockArray  # (nodes, features), all of about unit range
    owners: np.ndarray  # for each feature, the number of the column that it comes from


class View(Protocol):
    """A small, hashable description, from which each worker loads the rows of its own blocks."""

    @property
    def name(self) -> str:
        """`WORDS` or `COLUMNS`."""

    @property
    def key(self) -> str:
        """A digest of all that the view's rows depend on."""

    def __call__(self, team: Team) -> WordRows | ColumnRows | None:
        """Return the view's rows, or None if it has nothing to say. Call it by `team.kept`."""


def copies_may_differ(trust: Mapping[str, float]) -> bool:
    """Return whether a fit trusts its side columns, by which equal texts may differ in class."""
    return trust.get(COLUMNS, 0) + trust.get(SIDE_TREES, 0) >= _TELLING_TRUST
