"""Find the header of a table of labels, and its columns of ids and of labels."""

import logging
import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples
from emsl_dist.io.tables import (
    GROUP_NAMES,
    ID_NAMES,
    LABEL_NAMES,
    NIH_LABELS,
    TEXT_NAMES,
    TOTAL_NAMES,
    Header,
    Table,
)

# As CheXpert, MIMIC-CXR, VinDr-CXR and NIH's list of boxes name their columns.
_MORE_ID_NAMES = ("path", "dicom id", "study id", "uuid")
FINDING_NAMES = (NIH_LABELS, "Finding Label")
ALL_LABEL_NAMES = (*LABEL_NAMES, *FINDING_NAMES, "class name")
_NO_LABELS = (*GROUP_NAMES, *TEXT_NAMES, "annotator", "guess", "confidence", "split", "fold")
logger = logging.getLogger("emsl_dist")


def find_ids(table: Table, header: Header, id_column: str | None) -> int | None:
    """Return the column of ids, if this header has one."""
    if id_column:
        return header.find_chosen(id_column)
    id_at = header.find(*ID_NAMES, *_MORE_ID_NAMES)
    return table.find_index(header) if id_at is None else id_at


def find_columns(
    table: Table, samples: Samples, options: LabelOptions
) -> tuple[Header, list[int]] | None:
    """Return the header and the columns of ids and of labels; None with no column of labels."""
    id_column, label_column = options.id_column, options.label_column
    id_names = [id_column] if id_column else ID_NAMES
    label_names = [label_column] if label_column else ALL_LABEL_NAMES
    found = [(h, h.find(*id_names), h.find(*label_names)) for h in table.headers()]
    for header, id_at, label_at in found:
        if id_at is not None and label_at is not None and id_at != label_at:
            return header, [id_at, label_at]
    # Two columns need not be named in full: one name, or a sample in the first row, settles it.
    used = [column for column, cells in table.head.items() if (cells != "").any()]
    is_pair = len(used) == 2
    may_be_bare = is_pair and not (id_column or label_column)
    if may_be_bare and samples.rows(table.path, table.head[used[0]].iloc[:1])[0] >= 0:
        return table.no_header(), used
    for header, id_at, label_at in found:
        if label_at is not None:
            columns = _beside_label(table, header, label_at, samples, options)
            if columns:
                return columns
        if is_pair and all(header.names[column] for column in used):
            id_at = find_ids(table, header, id_column)
            if id_at is not None and not label_column and header.find(*_NO_LABELS) is None:
                return header, sorted(used, key=lambda column: column != id_at)
            if label_at == used[1] and not id_column:
                return header, used
        elif is_pair and not label_column and find_ids(table, header, id_column) == used[0]:
            return header, used
    return None


def carried_columns(header: Header, options: LabelOptions) -> set[int]:
    """Return the columns that a project copied from the data, if a project wrote this table.

    A data column called `status` or `label 2` says nothing of the answers beside it.
    """
    found = [header.find(f"data_{name}", name) for name in options.data_columns]
    chosen = header.find(options.verdict_column) if options.verdict_column else None
    return set() if None in found else {at for at in found if at is not None and at != chosen}


def further_label_columns(header: Header, label_at: int, is_chosen: bool) -> list[int]:
    """Return the columns that repeat the labels' name: `label`, `label.1`, `Label 2`."""
    keys = [re.sub(r"[\W_]+", "", name.casefold()) for name in header.names]
    stem = re.escape(keys[label_at])
    similar = rf"{stem}\d*|(second(ary)?|third|additional|other|extra){stem}s?"
    is_ours = header.find("guess") is not None  # then other columns are the data's own
    pattern = re.compile(stem if is_chosen or is_ours else similar)
    return [at for at, key in enumerate(keys) if stem and at != label_at and pattern.fullmatch(key)]


def check_corrections(
    table: Table, header: Header, label_at: int, carried: Collection[int]
) -> None:
    """Refuse a table in which a column such as `corrected label` overrules the labels."""
    names = (
        f"{word} {header.names[label_at]}" for word in ("corrected", "final", "new", "revised")
    )
    column = header.find(*names, "correction")
    if column is None or column in (label_at, *carried) or header.find("guess") is not None:
        return
    cells = table.read(header, [label_at, column])
    lines = cells.index[(cells[column] != "") & (cells[column] != cells[label_at])]
    if len(lines):
        raise InputError(
            f"{table.place(lines[0])}: {header.names[column]!r} differs from "
            f"{header.names[label_at]!r}. Name the one that counts with --label-column."
        )


def read_columns(
    table: Table, header: Header, columns: list[int], samples: Samples, options: LabelOptions
) -> pd.DataFrame:
    """Return the columns, of which the first holds the ids, without a last row of totals."""
    frame = table.read(header, columns)
    last = frame[columns[0]].iloc[-1:]
    if last.str.lower().isin(TOTAL_NAMES).any() and samples.rows(table.path, last)[0] < 0:
        logger.info("%s: left out the last row, named %r.", table.path, last.iloc[0])
        frame = frame.iloc[:-1]
    name = header.names[columns[0]]
    is_feature = name and Header(0, list(options.feature_names)).find(name) is not None
    if samples.ids is None and is_feature:
        raise InputError(
            f"{table.path}: the labels go by {name!r}, but the samples go by row number and have "
            f"{name!r} as a feature. Build the graph with --feature-id-column {name!r}."
        )
    if not options.id_column and columns[0] == table.find_index(header) != header.find(*ID_NAMES):
        _check_index(table, header, columns, frame[columns[0]], samples)
    return frame


def _beside_label(
    table: Table, header: Header, label_at: int, samples: Samples, options: LabelOptions
) -> tuple[Header, list[int]] | None:
    """Return the header and both columns if the ids have an unusual name or no name."""
    below = table.head[table.head.index > header.line]
    if not header.names[-1] and len(below) and (below.iloc[:, -1] != "").all() and header.names[0]:
        ends = [samples.rows(table.path, below.iloc[:1, at])[0] >= 0 for at in (0, -1)]
        if ends == [False, True] and find_ids(table, header, options.id_column) is None:
            return header, [len(header.names) - 1, label_at]
        # R's write.table gives the rows' names no cell in the header.
        header, label_at = Header(header.line, ["", *header.names[:-1]]), label_at + 1
    id_at = find_ids(table, header, options.id_column)
    return None if id_at in (None, label_at) else (header, [id_at, label_at])


def _check_index(
    table: Table, header: Header, columns: Sequence[int], index: pd.Series, samples: Samples
) -> None:
    """Refuse an unnamed column of ids that may only count the table's own rows."""
    start = int(index.iloc[:1].tolist() == ["1"])
    if len(index) < 2 or index.tolist() != [str(row + start) for row in range(len(index))]:
        return
    by_number = f"--id-column {columns[0] + 1}"
    head = next(table.frames(header, header.named(columns)))
    others = [column for column in head if column not in columns and head[column].is_unique]
    for column in others:
        rows = samples.rows(table.path, head[column])
        if (rows >= 0).all() and head[column].tolist() != head[columns[0]].tolist():
            raise InputError(
                f"{table.path}: the ids may be in {header.names[column]!r} or in the column that "
                f"has no name. Pass --id-column {header.names[column]!r} or {by_number}."
            )
    rows = samples.rows(table.path, index)
    is_in_step = np.array_equal(rows, np.arange(len(rows)))
    if not is_in_step or (others and len(rows) != samples.count):
        named = "row numbers, which start at 0" if samples.ids is None else "ids"
        raise InputError(
            f"{table.path}: the column with no name counts {start}, {start + 1}, ..., and may "
            f"only number this table's rows. If it holds the samples' {named}, pass {by_number}; "
            "if not, name the column of ids with --id-column."
        )
