"""Features in Parquet, as a column each or as vectors of equal length."""

import warnings
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.features.chunks import ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import Content, Request, choose_columns
from emsl_dist.io.features.vectors import describe_vectors, is_text, number_type, to_rows
from emsl_dist.io.files import PathLike, locate, open_input
from emsl_dist.io.ids import BATCH_IDS, TEXT, to_numpy
from emsl_dist.io.parquet_folders import (
    UNNAMED_INDEX,
    index_names,
    parquet_parts,
    partition_keys,
    range_index,
)
from emsl_dist.io.tables import HEAD_ROWS, Header, reading

# The reader keeps a page of each open column in memory.
_COLUMNS_AT_ONCE = 32
_BATCH_VALUES = 2**20
_open = partial(pq.ParquetFile, buffer_size=2**20, pre_buffer=False)


def open_parquet(path: PathLike, request: Request) -> ChunkedFile:
    """One file, or a folder of parts in the order of their numbers."""
    parts = parquet_parts(path)
    id_name, widths = None, dict[str, int]()
    group_sizes = {}
    dtypes: set[np.dtype] = {np.dtype(np.float32)}
    for part in parts:
        with reading(part), open_input(part) as file:
            parquet = _open(file)
            if not sum(sizes := _group_sizes(parquet)):
                continue
            group_sizes[locate(part)] = sizes
            if not widths:
                id_name, widths = _choose_columns(path, parquet, request)
            schema, index = parquet.schema_arrow, range_index(parquet)
            if missing := {id_name, *widths} - {None, *schema.names, *index}:
                raise InputError(
                    f"{part}: has no column {missing.pop()!r}, as {parts[0]} has. Save them alike."
                )
            kinds = {schema.field(name).type for name in widths}
            dtypes |= {np.dtype(number_type(kind)) for kind in kinds}  # text gives float64
    dtype = np.result_type(*dtypes)
    shape = sum(map(sum, group_sizes.values())), sum(widths.values())
    _, n_columns = check_array(path, shape, dtype)
    step, largest = chunk_rows(n_columns, dtype), max(map(max, group_sizes.values()))
    if largest > 8 * step:
        warnings.warn(
            f"{path}: row groups of {largest:,} rows are slow to read in parts. "
            f"Write the file with row_group_size={step}.",
            stacklevel=3,
        )
    if not id_name and partition_keys(path, parts[0]):
        warnings.warn(
            f"{path}: with no column named id, rows are numbered partition by partition, which "
            "may not be their order before they were saved.",
            stacklevel=3,
        )
    chunks = [
        (stop - start, partial(_read_rows, url, widths, dtype, start, stop))
        for url, sizes in group_sizes.items()
        for start, stop in spans(sum(sizes), step)
    ]
    known_ids = _read_ids(list(group_sizes), id_name, shape[0]) if id_name else None
    return ChunkedFile(chunks, n_columns, dtype, known_ids, list(widths))


def _read_ids(parts: list[str], name: str, n_rows: int) -> np.ndarray:
    """A batch at a time, so that they are held once."""
    ids, start = np.empty(n_rows, TEXT), 0
    for part in parts:
        with reading(part), open_input(part) as file:
            parquet = _open(file)
            index = range_index(parquet)
            stored = (batch[0] for batch in parquet.iter_batches(BATCH_IDS, columns=[name]))
            for cells in [index[name]] if name in index else stored:
                ids[start : start + len(cells)] = to_numpy(as_text(cells))
                start += len(cells)
    return ids


def _choose_columns(
    path: PathLike, parquet: pq.ParquetFile, request: Request
) -> tuple[str | None, dict[str, int]]:
    """The column of ids, and how many features each of the chosen columns holds."""
    schema = parquet.schema_arrow
    # Dask's own index starts again in each part, and so may an unnamed range.
    fields = [field for field in schema if field.name != "__null_dask_index__"]
    ranges = [name for name in range_index(parquet) if name != UNNAMED_INDEX]
    header = Header(0, [*(field.name for field in fields), *ranges])
    contents = {at: _content(parquet, field) for at, field in enumerate(fields)}
    id_at, columns = choose_columns(
        path, header, contents, request, header.find(*index_names(schema))
    )
    widths = {header.names[at]: held.width for at in columns if (held := contents[at])}
    return None if id_at is None else header.names[id_at], widths


def _content(parquet: pq.ParquetFile, field: pa.Field) -> Content | None:
    holds_numbers = number_type(field.type) is not None
    if holds_numbers and not pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
        return Content()
    if not holds_numbers and not is_text(field.type):
        return None
    return describe_vectors(next(parquet.iter_batches(HEAD_ROWS, columns=[field.name]))[0])


def _group_sizes(parquet: pq.ParquetFile) -> list[int]:
    return [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]


def _read_rows(
    url: str, widths: dict[str, int], dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    """Parquet cannot seek within a row group, so the group's earlier rows are read and dropped."""
    offsets = dict(zip(widths, np.cumsum([0, *widths.values()]), strict=False))
    rows = np.empty((stop - start, sum(widths.values())), dtype)
    with reading(url), open_input(url) as file:
        parquet = _open(file)
        edges = np.cumsum([0, *_group_sizes(parquet)])
        groups = np.flatnonzero((edges[:-1] < stop) & (edges[1:] > start)).tolist()
        for first, last in spans(len(widths), _COLUMNS_AT_ONCE):
            names, at = list(widths)[first:last], edges[groups[0]]
            batch_rows = max(1, _BATCH_VALUES // max(1, sum(widths[name] for name in names)))
            for batch in parquet.iter_batches(batch_rows, groups, names, use_threads=False):
                low, high = max(at, start), min(at + len(batch), stop)
                for name in names if low < high else ():
                    cells = batch[name].slice(low - at, high - low)
                    values = to_rows(cells, widths[name], dtype, partial(_place, url, name, low))
                    rows[low - start : high - start, offsets[name] :][:, : widths[name]] = values
                if (at := at + len(batch)) >= stop:
                    break
    return rows


def _place(url: str, name: str, first_row: int, row: int) -> str:
    return f"{url}, row {first_row + row + 1}, column {name!r}"
