"""The EMS-1L classifier."""

import os
from dataclasses import fields
from typing import Any

import numpy as np

from emsl_dist.estimators.base import GraphClassifier
from emsl_dist.solvers.ems1l import EMS1LSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import normalised_prior


class EMS1L(GraphClassifier):
    """Semi-supervised classifier that minimises the normalised graph 1-Laplacian's ratio.

    It follows Aviles-Rivero et al. (2019). docs/method.md gives the objective, the iteration and
    the departures from the paper.

    Parameters
    ----------
    class_prior : mapping or array-like of shape (n_classes,), optional
        The classes' sizes or shares. By default they are estimated from the graph and the labels.
    max_iter : int
        The most outer steps. With 0, the result is the flow's smooth start.
    tol : float
        The flow stops when a step changes less than this share of the labels. From the 16th step
        on, the share doubles with each step.
    client : distributed.Client, optional
        Where to run. By default it is the current Dask client, or else threads.
    balance : {"quantile", "l1", "l2", "median"}, default="quantile"
        The ratio's denominator H, which keeps the classes from collapsing into one.
    dt : float
        The outer time step δt.
    inner_iter : int
        The primal-dual iterations in each outer step.
    epsilon : float
        The margin ε at labelled samples.
    blend : bool, default=True
        Mix the start back into the flow's result, the more so if classes overlap. False gives
        the paper's soft labels, which are nearly all 0 or 1.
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
    n_iter_, n_inner_iter_ : int
        The outer steps, and the primal-dual iterations in all.
    history_ : list
        For each outer step, the ratio before it and the share of labels that it changed.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from emsl_dist import EMS1L
    >>> X, truth = load_iris(return_X_y=True)
    >>> y = np.where(np.arange(150) % 10 == 0, truth, -1)
    >>> EMS1L().fit(X, y).transduction_[[1, 51, 102]]
    array([0, 1, 2])
    """

    def __init__(
        self,
        class_prior: Any = None,
        max_iter: int = EMS1LSettings.max_iter,
        tol: float = EMS1LSettings.tol,
        client: Any = None,
        *,
        balance: str = EMS1LSettings.balance,
        dt: float = EMS1LSettings.dt,
        inner_iter: int = EMS1LSettings.inner_iter,
        epsilon: float = EMS1LSettings.epsilon,
        blend: bool = EMS1LSettings.blend,
        one_against_rest: bool = False,
        n_neighbors: int = 10,
        metric: str = "auto",
        random_state: int | None = 0,
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self.class_prior = class_prior
        self.max_iter = max_iter
        self.tol = tol
        self.client = client
        self.balance = balance
        self.dt = dt
        self.inner_iter = inner_iter
        self.epsilon = epsilon
        self.blend = blend
        self.one_against_rest = one_against_rest
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.random_state = random_state
        self.store = store

    def _settings(self, seeds: Seeds, classes: np.ndarray) -> EMS1LSettings:
        if seeds.multilabel and not self.one_against_rest:
            self._warn_if_set(["balance", "dt", "blend"], "y has several labels a row")
        chosen = {field.name: getattr(self, field.name) for field in fields(EMS1LSettings)}
        chosen["class_prior"] = normalised_prior(self.class_prior, seeds, classes)
        return EMS1LSettings(**chosen)
