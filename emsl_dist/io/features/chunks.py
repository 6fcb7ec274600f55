"""What the readers of every format return: a function to read each chunk of rows."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.features.columns import ColumnNames
from emsl_dist.io.files import PathLike
from emsl_dist.limits import MAX_COLUMNS, MAX_ROWS

CHUNK_BYTES = 32 * 2**20


@dataclass(frozen=True)
class ChunkedFile:
    """`chunks` pairs a number of rows with a picklable function that reads them."""

    chunks: Sequence[tuple[int, Callable[[], np.ndarray]]]
    n_columns: int
    dtype: np.dtype
    ids: np.ndarray | None = None
    columns: ColumnNames = field(default_factory=ColumnNames)
    origin: dict[str, Any] = field(default_factory=dict)

    def to_dask(self) -> Any:
        import dask.array as da  # which an exported model does without

        name = f"read-features-{uuid.uuid4().hex}"
        tasks = {(name, number, 0): (read,) for number, (_, read) in enumerate(self.chunks)}
        sizes = tuple(size for size, _ in self.chunks)
        return da.Array(tasks, name, (sizes, (self.n_columns,)), meta=np.empty((0, 0), self.dtype))


def check_array(path: PathLike, shape: Sequence[int], dtype: np.dtype) -> tuple[int, int]:
    """Check an array's type and size, and return its shape once each row is flattened."""
    if dtype.kind not in "biuf":
        raise InputError(f"{path}: holds {dtype} values, not numbers. Save an array of floats.")
    if len(shape) < 2 or min(shape) < 1:
        raise InputError(
            f"{path}: the features have the shape {tuple(shape)}. "
            "Give one row for each sample and at least one column of numbers."
        )
    n_rows, n_columns = shape[0], math.prod(shape[1:])
    if n_rows > MAX_ROWS or n_columns > MAX_COLUMNS:
        raise InputError(
            f"{path}: {n_rows:,} rows of {n_columns:,} values, but the limits are {MAX_ROWS:,} "
            f"and {MAX_COLUMNS:,}. Give one row for each sample; for images, run `emsl embed`."
        )
    return n_rows, n_columns


def chunk_rows(n_columns: int, dtype: np.dtype) -> int:
    """Return the rows in a chunk. Narrow types count as the float32 that they will become."""
    return max(1, CHUNK_BYTES // (n_columns * max(dtype.itemsize, 4)))


def spans(n_rows: int, step: int) -> list[tuple[int, int]]:
    """Return the start and the stop of each run of `step` rows."""
    return [(start, min(start + step, n_rows)) for start in range(0, n_rows, step)]
