"""What the estimators share: getting a graph, fitting, and labelling new samples."""

import os
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import zarr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from emsl_dist import fitting
from emsl_dist.building import build_graph, open_source
from emsl_dist.errors import InputError
from emsl_dist.estimators.targets import decode, encode
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.induction import attach
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.outcome import Report, decide
from emsl_dist.solvers.seeds import Seeds


class GraphEstimator(BaseEstimator):
    """Takes a Graph, or features to build one from."""

    n_neighbors: int
    metric: str
    client: Any
    random_state: int | None

    def _checked(self, X: Any, reset: bool) -> Any:
        """Let scikit-learn check what is in memory. Lazy arrays are checked as they are read."""
        if isinstance(X, str | os.PathLike | zarr.Array) or dask.is_dask_collection(X):
            return X
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", allow_nd=True, ensure_all_finite=False
        )

    def _graph_of(self, X: Any) -> Graph:
        if isinstance(X, Graph):
            return X
        return build_graph(
            X,
            n_neighbors=self.n_neighbors,
            metric=self.metric,
            client=self.client,
            random_state=self.random_state,
        )

    def _keep(self, graph: Graph, report: Report) -> None:
        self.graph_ = graph
        if graph.n_features is not None:
            self.n_features_in_ = graph.n_features
        self.n_iter_ = report.n_iter
        self.n_inner_iter_ = report.n_inner_iter
        self.history_ = report.history
        self.report_ = report

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False))  # a client is shared, not copied

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}  # a connection cannot be saved


class GraphClassifier(ClassifierMixin, GraphEstimator):
    def _settings(self, seeds: Seeds, classes: np.ndarray) -> Settings:
        raise NotImplementedError

    def _collect(self, fit: fitting.Fit) -> None:
        """Take any further results while they are still on the blocks."""

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Label every row.

        Parameters
        ----------
        X : a Graph, or anything that `build_graph` takes.
        y : a class for each row, -1 where it is unknown; or, for several labels a row, a matrix
            of 1, 0 and -1 with a column for each.
        groups : for a multi-label y, what each row belongs to, such as a patient.
        checkpoint : a folder that the workers can reach. A fit that is cut off resumes from it.
        """
        X = X if isinstance(X, Graph) else self._checked(X, reset=True)
        n_samples = X.n_samples if isinstance(X, Graph) else open_source(X)[0].n_rows
        classes, codes = encode(y, n_samples)
        if groups is not None:
            groups = pd.factorize(np.asarray(groups).ravel())[0]
            if len(groups) != n_samples or groups.min() < 0:
                raise InputError(f"groups must have a value for each of the {n_samples} samples.")
        seeds = Seeds.from_codes(codes, len(classes), groups)
        fitting.check_seeds(seeds)
        settings = self._settings(seeds, classes)
        graph = self._graph_of(X)
        saves = None
        if checkpoint is not None:
            saves = fitting.open_checkpoint(checkpoint, graph.store, seeds, settings)
        with fitting.fit(graph.store, seeds, settings, self.client, saves) as fit:
            labels, self.label_distributions_ = fit.read("label", "scores")
            self._collect(fit)
        self.classes_ = classes
        self.transduction_ = decode(classes, labels)
        self._keep(graph, fit.report)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """For new samples, the weighted mean of their nearest rows' `label_distributions_`."""
        check_is_fitted(self, "transduction_")
        source = open_source(self._checked(X, reset=False))[0]
        chunks = attach(self.graph_.store, source, self.client)
        return np.concatenate([c.average(self.label_distributions_.__getitem__) for c in chunks])

    def predict(self, X: Any) -> np.ndarray:
        """The classes of new samples; -1 for one whose neighbours all have none."""
        scores = self.predict_proba(X)
        return decode(self.classes_, decide(scores, self.transduction_.ndim == 2))
