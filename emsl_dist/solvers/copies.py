"""Rows with exactly the same features get the same scores."""

import numpy as np

from emsl_dist.runtime.block import Block


def make_copies_agree(block: Block, scores: np.ndarray, is_given: np.ndarray) -> None:
    """Where nothing is given, take the mean of what is given in the set, else its first row's.

    `is_given` has a row for each node, and one column or one for each of `scores`. A set of copies
    lies in one block.
    """
    if not block.store.has("copies"):
        return
    copies, originals, _ = block.store.read("copies", block.index).T
    is_exact = copies != originals
    firsts, sets = np.unique(block.locate(originals[is_exact])[1], return_inverse=True)
    nodes = np.concatenate([firsts, block.locate(copies[is_exact])[1]])
    sets, given = np.concatenate([np.arange(len(firsts)), sets]), is_given[nodes]
    totals, counts = np.zeros((2, len(firsts), scores.shape[1]), np.float32)
    np.add.at(totals, sets, scores[nodes] * given)
    np.add.at(counts, sets, given)
    shared = np.where(counts > 0, totals / np.maximum(counts, 1), scores[firsts])
    scores[nodes] = np.where(given, scores[nodes], shared[sets])
