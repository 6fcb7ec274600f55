"""Vectors that are kept whole in one cell: as lists, as tensors or as text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError, counted
from emsl_dist.io.features.columns import Content

# What NumPy, PyTorch and R print around the numbers.
_WRAPPING = r",\s*[a-z_]+=.*$|[A-Za-z][\w.]*\("
_SEPARATORS = r"[\[\](){},;|\s]+"
_VALUE = r"(?:[+\-]?(?:\d+\.?\d*|\.\d+)(?:e[+\-]?\d+)?|-?inf|nan|null|none)"
_FRACTION = r"[+\-]?\d*\.\d+(?:e[+\-]?\d+)?"
_BRACKETED = r"^[\w.]*[\[({]"
# Without brackets, 1,5 and 1 234 567 are single numbers, and a few more may be a telephone's.
_BARE = rf"(?i)^({_FRACTION}( {_FRACTION})+|{_VALUE}( {_VALUE}){{7,}})$"

Locator = Callable[[int], str]  # says where the cell of a row is, for a message


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view()


def number_type(kind: pa.DataType) -> np.dtype | None:
    """Return the type of a column's numbers, however deeply they are nested, or None."""
    kind = getattr(kind, "storage_type", kind)
    if _is_spark_vector(kind):
        return number_type(kind.field("values").type)
    if _is_list(kind):
        return number_type(kind.value_type)
    if pa.types.is_decimal(kind):
        return np.dtype(float)
    is_number = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    return np.dtype(kind.to_pandas_dtype()) if is_number else None


def looks_like_vector(text: pa.Array | pa.ChunkedArray) -> np.ndarray:
    plain = _plain(text)
    is_numbers = pc.match_substring_regex(plain, rf"(?i)^{_VALUE}( ({_VALUE}|\.\.\.))+$")
    is_bracketed = pc.and_(pc.match_substring_regex(text, _BRACKETED), is_numbers)
    found = pc.or_(is_bracketed, pc.match_substring_regex(plain, _BARE))
    return np.asarray(found.fill_null(False))


def describe_vectors(cells: pa.Array | pa.ChunkedArray) -> Content | None:
    """Return what a column's first cells hold, or None unless that is vectors."""
    cells = cells.drop_null()
    if is_text(cells.type):
        cells = cells.cast(pa.large_string())
        is_vector = looks_like_vector(cells)
        if is_vector.sum() * 2 <= np.count_nonzero(pc.not_equal(cells, "")):
            return None
        cells = cells.filter(is_vector)
        is_whole = not pc.any(pc.match_substring_regex(cells, r"\d\.|\.\d")).as_py()
    elif (dtype := number_type(cells.type)) is not None:
        is_whole = dtype.kind != "f"
    else:
        return None
    lengths = _flatten(cells)[1]
    lengths = lengths[lengths > 0]
    if not lengths.size:
        return None
    return Content(int(lengths[0]), True, is_whole, is_ragged=np.ptp(lengths) > 0)


def to_rows(
    cells: pa.Array | pa.ChunkedArray, width: int, dtype: np.dtype, where: Locator
) -> np.ndarray:
    """Return a row of `width` numbers for each cell. A missing number or vector becomes NaN."""
    values, lengths = _flatten(cells)
    if is_text(values.type):
        values = _parse(values, lengths, where)
    wrong = np.flatnonzero((lengths != width) & (lengths > 0))
    if wrong.size:
        raise InputError(
            f"{where(wrong[0])}: {counted(lengths[wrong[0]], 'value')}, but the first row has "
            f"{width}. Give every sample as many, or name other columns with --feature-columns."
        )
    numbers = values.cast(pa.from_numpy_dtype(dtype), safe=False).to_numpy(zero_copy_only=False)
    if lengths.all():
        return numbers.reshape(-1, width)
    rows = np.full((len(cells), width), np.nan, dtype)
    rows[lengths > 0] = numbers.reshape(-1, width)
    return rows


def _is_list(kind: pa.DataType) -> bool:
    views = pa.ListViewType | pa.LargeListViewType
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | views)


def _is_spark_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and {"indices", "values"} <= {field.name for field in kind}


def _plain(text: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the numbers alone, with one space between them."""
    bare = pc.replace_substring_regex(text, f"(?s){_WRAPPING}", " ")
    return pc.utf8_trim_whitespace(pc.replace_substring_regex(bare, _SEPARATORS, " "))


def _flatten(cells: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return all the values in order, and how many each cell has."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    cells = getattr(cells, "storage", cells)
    if is_text(cells.type):
        plain = _plain(cells.cast(pa.large_string()))
        is_missing = pc.match_substring_regex(plain, "(?i)^(|na|n/a|nan|null|none)$")
        cells = pc.ascii_split_whitespace(pc.if_else(is_missing, None, plain))
    elif _is_spark_vector(cells.type):
        if pc.any(pc.struct_field(cells, "indices").is_valid()).as_py():
            raise InputError("Spark's sparse vectors are not read. Save a SciPy .npz file instead.")
        cells = pc.struct_field(cells, "values")
    ends = np.arange(len(cells) + 1)
    while _is_list(cells.type):
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        cells, ends = cells.flatten(), np.append(0, np.cumsum(sizes))[ends]
    return cells, np.diff(ends)


def _parse(words: pa.Array, lengths: np.ndarray, where: Locator) -> pa.Array:
    try:
        return words.cast(pa.float64())
    except pa.ArrowInvalid:
        is_number = np.asarray(pc.match_substring_regex(words, f"(?i)^{_VALUE}$"))
    if is_number.all():
        return pc.replace_substring_regex(words, "(?i)null|none", "nan").cast(pa.float64())
    at = int(np.argmin(is_number))
    place, word = where(int(np.searchsorted(np.cumsum(lengths), at, "right"))), words[at].as_py()
    if word == "...":
        raise InputError(
            f"{place}: the vector was cut short with '...' when it was printed. "
            "Save the table again as Parquet, or turn the vectors into lists first."
        )
    raise InputError(f"{place}: {word[:60]!r} is not a number. Correct it, or remove the row.")
