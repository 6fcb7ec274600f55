"""Judge texts, images, a frame or features, as a program holds them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from emsl_dist.embedding.in_memory import LoadedEmbedder
from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text, value_text
from emsl_dist.io.features.columns import Precedent, Request
from emsl_dist.io.features.frames import NAME, open_frame
from emsl_dist.io.features.missing import filled
from emsl_dist.io.origin import ORIGIN_KEYS
from emsl_dist.io.tables import Header, some
from emsl_dist.io.tables.arrow import to_pandas
from emsl_dist.io.tables.header import name_key
from emsl_dist.portable.model import Model, Verdicts
from emsl_dist.portable.sides import SideRows
from emsl_dist.portable.view import View

_IMAGE_COLUMNS = ("image", "img", "path", "file")


def judge(
    model: Model, X: Any, embedder: LoadedEmbedder | None, top: int | None
) -> tuple[Model, Verdicts]:
    """Return the model that suits this form of input, and its verdict on each sample."""
    X, view = _collection(X), model.view
    if isinstance(X, list | pd.DataFrame) and not len(X):
        return model, model.judge(np.empty((0, view.reduction.n_columns)), SideRows.none(0), top)
    if embedder is None or _is_features(X, view):
        model, features = model.for_embeddings(NAME), _features(X, view)
        return model, model.judge(features, SideRows.none(features.shape[0]), top)
    check_side_columns(
        model, list(map(str, X.columns)) if isinstance(X, pd.DataFrame) else [], NAME
    )
    texts, is_unreadable = None, None
    if view.kind == "texts":
        listed = _texts(X, view)
        features, is_unreadable = embedder.embed_texts(listed)
        texts = pa.array(map(value_text, listed), pa.large_string())
    else:
        features = embedder.embed_images(_images(X, view))
    view.check_width(features.shape[1], f"The embedding of {NAME}")
    sides = model.sides.encode(len(features), texts, X)
    return model, model.judge(features, sides, top, is_unreadable)


def check_side_columns(model: Model, found: Sequence[str], name: str) -> None:
    """Refuse data that lacks a column which the model reads beside its text or image."""
    keys = set(map(name_key, found))
    if missing := [column for column in model.sides.column_names if name_key(column) not in keys]:
        raise InputError(
            f"{name} has no column {some(missing)}, which the model reads beside its "
            f"{model.view.kind}. Give a table with the project's columns. A cell may be empty."
        )


def _collection(X: Any) -> Any:
    """Return a list, a frame or an array. A lone text, picture or record becomes a list of one."""
    X = to_pandas(X)
    if isinstance(X, Mapping):
        X = [X]
    if isinstance(X, pd.DataFrame) or (hasattr(X, "shape") and not isinstance(X, pd.Series)):
        return X
    is_lone = isinstance(X, str | bytes | os.PathLike) or not hasattr(X, "__iter__")
    items = [X] if is_lone else list(X)
    return pd.DataFrame(items) if items and isinstance(items[0], Mapping) else items


def _is_features(X: Any, view: View) -> bool:
    """Whether a model that embeds is given rows of numbers, which are embeddings already."""
    if isinstance(X, pd.DataFrame):
        return X.shape[1] > 1 and all(kind.kind == "f" for kind in X.dtypes)
    if isinstance(X, list):
        first = X[0]
        is_row = isinstance(first, list | tuple | np.ndarray) and np.ndim(first) == 1
        return is_row and np.asarray(first).dtype.kind in "biuf"
    return len(X.shape) == 2 and np.dtype(X.dtype).kind in "biuf"


def _features(X: Any, view: View) -> Any:
    fill = view.reading.get("fill")
    if isinstance(X, pd.DataFrame):
        X = _from_frame(X, view)
    elif attributes := getattr(X, "attrs", None):  # a zarr array that `emsl embed` wrote
        view.check_origin({key: attributes[key] for key in ORIGIN_KEYS if key in attributes}, NAME)
    if sp.issparse(X):
        features = sp.csr_array(X, copy=True)
        features.sum_duplicates()
    else:
        try:
            features = np.asarray(X)
            if features.dtype.kind not in "biuf":
                features = features.astype(object).astype(float)  # which refuses complex numbers
        except (TypeError, ValueError) as error:
            raise InputError(
                f"This model takes features, and {NAME} is no table of numbers ({error})."
            ) from error
    if features.ndim < 2:
        raise InputError(f"{NAME} must have a row for each sample. For one sample, give [{NAME}].")
    features = features.reshape(features.shape[0], int(np.prod(features.shape[1:])))
    view.check_width(features.shape[1], NAME)
    features = filled(features, fill) if fill else features
    view.check_values(features, NAME)
    return features


def _from_frame(frame: pd.DataFrame, view: View) -> Any:
    columns = () if view.embedder else view.reading.get("columns", ())
    if columns and not isinstance(frame.columns, pd.RangeIndex):
        view.check_columns(list(map(str, frame.columns)), NAME)
    reading = {"id_column": view.reading.get("id_column")} if view.embedder else view.reading
    precedent = Precedent.of(reading, columns, view.reduction.n_columns)
    return open_frame(frame, Request(allow_missing=True, precedent=precedent))[0]


def _texts(X: Any, view: View) -> list[str]:
    assert view.embedder is not None
    if isinstance(X, pd.DataFrame):
        view.check_columns(list(map(str, X.columns)), NAME)
        columns = [X.iloc[:, _header(X).find(name)] for name in view.embedder.text_columns]
        X = list(
            zip(*(as_text(pa.array(cells.astype("string"))) for cells in columns), strict=True)
        )
    texts = []
    for position, item in enumerate(X):
        cells = list(item) if isinstance(item, list | tuple | np.ndarray) else [item]
        for cell in cells:
            if not isinstance(cell, str) and pd.isna(cell) is not True:
                raise InputError(
                    f"This model takes texts, and item {position} (counting from 0) holds a "
                    f"{type(cell).__name__}."
                )
        parts = (cell.strip() if isinstance(cell, str) else "" for cell in cells)
        texts.append("\n".join(parts).strip("\n"))
    return texts


def _images(X: Any, view: View) -> Any:
    if not isinstance(X, pd.DataFrame):
        return X
    key = view.embedder.key if view.embedder else None
    column = _header(X).find(*filter(None, [key]), *_IMAGE_COLUMNS)
    if column is None and X.shape[1] > 1:
        raise InputError(f"{NAME} has no column 'image'. Give the column of pictures alone.")
    return X.iloc[:, column or 0].tolist()


def _header(frame: pd.DataFrame) -> Header:
    return Header(0, list(map(str, frame.columns)))
