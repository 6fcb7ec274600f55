"""Each row's shortlist: in every bucket, the class whose label is nearest along the graph."""

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.backend import relax
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.seeds import UNLABELLED, Seeds

# A path is packed into one float32, as its length times this plus its class's place in the bucket.
MOST_IN_BUCKET = 1024
_LONGEST_EDGE, _MOST_ROUNDS = 64, 30
_SETTLED = 0.02  # the share of paths that a round may still shorten


def find_shortlist(team: Team, seeds: Seeds) -> BlockArray:
    """Return the (nodes, buckets) nearest classes, or -1 where no label is within reach.

    The shortest paths are found by rounds of Bellman and Ford's algorithm.
    """
    assert seeds.buckets is not None
    by_bucket = np.argsort(seeds.buckets, kind="stable")
    firsts = np.searchsorted(seeds.buckets[by_bucket], np.arange(seeds.n_classes))
    places = np.argsort(by_bucket) - firsts[seeds.buckets]

    def begin(block: Block) -> np.ndarray:
        which, nodes = block.locate(seeds.rows)
        paths = np.full((block.n_rows, seeds.n_classes), np.inf, np.float32)
        np.minimum.at(paths, (nodes, seeds.values[which]), places[seeds.own_classes[which]])
        return paths

    def length(block: Block) -> np.ndarray:
        """Return each edge's length: −4 log P(a walk takes it), rounded and scaled for packing."""
        steps = np.rint(-4 * np.log(np.maximum(block.edges.weights, 1e-30)))
        return np.clip(steps, 1, _LONGEST_EDGE) * np.float32(MOST_IN_BUCKET)

    def extend(block: Block) -> np.ndarray:
        shorter[block] = best = relax(block, lengths[block], paths)
        return np.array([np.count_nonzero(best < paths[block]), np.count_nonzero(best < np.inf)])

    def decode(block: Block) -> np.ndarray:
        is_found = paths[block] < np.inf
        place = np.where(is_found, paths[block], 0).astype(np.int32) % MOST_IN_BUCKET
        classes = by_bucket.take(firsts + place, mode="clip")
        return np.where(is_found, classes, UNLABELLED).astype(np.int32)

    lengths = team.map(length)
    paths, shorter = team.shared(seeds.n_classes, begin), team.shared(seeds.n_classes)
    for _ in range(_MOST_ROUNDS):
        n_shortened, n_found = team.sum(extend)
        paths, shorter = shorter, paths
        if n_shortened <= _SETTLED * n_found:
            break
        team.exchange(paths)
    return team.map(decode)
