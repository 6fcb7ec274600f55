"""What the estimators share: getting a graph, fitting, and labelling new samples."""

import inspect
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import scipy.sparse as sp
import zarr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned, is_indexed
from emsl_dist.estimators.hints import encode_hints
from emsl_dist.estimators.targets import decode, encode
from emsl_dist.graph.graph import Graph
from emsl_dist.graph.reading import open_source
from emsl_dist.graph.source import Source
from emsl_dist.io.tables.arrow import is_frame, to_pandas
from emsl_dist.prediction import FitInMemory, Predicted, predict
from emsl_dist.runtime.claims import claim
from emsl_dist.runtime.cluster import resolve_client
from emsl_dist.solvers.methods import Settings
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.resolve import as_distributions, as_sparse
from emsl_dist.steps import solve
from emsl_dist.steps.build import graph_of, graph_settings, stored_graph_of
from emsl_dist.steps.labels import feature_columns
from emsl_dist.store.location import Location


class GraphEstimator(BaseEstimator):
    """Takes a Graph, or features to build one from."""

    n_neighbors: int
    metric: str
    client: Any
    random_state: int | None
    store: str | os.PathLike[str] | None = None  # also for pickles that are older than it

    def _checked(self, X: Any, reset: bool) -> Any:
        """Let scikit-learn check arrays in memory. The rest is checked as it is read."""
        X = to_pandas(X)
        if (
            is_frame(X)
            or dask.is_dask_collection(X)
            or isinstance(X, str | os.PathLike | zarr.Array)
        ):
            if reset:
                self.__dict__.pop("feature_names_in_", None)
            return X
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", allow_nd=True, ensure_all_finite=False
        )

    def _open(self, X: Any, *answers: Any) -> tuple[Source, np.ndarray | None]:
        """Return the features and their ids.

        A column of X that has the name of one of the `answers`, such as y, is no feature.
        """
        named = [getattr(given, "columns", [getattr(given, "name", None)]) for given in answers]
        excluded = [name for names in named for name in names if isinstance(name, str)]
        source, ids = open_source(X, client=self.client, excluded=excluded)
        used = source.reading.get("columns") or source.column_names
        if is_frame(X) and used and (source.column_names or source.n_encoded):
            spelling = {str(name).casefold(): name for name in X.columns}
            names = [spelling[name.casefold()] for name in used]
            if all(isinstance(name, str) for name in names):
                self.feature_names_in_ = np.array(names, object)
        return source, ids

    def _graph_of(self, X: Any) -> Graph:
        """Return X if it is a graph, and otherwise the graph of its features."""
        if not isinstance(X, Graph):
            return self._build(*self._open(X))
        built = X.store.manifest["settings"] or {}
        built = built | {"store": self.store if self._is_store_of(X) else None}
        names = [n for n in ("n_neighbors", "metric", "store") if getattr(self, n) != built.get(n)]
        self._warn_if_set(names, "X is a graph already")
        self.__dict__.pop("feature_names_in_", None)
        return X

    def _build(self, source: Source, ids: np.ndarray | None) -> Graph:
        chosen = {"n_neighbors": self.n_neighbors, "metric": self.metric}
        settings = graph_settings(self.random_state, **chosen)
        if self.store is None:
            return graph_of(source, ids, None, settings, self.client)
        return stored_graph_of(source, ids, self.store, settings, self.client)

    def _is_store_of(self, graph: Graph) -> bool:
        return self.store is not None and Location.of(self.store).url == graph.store.root.url

    def _warn_if_set(self, names: list[str], reason: str) -> None:
        """Warn of each of these parameters that is set, though it has no effect on this fit."""
        parameters = inspect.signature(type(self)).parameters
        for name in names:
            if name in parameters and getattr(self, name) != parameters[name].default:
                warnings.warn(f"{name} is ignored, as {reason}.", stacklevel=4)

    def _open_new(self, X: Any) -> tuple[Source, np.ndarray | None]:
        """Return new samples' features and ids, read as those of the graph were."""
        store, X = self.graph_.store, to_pandas(X)
        # In older pickles, the estimator knows the columns' names and its graph does not.
        is_named = hasattr(self, "feature_names_in_") and isinstance(X, pd.DataFrame)
        if is_named and not feature_columns(store.manifest["settings"] or {}):
            X = validate_data(self, X, reset=False, ensure_all_finite=False)
        else:
            X = self._checked(X, reset=False)
        return open_source(X, like=store, client=self.client)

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
    """The fit and predictions of every classifier. A subclass gives its solver's `_settings`."""

    shortlist_: sp.csr_array | None = None  # also for pickles that are older than it

    @cached_property
    def label_distributions_(self) -> np.ndarray:
        """With many classes, this large table is made from `shortlist_` only if it is asked for."""
        if self.shortlist_ is None:
            raise AttributeError("label_distributions_")
        return as_distributions(self.shortlist_)

    def _settings(self, seeds: Seeds, classes: np.ndarray) -> Settings:
        raise NotImplementedError

    def _collect(self, fit: solve.Fit) -> None:
        """Take any further results while they are still on the blocks."""

    def _uses_groups(self, seeds: Seeds) -> bool:
        return seeds.multilabel and not getattr(self, "one_against_rest", False)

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
        X : Graph, array-like of shape (n_samples, n_features), data frame or path
            A graph, or anything that `build_graph` takes.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            A class for each row, and -1 where it is unknown. For several labels a row, a matrix of
            1, 0 and -1 with a column for each. If the samples have ids, a Series or data frame that
            is indexed by id is matched by it, and may leave out the unlabelled rows.
        groups : array-like of shape (n_samples,), optional
            What each row belongs to, such as a patient. EMS1L and LGC use it only for a
            multi-label `y`.
        checkpoint : path or URL, optional
            A folder that the workers can reach. A fit that is cut off resumes from it.

        Returns
        -------
        self
            The fitted estimator. `transduction_` has the labels.
        """
        with claim(resolve_client(self.client)):  # workers must outlast a build in this process
            return self._fit(X, y, groups, checkpoint)

    def _fit(
        self,
        X: Any,
        y: Any,
        groups: Any,
        checkpoint: str | os.PathLike[str] | None,
        hints: Any = None,
    ) -> Self:
        if isinstance(X, Graph):
            given = y, groups, *(hints.values() if isinstance(hints, Mapping) else ())
            n_samples, ids = X.n_samples, X.ids if any(map(is_indexed, given)) else None
        else:
            source, ids = self._open(self._checked(X, reset=True), y, groups)
            n_samples = source.n_rows
        classes, codes = encode(aligned(y, ids, n_samples, X), n_samples)
        if hints is not None:
            align = partial(aligned, ids=ids, n_samples=n_samples, X=X, name="a hint")
            classes, codes, hints = encode_hints(hints, align, y, classes, codes)
        seeds = replace(Seeds.from_codes(codes, len(classes)), hints=hints)
        solve.check_seeds(seeds)
        if not seeds.multilabel:
            self._warn_if_set(["one_against_rest"], "y has one label a row")
        if groups is not None:
            seeds = self._grouped(seeds, aligned(groups, ids, n_samples, X, "groups"), n_samples)
        settings = self._settings(seeds, classes)
        graph = self._graph_of(X) if isinstance(X, Graph) else self._build(source, ids)
        saves = None
        if checkpoint is not None:
            saves = solve.open_checkpoint(checkpoint, graph.store, seeds, settings)
        with solve.fit(graph.store, seeds, settings, self.client, saves) as fit:
            labels, scores = fit.read("label", "scores")
            self.__dict__.pop("label_distributions_", None)
            self.__dict__.pop("shortlist_", None)
            if fit.report.shortlisted:
                self.shortlist_ = as_sparse(scores, fit.read("classes")[0], len(classes))
            else:
                self.label_distributions_ = scores
            self._collect(fit)
        self.classes_ = classes
        self.transduction_ = decode(classes, labels)
        self._keep(graph, fit.report)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probabilities of new samples.

        They are the weighted mean of the nearest rows' `label_distributions_`, which `AutoLabeller`
        corrects by the sample's own features. A copy of rows of the graph gets theirs.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), data frame or path
            New samples, with the same features as those of the graph.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return np.concatenate([chunk.probabilities() for chunk in self._predict(X)])

    def predict(self, X: Any) -> np.ndarray:
        """Label new samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), data frame or path
            New samples, with the same features as those of the graph.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Each sample's class, or its row of findings. -1 stands for unknown or rejected.
        """
        codes = np.concatenate([chunk.labels for chunk in self._predict(X)])
        return decode(self.classes_, codes)

    def _predict(self, X: Any) -> Iterator[Predicted]:
        check_is_fitted(self, "transduction_")
        scores = self.label_distributions_ if self.shortlist_ is None else self.shortlist_
        model, thresholds = dict(self.report_.model), getattr(self, "thresholds_", None)
        if thresholds is not None:
            model["thresholds"] = thresholds
        fitted = FitInMemory(self.transduction_, scores, model, getattr(self, "novelty_", None))
        return predict(self.graph_.store, fitted, self._open_new(X)[0], self.client)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy on new samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features), data frame or path
            New samples, with the same features as those of the graph.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their labels, as for `fit`. Rows with none are left out.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.

        Returns
        -------
        float
            The share that is right. With several labels a row, all the known ones must match.
        """
        predicted = self.predict(X)
        ids = self._open_new(X)[1] if is_indexed(y) else None
        classes, codes = encode(aligned(y, ids, len(predicted), X), len(predicted))
        is_known = codes != UNLABELLED
        if codes.ndim != predicted.ndim or codes.shape[1:] != predicted.shape[1:]:
            raise InputError(f"y must have shape {predicted.shape}, as in fit; got {codes.shape}.")
        if codes.ndim == 2:
            if set(classes.tolist()) == set(self.classes_.tolist()):
                predicted = predicted[:, pd.Index(self.classes_).get_indexer(classes)]
            is_right = ((codes == predicted) | ~is_known).all(axis=1)
            is_known = is_known.any(axis=1)
        else:
            is_right = decode(classes, codes).astype(object) == predicted.astype(object)
        if not is_known.any():
            warnings.warn("y has no labels to score by.", UndefinedMetricWarning, stacklevel=2)
            return float("nan")
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_known]
        return float(np.average(is_right[is_known], weights=weights))

    def _grouped(self, seeds: Seeds, groups: Any, n_samples: int) -> Seeds:
        """Return the seeds with the samples' groups, or warn if this fit has no use for them."""
        codes = pd.factorize(np.asarray(groups).ravel())[0]
        if len(codes) != n_samples or codes.min() < 0:
            raise InputError(f"groups must have a value for each of the {n_samples} samples.")
        if self._uses_groups(seeds):
            return replace(seeds, groups=codes)
        reason = "one_against_rest is set" if seeds.multilabel else "y has one label a row"
        warnings.warn(f"groups is ignored by {type(self).__name__}, as {reason}.", stacklevel=4)
        return seeds
