"""`Predictor`: an exported model, for a program, a service or a scikit-learn pipeline."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin

from emsl_dist.embedding.in_memory import LoadedEmbedder
from emsl_dist.io.files import PathLike
from emsl_dist.io.predictions import Layout
from emsl_dist.limits import check_count
from emsl_dist.portable.drift import Drift
from emsl_dist.portable.folder import read_model
from emsl_dist.portable.model import Verdicts
from emsl_dist.portable.samples import features_of
from emsl_dist.store.location import Location


class Predictor(ClassifierMixin, BaseEstimator):
    """Labels new samples with the model that `emsl export` wrote. Threads may share one.

    Each method takes `X`, which is one of these:

    - texts, for a model of texts;
    - images, as paths, bytes of files, Pillow images or arrays, for a model of images;
    - a data frame or a list of records, with the columns that the project read;
    - features, as an array or a sparse matrix. A model that embeds takes its own embeddings.

    Attributes
    ----------
    classes_ : array of shape (n_classes,), the classes' names as text.
    certificate_ : what the audit vouches for, as plain JSON, or None.
    facts_ : what the model was taught from, and how well it agrees with the fit.

    Examples
    --------
    >>> predictor = Predictor.load("model")
    >>> predictor.predict(["Where is my refund?"])
    array(['refund'], dtype=object)
    """

    def __init__(self, path: PathLike, device: str = "auto") -> None:
        self.path, self.device = path, device
        model = self._model = read_model(Location.of(os.fspath(path)))
        embedder = model.view.embedder
        self._embedder = LoadedEmbedder(embedder, device) if embedder else None
        self._names = np.array([*model.classes, None], object)
        self.classes_, self.certificate_ = self._names[:-1], model.certificate
        self.facts_ = model.facts

    @classmethod
    def load(cls, path: PathLike, device: str = "auto") -> Self:
        """Return the model in a folder. Any embedder is loaded on first use, onto `device`."""
        return cls(path, device)

    def predict(self, X: Any) -> np.ndarray:
        """Return each sample's class, of shape (n_samples,).

        With several labels a sample, return a matrix of shape (n_samples, n_classes), with 1 for
        present, 0 for absent and -1 for unknown.
        """
        labels = self._judge(X).labels
        return labels if self._model.multilabel else self._names[labels]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each of `classes_`, of shape (n_samples, n_classes)."""
        return self._judge(X, top=None).scores

    def predictions(self, X: Any, top: int | None = None) -> pd.DataFrame:
        """Return a frame of `label`, `confidence`, `novel` and, after an audit, `accepted`.

        It has the index of `X`, if that has one. `top` adds each row's best classes and scores.
        """
        if top is not None:
            check_count("top", top)
        verdicts = self._judge(X, top or 0)
        columns = self._model.columns(verdicts, range(len(verdicts.labels)), Layout())
        frame = pa.table(columns).drop_columns("id").to_pandas()
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else frame

    def drift(self, X: Any) -> Drift:
        """Return how a batch differs from the project's data: `is_drift`, `figures` and `lines`."""
        return self._model.drift(self._model.tally(self._judge(X)))

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Return the model unchanged, so that it can be the last step of a pipeline."""
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of samples that get exactly their labels. Classes compare as text."""
        truth = np.asarray(y) if self._model.multilabel else np.asarray(y).astype(str).ravel()
        is_right = (self.predict(X) == truth).reshape(len(truth), -1).all(axis=1)
        return float(np.average(is_right, weights=sample_weight))

    def __sklearn_clone__(self) -> Self:
        return self

    def _judge(self, X: Any, top: int | None = 0) -> Verdicts:
        features, is_unreadable = features_of(X, self._model.view, self._embedder)
        return self._model.judge(features, top, is_unreadable)
