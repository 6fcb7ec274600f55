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

    Parameters
    ----------
    alpha : how far labels spread, in (0, 1).
    class_balance : divide each column of F by its sum, so that many labels do not flood the graph.
    tol : the relative residual at which to stop.
    client : by default the current Dask client, or else threads.
    max_iter : the most iterations.
    one_against_rest : for a multi-label y, solve each column alone, on the graph only.
    n_neighbors, metric, random_state, store : for the graph, as for `EMS1L`.

    Attributes
    ----------
    scores_ : F, after balancing if that is on. For a multi-label y, the probabilities.
    transduction_, label_distributions_, classes_, n_iter_, graph_ : as for `EMS1L`.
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
