"""Certify from a filled-in table, if something shows that it is a random sample of the rows."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from emsl_dist.checking.audit.blank_table import planned_size, read_audit_groups
from emsl_dist.checking.audit.one_class import certify_class
from emsl_dist.checking.audit.pooled import Certification, certify, draw
from emsl_dist.checking.audit.sample import (
    AUDIT_RECORD_SUFFIX,
    AuditRecord,
    changes_follow_audit,
    draw_audit,
)
from emsl_dist.checking.evaluation.strata import StratifiedDraw
from emsl_dist.checking.origin import Origin
from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_id_list
from emsl_dist.io.records import neighbours_with
from emsl_dist.io.tables import some

_ROUNDING = 0.005  # of a confidence that a spreadsheet saved with two decimals


@dataclass(frozen=True)
class _Sample:
    """The rows that were to be answered, as `certify` takes them."""

    drawn: np.ndarray
    planned: int | None
    groups: np.ndarray | None
    n_asked: int | None = None  # all of them, if their order is not random


def certify_table(
    origin: Origin,
    audit: str,
    precision: float = 0.95,
    *,
    sensitivity: float | None = None,
    best_f1: bool = False,
    groups_table: str | None = None,
    reuse: bool = False,
    random_sample: bool = False,
) -> Certification:
    """Return the certification that the answers in the table `audit` support.

    `reuse` allows an audit of other predictions of the same samples. `random_sample` is the user's
    word that a table which `emsl audit` did not draw is a random sample.
    """
    answers = origin.read_labels([audit])
    if not len(answers.rows):
        raise InputError(f"{audit} has no answers yet. Fill in its column 'label'.")
    groups = read_audit_groups(origin, groups_table or audit, required=bool(groups_table))
    if found := _find_record(origin, audit, answers.rows, may_be_renamed=not random_sample):
        if found[0].class_name is not None:
            if best_f1 or sensitivity is not None:
                raise InputError("--best-f1 and --sensitivity need an audit without --class.")
            return _certify_class(origin, audit, found[0], answers, reuse)
        sample = _recorded_sample(origin, audit, *found, answers.rows, groups, reuse)
    else:
        sample = _unrecorded_sample(origin, audit, answers.rows, groups, random_sample)
    return certify(
        origin.table,
        origin.given,
        sample.drawn,
        answers,
        planned=sample.planned,
        precision=precision,
        sensitivity=sensitivity,
        best_f1=best_f1,
        groups=sample.groups,
        case_sensitive=origin.options.case_sensitive,
        source=audit,
        n_asked=sample.n_asked,
        overruled=origin.overruled,
    )


def _certify_class(
    origin: Origin, audit: str, record: AuditRecord, answers: Labels, reuse: bool
) -> Certification:
    table = origin.table
    assert record.class_name is not None and record.strata and record.sizes
    # The strata are those of the audited labels, so no other labels can use them.
    if record.fingerprint != table.fingerprint.labels or not (
        reuse or record.is_of(table.fingerprint)
    ):
        raise InputError(
            f"{audit} was drawn from other predictions ({record.predictions}, as it was then). "
            "Draw a new audit or, if only the confidences differ, pass --reuse."
        )
    drawn = find_rows(record.ids, table.ids, table.n_rows)
    if sum(record.sizes) != table.n_rows - len(origin.given) or np.isin(drawn, origin.given).any():
        raise InputError(
            f"{audit} was not drawn from the rows of {table.path} that are predictions. Pass the "
            "--given that `emsl audit` had, or draw anew."
        )
    asked = drawn[: np.flatnonzero(np.isin(drawn, answers.rows))[-1] + 1]
    draw = StratifiedDraw(record.class_name, record.ids, record.strata, record.sizes)
    return certify_class(
        table, origin.given, draw, asked, answers, origin.options.case_sensitive, origin.overruled
    )


def _find_record(
    origin: Origin, audit: str, answered: np.ndarray, may_be_renamed: bool
) -> tuple[AuditRecord, str] | None:
    """Return the record of the draw that these answers are to, and the table it lies beside."""
    table = origin.table

    def describes(record: AuditRecord) -> bool:
        n_shared = np.isin(answered, find_rows(record.ids, table.ids, table.n_rows)).sum()
        return bool(n_shared > min(len(answered), len(record.ids)) / 2)

    own = AuditRecord.read(audit)
    if own and describes(own):
        return own, audit
    found = []
    for other in neighbours_with(audit, AUDIT_RECORD_SUFFIX) if may_be_renamed else ():
        with suppress(InputError):  # a damaged record of another audit is no concern here
            record = AuditRecord.read(other)
            if record and describes(record):
                found.append((record, other))

    def rank(entry: tuple[AuditRecord, str]) -> tuple[bool, int, int]:
        record = entry[0]
        n_undrawn = len(np.setdiff1d(answered, find_rows(record.ids, table.ids, table.n_rows)))
        return not record.is_of(table.fingerprint), n_undrawn, len(record.ids)

    return min(found, key=rank, default=None)


def _recorded_sample(
    origin: Origin,
    audit: str,
    record: AuditRecord,
    beside: str,
    answered: np.ndarray,
    groups: np.ndarray | None,
    reuse: bool,
) -> _Sample:
    table = origin.table
    is_same = record.is_of(table.fingerprint)
    if not is_same and not reuse:
        changed = "labels" if record.fingerprint != table.fingerprint.labels else "confidences"
        raise InputError(
            f"{audit} was drawn from other predictions ({record.predictions}, as it was then), "
            f"with other {changed}. Draw a new audit or, if these are of the same samples and the "
            "answers played no part in making them, pass --reuse."
        )
    drawn = find_rows(record.ids, table.ids, table.n_rows)
    missing = np.flatnonzero(drawn < 0)
    if len(missing):
        raise InputError(
            f"{audit} is the audit of other predictions: {table.path} lacks "
            f"{some(record.ids[at] for at in missing)}. Draw a new audit."
        )
    if record.n_unlabelled is None:  # the labelling page may ask for a label that it drew earlier
        drawn = drawn[np.isin(drawn, answered) | ~np.isin(drawn, origin.given)]
    if not np.isin(drawn, origin.given).any():  # `certify` names that fault better
        if not is_same:
            _check_not_corrected(origin, audit, record, answered)
        if not _covers_all_rows(origin, record, drawn):
            raise InputError(
                f"{audit} was not drawn from all the rows of {table.path} that are predictions, so "
                "it cannot speak for them. Pass the --given that `emsl audit` had, or draw anew."
            )
    if record.groups is not None:
        return _Sample(drawn, planned_size(record, beside), np.array(record.groups))
    return _Sample(drawn, planned_size(record, beside), None if groups is None else groups[drawn])


def _covers_all_rows(origin: Origin, record: AuditRecord, drawn: np.ndarray) -> bool:
    """Return whether the recorded seed draws the same rows from today's unlabelled ones."""
    table = origin.table
    if record.n_unlabelled is None:  # the record does not say enough to draw again
        return True
    if record.groups is not None:
        return table.n_rows - len(origin.given) <= record.n_unlabelled
    again = draw_audit(table.ids, len(drawn), record.mark + record.seed, leave_out=origin.given)
    return np.array_equal(again, drawn)


def _check_not_corrected(
    origin: Origin, audit: str, record: AuditRecord, answered: np.ndarray
) -> None:
    """Refuse edited predictions whose changes are concentrated in the audited rows."""
    table = origin.table
    if origin.is_untouched:
        return
    if not record.witnesses or table.confidence is None:
        raise InputError(
            f"Nothing shows that {table.path} was not corrected from the answers in {audit}. "
            "Certify the table as its run wrote it, or draw a new audit."
        )
    names, labels, confidences = zip(*record.witnesses, strict=True)
    rows = find_rows(names, table.ids, table.n_rows)
    is_there = rows >= 0
    now = table.take(rows[is_there], scores=False)
    keys = [[class_key(label, True) for label in column] for column in (labels, now.labels)]
    is_relabelled = np.array(keys[0])[is_there] != np.array(keys[1])
    shift = table.confidence[rows[is_there]] - np.array(confidences)[is_there]
    is_answered = np.isin(rows[is_there], answered)
    changes = is_relabelled, shift > _ROUNDING, shift < -_ROUNDING
    if any(changes_follow_audit(is_changed, is_answered) for is_changed in changes):
        raise InputError(
            f"{table.path} differs from the audited predictions above all in the rows that {audit} "
            "answers, so it seems to be corrected from them, and they cannot check it. Certify the "
            "table as its run wrote it, or draw a new audit."
        )


def _unrecorded_sample(
    origin: Origin,
    audit: str,
    answered: np.ndarray,
    groups: np.ndarray | None,
    random_sample: bool,
) -> _Sample:
    table = origin.table
    listed = find_rows(read_id_list(audit, origin.options.id_column), table.ids, table.n_rows)
    rows = np.setdiff1d(np.r_[listed[listed >= 0], answered], origin.given)
    if not len(rows):
        raise InputError(
            f"{audit}: all its answers were given to the run as labels, so it cannot check that "
            "run. Draw a new audit."
        )
    if random_sample:
        return _Sample(rows, len(rows), None if groups is None else groups[rows], len(rows))
    # The record may not have travelled with the table, but the default draw can be made again.
    drawn = draw(table, origin.given, len(rows))
    if np.array_equal(np.sort(drawn), rows):
        return _Sample(drawn, None, None if groups is None else groups[drawn])
    raise InputError(
        f"Nothing shows that {audit} is a random sample of {table.path}, and not of other "
        f"predictions: put its {AuditRecord.path(audit)} beside it, or draw one with `emsl audit`. "
        "If you drew these rows at random yourself, and the answers played no part in making the "
        "predictions, pass --random-sample."
    )
