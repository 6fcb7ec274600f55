"""Open a file of features as a lazy array whose tasks read the file themselves."""

from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np

from emsl_dist.io.features.arrays import open_npy, open_npy_parts, open_sparse, open_zarr
from emsl_dist.io.features.chunks import ChunkedFile
from emsl_dist.io.features.columns import ColumnNames, Precedent, Request
from emsl_dist.io.features.frames import NAME, open_frame
from emsl_dist.io.features.parquet import open_parquet
from emsl_dist.io.features.text import open_text
from emsl_dist.io.files import PathLike, file_name, fingerprint, is_folder, is_zarr
from emsl_dist.io.ids import check_ids
from emsl_dist.io.parquet_folders import PARQUET_SUFFIXES, files_below, parquet_among
from emsl_dist.io.tables import ID_NAMES, Header, TableFormat

__all__ = ["Features", "Precedent", "Request", "frame_features", "read_features"]


@dataclass(frozen=True)
class Features:
    """The features of some samples, and what is known of their source.

    `array` is a Dask array that is chunked by rows only, or else lies in memory. `ids` is None when
    the samples go by row number. `columns` names the columns of the table that they came from.
    """

    array: Any
    ids: np.ndarray | None
    fingerprint: str | None
    columns: ColumnNames = field(default_factory=ColumnNames)
    origin: dict[str, Any] = field(default_factory=dict)  # the model that embedded them

    @property
    def names(self) -> list[str]:
        """The features' names in lower case; empty unless each has a name of its own."""
        names = [name.casefold() for name in self.columns.features]
        are_distinct = names and all(names) and len(set(names)) == len(names)
        return names if are_distinct and len(names) == self.array.shape[1] else []


def read_features(path: PathLike, id_column: str | Request | None = None) -> Features:
    """Open `.npy`, sparse `.npz`, zarr or a table. `id_column` concerns tables only."""
    request = id_column if isinstance(id_column, Request) else Request(id_column)
    if file_name(path).endswith(".npz"):
        return Features(open_sparse(path), None, fingerprint(path))
    source = _open(path, request)
    if source.ids is not None:
        check_ids(source.ids, path)
    # An unusual id column that was taken from the labels changes the fingerprint, like a named one.
    is_followed = source.columns.ids and Header(0, [source.columns.ids]).find(*ID_NAMES) is None
    id_name = request.id_column or (request.precedent.id_column if is_followed else None)
    given = filter(None, astuple(TableFormat.current()))
    digest = "/".join(filter(None, [fingerprint(path), id_name, *request.columns, *given]))
    return Features(source.to_dask(), source.ids, digest, source.columns, source.origin)


def frame_features(frame: Any, request: Request, client: Any = None) -> Features:
    """Return the features of a pandas or Dask data frame."""
    array, ids, columns = open_frame(frame, request, client)
    if ids is not None:
        check_ids(ids, NAME)
    return Features(array, ids, None, columns)


def _open(path: PathLike, request: Request) -> ChunkedFile:
    name = file_name(path)
    if name.endswith(PARQUET_SUFFIXES):
        return open_parquet(path, request)
    if not is_folder(path):
        if name.endswith(".zarr"):
            return open_zarr(path)
        return open_npy(path) if name.endswith(".npy") else open_text(path, request)
    files = [] if is_zarr(path) else files_below(path)
    if parquet_among(files):
        return open_parquet(path, request)
    arrays = [file for file in files if file.lower().endswith(".npy")]
    return open_npy_parts(path, arrays) if arrays else open_zarr(path)
