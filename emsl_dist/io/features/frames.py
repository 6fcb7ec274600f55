"""Features in a pandas or Dask data frame, read as the same table in a file is."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.io.cells import as_text
from emsl_dist.io.features.choice import choose_columns
from emsl_dist.io.features.columns import ColumnNames, Content, Request
from emsl_dist.io.features.encoder import Encoder
from emsl_dist.io.features.vectors import describe_vectors, to_rows
from emsl_dist.io.ids import to_numpy
from emsl_dist.io.numbers import MISSING, NUMBER
from emsl_dist.io.samples import is_key_name, may_hold_ids
from emsl_dist.io.tables import HEAD_ROWS, Header
from emsl_dist.io.tables.arrow import is_id_index, only_counts, to_arrow
from emsl_dist.io.tables.base import FRAME_ROWS

NAME = "X"
_TRUTHS = {"true": 1, "false": 0}


def open_frame(
    frame: Any, request: Request, client: Any = None
) -> tuple[Any, np.ndarray | None, ColumnNames]:
    """Return the features, which are lazy if the frame is, the ids, and the columns' names."""
    is_lazy = not isinstance(frame, pd.DataFrame)
    head = _first_rows(frame, client) if is_lazy else frame.head(HEAD_ROWS)
    levels = ["" if name is None else str(name) for name in head.index.names]
    header, n_columns = Header(0, [*map(str, head.columns), *levels]), head.shape[1]
    contents = {at: _content(head, at, dtype) for at, dtype in enumerate(head.dtypes)}
    if "Unnamed: 0" in header.names or len(levels) > 1:
        index_at = header.find("Unnamed: 0")
    else:
        index_at = None if only_counts(head.index) else n_columns
    choice = choose_columns(
        NAME, header, contents, request, index_at, partial(_cells, frame, client)
    )
    id_at, chosen = choice.id_at, choice.features
    dtype = np.dtype(float) if choice.encoded else _number_type(head, chosen)
    recipe = [*chosen.items()], choice.encoded, choice.names.encoder, dtype
    if is_lazy:
        import dask  # which an exported model does without
        import dask.array as da

        parts = frame.to_delayed()
        scans = [dask.delayed(_scan, pure=True)(part, id_at) for part in parts]
        sizes, keys = zip(*dask.compute(*scans, scheduler=client), strict=True)
        blocks = [
            da.from_delayed(
                dask.delayed(_values, pure=True)(part, *recipe),
                (size, choice.width),
                dtype,
            )
            for part, size in zip(parts, sizes, strict=True)
            if size
        ]
        array, key = da.concatenate(blocks), keys[0].append(list(keys[1:]))
    else:
        array, key = _values(frame, *recipe, sparse=True), _scan(frame, id_at)[1]
    is_no_id = id_at == index_at == n_columns and not request.id_column and not is_id_index(key)
    ids = None if id_at is None or is_no_id else to_numpy(index_text(key))
    return array, ids, replace(choice.names, ids=None) if is_no_id else choice.names


def index_text(index: pd.Index) -> pd.Series:
    """Return an index as ids, spelled as they would be in a file."""
    is_number = isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf"
    return as_text(pa.array(index if is_number else index.astype("string[pyarrow]")))


def _first_rows(frame: Any, client: Any) -> pd.DataFrame:
    for part in frame.to_delayed():
        if len(head := part.head(HEAD_ROWS).compute(scheduler=client)):
            return head
    raise InputError(f"{NAME} has no rows. Give a row for each sample.")


def _cells(
    frame: Any, client: Any, columns: list[int], id_at: int | None
) -> Iterator[list[pa.Array]]:
    parts = [frame.iloc[:, columns]]
    for part in parts if isinstance(frame, pd.DataFrame) else parts[0].to_delayed():
        rows = part if isinstance(part, pd.DataFrame) else part.compute(scheduler=client)
        for start in range(0, len(rows), FRAME_ROWS):
            yield [to_arrow(cells) for _, cells in rows.iloc[start : start + FRAME_ROWS].items()]


def _content(head: pd.DataFrame, at: int, dtype: Any) -> Content | None:
    if isinstance(dtype, pd.CategoricalDtype):
        held = _content(head, at, dtype.categories.dtype)
        is_nominal = not dtype.ordered and len(dtype.categories) > 2
        return replace(held, is_text=True, is_doubtful=True) if held and is_nominal else held
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: {NAME} must hold real numbers.")
    if dtype.kind in "biuf":
        name = str(head.columns[at])
        return Content(ids=may_hold_ids(name, head.iloc[:, at]) if is_key_name(name) else None)
    cells = head.iloc[:, at].dropna()
    if dtype.kind in "mM" or cells.empty:
        return None
    if np.ndim(cells.iloc[0]):
        is_numbers = np.asarray(cells.iloc[0]).dtype.kind in "biuf"
        return describe_vectors(_to_arrow(cells)) if is_numbers else None
    text = cells.astype("string[pyarrow]").str.strip()
    text = text[~text.str.match(MISSING)]
    n_numbers = text.str.match(NUMBER).sum()
    if n_numbers * 2 < max(len(text), 1):
        return describe_vectors(pa.array(text))
    return Content(is_text=True, is_doubtful=n_numbers < len(text))


def _to_arrow(cells: pd.Series) -> pa.Array | pa.ChunkedArray:
    """Return a column of vectors, which may be text, lists, arrays or tensors, in Arrow."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        return pa.array(cells)
    return pa.array([np.ravel(np.asarray(cell)) if np.ndim(cell) else None for cell in cells])


def _number_type(head: pd.DataFrame, chosen: dict[int, Content]) -> np.dtype:
    """Return float32 if every chosen column fits it, as that halves the memory, else float64."""
    kinds = head.dtypes.tolist()
    for at, held in chosen.items():
        kind = np.asarray(head.iloc[:, at].dropna().iloc[0]).dtype if held.is_vector else kinds[at]
        if kind not in (np.float32, np.float16, np.uint8, np.bool_):
            return np.dtype(np.float64)
    return np.dtype(np.float32)


def _scan(frame: pd.DataFrame, id_at: int | None) -> tuple[int, pd.Index]:
    """Return the number of rows, and the ids."""
    if id_at is None:
        return len(frame), pd.Index([])
    if id_at < frame.shape[1]:
        return len(frame), pd.Index(frame.iloc[:, id_at])
    return len(frame), frame.index.get_level_values(id_at - frame.shape[1])


def _values(
    frame: pd.DataFrame,
    chosen: list[tuple[int, Content]],
    encoded: list[int],
    encoder: Encoder,
    dtype: np.dtype,
    sparse: bool = False,
) -> Any:
    if encoded:
        codes = encoder.encode([frame.iloc[:, at] for at in encoded])
        return np.hstack([_values(frame, chosen, [], encoder, dtype), codes])
    table = frame.iloc[:, [at for at, _ in chosen]]
    if sparse and all(isinstance(k, pd.SparseDtype) and k.fill_value == 0 for k in table.dtypes):
        return sp.csr_array(table.sparse.to_coo())
    if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in table.dtypes):
        return table.to_numpy(dtype)
    return np.column_stack([_column(frame.iloc[:, at], held, dtype) for at, held in chosen])


def _column(cells: pd.Series, held: Content, dtype: np.dtype) -> np.ndarray:
    def where(row: int) -> str:
        return f"{NAME}, index {cells.index[row]}, column {cells.name!r}"

    if held.is_vector:
        return to_rows(_to_arrow(cells), held.width, dtype, where)
    if cells.dtype.kind in "biuf":
        return cells.to_numpy(dtype, na_value=np.nan)
    parsed = pd.to_numeric(cells.astype(object), errors="coerce")
    numbers = parsed.to_numpy(dtype, copy=True, na_value=np.nan)
    missed = np.flatnonzero(np.isnan(numbers) & cells.notna().to_numpy())
    text = cells.iloc[missed].astype("string[pyarrow]").str.strip().str.lower()
    numbers[missed] = text.map(_TRUTHS).to_numpy(dtype, na_value=np.nan)
    wrong = missed[~text.str.match(MISSING).to_numpy(bool) & np.isnan(numbers[missed])]
    if wrong.size:
        raise InputError(
            f"{where(wrong[0])}: {cells.iloc[wrong[0]]!r} is not a plain number. "
            "Correct it, or remove the row."
        )
    return numbers
