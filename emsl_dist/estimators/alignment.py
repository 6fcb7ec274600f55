"""Line up a pandas `y` with the samples, by id where both have ids."""

from typing import Any

import dask
import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.estimators.targets import with_gaps
from emsl_dist.io.features.frames import index_text
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import ID_NAMES, Header, some
from emsl_dist.io.tables.arrow import is_frame, only_counts


def is_indexed(values: Any) -> bool:
    """Whether it is a Series or a data frame, of pandas or of Dask."""
    return hasattr(values, "index") and hasattr(values, "loc")


def aligned(values: Any, ids: Any, n_samples: int, X: Any = None, name: str = "y") -> Any:
    """Return `values` in the samples' order, with NaN for a sample that it leaves out.

    Only a Series or a data frame with ids is reordered. One that shares the index of a data frame
    `X` is in order already, whatever that index is. An index that contradicts the order of the
    samples, and does not name them either, is refused.
    """
    if not is_indexed(values):
        return values
    (values,) = dask.compute(values)
    id_at = Header(0, [*map(str, values.columns)]).find(*ID_NAMES) if is_frame(values) else None
    if id_at is not None and values.shape[1] > 1:
        values = values.set_index(values.columns[id_at])
        values = values.iloc[:, 0] if values.shape[1] == 1 else values

    # The cases in which the index names no samples, so that the order stands.
    index, is_complete = values.index, len(values) == n_samples
    is_named = Header(0, [str(index.name)]).find(*ID_NAMES) is not None
    x_index = X.index if isinstance(X, pd.DataFrame) and id_at is None else None
    is_shared = x_index is not None and x_index.equals(index)
    if is_shared and (not is_named or X.index.name == index.name):
        return values
    if only_counts(index) and (ids is None or not is_complete):
        return values
    if index.nlevels > 1 or (ids is None and not is_named):
        if is_complete and (ids is not None or x_index is not None):
            raise _in_doubt(name, "differs from that of X")
        return values

    # Otherwise it is matched by id, unless it can be read in two ways.
    rows = find_rows(index_text(index), ids, n_samples)
    is_matched = (rows >= 0).all() and len(np.unique(rows)) == len(rows)
    if is_complete and np.array_equal(rows, np.arange(n_samples)):
        return values
    if not is_matched:
        if is_complete and (only_counts(index) or (ids is None and x_index is None)):
            return values  # nothing says that the order is wrong
        if (rows < 0).any():
            raise _in_doubt(name, f"holds {some(index[rows < 0], 3)}, which no sample is named")
        raise _in_doubt(name, f"repeats {some(index[pd.Index(rows).duplicated()], 3)}")
    if is_complete and (ids is None or only_counts(index)):
        raise _in_doubt(name, "holds the samples' ids or numbers in another order")
    if x_index is not None and x_index.is_unique and not is_named:
        places = x_index.get_indexer(index)
        if (places >= 0).all() and not np.array_equal(places, rows):
            raise _in_doubt(name, "may hold the samples' ids, or the index of X")
    values = with_gaps(values) if name == "y" else values  # before gaps change the type
    return values.set_axis(rows).reindex(range(n_samples))


def _in_doubt(name: str, cause: str) -> InputError:
    return InputError(
        f"The index of {name} {cause}. To match by id, give the samples ids, and give each "
        f"labelled one's id once in an index named 'id'. To match by position, give a value for "
        f"every sample and pass {name}.to_numpy()."
    )
