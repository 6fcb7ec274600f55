"""Features in Parquet, as a column each or as vectors of equal length."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.features.choice import choose_columns
from emsl_dist.io.features.chunks import ChunkedFile, check_array, chunk_rows, spans
from emsl_dist.io.features.columns import ColumnNames, Content, Request
from emsl_dist.io.features.encoder import Encoder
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
from emsl_dist.io.samples import is_key_name, may_hold_ids
from emsl_dist.io.tables import HEAD_ROWS, ROW_NUMBERS, Header, reading
from emsl_dist.io.tables.arrow import class_names, holds_pictures

# The reader keeps a page of each open column in memory.
_COLUMNS_AT_ONCE = 32
_BATCH_VALUES = 2**20
_open = partial(pq.ParquetFile, buffer_size=2**20, pre_buffer=False)
logger = logging.getLogger("emsl_dist")


def open_parquet(path: PathLike, request: Request) -> ChunkedFile:
    """Open one file, or a folder of parts in the order of their numbers."""
    parts = parquet_parts(path)
    names, widths = ColumnNames(), dict[str, int]()
    group_sizes = {}
    dtypes: set[np.dtype] = {np.dtype(np.float32)}
    for part in parts:
        with reading(part), open_input(part) as file:
            parquet = _open(file)
            sizes = _group_sizes(parquet)
            if not sum(sizes):
                continue
            group_sizes[locate(part)] = sizes
            if not names.features:
                names, widths = _choose_columns(path, parts, parquet, request)
            schema, index = parquet.schema_arrow, range_index(parquet)
            if missing := {names.ids, *names.features} - {None, *schema.names, *index}:
                raise InputError(
                    f"{part}: has no column {missing.pop()!r}, as {parts[0]} has. Save them alike."
                )
            kinds = {schema.field(name).type for name in widths}
            dtypes |= {np.dtype(number_type(kind)) for kind in kinds}  # text gives float64
    encoder = _named_as(names.encoder, names.features[len(widths) :])
    dtype = np.result_type(*dtypes, float) if encoder.codes else np.result_type(*dtypes)
    shape = sum(map(sum, group_sizes.values())), sum(widths.values()) + encoder.width
    _, n_columns = check_array(path, shape, dtype)
    step, largest = chunk_rows(n_columns, dtype), max(map(max, group_sizes.values()))
    if largest > 8 * step:
        logger.info(
            "%s: row groups of %d rows are slow to read in parts. Write it with row_group_size=%d.",
            *(path, largest, step),
        )
    is_settled = names.ids or request.id_column or request.precedent.id_column == ROW_NUMBERS
    if not is_settled and partition_keys(path, parts[0]):
        raise InputError(
            f"{path}: has no column named id, and partitions do not keep the order of the rows. "
            f"Name the ids with --feature-id-column, or pass --feature-id-column {ROW_NUMBERS} to "
            "number the rows partition by partition."
        )
    chunks = [
        (stop - start, partial(_read_rows, url, widths, encoder, dtype, start, stop))
        for url, sizes in group_sizes.items()
        for start, stop in spans(sum(sizes), step)
    ]
    known_ids = _read_ids(list(group_sizes), names.ids, shape[0]) if names.ids else None
    return ChunkedFile(chunks, n_columns, dtype, known_ids, names)


def _read_ids(parts: list[str], name: str, n_rows: int) -> np.ndarray:
    """Return the ids, read a batch at a time so that they are never held twice."""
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
    path: PathLike, parts: list[str], parquet: pq.ParquetFile, request: Request
) -> tuple[ColumnNames, dict[str, int]]:
    """Return the chosen columns, and how many features each of the plain ones holds."""
    schema = parquet.schema_arrow
    # Dask's own index starts again in each part, and so may an unnamed range.
    fields = [f for f in schema if f.name != "__null_dask_index__" and not holds_pictures(f)]
    ranges = [name for name in range_index(parquet) if name != UNNAMED_INDEX]
    header = Header(0, [*(field.name for field in fields), *ranges])
    classes = class_names(schema)
    contents = {
        at: None if field.name in classes else _content(parquet, field)
        for at, field in enumerate(fields)
    }
    request = replace(request, excluded=[*request.excluded, *classes])
    index_at, read = header.find(*index_names(schema)), partial(_cells, parts, header)
    choice = choose_columns(path, header, contents, request, index_at, read)
    return choice.names, {header.names[at]: held.width for at, held in choice.features.items()}


def _named_as(encoder: Encoder, names: Sequence[str]) -> Encoder:
    """Return the encoder with this file's names, whose letter case may not be the graph's."""
    pairs = zip(encoder.codes, names, strict=True)
    return Encoder(tuple(replace(code, name=name) for code, name in pairs))


def _cells(
    parts: list[str], header: Header, columns: list[int], id_at: int | None
) -> Iterator[list[pa.Array]]:
    names = [header.names[at] for at in columns]
    for part in parts:
        with reading(part, KeyError), open_input(part) as file:
            for batch in _open(file).iter_batches(BATCH_IDS, columns=names):
                yield [batch[name] for name in names]


def _content(parquet: pq.ParquetFile, field: pa.Field) -> Content | None:
    holds_numbers = number_type(field.type) is not None
    if holds_numbers and not pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
        first = (
            batch[0].to_pandas() for batch in parquet.iter_batches(HEAD_ROWS, columns=[field.name])
        )
        return Content(
            ids=may_hold_ids(field.name, next(first)) if is_key_name(field.name) else None
        )
    if not holds_numbers and not is_text(field.type):
        return None
    return describe_vectors(next(parquet.iter_batches(HEAD_ROWS, columns=[field.name]))[0])


def _group_sizes(parquet: pq.ParquetFile) -> list[int]:
    return [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]


def _read_rows(
    url: str, widths: dict[str, int], encoder: Encoder, dtype: np.dtype, start: int, stop: int
) -> np.ndarray:
    """Return some rows. Parquet cannot seek within a row group, so it is read from its start."""
    codes = {code.name: Encoder((code,)) for code in encoder.codes}
    widths = widths | {name: code.width for name, code in codes.items()}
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
                    if name in codes:
                        values = codes[name].encode([cells])
                    else:
                        where = partial(_place, url, name, low)
                        values = to_rows(cells, widths[name], dtype, where)
                    rows[low - start : high - start, offsets[name] :][:, : widths[name]] = values
                at += len(batch)
                if at >= stop:
                    break
    return rows


def _place(url: str, name: str, first_row: int, row: int) -> str:
    return f"{url}, row {first_row + row + 1}, column {name!r}"
