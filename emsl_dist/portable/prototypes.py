"""Prototypes: means of similar rows of one class. None is ever a single sample."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

FEWEST_MEMBERS = 5
_ROWS_PER_CLUSTER = 4  # at least


class Prototypes(NamedTuple):
    means: np.ndarray  # (prototypes, columns)
    spreads: np.ndarray  # the mean squared distance of each one's members from it


def find_prototypes(points: np.ndarray, classes: np.ndarray, budget: int) -> Prototypes:
    """Return up to about `budget` prototypes of distinct points.

    Each class is clustered alone, and gets a share that grows as the root of its size.
    """
    sizes = np.bincount(classes)
    wanted = np.rint(budget * np.sqrt(sizes) / np.sqrt(sizes).sum()).astype(int)
    counts = np.maximum(np.minimum(wanted, sizes // _ROWS_PER_CLUSTER), 1)
    groups = [
        group
        for members, count in zip(_split(points, classes), counts, strict=True)
        if len(members) >= FEWEST_MEMBERS
        for group in _clusters(members, count)
    ]
    groups = groups or [points * (len(points) >= FEWEST_MEMBERS)]
    means = np.array([group.mean(axis=0) for group in groups], np.float32)
    return Prototypes(means, np.array([group.var(axis=0).sum() for group in groups], np.float32))


def _clusters(points: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """Yield the clusters of k-means. One that is too small borrows the points nearest to it."""
    from sklearn.cluster import KMeans  # which a model that only predicts has no use for

    if count == 1:
        yield points
        return
    k_means = KMeans(count, init="random", n_init=1, max_iter=8, random_state=0)
    for members in filter(len, _split(points, k_means.fit_predict(points))):
        if len(members) < FEWEST_MEMBERS:
            gaps = squared_lengths(points - members.mean(axis=0))
            members = points[np.argsort(gaps, kind="stable")[:FEWEST_MEMBERS]]
        yield members


def squared_gaps(points: np.ndarray, means: np.ndarray, scales: np.ndarray | float) -> np.ndarray:
    """Return |x − p|² times p's scale, for each point x and mean p, by one matrix product."""
    ones, lengths = np.ones(len(points), np.float32), squared_lengths(points)
    terms = np.column_stack([-2 * means, squared_lengths(means), np.ones(len(means), np.float32)])
    terms *= np.reshape(scales, (-1, 1))
    return np.column_stack([points, ones, lengths]) @ terms.T


def squared_lengths(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _split(points: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    return np.split(points[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
