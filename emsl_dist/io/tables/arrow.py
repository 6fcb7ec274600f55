"""Tables whose columns have types: Parquet and data frames. A list in a cell reads as JSON."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text, value_text
from emsl_dist.io.files import PathLike, open_input
from emsl_dist.io.parquet_folders import (
    UNNAMED_INDEX,
    index_names,
    parquet_parts,
    partition_keys,
    range_index,
)
from emsl_dist.io.tables.base import FRAME_CELLS, FRAME_ROWS, NamedTable, reading
from emsl_dist.io.tables.header import Header


class ArrowTable(NamedTable):
    """A table whose columns have types. Subclasses yield `batches`."""

    line_word = "row"
    counters: Sequence[str] = ()  # indexes that may start again in each part, and so are no ids

    def batches(self, columns: Sequence[int], n_rows: int = FRAME_ROWS) -> Iterator[list[pa.Array]]:
        """Yield the values of these columns, in their own types, up to `n_rows` at a time."""
        raise NotImplementedError

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        first = 1
        for batch in self.batches(columns, min(FRAME_ROWS, FRAME_CELLS // len(columns))):
            with reading(self.path):
                frame = pd.DataFrame(dict(zip(columns, map(as_text, batch), strict=True)))
            frame.index += first
            first += len(frame)
            yield frame


class ParquetTable(ArrowTable):
    """A Parquet file or a folder of them, without its columns of pictures."""

    def __init__(self, path: PathLike) -> None:
        self.path, self.parts = path, parquet_parts(path)
        with reading(self.parts[0]), open_input(self.parts[0]) as file:
            parquet = pq.ParquetFile(file)
        self.schema = parquet.schema_arrow
        stored = [field.name for field in self.schema if not holds_pictures(field)]
        outside = [*partition_keys(path, self.parts[0]), *range_index(parquet)]
        self.names = list(dict.fromkeys([*stored, *outside]))
        self.index_names = index_names(self.schema)
        self.counters = ["__null_dask_index__", *range_index(parquet).keys() & {UNNAMED_INDEX}]
        self.head = pd.DataFrame([self.names or [""]])

    def batches(self, columns: Sequence[int], n_rows: int = FRAME_ROWS) -> Iterator[list[pa.Array]]:
        names = [self.names[column] for column in columns]
        for part in self.parts:
            with reading(part, KeyError), open_input(part) as file:
                parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                keys, index, start = partition_keys(self.path, part), range_index(parquet), 0
                classes = class_names(parquet.schema_arrow)
                stored = [name for name in names if name not in keys | index]
                for batch in parquet.iter_batches(n_rows, columns=stored):
                    cells = {name: pa.repeat(value, len(batch)) for name, value in keys.items()}
                    cells |= {name: at.slice(start, len(batch)) for name, at in index.items()}
                    cells |= {name: _named(batch[name], classes.get(name)) for name in stored}
                    start += len(batch)
                    yield [cells[name] for name in names]


class FrameTable(ArrowTable):
    """A pandas, Dask, Arrow or Polars frame.

    An index other than the default becomes a last column.
    """

    def __init__(self, frame: Any, name: str) -> None:
        self.path, self.frame = name, to_pandas(frame)
        if not is_frame(self.frame):
            raise InputError(f"{name} must be a path or a data frame; got {type(frame).__name__}.")
        self._classes = class_names(frame.schema) if isinstance(frame, pa.Table) else {}
        index = next(self._parts()).index
        levels = [UNNAMED_INDEX if level is None else str(level) for level in index.names]
        is_plain = levels == [UNNAMED_INDEX] and not is_id_index(index)
        self.names = [*map(str, self.frame.columns), *([] if is_plain else levels)]
        has_ids = len(levels) == 1 and is_id_index(index)
        self.index_names = ["Unnamed: 0", *levels * has_ids]
        self.head = pd.DataFrame([self.names])

    def batches(self, columns: Sequence[int], n_rows: int = FRAME_ROWS) -> Iterator[list[pa.Array]]:
        for part in self._parts():
            for start in range(0, len(part), n_rows):
                rows = part.iloc[start : start + n_rows]
                yield [self._values(rows, column) for column in columns]

    def _values(self, rows: pd.DataFrame, column: int) -> pa.Array:
        level = column - rows.shape[1]
        cells = rows.iloc[:, column] if level < 0 else rows.index.get_level_values(level)
        return _named(to_arrow(pd.Series(cells)), self._classes.get(self.names[column]))

    def _parts(self) -> Iterator[pd.DataFrame]:
        if isinstance(self.frame, pd.DataFrame):
            return iter([self.frame])
        return (part.compute() for part in self.frame.to_delayed())


def is_frame(X: Any) -> bool:
    """Return whether it is a pandas or Dask data frame."""
    is_lazy = hasattr(type(X), "to_delayed") and hasattr(X, "columns")
    return isinstance(X, pd.DataFrame) or (is_lazy and X.ndim == 2)


def to_pandas(X: Any) -> Any:
    """Return an Arrow table or a Polars frame as a pandas frame, and anything else unchanged."""
    return X.to_pandas() if hasattr(type(X), "schema") and hasattr(type(X), "to_pandas") else X


def only_counts(index: pd.Index) -> bool:
    """Return whether it is the index that pandas gives by default."""
    return index.name is None and index.equals(pd.RangeIndex(len(index)))


def is_id_index(index: pd.Index) -> bool:
    """Return whether an index can serve as ids: unique, complete, and not the default one."""
    return not (index.has_duplicates or index.hasnans or only_counts(index))


def holds_pictures(field: pa.Field) -> bool:
    """Return whether a column holds pictures.

    Hugging Face names such a column `image`, which in other tables holds the ids.
    """
    if pa.types.is_struct(field.type):
        return field.type.get_field_index("bytes") >= 0
    return field.type in (pa.binary(), pa.large_binary()) and field.name.lower() == "image"


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Return the names behind the codes in each of Hugging Face's `ClassLabel` columns."""
    found = {}
    with suppress(KeyError, TypeError, ValueError, AttributeError, IndexError):
        for name, kind in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
            item = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            if item.get("_type") == "ClassLabel" and item.get("names"):
                found[name] = [str(label) for label in item["names"]]
    return found


def _named(codes: pa.Array, names: list[str] | None) -> pa.Array:
    """Return the class names for these codes. A code of -1 gives null."""
    if names is None:
        return codes
    if pa.types.is_nested(codes.type):
        offsets = np.append(0, np.cumsum(pc.list_value_length(codes).fill_null(0)))
        values = _named(codes.flatten(), names)
        return pa.ListArray.from_arrays(offsets, values, mask=codes.is_null())
    if not pa.types.is_integer(codes.type) and not pa.types.is_floating(codes.type):
        return codes
    return pa.array(names).take(pc.if_else(pc.less(codes, 0), None, codes).cast(pa.int64()))


def to_arrow(cells: pd.Series) -> pa.Array:
    """Return a Series as an Arrow array. Mixed values become text, and pictures become null."""
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    with suppress(pa.ArrowException, UnicodeError, OverflowError, TypeError):
        values = pa.array(cells, from_pandas=True)
        return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    given = cells.astype(object).where(cells.notna(), None).tolist()
    if any(hasattr(cell, "__array_interface__") and np.ndim(cell) > 1 for cell in given[:100]):
        return pa.nulls(len(cells), pa.binary())
    return pa.array(map(value_text, given), pa.large_string())
