"""Fill the gaps in features with a typical value of each column."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

IMPUTATIONS = {"median": np.nanmedian, "mean": np.nanmean, "zero": None}
_SAMPLE_VALUES = 2**24
_SAMPLED_CHUNKS = 8


def typical_values(array: Any, how: str, client: Any = None) -> list[float]:
    """Return the value to impute in each column, or one for all, from a fixed sample of rows."""
    average = IMPUTATIONS[how]
    if average is None or sp.issparse(array):
        return [0.0]
    size = max(1000, _SAMPLE_VALUES // int(np.prod(array.shape[1:])))
    return _column_averages(_random_rows(array, size, client), average).tolist()


def spread_sample(array: Any, client: Any = None) -> np.ndarray:
    """Return up to 10,000 rows of a table, from a bounded number of a lazy one's chunks."""
    import dask  # which an exported model does without

    if dask.is_dask_collection(array):
        n_chunks = array.numblocks[0]
        array = array.blocks[:: -(-n_chunks // _SAMPLED_CHUNKS)]
    size = max(1000, min(10_000, _SAMPLE_VALUES // 4 // array.shape[1]))
    return _random_rows(array, size, client)


def usual_values(sample: np.ndarray) -> list[float]:
    """Return each column's median, or 0 where its cells are either empty or 1, as ticks are."""
    is_gap = np.isnan(sample)
    is_ticked = ((sample == 1) | is_gap).all(axis=0) & is_gap.any(axis=0)
    return np.where(is_ticked, 0, _column_averages(sample, np.nanmedian)).tolist()


def filled(array: Any, values: list[float]) -> Any:
    """Return the array with `values` in place of NaN. It stays lazy or sparse if it was."""
    if array.dtype.kind != "f":
        return array
    if sp.issparse(array):
        array = sp.csr_array(array, copy=True)
        gaps = np.isnan(array.data)
        array.data[gaps] = np.resize(values, array.shape[1])[array.indices[gaps]]
        return array
    if isinstance(array, np.ndarray) and not np.isnan(array.sum()):
        return array
    fill = np.resize(np.array(values, array.dtype), array.shape[1:])
    return np.where(np.isnan(array), fill, array)


def _random_rows(array: Any, most: int, client: Any) -> np.ndarray:
    import dask

    size = min(array.shape[0], most)
    rows = np.sort(np.random.default_rng(0).choice(array.shape[0], size, replace=False))
    (sample,) = dask.compute(array[rows], scheduler=client)
    return np.asarray(sample, float).reshape(size, -1)


def _column_averages(sample: np.ndarray, average: Any) -> np.ndarray:
    """Return the average of each column's finite values, or 0 if it has none."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nan_to_num(average(np.where(np.isinf(sample), np.nan, sample), axis=0))
