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
    a cluster can vanish without labels to hold it.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters to look for.
    balance : {"quantile", "l1", "l2", "median"}, default="quantile"
        The ratio's denominator H, which keeps the clusters from collapsing into one.
    dt : float, default=10.0
        The outer time step δt.
    max_iter : int, default=50
        The most outer steps.
    inner_iter : int, default=30
        The primal-dual iterations in each outer step.
    tol : float, default=0.001
        The flow stops when a step moves less than this share of the samples.
    client : distributed.Client, optional
        Where to run. By default it is the current Dask client, or else threads.
    n_neighbors : int, default=10
        The neighbours of each sample in the graph, if `fit` is given features.
    metric : {"auto", "euclidean", "cosine"}, default="auto"
        The distance by which those neighbours are found.
    random_state : int or None, default=0
        The seed of that graph's build, and of the flow's start.
    store : path or URL, optional
        Where to build that graph, so that the features never enter this process. A graph of
        the same features there is used again, and any other is refused.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each sample's cluster, numbered from 0.
    embedding_ : ndarray of shape (n_samples, 1) or (n_samples, n_clusters)
        The flow's function u. It has one column for two clusters.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_moons
    >>> from emsl_dist import EMS1LClustering
    >>> X, _ = make_moons(200, noise=0.05, random_state=0)
    >>> np.bincount(EMS1LClustering(2).fit(X).labels_)
    array([100, 100])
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
        """Find the clusters.

        Parameters
        ----------
        X : Graph, or features of shape (n_samples, n_features)
            The graph, or any features that `build_graph` takes.
        y : None
            Ignored.

        Returns
        -------
        EMS1LClustering
            This estimator, with `labels_` set.
        """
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
