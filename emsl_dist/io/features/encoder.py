"""Turn a table's categories, dates and untidy numbers into features.

An encoder is fitted on a bounded sample of rows and is stored as plain JSON. It reads every cell
as text, so a CSV file, a Parquet file and a data frame of the same table give the same features.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.features.dates import date_format, to_days
from emsl_dist.io.numbers import MISSING, NUMBER, parse_numbers
from emsl_dist.io.tables import Header, some
from emsl_dist.io.tables.arrow import to_arrow

Cells: TypeAlias = pa.Array | pa.ChunkedArray | pd.Series

# For all columns together. The commonest categories get one each, and the others none.
MOST_INDICATORS = 256
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2**23
_LONGEST_VALUE = 200  # characters, so that a sample of long texts stays small
_LEAST_COVERED = 0.25  # of a column's filled cells, by values that recur; or else they are codes
_LEAST_GAPS = 0.01  # the share of empty cells at which they get an indicator
_FEW_VALUES = 12  # numbers among words, such as 0, 1, 2 and 3+, are categories up to this many
_CYCLES = (365.2425, 7.0, 1.0)  # in days


@dataclass(frozen=True)
class Categories:
    """An indicator for each of `values`, of which "" is an empty cell. Other values get none."""

    kind: ClassVar = "categories"
    name: str
    values: Sequence[str]

    @property
    def width(self) -> int:
        return len(self.values)

    def encode(self, text: pa.Array) -> np.ndarray:
        known = pa.array(self.values, text.type)
        codes = pc.index_in(_category(text), known).fill_null(-1).to_numpy()
        return codes[:, None] == np.arange(self.width)


@dataclass(frozen=True)
class Numbers:
    """The standardised value, with outliers compressed. A gap or a word counts as the median."""

    kind: ClassVar = "numbers"
    name: str
    median: float
    spread: float
    marks_gaps: bool
    decimal_mark: str = "."

    @property
    def width(self) -> int:
        return 1 + self.marks_gaps

    def encode(self, text: pa.Array) -> np.ndarray:
        values = np.arcsinh((_numbers(text, self.decimal_mark) - self.median) / self.spread) / 2
        return _with_gaps(values[:, None], self.marks_gaps)


@dataclass(frozen=True)
class Dates:
    """The time between the sample's first and last, and the phase of the year, week and day."""

    kind: ClassVar = "dates"
    name: str
    format: str
    first: float  # in days since 1970
    last: float
    cycles: Sequence[float]
    marks_gaps: bool

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles) + self.marks_gaps

    def encode(self, text: pa.Array) -> np.ndarray:
        days = to_days(text, self.format)[:, None]
        # Later dates count as the last one, or every new sample would in time become an outlier.
        time = np.clip(2 * (days - self.first) / (self.last - self.first) - 1, -1, 1)
        angles = 2 * np.pi * days / np.array(self.cycles)
        values = np.hstack([time, np.sin(angles) / 2, np.cos(angles) / 2])
        return _with_gaps(values, self.marks_gaps)


Code = Categories | Numbers | Dates
_KINDS = {code.kind: code for code in (Categories, Numbers, Dates)}


@dataclass(frozen=True)
class Encoder:
    """Turns columns of categories, dates and numbers into finite features of about unit range.

    Columns of unique codes, of prose or of one value are left out. An empty cell, or a category
    that the encoder has not seen, is never an error.

    Examples
    --------
    >>> table = pa.table({"size": ["S", "L", "S", "L"], "code": ["a1", "b2", "c3", "d4"]})
    >>> encoder = Encoder.fit([table])
    >>> encoder.names, encoder.transform({"size": pa.array(["s", "XL"])}).tolist()
    (['size'], [[0.0, 1.0], [0.0, 0.0]])
    """

    codes: tuple[Code, ...] = ()

    @classmethod
    def fit(cls, tables: Iterable[pa.Table]) -> Self:
        """Return the encoder of a stream of tables with one schema, from a sample of its rows."""
        sample = sample_rows(tables)
        return cls.of(map(fit_code, sample.column_names, sample.columns))

    @classmethod
    def of(cls, fitted: Iterable[tuple[Code, np.ndarray] | None]) -> Self:
        """Return the encoder of some results of `fit_code`, with the commonest categories."""
        pairs = [pair for pair in fitted if pair]
        # Every column keeps its two commonest values, and ties go to the earlier column.
        counts = np.concatenate([[], *(uses[2:] for _, uses in pairs)])
        room = max(0, MOST_INDICATORS - sum(len(uses[:2]) for _, uses in pairs))
        owners = np.repeat(np.arange(len(pairs)), [len(uses[2:]) for _, uses in pairs])
        extra = np.bincount(owners[np.argsort(-counts, kind="stable")[:room]], minlength=len(pairs))
        codes = (
            replace(code, values=code.values[: 2 + n]) if isinstance(code, Categories) else code
            for (code, _), n in zip(pairs, extra.tolist(), strict=True)
        )
        return cls(tuple(codes))

    @property
    def names(self) -> list[str]:
        """The columns that it reads."""
        return [code.name for code in self.codes]

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(code.width for code in self.codes)

    @property
    def owners(self) -> list[str]:
        """For each feature, the name of the column that it comes from."""
        return [code.name for code in self.codes for _ in range(code.width)]

    def transform(self, table: pa.Table | pd.DataFrame | Mapping[str, Cells]) -> np.ndarray:
        """Return float32 features of shape (rows, width). Columns are found by their names."""
        keys = table.column_names if isinstance(table, pa.Table) else list(table)
        header = Header(0, list(map(str, keys)))
        if missing := [name for name in self.names if header.find(name) is None]:
            raise InputError(f"The table has no column {some(missing)} (found {some(keys)}).")
        if not self.codes:
            n_rows = len(table[keys[0]]) if keys else 0
            return np.empty((n_rows, 0), np.float32)
        return self.encode([table[keys[header.find(name) or 0]] for name in self.names])

    def encode(self, columns: Sequence[Cells]) -> np.ndarray:
        """Return float32 features of shape (rows, width), from the cells of each of `names`."""
        pairs = zip(self.codes, columns, strict=True)
        return np.hstack([code.encode(text_of(cells)) for code, cells in pairs], dtype=np.float32)

    def to_json(self) -> list[dict[str, Any]]:
        """Return a list of plain records, one for each column."""
        return [{"kind": code.kind} | asdict(code) for code in self.codes]

    @classmethod
    def from_json(cls, saved: Iterable[Mapping[str, Any]]) -> Self:
        """Return the encoder that `to_json` described."""
        records = [dict(record) for record in saved]
        return cls(tuple(_KINDS[record.pop("kind")](**record) for record in records))


def sample_rows(tables: Iterable[pa.Table], n_columns: int | None = None) -> pa.Table:
    """Return a random sample of a stream of rows, in their order, however the stream is cut.

    It has fewer rows if the whole table, of `n_columns`, is very wide.
    """
    # Each row draws a random key, and the rows with the lowest keys so far are kept.
    rng, kept, keys = np.random.default_rng(0), list[pa.Table](), np.empty(0)
    for table in tables:
        size = min(_SAMPLE_ROWS, max(500, _SAMPLE_CELLS // (n_columns or table.num_columns or 1)))
        drawn = rng.random(len(table))
        is_candidate = drawn < (keys.max() if len(keys) == size else 1)
        keys = np.append(keys, drawn[is_candidate])
        lowest = np.sort(np.argsort(keys)[:size])
        texts = [text_of(cells) for cells in table.filter(is_candidate).columns]
        candidates = pa.concat_tables([*kept, pa.table(texts, table.column_names)])
        kept, keys = [candidates.take(lowest) if texts else candidates], keys[lowest]
    if not kept:
        return pa.table({})
    pairs = zip(kept[0].columns, table.schema.types, strict=True)
    columns = [cells.dictionary_encode() if is_nominal(kind) else cells for cells, kind in pairs]
    return pa.table(columns, table.column_names)


def is_nominal(kind: pa.DataType) -> bool:
    """Return whether a column's type says that it holds categories, even if they are numbers."""
    return pa.types.is_dictionary(kind) and not kind.ordered


def fit_code(name: str, cells: pa.ChunkedArray) -> tuple[Code, np.ndarray] | None:
    """Return how to encode a sample of a column, and the count of each of its categories.

    Returns None if the column cannot tell rows apart, or tells every row from every other.
    """
    text = text_of(cells)
    filled = text.filter(pc.not_equal(text, ""))
    if not len(filled):
        return None
    no_counts, mark = np.empty(0), _decimal_mark(filled)
    numbers = _numbers(filled, mark)
    words = pc.count_distinct(filled.filter(np.isnan(numbers))).as_py()
    numbers = numbers[~np.isnan(numbers)]
    has_many = len(np.unique(numbers)) > _FEW_VALUES and words <= _FEW_VALUES
    is_numbers = not words or (has_many and 2 * len(numbers) > len(filled))
    if is_numbers and not is_nominal(cells.type):
        bulk = np.clip(numbers, *np.quantile(numbers, [0.01, 0.99]))
        spread, marks_gaps = bulk.std() or numbers.std(), _has_gaps(len(numbers), len(text))
        code = Numbers(name, float(np.median(numbers)), float(spread or 1), marks_gaps, mark)
        return (code, no_counts) if spread or marks_gaps else None
    if found := date_format(filled):
        dates = _fit_dates(name, found, to_days(filled, found), len(text))
        return (dates, no_counts) if dates else None
    return _fit_categories(name, text)


def text_of(cells: Cells) -> pa.Array:
    """Return cells of any type as stripped text in lower case, with "" for every kind of gap."""
    if isinstance(cells, pd.Series):
        cells = to_arrow(cells)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type in (pa.binary(), pa.large_binary()):
        cells = pa.nulls(len(cells))
    if pa.types.is_duration(cells.type):
        cells = cells.cast(pa.duration("s"), safe=False).cast(pa.int64())
    text = pa.array(as_text(cells).array, pa.large_string())
    text = text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text
    text = pc.utf8_lower(pc.utf8_slice_codeunits(text, 0, _LONGEST_VALUE))
    is_gap = pc.or_(pc.match_substring_regex(text, MISSING), pc.equal(text, "nat"))
    return pc.if_else(is_gap, "", text)


def _fit_categories(name: str, text: pa.Array) -> tuple[Categories, np.ndarray] | None:
    values, counts = _category(text).value_counts().flatten()
    order = pc.sort_indices(
        pa.table([counts, values], ["count", "value"]),
        [("count", "descending"), ("value", "ascending")],
    )[:MOST_INDICATORS]
    commonest, uses = np.array(values.take(order).to_pylist(), object), np.array(counts.take(order))
    recurs = uses >= (2 if len(text) < 200 else 3)
    n_filled = len(text) - uses[commonest == ""].sum()
    is_covered = uses[recurs & (commonest != "")].sum() >= _LEAST_COVERED * n_filled
    if len(values) < 2 or not is_covered:
        return None
    return Categories(name, commonest[recurs].tolist()), uses[recurs]


def _fit_dates(name: str, found: str, days: np.ndarray, n_rows: int) -> Dates | None:
    days = days[~np.isnan(days)]
    # A placeholder such as 9999-12-31 must not squeeze the real dates together.
    first, last = np.quantile(days, [0.01, 0.99]).tolist()
    if first == last:
        return None
    cycles = [
        cycle
        for cycle in _CYCLES
        if last - first > (cycle if cycle > 1 else cycle / 2)
        and abs(np.exp(2j * np.pi * days / cycle).mean()) < 0.999
    ]
    return Dates(name, found, first, last, cycles, _has_gaps(len(days), n_rows))


def _has_gaps(n_filled: int, n_rows: int) -> bool:
    return n_rows - n_filled >= max(2, _LEAST_GAPS * n_rows)


def _with_gaps(values: np.ndarray, marks_gaps: bool) -> np.ndarray:
    is_gap = np.isnan(values[:, :1])
    return np.hstack([np.nan_to_num(values), is_gap]) if marks_gaps else np.nan_to_num(values)


def _category(text: pa.Array) -> pa.Array:
    """Return the cells in one spelling: pandas may write 3 as 3.0, and macOS splits off accents."""
    return pc.utf8_normalize(pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1"), "NFKD")


def _decimal_mark(text: pa.Array) -> str:
    """Return a comma if some cell has one that is no thousands separator, and else a point."""
    is_decimal = pc.match_substring_regex(text, r"^\W*(0,\d+|[\d. ]+,(\d\d?|\d{4,}))\W*$")
    return "," if pc.any(is_decimal).as_py() else "."


def _numbers(text: pa.Array, decimal_mark: str) -> np.ndarray:
    """Return the values, which may have a sign of currency or per cent, or NaN for other cells."""
    text = pc.utf8_trim(text, "$€£¥% \u00a0")
    other, own = ("[.]", ",") if decimal_mark == "," else (",", "[.]")
    group = rf"(?:{other}|['’ \x{{a0}}\x{{202f}}])"
    # Where commas are decimal, a lone point is too: 1.234 may come from another program.
    end = rf"{own}\d+" if decimal_mark == "," else rf"({own}\d+)?"
    is_grouped = pc.match_substring_regex(text, rf"^[+\-−]?[1-9]\d{{0,2}}({group}\d{{3}})+{end}$")
    text = pc.if_else(is_grouped, pc.replace_substring_regex(text, group, ""), text)
    values = parse_numbers(pc.if_else(pc.match_substring_regex(text, NUMBER), text, None))
    return np.where(np.abs(values) < 1e150, values, np.nan)
