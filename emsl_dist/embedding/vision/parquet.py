"""Read images from a column of Parquet files, as Hugging Face stores them."""

import json
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from emsl_dist.embedding.batches import digest
from emsl_dist.embedding.listing import version_of
from emsl_dist.embedding.vision.decode import decode
from emsl_dist.embedding.vision.files import MAX_FILE_BYTES
from emsl_dist.embedding.vision.source import ImageSource, keep_open, open_binary
from emsl_dist.errors import InputError
from emsl_dist.io.files import filesystem, locate
from emsl_dist.io.ids import TEXT, check_ids
from emsl_dist.io.parquet_folders import UNNAMED_INDEX, parquet_parts
from emsl_dist.io.samples import Layout, wants_row_numbers
from emsl_dist.io.tables import ID_NAMES, Header, open_table, reading, some

_ROWS_AT_ONCE = 16


class RowGroup(NamedTuple):
    url: str
    version: str
    column: str
    number: int


class ParquetImages(ImageSource):
    """Images in cells, each a file's bytes or its path from the Parquet file's folder."""

    def __init__(self, cells: list[tuple[RowGroup, int]], ids: list[str]) -> None:
        self.cells, self.ids = cells, ids

    @classmethod
    def whole(cls, path: str, column: str | None, id_column: str | None) -> Self:
        cells = []
        for part in map(locate, parquet_parts(path)):
            fs, inner = filesystem(part)
            version = version_of(fs.info(inner))
            with reading(part), open_binary(part) as stream:
                parquet = pq.ParquetFile(stream)
                name = _choose_column(part, parquet.schema_arrow, column)
                for number in range(parquet.num_row_groups):
                    group = RowGroup(part, version, name, number)
                    n_rows = parquet.metadata.row_group(number).num_rows
                    cells += [(group, row) for row in range(n_rows)]
        ids = _read_ids(path, [*image_columns(parquet.schema_arrow), name], id_column)
        images = cls(cells, [str(row) for row in range(len(cells))] if ids is None else ids)
        images.is_numbered = ids is None
        return images

    def select(self, rows: Iterable[int]) -> Self:
        rows = list(rows)
        return type(self)([self.cells[row] for row in rows], [self.ids[row] for row in rows])

    def _checksum(self, row: int) -> bytes:
        return digest(self._bytes(row))

    def _read_one(self, row: int, least_side: int | None) -> Image.Image:
        return decode(self._bytes(row), least_side)

    def _bytes(self, row: int) -> bytes:
        group, at = self.cells[row]
        cell = keep_open(group, partial(_Cells, group))[at]
        content, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, "")
        if content:
            return content
        if not path or "://" in path:
            raise ValueError("its cell holds no image")
        is_absolute = path.startswith("/") and "://" not in group.url
        fs, inner = filesystem(path if is_absolute else f"{group.url.rpartition('/')[0]}/{path}")
        if not fs.isfile(inner) or fs.size(inner) > MAX_FILE_BYTES:
            raise ValueError(f"its cell names {path}, which is missing or too large")
        return fs.cat_file(inner)


class _Cells:
    """Reads a row group forwards, a few cells at a time, since it may hold gigabytes."""

    def __init__(self, group: RowGroup, stack: ExitStack) -> None:
        stream = stack.enter_context(open_binary(group.url))
        self.group = group
        self.parquet = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        self._rewind()

    def _rewind(self) -> None:
        self.batches = self.parquet.iter_batches(
            _ROWS_AT_ONCE, [self.group.number], [self.group.column], use_threads=False
        )
        self.first, self.loaded = 0, pa.nulls(0)

    def __getitem__(self, row: int) -> Any:
        if row < self.first:
            self._rewind()
        while row >= self.first + len(self.loaded):
            self.first, self.loaded = self.first + len(self.loaded), next(self.batches).column(0)
        return self.loaded[row - self.first].as_py()


def image_columns(schema: pa.Schema) -> list[str]:
    """Return the struct columns with `bytes`, except those that Hugging Face marks as no image."""
    said = (schema.metadata or {}).get(b"huggingface")
    features = json.loads(said).get("info", {}).get("features", {}) if said else {}
    return [
        field.name
        for field in schema
        if pa.types.is_struct(field.type)
        and field.type.get_field_index("bytes") >= 0
        and features.get(field.name, {}).get("_type", "Image") == "Image"
    ]


def _choose_column(part: str, schema: pa.Schema, column: str | None) -> str:
    found = image_columns(schema)
    if column is None and len(found) == 1:
        return found[0]
    found += [field.name for field in schema if field.type in (pa.binary(), pa.large_binary())]
    if column in found:
        return column
    if not found:
        raise InputError(
            f"{part} holds no images. For a table of texts, give `emsl embed` its --text-column."
        )
    raise InputError(f"{part}: choose the column of images among {some(found)} with --key.")


def _read_ids(path: str, images: list[str], id_column: str | None) -> list[str] | None:
    """Return the table's ids, as its labels would use them, or None for row numbers."""
    table = open_table(path)
    header = next(table.headers())
    others = Header(header.line, ["" if name in images else name for name in header.names])
    if wants_row_numbers(header, id_column):
        return None
    at = others.find_chosen(id_column) if id_column else others.find(*ID_NAMES)
    if id_column and at is None:
        raise table.missing_columns(repr(id_column), "Check --id-column.")
    if at is None and UNNAMED_INDEX not in header.names:
        at = table.find_index(header)
    if at is None:
        return None
    ids = [name for frame in Layout(table, header, at).frames([at]) for name in frame[at].tolist()]
    check_ids(np.array(ids, TEXT), path)
    return ids
