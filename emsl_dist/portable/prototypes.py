"""Prototypes: means of similar rows of one class. None is ever a single sample."""

import numpy as np

FEWEST_MEMBERS = 5
_USUAL_MEMBERS = 7  # or most clusters would be too small to keep


def find_prototypes(points: np.ndarray, classes: np.ndarray, budget: int) -> np.ndarray:
    """Return about `budget` means, of shape (prototypes, columns). The points must be distinct.

    Each class is clustered alone, and gets a share that grows as the root of its size.
    """
    from sklearn.cluster import KMeans  # which a model that only predicts has no use for

    sizes = np.bincount(classes)
    wanted = np.rint(budget * np.sqrt(sizes) / np.sqrt(sizes).sum()).astype(int)
    counts = np.maximum(np.minimum(wanted, sizes // _USUAL_MEMBERS), 1)
    means = []
    for members, count in zip(_split(points, classes), counts, strict=True):
        clusters = np.zeros(len(members), int)
        if count > 1:
            k_means = KMeans(count, init="random", n_init=1, max_iter=8, random_state=0)
            clusters = k_means.fit_predict(members)
        parts = _split(members, clusters)
        means += [part.mean(axis=0) for part in parts if len(part) >= FEWEST_MEMBERS]
    if not means:
        means = [points.mean(axis=0) * (len(points) >= FEWEST_MEMBERS)]
    return np.array(means, np.float32)


def closeness(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return (|x|² − |x − p|²) / 2 for each point x and prototype p."""
    table = points @ prototypes.T
    table -= squared_lengths(prototypes) / 2
    return table


def squared_gaps(points: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """Return each point's squared distance to the nearest prototype."""
    return np.maximum(squared_lengths(points) - 2 * closeness(points, prototypes).max(axis=1), 0)


def squared_lengths(points: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", points, points)


def _split(points: np.ndarray, groups: np.ndarray) -> list[np.ndarray]:
    return np.split(points[np.argsort(groups, kind="stable")], np.cumsum(np.bincount(groups))[:-1])
