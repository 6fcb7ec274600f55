"""Other libraries' graph learners, each run on a given graph and given labels."""

import hashlib
import importlib.metadata
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.semi_supervised import LabelPropagation, LabelSpreading

# (weights, labels with -1 for unknown, true class shares) -> a class for every row
Peer = Callable[[sp.csr_matrix, np.ndarray, np.ndarray], np.ndarray]


def _scikit_learn(model: type, W: sp.csr_matrix, labels: np.ndarray, **options) -> np.ndarray:
    # The kernel is how scikit-learn takes a ready graph. It normalises its copy in place.
    learner = model(kernel=lambda *_: W.astype(np.float64), **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return learner.fit(np.zeros((len(labels), 1)), labels).transduction_


def label_spreading(W: sp.csr_matrix, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    # With few labels, the library's own α = 0.2 has two or three times this error.
    return _scikit_learn(LabelSpreading, W, labels, alpha=0.9, max_iter=300)


def label_propagation(W: sp.csr_matrix, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return _scikit_learn(LabelPropagation, W, labels, max_iter=5000)


def _graph_learning(
    name: str, W: sp.csr_matrix, labels: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    import graphlearning

    W = W.astype(np.float64)
    if name == "poisson_mbo":
        # Its source term and tolerance are absolute. This is the mean degree of the library's
        # own 10-neighbour graphs, for which its defaults were chosen.
        learner = graphlearning.ssl.poisson_mbo(W * (0.5 * len(labels) / W.sum()), shares)
    else:
        learner = getattr(graphlearning.ssl, name)(W)
    rows = np.flatnonzero(labels >= 0)
    return learner.fit_predict(rows, labels[rows])


PEERS: dict[str, tuple[str, Peer]] = {
    "LabelPropagation": ("scikit-learn", label_propagation),
    "LabelSpreading": ("scikit-learn", label_spreading),
    "Laplace": ("graphlearning", partial(_graph_learning, "laplace")),
    "Poisson": ("graphlearning", partial(_graph_learning, "poisson")),
    "PoissonMBO": ("graphlearning", partial(_graph_learning, "poisson_mbo")),
}


def predict(
    name: str, W: sp.csr_matrix, labels: np.ndarray, shares: np.ndarray, cache: Path | None = None
) -> np.ndarray:
    """A peer's classes. Only PoissonMBO, which cannot run without them, reads the true `shares`."""
    library, peer = PEERS[name]
    if cache is None:
        return peer(W, labels, shares)
    digest = hashlib.sha256(importlib.metadata.version(library).encode())
    for array in (W.indptr, W.indices, W.data, labels, shares):
        digest.update(np.ascontiguousarray(array))
    path = cache / f"{name}-{digest.hexdigest()[:24]}.npy"
    if not path.exists():
        partial_path = path.with_suffix(".partial.npy")
        np.save(partial_path, peer(W, labels, shares).astype(np.int16))
        partial_path.replace(path)
    return np.load(path)
