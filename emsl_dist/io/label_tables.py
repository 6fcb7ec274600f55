"""Read the ids and the labels of one table, whichever way it lays them out."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io import label_studio
from emsl_dist.io.classes import class_key
from emsl_dist.io.finding_columns import find_finding_columns, marked_cells
from emsl_dist.io.findings import ABSENT, EMPTY_LIST, MARKS, PRESENT, SEPARATOR, is_no_finding
from emsl_dist.io.label_columns import (
    ALL_LABEL_NAMES,
    FINDING_NAMES,
    carried_columns,
    check_corrections,
    find_columns,
    further_label_columns,
    read_columns,
)
from emsl_dist.io.label_lists import respell_lists
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import CellTable, Samples, open_labels
from emsl_dist.io.tables import Header, NamedTable, Table, some
from emsl_dist.io.verdicts import read_verdicts


@dataclass(frozen=True)
class Entries:
    """The labelled lines of a table.

    `frame` has a `line`, an `id`, a `label` as `A|B`, the same as it was `written`, an `annotator`
    or "", and a `verdict`: 1, or 0 if the line says that its label is wrong.
    """

    table: Table
    frame: pd.DataFrame
    looks_multilabel: bool = False
    findings: list[str] | None = None  # if the table speaks of these findings only
    has_lists: bool = False
    has_verdicts: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether a cell is as it was typed, and so may hold a list, or part of one."""
        is_export = isinstance(self.table, label_studio.Export)
        return self.findings is None and not self.has_lists and not is_export


def read_entries(source: Any, samples: Samples, options: LabelOptions) -> Entries:
    """Return the labelled lines of one source."""
    table = open_labels(source, samples)
    if isinstance(table, CellTable):  # it has no columns of its own to choose from
        options = replace(options, id_column=None, label_column=None, finding_columns=())
    table = label_studio.as_labels(table, samples, options.id_column, options.label_column)
    found = None if options.finding_columns else find_columns(table, samples, options)
    header, columns = found or find_finding_columns(table, options)
    carried = carried_columns(header, options)
    further = further_label_columns(header, columns[1], bool(options.label_column)) if found else []
    further = [at for at in further if at not in carried]
    places = {name: header.find(name) for name in ("annotator", "guess")}
    notes = {name: at for name, at in places.items() if at is not None and at not in columns}
    cells = read_columns(table, header, [*columns, *further, *notes.values()], samples, options)

    if not found or _is_one_finding(header, columns, cells, options):
        written, findings = marked_cells(table, header, cells[columns[1:]], options)
        frame = pd.DataFrame({"written": written, "label": written})
        entries = Entries(table, frame, True, findings)
    else:
        entries = _label_cells(table, header, cells[[columns[1], *further]], options)
    if found and not options.label_column:
        check_corrections(table, header, columns[1], carried)
    lines = entries.frame.index
    used = sorted({*columns, *further, *carried})
    verdicts = read_verdicts(table, header, used, lines, options.verdict_column)
    frame = entries.frame.assign(
        id=cells[columns[0]].loc[lines],
        annotator=_one_spelling(cells[notes["annotator"]]).loc[lines]
        if "annotator" in notes
        else "",
        verdict=PRESENT if verdicts is None else verdicts,
    )
    # That a whole list is wrong says nothing of any one finding in it.
    is_single = entries.is_plain & ~frame["label"].str.contains(SEPARATOR, regex=False)
    frame = frame[(frame["verdict"] == PRESENT) | ((frame["verdict"] == ABSENT) & is_single)]
    # `emsl suggest` shows the kind of job in its guesses.
    guesses_several = "guess" in notes and cells[notes["guess"]].str.contains("[|]").any()
    return replace(
        entries,
        frame=frame.rename_axis("line").reset_index(),
        looks_multilabel=entries.looks_multilabel or bool(guesses_several),
        has_verdicts=verdicts is not None,
    )


def _is_one_finding(
    header: Header, columns: list[int], cells: pd.DataFrame, options: LabelOptions
) -> bool:
    """Return whether a multi-label job is given one column of marks, under its finding's name."""
    is_standard = header.find(*ALL_LABEL_NAMES) == columns[1]
    if not options.multilabel or not header.names[columns[1]] or is_standard:
        return False
    keys = {class_key(cell) for cell in cells[columns[1]].unique()} - {""}
    return bool(keys) and keys <= MARKS.keys() and cells[columns[0]].is_unique


def _label_cells(
    table: Table, header: Header, columns: pd.DataFrame, options: LabelOptions
) -> Entries:
    """Return the filled cells of the columns of labels, as they were `written` and as a `label`."""
    marks = {"", *map(class_key, options.unlabelled)}
    distinct = {cell for _, cells in columns.items() for cell in cells.unique()}
    columns = columns.mask(columns.isin([c for c in distinct if class_key(c) in marks]), "")
    written = _joined_columns(table, header, columns, options)
    written = written[written != ""]

    cells = written.unique().tolist()
    is_literal = options.separator is not None and not isinstance(table, NamedTable)
    is_literal = is_literal or isinstance(table, label_studio.Export)
    lists = None if is_literal else respell_lists(cells, str(table.path))
    sign = {r"\n": "\n", r"\t": "\t"}.get(options.separator or "", options.separator) or SEPARATOR
    split = [cell if is_no_finding(cell) else cell.replace(sign, SEPARATOR) for cell in cells]
    spelled, findings = lists or (split, None)
    labels = written.map(dict(zip(cells, spelled, strict=True))).astype("string")
    several = findings is not None or header.find(*FINDING_NAMES) == columns.columns[0]
    several = several or any(SEPARATOR in cell and cell != EMPTY_LIST for cell in spelled)
    frame = pd.DataFrame({"written": written, "label": labels})
    return Entries(table, frame, several, findings, lists is not None)


def _joined_columns(
    table: Table, header: Header, columns: pd.DataFrame, options: LabelOptions
) -> pd.Series:
    """Return repeated label columns as one column, joined by `|`.

    Unless the job is multi-label, they must agree.
    """
    written = columns.iloc[:, 0]
    for _, cells in list(columns.items())[1:]:
        is_new = (cells != "") & (cells != written)
        if is_new.any() and not options.multilabel:
            raise InputError(
                f"{table.place(cells.index[is_new][0])}: the columns "
                f"{some(header.names[at] for at in columns)} hold different labels. If all are "
                "true, pass --multilabel. To use one column, give it a name of its own, and pass "
                "that as --label-column."
            )
        written = written.mask(is_new, (written + SEPARATOR).mask(written == "", "") + cells)
    return written


def _one_spelling(names: pd.Series) -> pd.Series:
    """Return the names with one spelling for each person, so that `Ann` and `ann` vote once."""
    first: dict[str, str] = {}
    return names.map({name: first.setdefault(class_key(name), name) for name in names.unique()})
