"""What the columns of a fit's tables stand for: all the classes, or each row's shortlist."""

from typing import Any

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.backend import picked_products
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.linear import Linear
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.nearest import find_shortlist


class Columns:
    """Maps a table's columns to classes.

    Each fold's fit makes its own shortlists, or a held-out label would leak its class into them.
    """

    def __init__(self, team: Team, seeds: Seeds) -> None:
        self.team = team
        self.shortlist = None if seeds.buckets is None else find_shortlist(team, seeds)

    def classes_at(self, block: Block, columns: np.ndarray) -> np.ndarray:
        """Return the class that a column stands for, given one column for each of the nodes."""
        if self.shortlist is None:
            return columns
        return self.shortlist[block][np.arange(block.n_rows), columns]

    def totals(
        self, block: Block, table: np.ndarray, n_classes: int, nodes: Any = slice(None)
    ) -> np.ndarray:
        """Return each class's sum in a table that has a row for each of these nodes."""
        if self.shortlist is None:
            return table.sum(axis=0, dtype=np.float64)
        return np.bincount(self.shortlist[block][nodes].ravel() + 1, table.ravel(), n_classes + 1)[
            1:
        ]

    def of_classes(self, block: Block, values: np.ndarray) -> np.ndarray:
        """Return per-class `values` in a shape that broadcasts against a block's table."""
        if self.shortlist is None:
            return values
        return np.append(values, values.dtype.type(0))[self.shortlist[block]]

    def logits(self, model: Linear, rows: BlockArray) -> BlockArray:
        """Return a linear model's (nodes, columns) logits for the features `rows`."""
        shortlist = self.shortlist
        if shortlist is None:
            return self.team.map(lambda block: model.logits(rows[block]))
        vectors = np.ascontiguousarray(model.coefficients.T)

        def score(block: Block) -> np.ndarray:
            listed = shortlist[block]
            logits = picked_products(rows[block], vectors, listed) + model.intercept[listed]
            return np.where(listed >= 0, logits, logits.min(axis=1, keepdims=True))

        return self.team.map(score)
