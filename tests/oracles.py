"""Plain, dense versions of the mathematics, which share no code with the package."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist


def random_graph(n, seed, k=4):
    """A connected, weighted geometric graph."""
    rng = np.random.default_rng(seed)
    points = rng.random((n, 2))
    W = np.zeros((n, n))
    W[np.arange(n)[:, None], np.argsort(cdist(points, points))[:, 1 : k + 1]] = 1
    chain = np.argsort(points[:, 0])
    W[chain[:-1], chain[1:]] += 0.1
    W *= rng.uniform(0.5, 1.5, (n, n))
    return sp.csr_array(W + W.T)


def dense_propagator(W, alpha, hops=None):
    """(1 − α)(I − αS)⁻¹, or its series up to `hops`."""
    W = W.toarray()
    S = W / np.sqrt(np.outer(W.sum(axis=0), W.sum(axis=0)))
    if hops is None:
        return (1 - alpha) * np.linalg.inv(np.eye(len(W)) - alpha * S)
    return (1 - alpha) * sum(np.linalg.matrix_power(alpha * S, t) for t in range(hops + 1))


def _choices(distances, k, radii_of_columns=None):
    radii = np.sort(distances)[:, k - 1]
    others = radii if radii_of_columns is None else radii_of_columns
    weights = np.exp(-5 * np.clip(distances**2 / np.outer(radii, others), 0.5, 1.5))
    return np.where(distances <= radii[:, None], weights, 0), radii


def _within(X):
    return cdist(X, X) + np.diag(np.full(len(X), np.inf))


def knn_weights(X, k):
    W = _choices(_within(X), k)[0]
    return (W + W.T) / 2


def new_sample_weights(X, new, k):
    weights = _choices(cdist(new, X), k, _choices(_within(X), k)[1])[0]
    return weights / weights.sum(axis=1, keepdims=True)


def incidence(W):
    """The edge-by-node matrix B, the edges' weights and the degrees, at a mean degree of 1."""
    W = W * W.shape[0] / W.sum()
    edges = sp.triu(W).tocoo()
    identity = sp.eye_array(W.shape[0], format="csr")
    return identity[edges.row] - identity[edges.col], edges.data, W.sum(axis=1)
