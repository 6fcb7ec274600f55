"""One round of label propagation for graph clustering: each node joins its neighbours' group."""

import numpy as np

from emsl_dist.kernels.compiling import compiled


@compiled()
def join_majority(
    indptr: np.ndarray,
    indices: np.ndarray,
    first: int,
    groups: np.ndarray,
    is_full: np.ndarray,
    salt: int,
) -> None:
    """Move the nodes from `first` on, in place, to the open group that most neighbours are in.

    A node also votes for its own group. Ties go by a hash of the group and `salt`, which is the
    same for every node, so that two nodes do not just swap groups.
    """
    votes = np.zeros(len(is_full), np.int32)
    around = np.empty(np.diff(indptr).max() + 1, np.int32)
    for node in range(len(indptr) - 1):
        start, degree = indptr[node], indptr[node + 1] - indptr[node]
        own = around[degree] = groups[first + node]
        for at in range(degree):
            around[at] = groups[indices[start + at]]
        for group in around[: degree + 1]:
            votes[group] += 1
        best = 0
        for group in around[: degree + 1]:
            score = np.int64(votes[group]) << 32 | ((group ^ salt) * 2654435761) & 0xFFFFFFFF
            if votes[group] and score > best and (group == own or not is_full[group]):
                best, groups[first + node] = score, group
            votes[group] = 0
