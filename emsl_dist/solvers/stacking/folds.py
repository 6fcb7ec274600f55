"""A job's labels, weighted and dealt into folds."""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import Seeds

N_FOLDS = 5

LeftOut = tuple[int, ...]  # the folds that a fit does not see


class Folds:
    """The rows of a group share a fold, and weigh less the more of them are labelled.

    With no groups, each set of exact copies is one: `copies` lists such rows and their originals.
    """

    def __init__(self, seeds: Seeds, copies: tuple[np.ndarray, np.ndarray]) -> None:
        self.seeds = seeds
        self.rows, self.values = seeds.rows, seeds.values
        _, first, self._units, sizes = np.unique(
            _unit_of(seeds, *copies), return_index=True, return_inverse=True, return_counts=True
        )
        # Classes are dealt in turn, so that a fold takes no more than its share of any.
        classes = np.zeros(len(first)) if seeds.multilabel else seeds.own_classes[first]
        order = np.lexsort((np.random.default_rng(0).permutation(len(first)), classes))
        self.folds = (np.argsort(order) % N_FOLDS)[self._units]
        # Halfway between counting rows and counting groups: a group's rows are alike, not equal.
        self.weights = (sizes[self._units] ** -0.5).astype(np.float32)

    def taught(self, left_out: LeftOut) -> np.ndarray:
        """Which labels a fit sees. A class is never left without one."""
        taught = ~np.isin(self.folds, left_out)
        if not self.seeds.multilabel:
            classes, first = np.unique(self.seeds.own_classes, return_index=True)
            lacking = first[~np.isin(classes, self.seeds.own_classes[taught])]
            taught |= np.isin(self._units, self._units[lacking])
        return taught

    def seeds_without(self, left_out: LeftOut) -> Seeds:
        return self.seeds.subset(self.taught(left_out))

    def sample(self, most: int) -> np.ndarray:
        """The positions of at most so many labels, drawn at random."""
        return np.sort(np.random.default_rng(0).permutation(len(self.rows))[: max(most, 1)])


def _unit_of(seeds: Seeds, copies: np.ndarray, originals: np.ndarray) -> np.ndarray:
    if seeds.groups is not None:
        return seeds.groups[seeds.rows]
    units, is_copy = seeds.rows.copy(), np.isin(seeds.rows, copies)
    units[is_copy] = originals[np.searchsorted(copies, units[is_copy])]
    return units


def look_up(team: Team, labels: Folds, table: BlockArray, sample: np.ndarray) -> np.ndarray:
    """Return some labels' rows, in order, of a table with a row for each of a block's labels."""
    is_wanted = np.zeros(len(labels.rows), bool)
    is_wanted[sample] = True

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        which = block.locate(labels.rows)[0]
        return which[is_wanted[which]], table[block][is_wanted[which]]

    which, rows = map(np.concatenate, zip(*team.gather(take), strict=True))
    return rows[np.argsort(which)]
