"""Pass a row's label on to its exact and near copies.

Exact copies get the same scores. Near copies follow the labels in their set: its edges only hold
the set together, and do not show which of its members lie nearest to one another.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from emsl_dist.runtime.block import Block
from emsl_dist.solvers.seeds import Seeds

_OWN_SHARE = 0.1  # of a near copy's scores, which stays the solver's
_NEARNESS = 4  # the power of the squared distance by which a label counts less
_CLEARLY_BETTER = 0.8  # the share of an even vote's error that a vote by nearness must stay within
_MOST_VOTERS = 1024  # in one set
_VOTES_AT_ONCE = 2**20


def make_copies_agree(block: Block, scores: np.ndarray, is_given: np.ndarray) -> None:
    """Change `scores` in place, so that unlabelled copies follow the labels in their set.

    In a set of exact copies with no label, all take the scores of the first.

    `is_given` has a row for each node, and one column or one for each of `scores`. A set of copies
    lies in one block.
    """
    if not block.store.has("copies"):
        return
    copies, originals, leaders = block.store.read("copies", block.index).T
    in_near_set = np.isin(leaders, leaders[originals != leaders])
    if in_near_set.any():
        nodes, sets = _members(block, copies[in_near_set], leaders[in_near_set])
        _follow_labels(block, nodes, sets, scores, is_given)
    is_exact = copies != originals
    nodes, sets = _members(block, copies[is_exact], originals[is_exact])
    given, firsts = is_given[nodes], nodes[: sets.max(initial=-1) + 1]
    means, has_label = _means(sets, scores[nodes], given)
    shared = np.where(has_label, means, scores[firsts])
    scores[nodes] = np.where(given, scores[nodes], shared[sets])


def copies_of_labels(block: Block, seeds: Seeds) -> tuple[np.ndarray, np.ndarray]:
    """Return which nodes share a set with a label, and how well such sets predict their labels.

    The second array has a flag for each label that shares its set with other labels: whether their
    vote agrees with it.
    """
    is_covered = np.zeros(block.n_rows, bool)
    if not block.store.has("copies"):
        return is_covered, np.empty(0, bool)
    copies, _, leaders = block.store.read("copies", block.index).T
    nodes, sets = _members(block, copies, leaders)
    classes, (which, labelled) = np.full(block.n_rows, -1), block.locate(seeds.rows)
    classes[labelled] = seeds.own_classes[which]
    is_label = classes[nodes] >= 0
    n_labels = np.bincount(sets, is_label)
    is_covered[nodes] = n_labels[sets] > 0

    is_judged = is_label & (n_labels[sets] > 1)
    nodes, sets = nodes[is_judged], sets[is_judged]
    is_right, is_disputed = np.ones(len(nodes), bool), _is_disputed(sets, classes[nodes])
    features = _searched_features(block) if is_disputed.any() else np.empty(0)
    for members in _groups(sets, is_disputed):
        voters = _thinned(members)
        codes = np.unique(classes[nodes[voters]], return_inverse=True)[1]
        one_hot = np.eye(codes.max() + 1)[codes]
        votes = _held_out_votes(features[nodes[voters]], one_hot, np.ones((len(codes), 1)))[1]
        is_right[members] = np.resize(votes.argmax(axis=1) == codes, len(members))
    return is_covered, is_right


def _members(block: Block, rows: np.ndarray, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes of the sets in which `rows` follow `heads`, heads first, and their sets."""
    firsts, sets = np.unique(block.locate(heads)[1], return_inverse=True)
    nodes = np.concatenate([firsts, block.locate(rows)[1]])
    return nodes, np.concatenate([np.arange(len(firsts)), sets])


def _means(
    sets: np.ndarray, scores: np.ndarray, given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each set's mean of the given scores, and where it has any."""
    totals, counts = np.zeros((2, sets.max(initial=-1) + 1, scores.shape[1]), np.float32)
    np.add.at(totals, sets, scores * given)
    np.add.at(counts, sets, given)
    return totals / np.maximum(counts, 1), counts > 0


def _follow_labels(
    block: Block, nodes: np.ndarray, sets: np.ndarray, scores: np.ndarray, is_given: np.ndarray
) -> None:
    own, given = scores[nodes], is_given[nodes]
    means, has_label = _means(sets, own, given)
    votes = means[sets]
    is_disputed = np.isin(sets, sets[(given & (own != votes)).any(axis=1)])
    features = _searched_features(block) if is_disputed.any() else np.empty(0)
    for members in _groups(sets, is_disputed):
        voters = _thinned(members[given[members].any(axis=1)])
        points = features[nodes[voters]]
        if _held_out_votes(points, own[voters], given[voters])[0]:
            for some in np.array_split(members, len(members) * len(voters) // _VOTES_AT_ONCE + 1):
                weights = _nearness(cdist(features[nodes[some]], points, "sqeuclidean"))
                votes[some] = _vote(weights, own[voters], given[voters], votes[some])
    follows = has_label[sets] & ~given
    scores[nodes] = np.where(follows, votes + np.float32(_OWN_SHARE) * (own - votes), own)


def _held_out_votes(
    points: np.ndarray, values: np.ndarray, given: np.ndarray
) -> tuple[bool, np.ndarray]:
    """Return whether a set's nearest labels should count most, and the others' vote on each label.

    They should where the set holds several tight classes, but not where its labels are noisy. The
    rule that predicts the labels better, each from the others, is taken.
    """
    distances = cdist(points, points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    near = _vote(_nearness(distances), values, given, values)
    even = _vote(1 - np.eye(len(points)), values, given, values)
    errors = [np.sum(given * np.square(votes - values)) for votes in (near, even)]
    # Where each label is the only one of its class, neither rule can predict any.
    is_repeated = len(np.unique(values * given, axis=0)) < len(values)
    by_nearness = bool(errors[0] <= _CLEARLY_BETTER * errors[1] or not is_repeated)
    return by_nearness, near if by_nearness else even


def _nearness(distances: np.ndarray) -> np.ndarray:
    distances = np.maximum(distances, 1e-30)
    return (distances.min(axis=1, keepdims=True) / distances) ** _NEARNESS


def _vote(
    weights: np.ndarray, values: np.ndarray, given: np.ndarray, otherwise: np.ndarray
) -> np.ndarray:
    totals = weights @ given
    return np.where(totals > 0, weights @ (values * given) / np.maximum(totals, 1e-300), otherwise)


def _is_disputed(sets: np.ndarray, classes: np.ndarray) -> np.ndarray:
    one_of_each = np.zeros(sets.max(initial=-1) + 1, int)
    one_of_each[sets] = classes
    return np.isin(sets, sets[classes != one_of_each[sets]])


def _groups(sets: np.ndarray, is_wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of each wanted set's members."""
    positions = np.flatnonzero(is_wanted)
    positions = positions[np.argsort(sets[positions], kind="stable")]
    if len(positions):
        yield from np.split(positions, np.flatnonzero(np.diff(sets[positions])) + 1)


def _thinned(voters: np.ndarray) -> np.ndarray:
    return voters[:: -(-len(voters) // _MOST_VOTERS)]


def _searched_features(block: Block) -> np.ndarray:
    return block.features()[:, : block.store.read_model()["n_searched"].item()]
