"""Features in Parquet, as a column each or as lists of equal length."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.features.columns import choose_columns
from emsl_dist.io.features.source import Source, check_array, chunk_rows, spans
from emsl_dist.io.files import PathLike, locate, open_input
from emsl_dist.io.ids import to_numpy
from emsl_dist.io.tables import Header, reading

# The reader keeps a page of each open column in memory.
_COLUMNS_AT_ONCE = 32
_BATCH_VALUES = 2**20


def open_parquet(path: PathLike, id_column: str | None) -> Source:
    with reading(path), open_input(path) as file:
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        schema, metadata = parquet.schema_arrow, parquet.metadata
        types = [_number_type(field.type) for field in schema]
        numeric = [column for column, dtype in enumerate(types) if dtype is not None]
        other = [column for column, dtype in enumerate(types) if dtype is None]
        id_at, columns = choose_columns(path, Header(0, schema.names), numeric, other, id_column)
        check_array(path, (metadata.num_rows, len(columns)), np.dtype(float))
        widths = {schema.names[column]: _width(parquet, schema.field(column)) for column in columns}
        dtype = np.result_type(np.float32, *{types[column] for column in columns})
        n_rows, n_columns = check_array(path, (metadata.num_rows, sum(widths.values())), dtype)
        ids = None
        if id_at is not None:
            text = parquet.read([schema.names[id_at]])[0].cast(pa.string()).fill_null("")
            ids = to_numpy(pd.Series(pc.utf8_trim_whitespace(text), dtype="string[pyarrow]"))
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    step = chunk_rows(n_columns, dtype)
    if max(sizes) > 8 * step:
        warnings.warn(
            f"{path}: row groups of {max(sizes):,} rows are slow to read in parts. "
            f"Write the file with row_group_size={step}.",
            stacklevel=3,
        )
    read = partial(_read_rows, locate(path), widths, dtype)
    chunks = [(b - a, partial(read, a, b)) for a, b in spans(n_rows, step)]
    return Source(chunks, n_columns, dtype, ids)


def _number_type(kind: pa.DataType) -> np.dtype | None:
    kind = kind.value_type if _is_list(kind) else kind
    if pa.types.is_decimal(kind):
        return np.dtype(float)
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if is_number else None


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _width(parquet: pq.ParquetFile, field: pa.Field) -> int:
    if not _is_list(field.type):
        return 1
    return len(next(parquet.iter_batches(1, columns=[field.name]))[0].flatten())


def _read_rows(
    url: str, widths: dict[str, int], dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    """Parquet cannot seek within a row group, so the group's earlier rows are read and dropped."""
    offsets = dict(zip(widths, np.cumsum([0, *widths.values()]), strict=False))
    rows = np.empty((stop - start, sum(widths.values())), dtype)
    with reading(url), open_input(url) as file:
        parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        sizes = [parquet.metadata.row_group(g).num_rows for g in range(parquet.num_row_groups)]
        edges = np.cumsum([0, *sizes])
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        for first, last in spans(len(widths), _COLUMNS_AT_ONCE):
            names, at = list(widths)[first:last], edges[groups[0]]
            batch_rows = max(1, _BATCH_VALUES // max(1, sum(widths[name] for name in names)))
            for batch in parquet.iter_batches(batch_rows, groups, names, use_threads=False):
                low, high = max(at, start), min(at + len(batch), stop)
                for name in names if low < high else ():
                    cells = batch[name].slice(low - at, high - low)
                    values = _values(url, name, cells, widths[name], low, dtype)
                    rows[low - start : high - start, offsets[name] :][:, : widths[name]] = values
                if (at := at + len(batch)) >= stop:
                    break
    return rows


def _values(
    url: str, name: str, cells: pa.Array, width: int, first_row: int, dtype: np.dtype
) -> np.ndarray:
    n_rows = len(cells)
    if _is_list(cells.type):
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        if (wrong := np.flatnonzero(lengths != width)).size:
            raise InputError(
                f"{url}, row {first_row + wrong[0] + 1}, column {name!r}: {lengths[wrong[0]]} "
                f"values, but the first row has {width}. Give every sample as many."
            )
        cells = cells.flatten()
    # Nulls become NaN, which is refused with its row when the graph is built.
    numbers = cells.cast(pa.from_numpy_dtype(dtype), safe=False)
    return numbers.to_numpy(zero_copy_only=False).reshape(n_rows, width)
