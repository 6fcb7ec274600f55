"""Other libraries' classifiers, each run on a given graph and given labels."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize, scale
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


PEERS: dict[str, Peer] = {
    "LabelPropagation": label_propagation,
    "LabelSpreading": label_spreading,
    "Laplace": partial(_graph_learning, "laplace"),
    "Poisson": partial(_graph_learning, "poisson"),
    "PoissonMBO": partial(_graph_learning, "poisson_mbo"),
}


def predict(name: str, W: sp.csr_matrix, labels: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A peer's classes. Only PoissonMBO, which cannot run without them, reads the true `shares`."""
    return PEERS[name](sp.csr_matrix(W), labels, shares)


def logistic_regression(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """C = 30 on centred rows of length 1 for embeddings and pixels, else C = 1 on z-scores."""
    is_wide = X.shape[1] > 200
    X = normalize(X - X.mean(axis=0), copy=False) if is_wide else scale(X)
    model = LogisticRegression(C=30 if is_wide else 1, max_iter=1000)
    return model.fit(X[labels >= 0], labels[labels >= 0]).predict(X)
