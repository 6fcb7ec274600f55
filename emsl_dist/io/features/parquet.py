"""Features in Parquet, as a column each or as lists of equal length."""

import os
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from emsl_dist.errors import InputError
from emsl_dist.io.features.chunks import ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import choose_columns
from emsl_dist.io.files import PathLike, filesystem, locate, open_input
from emsl_dist.io.ids import to_numpy
from emsl_dist.io.tables import Header, reading

# The reader keeps a page of each open column in memory.
_COLUMNS_AT_ONCE = 32
_BATCH_VALUES = 2**20


def open_parquet(path: PathLike, id_column: str | None) -> ChunkedFile:
    """One file, or a folder of parts in the order of their numbers."""
    parts = _list_parts(path)
    with reading(parts[0]), open_input(parts[0]) as file:
        schema = pq.read_schema(file)
    id_name, names = _choose_columns(path, schema, id_column)
    dtype = np.result_type(np.float32, *{_number_type(schema.field(name).type) for name in names})
    widths: dict[str, int] = {}
    group_sizes, ids = {}, []
    for part in parts:
        with reading(part), open_input(part) as file:
            parquet = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            if not parquet.schema_arrow.equals(schema):
                raise InputError(f"{part}: its columns differ from {parts[0]}. Save them alike.")
            if not sum(sizes := _group_sizes(parquet)):
                continue
            group_sizes[locate(part)] = sizes
            widths = widths or {name: _width(parquet, schema.field(name)) for name in names}
            if id_name:
                text = parquet.read([id_name])[0].cast(pa.string()).fill_null("")
                ids.append(pd.Series(pc.utf8_trim_whitespace(text), dtype="string[pyarrow]"))
    shape = sum(map(sum, group_sizes.values())), sum(widths.values())
    _, n_columns = check_array(path, shape, dtype)
    step, largest = chunk_rows(n_columns, dtype), max(map(max, group_sizes.values()))
    if largest > 8 * step:
        warnings.warn(
            f"{path}: row groups of {largest:,} rows are slow to read in parts. "
            f"Write the file with row_group_size={step}.",
            stacklevel=3,
        )
    chunks = [
        (stop - start, partial(_read_rows, url, widths, dtype, start, stop))
        for url, sizes in group_sizes.items()
        for start, stop in spans(sum(sizes), step)
    ]
    named = list(widths) if len(widths) == n_columns else []
    return ChunkedFile(chunks, n_columns, dtype, to_numpy(pd.concat(ids)) if ids else None, named)


def _list_parts(path: PathLike) -> list[str]:
    fs, inner = filesystem(path)
    if not fs.isdir(inner):
        return [os.fspath(path)]
    names = [name.rpartition("/")[2] for name in fs.ls(inner, detail=False)]
    names = [name for name in names if not name.startswith((".", "_"))]
    if not names:
        raise InputError(f"{path}: the folder is empty. Give a Parquet file or a folder of them.")
    return [f"{os.fspath(path).rstrip('/')}/{name}" for name in sorted(names, key=natural_sort_key)]


def _choose_columns(
    path: PathLike, schema: pa.Schema, id_column: str | None
) -> tuple[str | None, list[str]]:
    # Dask's own index starts again in each part, so it is neither an id nor a feature.
    fields = [field for field in schema if field.name != "__null_dask_index__"]
    names = [field.name for field in fields]
    is_numeric = np.array([_number_type(field.type) is not None for field in fields], bool)
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    id_at, columns = choose_columns(
        path,
        Header(0, names),
        np.flatnonzero(is_numeric).tolist(),
        np.flatnonzero(~is_numeric).tolist(),
        id_column,
        [name for name in indexes if isinstance(name, str)],
    )
    return None if id_at is None else names[id_at], [names[column] for column in columns]


def _group_sizes(parquet: pq.ParquetFile) -> list[int]:
    return [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]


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
        edges = np.cumsum([0, *_group_sizes(parquet)])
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
