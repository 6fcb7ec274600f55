"""Features in any accepted form, seen as chunks of rows."""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr
from dask.base import tokenize

from emsl_dist.errors import InputError
from emsl_dist.io.features.encoder import Encoder
from emsl_dist.limits import MAX_COLUMNS, MAX_ROWS
from emsl_dist.runtime.tasks import run_tasks

MAX_SPARSE_COLUMNS = 2**22
# Narrower sparse features are made dense a chunk at a time, and get the graph of their dense form.
LEAST_SPARSE_COLUMNS = 2**11
_MOST_SPARSE_CHUNK_ROWS = 2**14
_CHUNK_VALUES = 2**23
_MOST_CHUNK_ROWS = 2**17


class Source:
    """A table of numbers with one row a sample. Images and other nested rows are flattened."""

    def __init__(
        self,
        features: Any,
        name: str = "X",
        fingerprint: str | None = None,
        column_names: Sequence[str] = (),
        reading: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name
        self.column_names = list(column_names)
        self.reading = dict(reading or {})  # how the file was read, to read later ones alike
        self._fingerprint = fingerprint
        array = _as_array(features)
        if array.ndim < 2 or 0 in array.shape:
            raise InputError(
                f"{name} must have a row for each sample and at least one column; got shape "
                f"{array.shape}. Reshape your data: X.reshape(-1, 1) if there is one feature."
            )
        self.n_rows, self.n_columns = int(array.shape[0]), int(np.prod(array.shape[1:]))
        self.is_lazy = isinstance(array, da.Array)
        self.is_sparse = _stays_sparse(array._meta if self.is_lazy else array, self.n_columns)
        most_columns = MAX_SPARSE_COLUMNS if self.is_sparse else MAX_COLUMNS
        if self.n_rows > MAX_ROWS or self.n_columns > most_columns:
            raise InputError(
                f"{name} has shape {array.shape}; the limits are {MAX_ROWS:,} rows and "
                f"{MAX_COLUMNS:,} columns, or {MAX_SPARSE_COLUMNS:,} in a sparse matrix."
            )
        if array.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold real numbers; got {array.dtype}.")
        self.row_values, most_rows = float(self.n_columns), _MOST_CHUNK_ROWS
        if self.is_sparse:  # a lazy matrix's non-zeros cannot be counted without reading it
            self.row_values = 512 if self.is_lazy else max(1, array.nnz / self.n_rows)
            most_rows = _MOST_SPARSE_CHUNK_ROWS
        self.chunk_rows = min(most_rows, max(1, int(_CHUNK_VALUES // self.row_values)))
        self.array = array
        self.bounds = self._chunk_bounds()

    @property
    def n_encoded(self) -> int:
        """How many of the last columns stand for a table's categories and dates."""
        return Encoder.from_json(self.reading.get("encoder", ())).width

    def chunks(self) -> Iterator[tuple[Any, int]]:
        """Each chunk, still lazy if the features are, with its first row."""
        for start, stop in zip(self.bounds[:-1], self.bounds[1:], strict=True):
            yield self.array[start:stop], start

    def in_chunks(self, n_chunks: int) -> "Source":
        """Return these features in about so many even chunks, unless they have more already.

        A lazy array's own chunks are not cut for this, as they would be read twice.
        """
        if n_chunks < len(self.bounds) - 1:
            return self
        bounds = np.arange(n_chunks + 1) * self.n_rows // n_chunks
        if self.is_lazy:
            allowed = np.union1d(np.cumsum(self.array.chunks[0]), self.bounds)
            bounds = allowed[np.searchsorted((allowed[1:] + allowed[:-1]) / 2, bounds)]
        source = copy.copy(self)
        source.bounds = np.unique(bounds).tolist()
        return source

    def computed(self, client: Any) -> "Source":
        """In memory. A lazy array may be made of futures, which threads cannot read."""
        if not self.is_lazy:
            return self
        values = self.array.compute(scheduler=client)
        return Source(values, self.name, None, self.column_names, self.reading)

    def fingerprint(self) -> str:
        if self._fingerprint is None:
            digest = hashlib.sha256(f"{self.array.shape}{self.array.dtype}".encode())
            chunks = ((chunk,) for chunk, _ in self.chunks())
            # A lazy array is known by its recipe, and is not computed.
            parts = (
                [tokenize(self.array)] if self.is_lazy else run_tasks(_digest, chunks, local=True)
            )
            digest.update("".join(parts).encode())
            self._fingerprint = digest.hexdigest()
        return self._fingerprint

    def _chunk_bounds(self) -> list[int]:
        """A lazy array's own chunks, joined where they are small: a cut one is read twice."""
        if not self.is_lazy:
            return [*range(0, self.n_rows, self.chunk_rows), self.n_rows]
        bounds = [0]
        for stop in np.cumsum(self.array.chunks[0]).tolist():
            while stop - bounds[-1] > 4 * self.chunk_rows:
                bounds.append(bounds[-1] + self.chunk_rows)
            if stop - bounds[-1] >= self.chunk_rows // 2 + 1:
                bounds.append(stop)
        return bounds if bounds[-1] == self.n_rows else [*bounds, self.n_rows]


def _digest(chunk: Any) -> str:
    if isinstance(chunk, np.ndarray):
        return hashlib.sha256(np.ascontiguousarray(chunk).data).hexdigest()
    return "".join(map(_digest, (chunk.indptr, chunk.indices, chunk.data)))


def _as_array(features: Any) -> Any:
    if isinstance(features, zarr.Array):
        return da.from_zarr(features)
    if hasattr(features, "to_dask_array"):
        return features.to_dask_array(lengths=True)
    if isinstance(features, da.Array):
        return features.compute_chunk_sizes() if np.isnan(features.size) else features
    if sp.issparse(features):
        return sp.csr_array(features)
    array = np.asarray(features)
    return array.astype(float) if array.dtype == object else array


def dense_rows(chunk: Any) -> np.ndarray:
    rows = chunk.toarray() if sp.issparse(chunk) else np.asarray(chunk)
    return rows.reshape(len(rows), -1)


def _stays_sparse(array: Any, n_columns: int) -> bool:
    return sp.issparse(array) and n_columns >= LEAST_SPARSE_COLUMNS


def table_of(chunk: Any) -> Any:
    """A chunk as a dense array or, if it is wide and sparse, as CSR with no entry repeated."""
    if not _stays_sparse(chunk, np.shape(chunk)[-1]):
        return dense_rows(chunk)
    rows = sp.csr_array(chunk, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def finite_rows(chunk: Any, first_row: int, name: str) -> Any:
    rows = table_of(chunk)
    values = rows.data if sp.issparse(rows) else rows
    if rows.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        first = np.argmin(finite)
        if sp.issparse(rows):
            row, column = np.searchsorted(rows.indptr, first, "right") - 1, rows.indices[first]
        else:
            row, column = np.unravel_index(first, rows.shape)
        fault = (
            "NaN. Fill it in, or pass --impute median (in Python, build_graph(X, impute='median'))."
            if np.isnan(rows[row, column])
            else "infinity. Replace or remove infinite values."
        )
        raise InputError(
            f"{name}: row {first_row + row}, column {column} (counting from 0) is {fault}"
        )
    return rows
