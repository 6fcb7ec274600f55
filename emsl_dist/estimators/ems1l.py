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
    """Semi-supervised classification by the normalised graph 1-Laplacian.

    After Aviles-Rivero et al. (2019). docs/method.md gives the model and where it departs.

    Parameters
    ----------
    class_prior : the classes' sizes or shares, as a mapping or in the order of `classes_`.
        By default they are estimated from the graph and the labels.
    max_iter : the most outer steps. With 0, the result is the flow's smooth start.
    tol : the flow stops when a step changes less than this share of the labels. From the 16th
        step on, the share doubles with each.
    client : by default the current Dask client, or else threads.
    balance : the denominator H: "quantile", "l1", "l2" or "median".
    dt : the outer time step δt.
    inner_iter : primal-dual iterations in each outer step.
    epsilon : the margin ε at labelled rows.
    blend : mix the start back into the flow's result, the more so if classes overlap. False
        gives the paper's soft labels, which are nearly all 0 or 1.
    one_against_rest : for a multi-label y, solve each column alone, on the graph only.
    n_neighbors, metric, random_state : for the graph, if `fit` is given features.
    store : where to build that graph, so that the features never enter this process. A graph of
        the same features there is used again, and any other is refused.

    Attributes
    ----------
    transduction_ : each row's class; -1 if it has no path to a label.
    label_distributions_ : each row's probabilities, in the order of `classes_`.
    shortlist_ : with many classes, the same as a sparse matrix of each row's best 32; else None.
    n_iter_, n_inner_iter_ : outer steps, and primal-dual iterations in all.
    history_ : for each outer step, the ratio before it and the share of labels that it changed.
    graph_ : the graph.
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
