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

    The models are the EMS-1L flow, short walks on a wider graph, linear models of the features
    and, for a table, a random forest. Their weights are chosen by cross-validation on the given
    labels. This is what `emsl run` does by default. docs/method.md gives the model.

    Parameters
    ----------
    client : distributed.Client, optional
        Where to run. By default it is the current Dask client, or else threads.
    random_state : int or None, default=0
        The seed of the graph's build, if `fit` is given features.
    class_prior : mapping or array-like of shape (n_classes,), optional
        The classes' sizes or shares, or the findings' prevalence. By default they are estimated.
    sensitivity : float, optional
        For a multi-label `y`, the share of each finding's cases that its threshold should find. By
        default the thresholds aim at the best F1.
    reject_novel : bool, default=False
        Give no label to rows and new samples that seem to belong to no labelled class.
    n_neighbors : int, default=10
        The neighbours of each sample in the graph, if `fit` is given features.
    metric : {"auto", "euclidean", "cosine"}, default="auto"
        The distance by which those neighbours are found.
    store : path or URL, optional
        Where to build that graph, so that the features never enter this process. A graph of the
        same features there is used again, and any other is refused.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes, sorted.
    transduction_ : ndarray of shape (n_samples,)
        Each sample's class, or -1 if it has no path to a label or is rejected. For a multi-label
        `y`, it has the shape of `y`.
    label_distributions_ : ndarray of shape (n_samples, n_classes)
        Each sample's calibrated probabilities, in the order of `classes_`.
    shortlist_ : sparse array of shape (n_samples, n_classes), or None
        With many classes, the probabilities of each sample's best 32.
    estimated_accuracy_ : float
        The expected accuracy on the unlabelled rows. It takes the labels to be right and drawn at
        random. It is NaN if too few can be held out, or if they do not look like a random sample.
    label_doubt_ : ndarray of shape (n_samples,)
        The out-of-fold chance that each sample's label is wrong, or NaN if it has none.
    novelty_ : ndarray of shape (n_samples,)
        Higher where a sample more likely belongs to no labelled class.
    trust_ : dict
        The weight of each model, by name.
    hints_ : list of dict
        Each hint's `name`, `coverage`, `accuracy` and `trust`.
    thresholds_ : ndarray of shape (n_classes,), or None
        For a multi-label `y`, the probability above which each finding is present.
    graph_ : Graph
        The graph that was fitted.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from emsl_dist import AutoLabeller
    >>> X, truth = load_digits(return_X_y=True)
    >>> y = truth.copy()
    >>> y[100:] = -1
    >>> model = AutoLabeller().fit(X, y)
    >>> bool((model.transduction_ == truth).mean() > 0.9)
    True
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
        X : Graph, array-like of shape (n_samples, n_features), data frame or path
            A graph, or anything that `build_graph` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            A class for each row, and -1 where it is unknown. For several labels a row, a matrix of
            1, 0 and -1 with a column for each. If the samples have ids, a Series or data frame that
            is indexed by id is matched by it, and may leave out the unlabelled rows.
        groups : array-like of shape (n_samples,), optional
            What each row belongs to, such as a patient. A group's labels are held out together.
        checkpoint : path or URL, optional
            A folder that the workers can reach. A fit that is cut off resumes from it.
        hints : mapping from str to array-like, optional
            Guesses by rules and models, under their names. Each has a class for every row, with -1
            to abstain, or a row of probabilities in the order of `classes_`, with NaN to abstain. A
            data frame's columns name their classes. The labels set each one's trust. With hints,
            `y` may be all -1.

        Returns
        -------
        self
            The fitted estimator. `transduction_` has the labels.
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
