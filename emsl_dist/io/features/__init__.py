"""Open a file of features as a lazy array whose tasks read the file themselves."""

import os
from dataclasses import dataclass

import dask.array as da
import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.features.arrays import open_npy, open_zarr
from emsl_dist.io.features.parquet import open_parquet
from emsl_dist.io.features.text import open_text
from emsl_dist.io.files import PathLike, filesystem, fingerprint
from emsl_dist.io.ids import check_ids
from emsl_dist.io.tables import PARQUET_SUFFIXES

__all__ = ["Features", "read_features"]


@dataclass(frozen=True)
class Features:
    """`array` is chunked by rows only. `ids` is None when the samples go by row number."""

    array: da.Array
    ids: np.ndarray | None
    fingerprint: str
    names: list[str]  # of the columns; empty unless each has one of its own


def read_features(path: PathLike, id_column: str | None = None) -> Features:
    """Open `.npy`, zarr, Parquet, Excel or delimited text. `id_column` concerns tables only."""
    fs, inner = filesystem(path)
    name = os.fspath(path).lower().rstrip("/")
    if name.endswith(PARQUET_SUFFIXES):
        source = open_parquet(path, id_column)
    elif name.endswith(".zarr") or fs.isdir(inner):
        source = open_zarr(path)
    elif name.endswith(".npy"):
        source = open_npy(path)
    elif name.endswith(".npz"):
        raise InputError(f"{path}: an archive of arrays. Save the features alone with numpy.save.")
    else:
        source = open_text(path, id_column)
    if source.ids is not None:
        check_ids(source.ids, path)
    digest = fingerprint(path) + (f"/{id_column}" if id_column else "")
    names = [name.casefold() for name in source.names]
    is_named = all(names) and len(set(names)) == len(names)
    return Features(source.to_dask(), source.ids, digest, names if is_named else [])
