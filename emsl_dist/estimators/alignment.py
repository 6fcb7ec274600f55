"""Line up a pandas `y` with the samples, by id where both have ids."""

import warnings
from typing import Any

import dask
import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.features.frames import index_text, is_frame, only_counts
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import ID_NAMES, Header, some


def is_indexed(values: Any) -> bool:
    """Whether it is a Series or a data frame, of pandas or of Dask."""
    return hasattr(values, "index") and hasattr(values, "loc")


def aligned(values: Any, ids: Any, n_samples: int, X: Any = None, name: str = "y") -> Any:
    """`values` in the samples' order, with NaN for a sample that it leaves out.

    Only a Series or a data frame with ids is reordered. One that shares the index of a data frame
    `X` is in order already, whatever that index is.
    """
    if not is_indexed(values):
        return values
    (values,) = dask.compute(values)
    id_at = Header(0, [*map(str, values.columns)]).find(*ID_NAMES) if is_frame(values) else None
    if id_at is not None and values.shape[1] > 1:
        values = values.set_index(values.columns[id_at])
        values = values.iloc[:, 0] if values.shape[1] == 1 else values
    index, fits = values.index, len(values) == n_samples
    shares_index = isinstance(X, pd.DataFrame) and id_at is None and X.index.equals(index)
    is_named = Header(0, [str(index.name)]).find(*ID_NAMES) is not None
    if index.nlevels > 1 or (shares_index and not (is_named and X.index.name != index.name)):
        return values
    if not is_named and (ids is None or (only_counts(index) and not fits)):
        return values

    rows = find_rows(index_text(index), ids, n_samples)
    is_matched = (rows >= 0).all() and len(np.unique(rows)) == len(rows)
    if fits and np.array_equal(rows, np.arange(n_samples)):
        return values
    if is_matched and not (fits and (ids is None or only_counts(index))):
        return values.set_axis(rows).reindex(range(n_samples))
    cause = "holds the samples' ids or numbers in another order"
    if (rows < 0).any():
        cause = f"holds {some(index[rows < 0], 3)}, which no sample is named"
    elif not is_matched:
        cause = f"repeats {some(index[pd.Index(rows).duplicated()], 3)}"
    if not fits:
        raise InputError(f"The index of {name} {cause}. Give each labelled sample's id once.")
    if is_matched or not only_counts(index):
        warnings.warn(
            f"{name} is taken by position, though its index {cause}. To match by id, give X ids "
            f"and name that index 'id'. If the order is right, pass {name}.to_numpy().",
            stacklevel=3,
        )
    return values
