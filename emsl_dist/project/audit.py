"""A project's audit. Its draw and its answers are in the log, tied to the fit that they check."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emsl_dist.checking.audit import pooled
from emsl_dist.checking.audit.blank_table import keep_copy
from emsl_dist.checking.audit.one_class import certify_class, check_no_groups, draw_class, spelled
from emsl_dist.checking.audit.pooled import Certification
from emsl_dist.checking.evaluation.intervals import Estimate, share_interval
from emsl_dist.errors import InputError
from emsl_dist.io import receipts
from emsl_dist.io.answers import cell_text
from emsl_dist.io.files import check_output, check_writable, output_target
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_groups, read_id_list
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.records import read_record
from emsl_dist.project.answers import AUDIT, CERTIFICATE, FIT, RANDOM, Answers, label_in
from emsl_dist.project.audit_draws import STRATIFIED, Draws, n_asked, random_skips
from emsl_dist.project.connection import Connect
from emsl_dist.project.fit import Fit, current_fit, staleness
from emsl_dist.project.folder import Rows
from emsl_dist.project.importing import import_sheets, read_sheets
from emsl_dist.project.log import Entry

USUAL_SIZE = 300


@dataclass(frozen=True)
class AuditProgress:
    """How far the latest fit's audit has come. The figures are those of its pooled draw.

    Attributes
    ----------
    n_waiting : the drawn samples that are still to be asked, including those of single classes.
    n_answers : the samples that count so far, of which `n_skipped` have no answer and are wrong.
    n_needed : how many more answers are worth giving before `certify`.
    fit, stale : the time of the audited fit, and why it is no longer current.
    """

    n_waiting: int
    n_drawn: int
    n_answers: int
    n_skipped: int
    accuracy: Estimate
    n_needed: int
    fit: str
    stale: str | None
    multilabel: bool


def draw(
    fit: Fit,
    n: int,
    seed: int = 0,
    groups: np.ndarray | None = None,
    is_planned: bool = True,
    of_class: str | None = None,
) -> list[str]:
    """Return the ids of the fit's audit, which is drawn or made longer so that it has n of them.

    `is_planned` says that n was chosen before any answer was seen, which allows a stronger test.
    With `of_class`, the draw is that class's. It stands beside the pooled one and other classes'.
    """
    rows, answers = fit.rows, fit.rows.folder.answers()
    table, given, before = PredictionTable(fit.path), _given(fit), Draws.of(answers.audit)
    if of_class is not None:
        check_no_groups(groups)
        classes = tuple(read_record(fit.path)["classes"])
        of_class = spelled(table, of_class, answers.multilabel, classes)
    earlier = before.lists().get(of_class, [])
    is_begun = n_asked(earlier, _done(fit, answers), before.beside(of_class)) > 0
    n_drawn = max(n, len(earlier)) if is_begun else n
    if of_class is None:
        drawn = pooled.draw(table, given, n_drawn, seed, groups)
        ids = rows.ids_of(drawn)
        planned = before.planned if is_begun else len(ids) if is_planned else None
        codes = None if groups is None else groups[drawn].tolist()
        draws = Draws(ids, codes, planned, seed, before.by_class)
    else:
        by_strata = draw_class(table, given, of_class, n_drawn, seed, answers.multilabel)[1]
        ids = by_strata.ids
        draws = replace(before, by_class=before.by_class | {of_class: by_strata})
    if is_begun and ids[: len(earlier)] != earlier:
        raise InputError(
            "This fit's audit was drawn with another --seed or --groups, and has answers. To draw "
            "again until one passes would void the guarantee, so continue that one."
        )
    if ids != earlier:
        details = {
            "fit": fit.entry.number,
            "key": fit.entry.details["key"],
            "fingerprint": asdict(table.fingerprint),
            **draws.details(),
        }
        how = RANDOM if of_class is None else STRATIFIED
        rows.folder.log.append(Entry(AUDIT, how=how, details=details))
    return ids


def draw_current(
    rows: Rows,
    connect: Connect,
    n: int,
    of_class: str | None,
    seed: int,
    groups: Any,
    options: LabelOptions,
) -> list[str]:
    """Return the ids of the current fit's audit. `groups` is a table of patients, or None."""
    codes = None
    if groups is not None:
        codes = read_groups([groups], rows.ids, rows.count, options)
        if codes is None:
            raise InputError("Found no column of patients. Name it with --group-column.")
    return draw(current_fit(rows, None, connect), n, seed, codes, of_class=of_class)


def extend(rows: Rows, connect: Connect, n: int | None = None) -> list[str]:
    """Begin the pooled audit or make it longer, and return its ids.

    It gets `n` more samples; by default, as many as it needs. An open audit is continued even if
    its fit is stale, so that looking never ends one. It needs `Folder.turn`.
    """
    answers = rows.folder.answers()
    fit = _open_fit(rows, answers)
    if fit is None:
        return draw(current_fit(rows, None, connect), n or USUAL_SIZE)
    draws, state = Draws.of(answers.audit), progress(rows)
    assert state is not None
    if draws.groups:
        raise InputError("This audit is of whole groups. Extend it with `emsl audit --groups`.")
    if not draws.pooled:
        return draw(fit, n or USUAL_SIZE)
    n_more = n or max(state.n_answers + state.n_needed - state.n_drawn, state.n_drawn // 4, 1)
    return draw(fit, state.n_drawn + n_more, draws.seed, is_planned=draws.planned is not None)


def progress(rows: Rows, precision: float = 0.95) -> AuditProgress | None:
    """Return the state of the latest fit's audit, or None if it has none. It logs nothing."""
    answers = rows.folder.answers()
    fit = _open_fit(rows, answers)
    if fit is None:
        return None
    draws, done = Draws.of(answers.audit), _done(fit, answers)
    n_waiting = sum(sample not in done for sample in answers.drawn)
    result = _pooled(fit, answers, PredictionTable(fit.path), draws, precision)
    n_answers = n_skipped = n_asked(draws.pooled, done, draws.beside(None))
    accuracy, n_more = share_interval(np.zeros(n_answers, bool)), n_waiting
    if result:
        figures = result.figures
        n_skipped, accuracy = figures["n_skipped"], Estimate(**figures["accuracy"])
        n_more = figures["more_answers"] or 0
        if n_answers < (draws.planned or len(draws.pooled)) and figures["share_accepted"] < 1:
            n_more = sum(sample not in done for sample in draws.pooled[: draws.planned])
    about = fit.entry.time, staleness(rows, answers), answers.multilabel
    counts = len(draws.pooled), n_answers, n_skipped
    return AuditProgress(n_waiting, *counts, accuracy, n_more, *about)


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
    """Write the table to fill in. `supersedes` is the hash of an edited one, from `set_aside`."""
    if supersedes:
        keep_copy(output)
    write_table(output, audit_table(rows, ids), supersedes=supersedes)


def take_answers(rows: Rows, source: Any, drawn: list[str], options: LabelOptions) -> int:
    """Log a table's answers to the drawn samples, and return the number of its other answers."""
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
    """Return the audited fit and its certification. `source` may hold more answers."""
    pooled.check_settings(precision, sensitivity)
    entry, fit = _audited(rows, rows.folder.answers(), reuse)
    draws, ids = Draws.of(entry), entry.details["ids"]
    n_undrawn = 0 if source is None else take_answers(rows, source, ids, LabelOptions(**reading))
    answers, table = rows.folder.answers(), PredictionTable(fit.path)
    if asdict(table.fingerprint) != entry.details["fingerprint"]:
        raise InputError("The fit has been made again since its audit was drawn. Draw a new one.")
    if (best_f1 or sensitivity is not None) and not draws.pooled:
        raise InputError("--best-f1 and --sensitivity need an audit without --class.")
    overruled = _contradicted(rows, answers, table, fit) if reuse else np.arange(0)
    tuning = {"sensitivity": sensitivity, "best_f1": best_f1, "overruled": overruled}
    result = of_all = _pooled(fit, answers, table, draws, precision, **tuning)
    for name, by_strata in reversed(draws.by_class.items()):
        asked = by_strata.ids[: n_asked(by_strata.ids, _done(fit, answers), draws.beside(name))]
        said = _said(fit, answers, asked, table.n_rows)
        if len(said.rows):
            audited = _given(fit), by_strata, rows.rows_of(asked), said
            result = certify_class(table, *audited, answers.case_sensitive, overruled, result)
    if result is None:
        name = rows.folder.name
        raise InputError(
            f"The audit has no answers yet. Fill in its table and run `emsl certify {name} TABLE`, "
            f"or answer it in `emsl annotate {name}`."
        )
    result.figures.update(n_undrawn=n_undrawn, is_current=not _is_outdated(rows, answers))
    if n_undrawn:
        result.lines.append(pooled.undrawn_note(n_undrawn))
    if not result.figures["is_current"]:
        result.lines.append(f"All this is of the fit of {fit.entry.time}, which is out of date.")
    details = {"audit": entry.number, "figures": result.figures}
    last = rows.folder.log.latest(CERTIFICATE)
    if of_all and (last is None or last.details != details):
        rows.folder.log.append(Entry(CERTIFICATE, details=details))
    return fit, result


def _pooled(
    fit: Fit, answers: Answers, table: PredictionTable, draws: Draws, precision: float, **more: Any
) -> Certification | None:
    """Return the certification by the pooled draw, or None if that has no answer."""
    count = n_asked(draws.pooled, _done(fit, answers), draws.beside(None))
    said = _said(fit, answers, draws.pooled[:count], table.n_rows)
    if not len(said.rows):
        return None
    return pooled.certify(
        table,
        _given(fit),
        fit.rows.rows_of(draws.pooled),
        said,
        planned=draws.planned,
        precision=precision,
        groups=None if draws.groups is None else np.array(draws.groups),
        case_sensitive=answers.case_sensitive,
        n_asked=count,
        **more,
    )


def _said(fit: Fit, answers: Answers, ids: list[str], n_rows: int) -> Labels:
    """Return the answers for these samples, with the names that their classes had in the fit."""
    said = answers.labels_at(ids, fit.rows.rows_of(ids), n_rows)
    in_fit = read_record(fit.path)["classes"]
    # A class that took in another one keeps its name, so the fit's other name counts as wrong.
    renamed = answers.renamed_since(fit.entry.number).items()
    former = {now: then for then, now in renamed if then in in_fit and now not in in_fit}
    names = [former.get(name, name) for name in said.classes.tolist()]
    return replace(said, classes=np.array(names, str))


def _done(fit: Fit, answers: Answers) -> set[str]:
    """Return the samples that have an answer, or were skipped since this fit."""
    skips = random_skips(fit.rows.folder.log, answers).items()
    return {*answers.current, *(sample for sample, number in skips if number > fit.entry.number)}


def _open_fit(rows: Rows, answers: Answers) -> Fit | None:
    """Return the latest fit if it has an audit that can go on."""
    if not (answers.fit and answers.audit) or answers.fit.details["graph"] != rows.contents.graph:
        return None
    fit = Fit(rows, answers.fit)
    return fit if fit.exists() else None


def _audited(rows: Rows, answers: Answers, reuse: bool) -> tuple[Entry, Fit]:
    """Return the latest audit's entry and its fit, or refuse a stale one unless to `reuse` it."""
    name = rows.folder.name
    with rows.folder.log.reading() as log:
        entry, fits = log.latest(AUDIT), {fit.number: fit for fit in log.entries(FIT)}
    if entry is None:
        raise InputError(f"The project has no audit. Draw one with `emsl audit {name} -o TABLE`.")
    fit = Fit(rows, fits[entry.details["fit"]])
    is_kept = fit.exists() and rows.store.grew_from(fit.entry.details["graph"])
    if not is_kept or (_is_outdated(rows, answers) and not reuse):
        reuse_it = " Or pass --reuse to certify the earlier fit as it was." if is_kept else ""
        raise InputError(
            f"The audit checks the fit of {fit.entry.time}, and that is stale: the answers, the "
            f"rows or the options have changed since. Draw a new audit with `emsl audit {name}`; "
            f"`emsl import` takes the old one's answers as labels.{reuse_it}"
        )
    return entry, fit


def _is_outdated(rows: Rows, answers: Answers) -> bool:
    return answers.audit is None or staleness(rows, answers) is not None


def _given(fit: Fit) -> np.ndarray:
    """Return the rows whose labels the fit was given, in order."""
    return np.sort(fit.rows.rows_of(read_record(fit.path)["given_ids"]))


def _contradicted(rows: Rows, answers: Answers, table: PredictionTable, fit: Fit) -> np.ndarray:
    """Return the rows that a person has labelled, since the fit, differently from the fit."""
    later = {s: e for s, e in answers.current.items() if e.number > fit.entry.details["last_entry"]}
    found = rows.rows_of(list(later))
    is_there = (found >= 0) & (found < table.n_rows)
    said = np.array([entry.label for entry in later.values()], object)[is_there]
    predicted = table.take(found[is_there], scores=False).labels
    differs = [set(a.split("|")) != set(b.split("|")) for a, b in zip(said, predicted, strict=True)]
    return found[is_there][np.array(differs, bool)]
