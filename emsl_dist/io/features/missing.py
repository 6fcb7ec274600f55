"""Fill the gaps in features with a typical value of each column."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

IMPUTATIONS = {"median": np.nanmedian, "mean": np.nanmean, "zero": None}
_SAMPLE_VALUES = 2**24


def typical_values(array: Any, how: str, client: Any = None) -> list[float]:
    """A value for each column, or one for all. A large table is judged by a fixed sample."""
    import dask  # which an exported model does without

    if (average := IMPUTATIONS[how]) is None or sp.issparse(array):
        return [0.0]
    n_rows, n_columns = array.shape[0], int(np.prod(array.shape[1:]))
    size = min(n_rows, max(1000, _SAMPLE_VALUES // n_columns))
    rows = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
    (sample,) = dask.compute(array[rows], scheduler=client)
    sample = np.asarray(sample, float).reshape(size, -1)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty columns
        values = average(np.where(np.isinf(sample), np.nan, sample), axis=0)
    return np.nan_to_num(values).tolist()


def filled(array: Any, values: list[float]) -> Any:
    """The array with `values` in place of NaN. A lazy array stays lazy, and a sparse one sparse."""
    if array.dtype.kind != "f":
        return array
    if sp.issparse(array):
        array = sp.csr_array(array, copy=True)
        gaps = np.isnan(array.data)
        array.data[gaps] = np.resize(values, array.shape[1])[array.indices[gaps]]
        return array
    fill = np.resize(np.array(values, array.dtype), array.shape[1:])
    return np.where(np.isnan(array), fill, array)
