"""Between the user's classes and the solvers' codes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import DataConversionWarning

from emsl_dist.errors import InputError
from emsl_dist.solvers.seeds import UNLABELLED

# The marks of a missing label, and what astype(str) makes of them.
_GAPS = [UNLABELLED, "-1", "-1.0", "nan", "<NA>", "", b"-1", b""]


def encode(y: Any, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, and y as their codes or as a multi-label matrix, with -1 for unknown."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    y = with_gaps(y)
    columns = getattr(y, "columns", None)
    # Through objects, a list's -1 among text stays a number.
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if values.ndim not in (1, 2) or len(values) != n_samples:
        raise InputError(
            f"y must have a row for each of the {n_samples} samples, with -1 where the label is "
            f"unknown; got shape {values.shape}."
        )
    if values.ndim == 2 and values.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        values = values[:, 0]
    if values.ndim == 2:
        classes = np.arange(values.shape[1]) if columns is None else np.asarray(columns)
        return classes, encode_matrix(values)

    known = ~is_unlabelled(values)
    classes, codes = distinct_classes(values[known])
    encoded = np.full(n_samples, UNLABELLED, np.int32)
    encoded[known] = codes
    return classes, encoded


def with_gaps(y: Any) -> Any:
    """Return `y` with -1 under a mask, and where an unsigned type has wrapped -1 around."""
    if isinstance(y, np.ma.MaskedArray):
        is_masked = np.ma.getmaskarray(y)
        values = np.asarray(with_gaps(y.compressed() if y.ndim == 1 else y.data[None, ~is_masked]))
        kinds: dict[str, Any] = {"i": values.dtype, "f": values.dtype, "u": np.int64}
        filled = np.full(y.shape, UNLABELLED, kinds.get(values.dtype.kind, object))
        filled[~is_masked] = values.ravel()
        return filled
    if isinstance(y, list | tuple) and y and isinstance(y[0], np.unsignedinteger):
        y = np.array(y) if len(set(map(type, y))) == 1 else y
    if isinstance(y, pd.DataFrame):
        is_unsigned = any(dtype.kind == "u" for dtype in y.dtypes)
        return y.apply(_unwrapped, is_matrix=y.shape[1] > 1) if is_unsigned else y
    if getattr(getattr(y, "dtype", None), "kind", None) != "u":
        return y
    y = y if isinstance(y, pd.Series) else np.asarray(y)
    return _unwrapped(y, is_matrix=y.ndim == 2 and y.shape[1] > 1)


def _unwrapped(y: Any, is_matrix: bool) -> Any:
    """Return unsigned labels as signed ones, with -1 for the type's largest value."""
    if y.dtype.kind != "u":
        return y
    top = 256**y.dtype.itemsize - 1
    labels = y.dropna().to_numpy() if isinstance(y, pd.Series) else y
    if not (labels == top).any():
        return y
    others = np.unique(labels[labels != top])
    # Masks use 0 and 255, and codes may fill a byte.
    if top == 255 and not is_matrix and len(others) and (len(others) < 2 or others[-1] > 126):
        raise InputError(
            "y is uint8 and holds 255, which may be a class, or -1 wrapped around. If it is a "
            "class, pass y.astype(int); if not, convert to int before you write the -1."
        )
    if isinstance(y, pd.Series):
        is_wrapped = y.isna() | (y == top)
        return y.mask(is_wrapped, 0).astype(np.int64).mask(is_wrapped, UNLABELLED)
    return np.where(y == top, UNLABELLED, y.astype(np.int64))


def is_unlabelled(values: np.ndarray) -> np.ndarray:
    """Return where labels are missing: -1, None and NaN, also as text, and empty text."""
    missing = np.array(pd.isna(values))
    if values.dtype.kind in "OUTS":
        return missing | pd.Series(values, dtype=object).isin(_GAPS).to_numpy()
    return missing | (values == UNLABELLED) if values.dtype.kind in "if" else missing


def distinct_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each label's code. Mixed or continuous labels are refused."""
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise InputError("Unknown label type: y mixes text and numbers.") from error
    if not len(classes):
        classes = np.empty(0, np.int64)
    if classes.dtype == object and not any(isinstance(name, str) for name in classes):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f" and not np.all(
        np.isfinite(classes) & (classes == classes.round())
    ):
        raise InputError("Unknown label type: y is continuous, and classes are needed.")
    return classes, codes


def encode_matrix(values: np.ndarray) -> np.ndarray:
    """Return a multi-label matrix as int8, with -1 for NaN."""
    values = np.where(pd.isna(values), UNLABELLED, values)
    if not np.isin(values, [0, 1, UNLABELLED]).all():
        raise InputError("A multi-label y may hold only 1 (yes), 0 (no) and -1 (unknown).")
    return values.astype(np.int8)


def decode(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return the codes' classes, with -1 for none. A multi-label matrix stays as it is."""
    if codes.ndim == 2:
        return codes
    if (codes != UNLABELLED).all():
        return classes[codes]
    dtype: Any = {"u": np.int64, "i": np.int64, "f": classes.dtype}.get(classes.dtype.kind, object)
    return np.append(classes.astype(dtype), np.array([UNLABELLED], dtype))[codes]
