"""A project's audit. Its draw and its answers are in the log, tied to the fit that they check."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io import receipts
from emsl_dist.io.answers import cell_text
from emsl_dist.io.files import check_output, check_writable, output_target
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.lists import read_id_list
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.records import read_record
from emsl_dist.project import audit
from emsl_dist.project.answers import AUDIT, CERTIFICATE, FIT, RANDOM, Answers, label_in
from emsl_dist.project.audit import Certification
from emsl_dist.project.audit_files import keep_copy
from emsl_dist.project.folder import Rows
from emsl_dist.project.importing import import_sheets, read_sheets
from emsl_dist.project.log import Entry
from emsl_dist.project.logged_fit import Fit, staleness


def draw(
    fit: Fit, n: int, seed: int = 0, groups: np.ndarray | None = None, is_planned: bool = True
) -> list[str]:
    """Return the ids of the fit's audit, which is drawn or made longer so that it has n of them.

    Without `is_planned`, n is no size that was chosen beforehand, as where a page draws as it goes.
    """
    rows, answers = fit.rows, fit.rows.folder.answers()
    table = PredictionTable(fit.path)
    is_begun = any(sample in answers.current for sample in answers.drawn)
    n_drawn = max(n, len(answers.drawn)) if is_begun else n
    drawn = audit.draw(table, _given(fit), n_drawn, seed, groups)
    ids = rows.ids_of(drawn)
    if is_begun and ids[: len(answers.drawn)] != answers.drawn:
        raise InputError(
            "This fit's audit was drawn with another --seed or --groups, and has answers. To draw "
            "again until one passes would void the guarantee, so continue that one."
        )
    planned = len(ids) if is_planned else None
    if ids != answers.drawn:
        details = {
            "fit": fit.entry.number,
            "key": fit.entry.details["key"],
            "fingerprint": asdict(table.fingerprint),
            "ids": ids,
            "groups": None if groups is None else groups[drawn].tolist(),
            "planned": answers.audit.details["planned"] if answers.audit and is_begun else planned,
        }
        rows.folder.log.append(Entry(AUDIT, how=RANDOM, details=details))
    return ids


def audit_table(rows: Rows, ids: list[str]) -> dict[str, Any]:
    """Return the table to fill in: the answers so far and the data's columns, but no prediction."""
    answers, found = rows.folder.answers(), rows.rows_of(ids)
    labels = [label_in(answers.current[name]) if name in answers.current else None for name in ids]
    cells = [label and cell_text(label, answers.classes) for label in labels]
    return rows.with_columns({"id": pa.array(ids), "label": pa.array(cells, pa.string())}, found)


def set_aside(rows: Rows, output: str, options: LabelOptions) -> str | None:
    """If `output` is the open audit with a person's edits, log its answers and return its hash.

    Any other file of a person's is refused.
    """
    check_writable(output)
    target = output_target(output)
    if receipts.is_replaceable(target):
        return None
    content, answers = receipts.hash_of(target), rows.folder.answers()
    try:
        listed = {name for name in read_id_list(output) if name}
    except InputError:
        listed = set()
    if not listed or not listed <= set(answers.drawn) or staleness(rows, answers):
        check_output(output)
    take_answers(rows, output, answers.drawn, options)
    return content


def write_audit(rows: Rows, ids: list[str], output: str, supersedes: str | None) -> None:
    if supersedes:
        keep_copy(output)
    write_table(output, audit_table(rows, ids), supersedes=supersedes)


def take_answers(rows: Rows, source: Any, drawn: list[str], options: LabelOptions) -> int:
    """Log a table's answers to the drawn samples. Returns the number of its other answers."""
    (sheet,), wanted = read_sheets(rows, [source], None, options), set(drawn)
    said = [answer for answer in sheet.said if answer.sample in wanted]
    if sheet.said and len(said) < min(len(sheet.said), len(wanted)) / 2:
        raise InputError(
            f"{source if sheet.source else 'This table'} is not the project's latest audit: only "
            f"{len(said):,} of its {len(sheet.said):,} answers are to drawn samples. To use them "
            f"as labels, run `emsl import {rows.folder.name} TABLE`."
        )
    import_sheets(rows.folder, [replace(sheet, said=said, memberships={})], options)
    return len(sheet.said) - len(said)


def certify(
    rows: Rows,
    source: Any,
    precision: float,
    *,
    sensitivity: float | None = None,
    best_f1: bool = False,
    reuse: bool = False,
    **reading: Any,
) -> tuple[Fit, Certification]:
    """Return the audited fit and what its audit vouches for. `source` may hold more answers."""
    audit.check_settings(precision, sensitivity)
    entry, fit = _audited(rows, rows.folder.answers(), reuse)
    ids, groups = entry.details["ids"], entry.details["groups"]
    n_undrawn = 0 if source is None else take_answers(rows, source, ids, LabelOptions(**reading))
    answers, table, drawn = rows.folder.answers(), PredictionTable(fit.path), rows.rows_of(ids)
    if asdict(table.fingerprint) != entry.details["fingerprint"]:
        raise InputError("The fit has been made again since its audit was drawn. Draw a new one.")
    labels = answers.labels_at(ids, drawn, table.n_rows)
    if not len(labels.rows):
        name = rows.folder.name
        raise InputError(
            f"The audit has no answers yet. Fill in its table and run `emsl certify {name} TABLE`, "
            f"or answer it in `emsl annotate {name}`."
        )
    given = _given(fit)
    result = audit.certify(
        table,
        given,
        drawn,
        labels,
        planned=entry.details["planned"],
        precision=precision,
        sensitivity=sensitivity,
        best_f1=best_f1,
        groups=groups and np.array(groups),
        case_sensitive=answers.case_sensitive,
        overruled=_contradicted(rows, answers, table, fit) if reuse else None,
    )
    result.figures.update(n_undrawn=n_undrawn, is_current=not _is_outdated(rows, answers))
    if n_undrawn:
        result.lines.append(f"{n_undrawn:,} answers were not drawn, and count for nothing.")
    if not result.figures["is_current"]:
        result.lines.append(f"All this is of the fit of {fit.entry.time}, which is out of date.")
    details = {"audit": entry.number, "figures": result.figures}
    last = rows.folder.log.latest(CERTIFICATE)
    if last is None or last.details != details:
        rows.folder.log.append(Entry(CERTIFICATE, details=details))
    return fit, result


def _audited(rows: Rows, answers: Answers, reuse: bool) -> tuple[Entry, Fit]:
    name = rows.folder.name
    with rows.folder.log.reading() as log:
        entry, fits = log.latest(AUDIT), {fit.number: fit for fit in log.entries(FIT)}
    if entry is None:
        raise InputError(f"The project has no audit. Draw one with `emsl audit {name} -o TABLE`.")
    fit = Fit(rows, fits[entry.details["fit"]])
    is_kept = fit.exists() and rows.store.grew_from(fit.entry.details["graph"])
    if not is_kept or (_is_outdated(rows, answers) and not reuse):
        raise InputError(
            f"The audit checks the fit of {fit.entry.time}, and that is stale: the answers, the "
            f"rows or the options have changed since. Draw a new audit with `emsl audit {name}`; "
            "`emsl import` takes the old one's answers as labels."
            + " Or pass --reuse to certify the earlier fit as it was."
            * is_kept
        )
    return entry, fit


def _is_outdated(rows: Rows, answers: Answers) -> bool:
    return answers.audit is None or staleness(rows, answers) is not None


def _given(fit: Fit) -> np.ndarray:
    return np.sort(fit.rows.rows_of(read_record(fit.path)["given_ids"]))


def _contradicted(rows: Rows, answers: Answers, table: PredictionTable, fit: Fit) -> np.ndarray:
    """The rows to which a person has, since the fit, given another label than it has."""
    later = {s: e for s, e in answers.current.items() if e.number > fit.entry.details["last_entry"]}
    found = rows.rows_of(list(later))
    is_there = (found >= 0) & (found < table.n_rows)
    said = np.array([entry.label for entry in later.values()], object)[is_there]
    predicted = table.take(found[is_there], scores=False).labels
    differs = [set(a.split("|")) != set(b.split("|")) for a, b in zip(said, predicted, strict=True)]
    return found[is_there][np.array(differs, bool)]
