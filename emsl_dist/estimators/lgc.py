"""The LGC classifier."""

import os
from functools import cached_property
from typing import Any

import numpy as np

from emsl_dist.estimators.base import GraphClassifier
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.resolve import as_sparse
from emsl_dist.steps.solve import Fit


class LGC(GraphClassifier):
    """Label spreading, F = (1 − α)(I − αS)⁻¹ Y (Zhou et al. 2003), by conjugate gradients.

    S is the graph's symmetrically normalised weight matrix, and Y holds the labels one-hot.

    Parameters
    ----------
    alpha : float
        How far labels spread, between 0 and 1.
    class_balance : bool, default=True
        Divide each column of F by its sum, so that a class with many labels does not take over.
    tol : float
        The relative residual at which to stop.
    client : distributed.Client, optional
        Where to run. By default it is the current Dask client, or else threads.
    max_iter : int
        The most iterations.
    one_against_rest : bool, default=False
        For a multi-label `y`, solve each column alone, on the graph only.
    n_neighbors : int, default=10
        The neighbours of each sample in the graph, if `fit` is given features.
    metric : {"auto", "euclidean", "cosine"}, default="auto"
        The distance by which those neighbours are found.
    random_state : int or None, default=0
        The seed of that graph's build.
    store : path or URL, optional
        Where to build that graph, so that the features never enter this process. A graph of
        the same features there is used again, and any other is refused.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    transduction_ : ndarray of shape (n_samples,)
        Each sample's class, or -1 if it has no path to a label. For a multi-label `y`, it has
        the shape of `y`.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
        Each sample's probabilities, in the order of `classes_`.
    shortlist_ : sparse array of shape (n_samples, n_classes), or None
        With many classes, the probabilities of each sample's best 32.
    graph_ : Graph
        The graph that was fitted.
    scores_ : ndarray of shape (n_samples, n_classes)
        F, after any balancing. For a multi-label `y`, the probabilities.
    n_iter_ : int
        The iterations that were run.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from emsl_dist import LGC
    >>> X, truth = load_iris(return_X_y=True)
    >>> y = np.where(np.arange(150) % 10 == 0, truth, -1)
    >>> LGC().fit(X, y).transduction_[[1, 51, 102]]
    array([0, 1, 2])
    """

    def __init__(
        self,
        alpha: float = LGCSettings.alpha,
        class_balance: bool = LGCSettings.class_balance,
        tol: float = LGCSettings.tol,
        client: Any = None,
        *,
        max_iter: int = LGCSettings.max_iter,
        one_against_rest: bool = False,
        n_neighbors: int = 10,
        metric: str = "auto",
        random_state: int | None = 0,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self.alpha = alpha
        self.class_balance = class_balance
        self.tol = tol
        self.client = client
        self.max_iter = max_iter
        self.one_against_rest = one_against_rest
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.random_state = random_state
        self.store = store

    def _settings(self, seeds: Seeds, classes: np.ndarray) -> LGCSettings:
        return LGCSettings(
            self.alpha, self.class_balance, self.tol, self.max_iter, self.one_against_rest
        )

    def _collect(self, fit: Fit) -> None:
        self.__dict__.pop("scores_", None)
        if self.shortlist_ is None:
            (self.scores_,) = fit.read("raw")
        else:
            raw, classes = fit.read("raw", "classes")
            self._listed_scores = as_sparse(raw, classes, self.shortlist_.shape[1])

    @cached_property
    def scores_(self) -> np.ndarray:
        return self._listed_scores.toarray()
