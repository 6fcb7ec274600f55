"""The data's own columns. A project keeps a copy in Parquet, and joins it to its tables by row."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emsl_dist.errors import StoreError
from emsl_dist.io.files import open_input
from emsl_dist.io.prediction_table import is_reserved
from emsl_dist.store.location import Location

_CELLS_PER_GROUP, _MOST_ROWS_PER_GROUP = 2**21, 2**14
# A table that comes back with answers must not seem to say who gave them, or what was guessed.
_QUESTION_COLUMNS = ("guess", "annotator")


def write_columns(file: Location, tables: Iterable[pa.Table]) -> int:
    """Write a stream of rows in small row groups, so that one row is quick to find.

    Returns the number of rows.
    """
    tables = iter(tables)
    first, n_rows = next(tables), 0
    group_rows = min(_MOST_ROWS_PER_GROUP, max(256, _CELLS_PER_GROUP // first.num_columns))
    options = {"compression": "zstd", "write_statistics": False, "write_page_checksum": True}
    with file.replacing() as stream, pq.ParquetWriter(stream, first.schema, **options) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table, group_rows)
            n_rows += len(table)
    return n_rows


class DataColumns:
    """The columns of a project's parts, end to end. A cell that a part lacks is null.

    Each part is its file, or None if it has no columns, and its number of rows.
    """

    def __init__(self, parts: Sequence[tuple[Location | None, int]]) -> None:
        self._files = [_File(file) if file else None for file, _ in parts]
        self._starts = np.cumsum([0, *(n_rows for _, n_rows in parts)])

    @cached_property
    def schema(self) -> pa.Schema:
        """A column whose type differs between parts becomes text."""
        types: dict[str, pa.DataType] = {}
        for file in filter(None, self._files):
            for field in file.schema:
                types[field.name] = _common_type(types.get(field.name, field.type), field.type)
        return pa.schema(types)

    def take(self, rows: np.ndarray, names: Sequence[str] | None = None) -> dict[str, pa.Array]:
        """Return the cells of these rows, by column."""
        names = self.schema.names if names is None else names
        if not names:
            return {}
        schema = pa.schema([self.schema.field(name) for name in names])
        order = np.argsort(rows, kind="stable")
        by_part = np.split(rows[order], np.searchsorted(rows[order], self._starts[1:-1]))
        tables = [schema.empty_table()]
        for file, start, wanted in zip(self._files, self._starts, by_part, strict=False):
            if len(wanted):
                found = file.take(wanted - start, names) if file else pa.table({})
                tables.append(_conformed(found, schema, len(wanted)))
        table = pa.concat_tables(tables).take(np.argsort(order))
        return dict(zip(names, table.columns, strict=True))

    def batches(self, names: Sequence[str], size: int = 2**16) -> Iterator[tuple[int, dict]]:
        """Yield all rows of some columns, each batch with its first row."""
        for start in range(0, self._starts[-1], size):
            yield start, self.take(np.arange(start, min(start + size, self._starts[-1])), names)


def joined(ours: dict, theirs: dict, id_column: str | None) -> dict:
    """Return our columns, then the data's. One whose name is taken becomes `data_<name>`."""
    if id_column == "id":
        theirs = {name: cells for name, cells in theirs.items() if name != "id"}
    columns = dict(ours)
    taken = {name.casefold() for name in (*ours, *theirs)}
    for name, cells in theirs.items():
        if _clashes(name, ours):
            while name.casefold() in taken:
                name = f"data_{name}"
            taken.add(name.casefold())
        columns[name] = cells
    return columns


def _clashes(name: str, ours: Collection[str]) -> bool:
    return is_reserved(name) or name.casefold() in _QUESTION_COLUMNS or name in ours


class _File:
    def __init__(self, location: Location) -> None:
        self.location = location
        try:
            with open_input(location.url) as stream:
                self.metadata = pq.read_metadata(stream)
        except ValueError as error:
            raise self._damaged(error) from error
        self.schema = self.metadata.schema.to_arrow_schema()
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.starts = np.cumsum([0, *(group.num_rows for group in groups)])

    def take(self, rows: np.ndarray, names: Sequence[str]) -> pa.Table:
        """`rows` are in order."""
        names = [name for name in names if name in self.schema.names]
        if not names:
            return pa.table({})
        groups = np.searchsorted(self.starts, rows, "right") - 1
        with open_input(self.location.url) as stream:
            file = pq.ParquetFile(stream, metadata=self.metadata, page_checksum_verification=True)
            try:
                return pa.concat_tables(
                    file.read_row_group(group, names).take(
                        rows[groups == group] - self.starts[group]
                    )
                    for group in np.unique(groups).tolist()
                )
            except pa.ArrowInvalid as error:
                raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> StoreError:
        return StoreError(
            f"{self.location} is missing or damaged ({error}). "
            "Make it again with `emsl init PROJECT --update`."
        )


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == second or pa.types.is_null(second):
        return first
    return second if pa.types.is_null(first) else pa.string()


def _conformed(table: pa.Table, schema: pa.Schema, n_rows: int) -> pa.Table:
    def cells(field: pa.Field) -> pa.Array:
        if field.name not in table.column_names:
            return pa.nulls(n_rows, field.type)
        column = table[field.name]
        if column.type == field.type or not pa.types.is_nested(column.type):
            return column.cast(field.type)
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], "str")

    return pa.table(list(map(cells, schema)), schema)
