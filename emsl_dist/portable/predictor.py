"""`Predictor`: an exported model, for a program, a service or a scikit-learn pipeline."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin

from emsl_dist.embedding.in_memory import LoadedEmbedder
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.predictions import Layout
from emsl_dist.limits import check_count
from emsl_dist.portable.drift import Drift
from emsl_dist.portable.folder import read_model
from emsl_dist.portable.samples import judge
from emsl_dist.store.location import Location


class Predictor(ClassifierMixin, BaseEstimator):
    """Labels new samples with the model that `emsl export` wrote. Threads may share one.

    Each method takes `X`, which is one of these:

    - texts, for a model of texts;
    - images, as paths, bytes of files, Pillow images or arrays, for a model of images;
    - a data frame or a list of records, with the columns that the project read;
    - features, as an array or a sparse matrix. A model that embeds takes its own embeddings.

    A model that reads columns beside its texts or images takes only a frame or records.

    Parameters
    ----------
    path : str or path
        The model's folder, on a disk or at a URL.
    device : str, default "auto"
        Where to embed: "auto", "cpu", "cuda", "cuda:N" or "mps".

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The classes' names, as text.
    certificate_ : dict or None
        What the audit vouches for, as plain JSON.
    facts_ : dict
        What the model was taught from, and how well it agrees with the fit.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from emsl_dist import Predictor, Project
    >>> iris = load_iris()
    >>> project = Project.create("iris.emsl", iris.data)
    >>> labels = {row: iris.target_names[iris.target[row]] for row in range(0, 150, 10)}
    >>> counts = project.add_labels(labels)
    >>> figures = project.export("iris-model")
    >>> Predictor.load("iris-model").predict([[5.0, 3.4, 1.5, 0.2]]).tolist()
    ['setosa']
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
        """Read the model in a folder, and check its files against their checksums.

        Parameters
        ----------
        path : str or path
            The model's folder, on a disk or at a URL.
        device : str, default "auto"
            Where to embed. Any embedder is loaded on first use.

        Returns
        -------
        Predictor
            The model.
        """
        return cls(path, device)

    def predict(self, X: Any) -> np.ndarray:
        """Label some samples.

        Parameters
        ----------
        X : texts, images, a data frame, records or features
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            Each sample's class, as text. With several labels a sample, a matrix with 1 for present,
            0 for absent and -1 for unknown.
        """
        labels = judge(self._model, X, self._embedder, 0)[1].labels
        return labels if self._model.multilabel else self._names[labels]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the probability of each class.

        Parameters
        ----------
        X : texts, images, a data frame, records or features
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            A column for each of `classes_`.
        """
        return judge(self._model, X, self._embedder, None)[1].scores

    def predictions(self, X: Any, top: int | None = None) -> pd.DataFrame:
        """Label some samples, and say how far each label can be trusted.

        Parameters
        ----------
        X : texts, images, a data frame, records or features
            The samples.
        top : int, optional
            Add so many of each row's best classes, with their scores.

        Returns
        -------
        DataFrame
            The columns `label`, `confidence`, `novel` and, after an audit, `accepted`. It has the
            index of `X`, if that has one.
        """
        if top is not None:
            check_count("top", top)
        model, verdicts = judge(self._model, X, self._embedder, top or 0)
        columns = model.columns(verdicts, range(len(verdicts.labels)), Layout())
        frame = pa.table(columns).drop_columns("id").to_pandas()
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame | pd.Series) else frame

    def drift(self, X: Any) -> Drift:
        """Compare a batch with the project's data.

        Parameters
        ----------
        X : texts, images, a data frame, records or features
            The batch. Drift seldom shows in fewer than a few hundred samples.

        Returns
        -------
        Drift
            The verdict `is_drift`, the `figures` as plain JSON, and the report's `lines`.
        """
        model, verdicts = judge(self._model, X, self._embedder, 0)
        return model.drift(model.tally(verdicts))

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing, so that the model can be the last step of a pipeline.

        Parameters
        ----------
        X : object, optional
            Ignored.
        y : object, optional
            Ignored.

        Returns
        -------
        Predictor
            The model, unchanged.
        """
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy on samples whose labels are known.

        Parameters
        ----------
        X : texts, images, a data frame, records or features
            The samples.
        y : array-like of shape (n_samples,) or (n_samples, n_classes)
            Their true classes, which are compared as text, or a matrix of 1 and 0.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each sample.

        Returns
        -------
        float
            The share of the samples that get exactly their labels.
        """
        truth = np.asarray(y) if self._model.multilabel else np.asarray(y).astype(str).ravel()
        predicted = self.predict(X)
        if truth.shape != predicted.shape:
            raise InputError(f"y must have shape {predicted.shape}; got {truth.shape}.")
        is_right = (predicted == truth).reshape(len(truth), -1).all(axis=1)
        return float(np.average(is_right, weights=sample_weight))

    def __sklearn_clone__(self) -> Self:
        return self
