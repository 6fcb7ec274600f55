"""Deal the classes into buckets, so that classes which touch on the graph are in different ones."""

import numpy as np
import scipy.sparse as sp

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.nearest_label import nearest_classes
from emsl_dist.solvers.seeds import N_BUCKETS, Seeds

_ROUNDS = 3


def deal_buckets(team: Team, seeds: Seeds) -> np.ndarray:
    """Return the bucket of each class."""
    nearest, shape = team.with_halo(nearest_classes(team, seeds)), (seeds.n_classes,) * 2

    def borders(block: Block) -> sp.csr_array:
        (_, indptr, heads, weights, *_), classes = block.adjacency, nearest(block)
        here, there = np.repeat(classes[: block.n_rows], np.diff(indptr)), classes[heads]
        crosses = (here != there) & (np.minimum(here, there) >= 0)
        return sp.csr_array((weights[crosses], (here[crosses], there[crosses])), shape)

    between = team.sum(borders)
    return agreed(team, lambda: colour(between))


def colour(borders: sp.csr_array) -> np.ndarray:
    """Return each class's bucket, so that buckets are even and their classes rarely touch.

    Each class in turn, the most entangled first, moves to the bucket that it touches least.
    """
    n_classes = borders.shape[0]
    buckets, sizes = np.full(n_classes, N_BUCKETS), np.zeros(N_BUCKETS + 1, int)
    room = -(-n_classes // N_BUCKETS) * 21 // 20 + 1
    for code in np.tile(np.argsort(-borders.sum(axis=1), kind="stable"), _ROUNDS):
        entries = slice(*borders.indptr[code : code + 2])
        sizes[buckets[code]] -= 1
        touch = np.bincount(buckets[borders.indices[entries]], borders.data[entries], N_BUCKETS + 1)
        buckets[code] = np.lexsort((sizes[:-1], touch[:-1], sizes[:-1] >= room, sizes[:-1] > 0))[0]
        sizes[buckets[code]] += 1
    return buckets.astype(np.int32)
