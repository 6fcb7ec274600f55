"""Find the ids and the labels in one table, whichever way it lays them out."""

import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io import label_studio
from emsl_dist.io.classes import class_key
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import (
    ABSENT,
    BLANK,
    EMPTY_LIST,
    MARKS,
    PRESENT,
    SEPARATOR,
    UNCERTAIN,
    UNKNOWN_MARK,
    find_separator,
    is_no_finding,
    marked_cell,
    respell_lists,
)
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import (
    GROUP_NAMES,
    HEAD_ROWS,
    ID_NAMES,
    LABEL_NAMES,
    NIH_LABELS,
    TOTAL_NAMES,
    Header,
    NamedTable,
    Table,
    open_table,
    some,
)

MEANINGS = {"present": PRESENT, "absent": ABSENT, "unknown": UNCERTAIN}
# As CheXpert, MIMIC-CXR, VinDr-CXR and NIH's list of boxes name their columns.
_MORE_ID_NAMES = ("path", "dicom id", "study id", "uuid")
_FINDING_NAMES = (NIH_LABELS, "Finding Label")
_MORE_LABEL_NAMES = (*_FINDING_NAMES, "class name")
_NO_FINDINGS = (*GROUP_NAMES, "sex", "gender", "fold", "split")
_NO_MARK = 2
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Samples:
    """The samples that labels may name. Without `ids`, they go by row number."""

    ids: Any
    count: int

    def rows(self, path: PathLike, wanted: Iterable[str]) -> np.ndarray:
        try:
            return find_rows(wanted, self.ids, self.count)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


@dataclass(frozen=True)
class Options:
    """What the user said about the tables. `read_labels` describes each."""

    id_column: str | None = None
    label_column: str | None = None
    multilabel: bool | None = None
    unlabelled: Sequence[str] = ()
    separator: str | None = None
    finding_columns: Sequence[str] = ()
    uncertain: str | None = None
    blank: str | None = None


@dataclass(frozen=True)
class Entries:
    """`frame` has a `line`, an `id`, a `label` as `A|B`, and the same as it was `written`."""

    table: Table
    frame: pd.DataFrame
    looks_multilabel: bool = False
    findings: list[str] | None = None  # if the table speaks of these findings only
    has_lists: bool = False

    @property
    def may_list_by_row(self) -> bool:
        """Whether a row may give only one of its sample's findings."""
        is_export = isinstance(self.table, label_studio.Export)
        return self.findings is None and not self.has_lists and not is_export


def read_entries(path: PathLike, samples: Samples, options: Options) -> Entries:
    table = open_table(path)
    table = label_studio.as_labels(
        table, samples.ids, samples.count, options.id_column, options.label_column
    )
    found = None if options.finding_columns else _find_columns(table, samples, options)
    if found is None:
        return _read_wide(table, samples, options)
    header, columns = found
    guess_at = header.find("guess")  # `emsl suggest` shows the kind of job in its guesses
    guesses = [] if guess_at is None or guess_at in columns else [guess_at]
    frame = _read(table, header, [*columns, *guesses], samples)
    several = any(frame[at].str.contains(SEPARATOR, regex=False).any() for at in guesses)
    frame = frame[columns].set_axis(["id", "written"], axis=1).rename_axis("line").reset_index()
    markers = {"", *map(class_key, options.unlabelled)}
    cells = [cell for cell in frame["written"].unique() if class_key(cell) not in markers]
    is_standard = header.find(*LABEL_NAMES, *_MORE_LABEL_NAMES) == columns[1]
    are_marks = cells and all(class_key(cell) in MARKS for cell in cells)
    is_finding = options.multilabel and header.names[columns[1]] and not is_standard
    if is_finding and are_marks and frame["id"].is_unique:
        return _wide_entries(table, header, columns, samples, options)

    frame = frame[frame["written"].isin(cells)]
    is_literal = options.separator is not None and not isinstance(table, NamedTable)
    lists = None if is_literal else respell_lists(cells, str(path))
    if lists is None:
        mark = options.separator or find_separator(cells, str(path), options.multilabel)
        spelled, findings = [cell.replace(mark or SEPARATOR, SEPARATOR) for cell in cells], None
    else:
        spelled, findings = lists
    frame["label"] = frame["written"].map(dict(zip(cells, spelled, strict=True))).astype("string")
    several = several or findings is not None or header.find(*_FINDING_NAMES) == columns[1]
    several = several or any(SEPARATOR in cell and cell != EMPTY_LIST for cell in spelled)
    return Entries(table, frame, bool(several), findings, lists is not None)


def find_ids(table: Table, header: Header, id_column: str | None) -> int | None:
    if id_column:
        return header.find_chosen(id_column)
    id_at = header.find(*ID_NAMES, *_MORE_ID_NAMES)
    return table.find_index(header) if id_at is None else id_at


def _read(table: Table, header: Header, columns: list[int], samples: Samples) -> pd.DataFrame:
    """The columns, of which the first holds the ids, without a last row of totals."""
    frame = table.read(header, columns)
    last = frame[columns[0]].iloc[-1:]
    if last.str.lower().isin(TOTAL_NAMES).any() and samples.rows(table.path, last)[0] < 0:
        warnings.warn(f"{table.path}: left out the last row, named {last.iloc[0]!r}.", stacklevel=5)
        return frame.iloc[:-1]
    return frame


def _find_columns(
    table: Table, samples: Samples, options: Options
) -> tuple[Header, list[int]] | None:
    id_column, label_column = options.id_column, options.label_column
    id_names = [id_column] if id_column else ID_NAMES
    label_names = [label_column] if label_column else (*LABEL_NAMES, *_MORE_LABEL_NAMES)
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
        if label_at is not None and (
            columns := _beside_label(table, header, label_at, samples, options)
        ):
            _check_index(table, *columns, samples, options)
            return columns
        if is_pair and all(header.names[column] for column in used):
            id_at = find_ids(table, header, id_column)
            if id_at is not None and not label_column:
                return header, sorted(used, key=lambda column: column != id_at)
            if label_at == used[1] and not id_column:
                return header, used
        elif is_pair and not label_column and find_ids(table, header, id_column) == used[0]:
            _check_index(table, header, used, samples, options)
            return header, used
    return None


def _beside_label(
    table: Table, header: Header, label_at: int, samples: Samples, options: Options
) -> tuple[Header, list[int]] | None:
    """The columns of a table whose ids have an unusual name, or none."""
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
    table: Table, header: Header, columns: Sequence[int], samples: Samples, options: Options
) -> None:
    """An index that only counts the table's own rows may say nothing of which samples they are."""
    if options.id_column or columns[0] != table.find_index(header):
        return
    if header.find(*ID_NAMES) == columns[0]:
        return
    head = next(table.frames(header, header.named(columns)), pd.DataFrame()).head(HEAD_ROWS)
    index = head[columns[0]].tolist() if len(head) else []
    start = int(index[:1] == ["1"])
    if len(index) < 2 or index != [str(row + start) for row in range(len(index))]:
        return
    others = [column for column in head if column not in columns and head[column].is_unique]
    for column in others:
        if (samples.rows(table.path, head[column]) >= 0).all() and head[column].tolist() != index:
            raise InputError(
                f"{table.path}: the ids may be in {header.names[column]!r} or in the column that "
                f"has no name. Pass --id-column {header.names[column]!r} or --id-column "
                f"{columns[0] + 1}."
            )
    if others or (start and samples.ids is None):
        named = "row numbers, which start at 0" if samples.ids is None else "ids"
        warnings.warn(
            f"{table.path}: the column with no name counts {start}, {start + 1}, ..., and is read "
            f"as the samples' {named}. Name the right column with --id-column.",
            stacklevel=5,
        )


def _read_wide(table: Table, samples: Samples, options: Options) -> Entries:
    """A table with a column for each finding."""
    for header in () if options.label_column else table.headers():
        id_at = find_ids(table, header, options.id_column)
        if id_at is None or len(header.named([id_at])) < (2 if options.finding_columns else 3):
            continue
        columns = [column for column in header.named() if column != id_at]
        if options.finding_columns:
            columns = header.choose(
                options.finding_columns, columns, table.path, "--finding-columns"
            )
        else:
            known = {table.find_index(header), *map(header.find, _NO_FINDINGS)}
            columns = _marked_columns(table, header, [c for c in columns if c not in known])
        if len(columns) >= (1 if options.finding_columns else 2):
            _check_index(table, header, [id_at, *columns], samples, options)
            others = set(header.named()) - {id_at, *columns, header.find(*GROUP_NAMES)}
            if others and not options.finding_columns:
                warnings.warn(
                    f"{table.path}: has no column named label. The columns of ones and zeros are "
                    f"read as findings, and {some((header.names[c] for c in sorted(others)), 10)} "
                    "left out. To choose, pass --finding-columns or --label-column.",
                    stacklevel=5,
                )
            return _wide_entries(table, header, [id_at, *columns], samples, options)
        break
    raise table.missing_columns(
        f"the columns {options.id_column or 'id'!r} and {options.label_column or 'label'!r}",
        "Name the columns with --id-column and --label-column, or start with the line id,label. "
        "With a column for each finding, name those with --finding-columns.",
    )


def _marks(frame: pd.DataFrame) -> np.ndarray:
    marks = np.empty(frame.shape, np.int8)
    for at, (_, cells) in enumerate(frame.items()):
        codes, distinct = pd.factorize(cells)
        marks[:, at] = np.array([MARKS.get(class_key(cell), _NO_MARK) for cell in distinct])[codes]
    return marks


def _marked_columns(table: Table, header: Header, columns: list[int]) -> list[int]:
    """Those that hold little but marks. A slip in one is then refused, and not passed over."""
    marked, unmarked = np.zeros((2, len(columns)), int)
    for frame in table.frames(header, columns) if columns else ():
        marks = _marks(frame)
        unmarked += (marks == _NO_MARK).sum(axis=0)
        marked += ((marks != _NO_MARK) & (marks != BLANK)).sum(axis=0)
    return [columns[at] for at in np.flatnonzero(marked > 4 * unmarked)]


def _wide_entries(
    table: Table, header: Header, chosen: list[int], samples: Samples, options: Options
) -> Entries:
    frame = _read(table, header, chosen, samples)
    id_at, *columns = chosen
    marks = _marks(frame[columns])
    if len(wrong := np.argwhere(marks == _NO_MARK)):
        row, column = wrong[0][0], columns[wrong[0][1]]
        raise InputError(
            f"{table.place(frame.index[row])}, column {header.names[column]!r}: "
            f"{frame[column].iloc[row]!r} is not 1, 0, -1 or empty. Correct it, or name the "
            "findings with --finding-columns."
        )
    is_labelled = (marks != BLANK).any(axis=1) | (options.blank == "absent")
    frame, marks = frame[is_labelled], marks[is_labelled]
    names = [header.names[c].replace(SEPARATOR, "/").rstrip(UNKNOWN_MARK) for c in columns]
    is_finding = np.array([not is_no_finding(name) for name in names])
    is_normal = (marks[:, ~is_finding] == PRESENT).any(axis=1, keepdims=True)
    marks = np.where(is_normal & (marks == BLANK), ABSENT, marks)[:, is_finding]
    names = np.array(names)[is_finding].tolist()
    is_uncertain, is_blank = marks == UNCERTAIN, marks == BLANK
    marks[is_uncertain] = MEANINGS[options.uncertain or "unknown"]
    marks[is_blank] = MEANINGS[options.blank or "absent"]
    logger.info("%s has a column for each of the findings %s.", table.path, some(names, 30))
    unsaid = ["-1 is read as unknown (--uncertain)"] * int(
        is_uncertain.any() and not options.uncertain
    )
    unsaid += ["an empty cell is read as absent (--blank)"] * int(
        is_blank.any() and not options.blank
    )
    if unsaid:
        warnings.warn(f"{table.path}: {' and '.join(unsaid)}.", stacklevel=5)
    patterns, codes = np.unique(marks, axis=0, return_inverse=True)
    cells = pd.array([marked_cell(names, row) for row in patterns.tolist()], "string")[
        codes.ravel()
    ]
    entries = {"line": frame.index, "id": frame[id_at].array, "label": cells, "written": cells}
    return Entries(table, pd.DataFrame(entries), True, names)
