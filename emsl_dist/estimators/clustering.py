"""Clustering by the 1-Laplacian flow."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin

from emsl_dist.estimators.base import GraphEstimator
from emsl_dist.graph.graph import Graph
from emsl_dist.limits import MAX_DENSE_CLASSES, check_count
from emsl_dist.runtime.session import Session, bind
from emsl_dist.solvers.clustering import cluster, columns_needed
from emsl_dist.solvers.flow import FlowSettings
from emsl_dist.steps.solve import Fit, announce


class EMS1LClustering(ClusterMixin, GraphEstimator):
    """Split a graph into clusters with no labels, by the flows of Aviles-Rivero et al. (2019).

    Two clusters use the flow of one function, and more use the coupled flow. As the paper notes,
    a cluster can vanish without labels to hold it. The other parameters are as for `EMS1L`.

    Attributes
    ----------
    labels_ : each row's cluster, numbered from 0.
    embedding_ : the flow's u: one column for two clusters, else one for each.
    """

    def __init__(
        self,
        n_clusters: int = 2,
        *,
        balance: str = "quantile",
        dt: float = 10.0,
        max_iter: int = 50,
        inner_iter: int = 30,
        tol: float = 1e-3,
        client: Any = None,
        n_neighbors: int = 10,
        metric: str = "auto",
        random_state: int | None = 0,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.balance = balance
        self.dt = dt
        self.max_iter = max_iter
        self.inner_iter = inner_iter
        self.tol = tol
        self.client = client
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.random_state = random_state
        self.store = store

    def fit(self, X: Any, y: None = None) -> Self:
        settings = FlowSettings(
            balance=self.balance,
            dt=self.dt,
            max_iter=self.max_iter,
            inner_iter=self.inner_iter,
            tol=self.tol,
        )
        graph = self._graph_of(X if isinstance(X, Graph) else self._checked(X, reset=True))
        check_count("n_clusters", self.n_clusters, 1, min(MAX_DENSE_CLASSES, graph.n_samples))
        seed = int(np.random.default_rng(self.random_state).integers(2**32))
        program = bind(cluster, self.n_clusters, settings, seed)
        with Session(graph.store, columns_needed(self.n_clusters), self.client) as session:
            fit = Fit(session, session.run(program))
            session.restore = program
            labels, self.embedding_ = fit.read("label", "u")
        announce(fit.report)
        self.labels_ = np.unique(labels, return_inverse=True)[1]
        self._keep(graph, fit.report)
        return self
