"""An audit as a table that a person fills in, with the record of its draw beside it."""

import itertools
import logging
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.checking.audit.one_class import check_no_groups, draw_class
from emsl_dist.checking.audit.pooled import draw
from emsl_dist.checking.audit.sample import AuditRecord, draw_audit
from emsl_dist.checking.evaluation.strata import StratifiedDraw
from emsl_dist.checking.origin import Origin
from emsl_dist.errors import InputError
from emsl_dist.io import receipts
from emsl_dist.io.files import check_output, check_writable, filesystem, locate, output_target
from emsl_dist.io.ids import find_rows
from emsl_dist.io.lists import read_groups
from emsl_dist.io.output import write_table
from emsl_dist.io.tables import open_table

GROUP_COLUMN = "group"
_N_CONTROLS = 1000
logger = logging.getLogger("emsl_dist")


def write_audit(
    origin: Origin,
    output: str,
    n: int,
    seed: int = 0,
    groups: np.ndarray | None = None,
    of_class: str | None = None,
) -> np.ndarray:
    """Write a table of n random rows to fill in, and return the rows.

    With `of_class`, they are drawn by strata, to check that class or finding.
    If `output` is this audit with answers, it is continued: it keeps all its rows and columns.
    """
    table, target = origin.table, output_target(output)
    check_writable(output)
    record = AuditRecord.read(output)
    content = receipts.hash_of(target)
    cells = None if receipts.is_replaceable(target) else _read_cells(output)
    confidences: int | None = table.fingerprint.confidences
    planned = None
    stratified: dict[str, Any] = {}
    if of_class is not None:
        check_no_groups(groups)
        rows, by_strata = _class_draw(origin, output, cells, record, of_class, n, seed)
        stratified = {"strata": by_strata.strata, "sizes": by_strata.sizes}
        of_class = by_strata.name
    elif cells is None:
        rows = draw(table, origin.given, n, seed, groups)
    else:
        confidences = record.confidences if record else confidences
        rows, planned = _continued(origin, output, cells, record, n, seed, groups)
    ids = table.ids[rows].tolist()
    columns: dict[str, Any] = {"id": ids, "label": [None] * len(ids)}
    if groups is not None:
        columns[GROUP_COLUMN] = groups[rows]
    controls = draw_audit(table.ids, _N_CONTROLS, seed + 1, leave_out=np.r_[origin.given, rows])
    # The record goes first: it still describes the old table, of which the draw is a continuation.
    AuditRecord(
        predictions=locate(table.path),
        fingerprint=table.fingerprint.labels,
        seed=seed,
        ids=ids,
        confidences=confidences,
        planned=len(ids) if cells is None else planned or 0,
        n_unlabelled=table.n_rows - len(origin.given),
        groups=None if groups is None else groups[rows].tolist(),
        witnesses=_witnesses(origin, np.r_[rows, controls]),
        class_name=of_class,
        **stratified,
    ).write(output)
    if cells is None:
        write_table(output, columns)
    else:
        keep_copy(output)
        write_table(output, _merged(origin, cells, rows, columns), True, supersedes=content)
    return rows


def read_audit_groups(origin: Origin, path: str, required: bool) -> np.ndarray | None:
    """Return a group code for each row of the predictions, or None if the table names none."""
    table, column = origin.table, origin.options.group_column
    headers = open_table(path).headers()
    if not column and any(None not in (h.find("id"), h.find(GROUP_COLUMN)) for h in headers):
        column = GROUP_COLUMN
    groups = read_groups([path], table.ids, table.n_rows, origin.options, group_column=column)
    if groups is None and required:
        raise InputError(f"{path}: found no column of patients. Name it with --group-column.")
    return groups


def planned_size(record: AuditRecord, audit: str) -> int | None:
    """Return the size of the audit's first draw, or None if it is not known."""
    if record.planned is not None:
        return record.planned or None
    fs, inner = filesystem(audit)
    return None if fs.exists(f"{inner}.1.bak") else len(record.ids)


def _read_cells(path: str) -> pd.DataFrame:
    """Return an edited audit's cells under their headings, with `id` and `label` first."""
    with suppress(InputError):  # what is no table is refused as any other file of a person's
        table = open_table(path)
        for header in table.headers():
            id_at, label_at = header.find("id"), header.find("label")
            if id_at is not None and label_at is not None:
                others = [at for at in header.named() if at not in (id_at, label_at)]
                cells = table.read(header, [id_at, label_at, *others])
                names = ["id", "label"]
                for at in others:
                    is_taken = header.names[at] in names
                    names.append(f"{header.names[at]} ({at + 1})" if is_taken else header.names[at])
                return cells.set_axis(names, axis=1)
    return pd.DataFrame({"id": [], "label": []}, dtype="string")


def _continued(
    origin: Origin,
    output: str,
    cells: pd.DataFrame,
    record: AuditRecord | None,
    n: int,
    seed: int,
    groups: np.ndarray | None,
) -> tuple[np.ndarray, int | None]:
    """Return the longer draw and its planned size, or refuse a file that is not its beginning."""
    table = origin.table
    listed = find_rows(cells["id"][cells["id"] != ""], table.ids, table.n_rows)
    if record is None:
        earlier, mark = listed, table.fingerprint.labels + table.fingerprint.confidences
    else:
        earlier = find_rows(record.ids, table.ids, table.n_rows)
        mark = record.mark
    is_audit = len(listed) and np.isin(earlier, listed).sum() > min(len(earlier), len(listed)) / 2
    if is_audit and (record is None or (record.is_of(table.fingerprint) and not record.strata)):
        rows = draw_audit(table.ids, max(n, len(earlier)), mark + seed, groups, origin.given)
        # Any table of all the rows would pass for the beginning of a draw.
        is_telling = record is not None or len(listed) < table.n_rows - len(origin.given)
        if is_telling and np.array_equal(np.sort(rows[: len(earlier)]), np.sort(earlier)):
            return rows, planned_size(record, output) if record else None
    if record is None or not is_audit:
        check_output(output)
    raise _another_audit(output)


def _class_draw(
    origin: Origin,
    output: str,
    cells: pd.DataFrame | None,
    record: AuditRecord | None,
    name: str,
    n: int,
    seed: int,
) -> tuple[np.ndarray, StratifiedDraw]:
    """Return a class's draw, or refuse an edited table, `cells`, that is not its beginning."""
    earlier = record.ids if record and cells is not None else []
    kind = bool(origin.options.multilabel), tuple(origin.record.get("classes", ()))
    rows, found = draw_class(origin.table, origin.given, name, max(n, len(earlier)), seed, *kind)
    if cells is not None:
        listed = find_rows(cells["id"][cells["id"] != ""], origin.table.ids, origin.table.n_rows)
        drawn = find_rows(earlier, origin.table.ids, origin.table.n_rows)
        if np.isin(drawn, listed).sum() <= min(len(drawn), len(listed)) / 2:
            check_output(output)
        if not record or record.class_name != found.name or found.ids[: len(earlier)] != earlier:
            raise _another_audit(output)
    return rows, found


def _another_audit(output: str) -> InputError:
    return InputError(
        f"{output} is an audit that was drawn from other predictions, or with another --seed, "
        "--groups, --class or --given, and it may hold your answers. Choose another output."
    )


def _witnesses(origin: Origin, rows: np.ndarray) -> list[tuple[str, str, float]] | None:
    seen = origin.table.take(rows, scores=False)
    if seen.confidence is None:
        return None
    return list(zip(seen.ids.tolist(), seen.labels, seen.confidence.tolist(), strict=True))


def _merged(
    origin: Origin, cells: pd.DataFrame, rows: np.ndarray, columns: dict[str, Any]
) -> dict[str, Any]:
    """Return the person's rows and the new ones, in the order of the draw. Others come last."""
    table = origin.table
    listed = np.full(len(cells), -1)
    has_id = (cells["id"] != "").to_numpy(bool)
    listed[has_id] = find_rows(cells["id"][has_id], table.ids, table.n_rows)
    is_new = ~np.isin(rows, listed)
    added = pd.DataFrame(columns)[is_new].astype("string")
    if GROUP_COLUMN in columns and GROUP_COLUMN not in cells:
        added = added.drop(columns=GROUP_COLUMN)
    turns = pd.Index(rows).get_indexer(np.r_[listed, rows[is_new]])
    order = np.argsort(np.where(turns < 0, len(rows), turns), kind="stable")
    merged = pd.concat([cells.astype("string"), added]).iloc[order].replace("", None)
    return {str(name): values for name, values in merged.items()}


def keep_copy(path: str) -> None:
    """Copy a table to a new `.bak` file: rewriting it loses title rows, styles and other sheets."""
    fs, inner = filesystem(path)
    number = next(n for n in itertools.count(1) if not fs.lexists(f"{inner}.{n}.bak"))
    output_target(f"{path}.{number}.bak").write(fs.cat_file(inner))
    logger.info("Kept a copy of %s as %s.%d.bak", path, path, number)
