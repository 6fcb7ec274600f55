"""The default classifier, which weighs several methods by held-out labels."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from emsl_dist.estimators.base import GraphClassifier
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import Fit, normalised_prior


class AutoLabeller(GraphClassifier):
    """Semi-supervised classifier that stacks graph and linear models.

    They are the EMS-1L flow, short walks on a wider graph, and linear models of the features.
    Their weights are chosen by cross-validation on the given labels.
    This is what `emsl run` does by default. docs/method.md gives the model.

    Parameters
    ----------
    client : by default the current Dask client, or else threads.
    random_state : seed for the graph, if `fit` is given features.
    class_prior : the classes' sizes or shares, or the findings' prevalence, as a mapping or in the
        order of `classes_`. By default they are estimated.
    sensitivity : for a multi-label y, the share of each finding's cases that its threshold should
        find. By default the thresholds aim at the best F1.
    reject_novel : give no label to rows and new samples that seem to belong to no labelled class.
    n_neighbors, metric, store : for the graph, as for `EMS1L`.

    Attributes
    ----------
    transduction_ : each row's class; -1 if it has no path to a label, or is rejected.
    label_distributions_ : each row's calibrated probabilities, in the order of `classes_`.
    shortlist_ : with many classes, the same as a sparse matrix of each row's best 32; else None.
    estimated_accuracy_ : on the unlabelled rows; NaN if too few labels can be held out.
    label_doubt_ : for each row, the held-out chance that its label is wrong; NaN if it has none.
    novelty_ : for each row, higher where it more likely belongs to no labelled class.
    trust_ : the weight of each source of evidence.
    hints_ : for each hint, a dict with its `name`, `coverage`, `accuracy` and `trust`.
    thresholds_ : for a multi-label y, the probability above which each finding is present.
    graph_ : the graph.
    """

    def __init__(
        self,
        client: Any = None,
        random_state: int | None = 0,
        *,
        class_prior: Any = None,
        sensitivity: float | None = None,
        reject_novel: bool = False,
        n_neighbors: int = 10,
        metric: str = "auto",
        store: str | os.PathLike[str] | None = None,
    ) -> None:
        self.client = client
        self.random_state = random_state
        self.class_prior = class_prior
        self.sensitivity = sensitivity
        self.reject_novel = reject_novel
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.store = store

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        hints: Mapping[str, Any] | None = None,
    ) -> Self:
        """Label every row.

        Parameters
        ----------
        X, y, groups, checkpoint : as for `EMS1L.fit`. With hints, y may be all -1.
        hints : guesses by rules and models, under their names. Each has a class for every row, with
            -1 to abstain, or a row of probabilities in the order of `classes_`, with NaN to
            abstain. A data frame's columns name their classes. The labels set each one's trust.
        """
        with claim(resolve_client(self.client)):
            return self._fit(X, y, groups, checkpoint, hints)

    def _uses_groups(self, seeds: Seeds) -> bool:
        return True

    def _settings(self, seeds: Seeds, classes: np.ndarray) -> AutoSettings:
        if not seeds.multilabel:
            self._warn_if_set(["sensitivity"], "y has one label a row")
        prior = normalised_prior(self.class_prior, seeds, classes)
        return AutoSettings(prior, self.sensitivity, self.reject_novel, score_novelty=True)

    def _collect(self, fit: Fit) -> None:
        report = fit.report
        self.label_doubt_, self.novelty_ = fit.read("doubt", "novelty")
        self.estimated_accuracy_ = np.nan if report.accuracy is None else report.accuracy
        self.trust_, self.hints_ = report.trust, report.hints
        self.thresholds_ = None if report.thresholds is None else np.array(report.thresholds)
