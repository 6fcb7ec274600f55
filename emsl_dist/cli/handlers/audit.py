"""What `emsl audit` and `emsl certify` do with their arguments."""

import argparse
import dataclasses
import itertools
import json
import logging
import warnings
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation import guarantee
from emsl_dist.checking.evaluation.audit import AuditRecord, draw_audit, fingerprint
from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.metrics import measure
from emsl_dist.checking.evaluation.summary import as_text
from emsl_dist.cli.handlers.comparison import compare_with, given_to_run
from emsl_dist.errors import InputError
from emsl_dist.io.extending import extend_predictions
from emsl_dist.io.files import check_output, filesystem, locate
from emsl_dist.io.ids import find_rows
from emsl_dist.io.lists import read_groups, read_id_list
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import Predictions, label_text, read_predictions
from emsl_dist.io.records import read_record, record_path
from emsl_dist.io.tables import open_table, some
from emsl_dist.limits import check_count, check_number
from emsl_dist.solvers.multilabel.thresholds import choose_thresholds

GROUP_COLUMN = "group"
logger = logging.getLogger("emsl_dist")


def audit(args: argparse.Namespace) -> None:
    check_count("--seed", args.seed, least=0)
    check_output(args.output, _inputs(args))
    predictions, record = read_predictions(args.predictions, False), read_record(args.predictions)
    check_output(args.output, record.get("labels") or [])
    pool = np.flatnonzero(~given_to_run(args, predictions, record))
    if args.only:
        raise InputError("An audit is drawn from all the predictions. Drop --only.")
    if not len(pool):
        raise InputError(f"{args.predictions}: every label was given, so there is none to check.")
    if args.group_column and not args.groups:
        raise InputError("--group-column names a column of --groups TABLE. Give that table too.")
    groups = _groups(args, args.groups, predictions) if args.groups else None
    mark = fingerprint(predictions.ids, predictions.labels)
    rows = _draw(predictions, pool, args.n, mark + args.seed, groups)
    ids = predictions.ids[rows].tolist()
    answers = _set_aside(args.output)
    columns: dict[str, Any] = {"id": ids, "label": [answers.get(name) for name in ids]}
    write_table(args.output, columns if groups is None else columns | {GROUP_COLUMN: groups[rows]})
    AuditRecord(locate(args.predictions), mark, args.seed, ids).write(args.output)
    logger.info(
        "Drew %s of %s samples; wrote %s. Fill in its labels from the top, without looking at the "
        "predictions, and pass it to `emsl certify`.",
        f"{len(ids):,}",
        f"{len(pool):,}",
        args.output,
    )


def certify(args: argparse.Namespace) -> None:
    check_number("--precision", args.precision, 0, 1)
    if args.sensitivity is not None:
        check_number("--sensitivity", args.sensitivity, 0, 1)
    if args.output:
        check_output(args.output, [*_inputs(args), args.audit, AuditRecord.path(args.audit)])
    record, tunes = read_record(args.predictions), args.best_f1 or args.sensitivity is not None
    predictions = read_predictions(args.predictions, tunes or bool(record.get("multilabel")))
    if predictions.confidence is None:
        raise InputError(f"{args.predictions}: there is no column 'confidence' to rank rows by.")
    is_given = given_to_run(args, predictions, record)
    groups = _groups(args, args.groups or args.audit, predictions)
    comparison = _read_answers(args, predictions, record, is_given, groups)

    pool, correct = np.flatnonzero(~is_given), comparison.is_correct()
    confidence = np.where(predictions.labels != "", predictions.confidence, -np.inf)
    certificate = guarantee.certify(
        confidence[pool],
        np.searchsorted(pool, comparison.rows),
        correct,
        args.precision,
        None if groups is None else comparison.groups,
    )
    accepted = np.zeros(len(confidence), bool)
    if certificate.threshold is not None:
        accepted = (confidence >= certificate.threshold) | is_given
        accepted[comparison.rows] = correct  # a person's answer outranks the threshold
    columns: dict[str, Any] = {"accepted": accepted}
    figures: dict[str, Any] = dataclasses.asdict(certificate) | {
        "n_groups": int(comparison.groups.max()) + 1,
        "n_given": int(is_given.sum()),
        "n_accepted": int(accepted.sum()),
        "n_to_review": int((~accepted).sum()),
    }
    lines = _describe(certificate, figures, comparison.multilabel)
    if comparison.multilabel and comparison.scores:
        metrics = measure(comparison)
        figures["findings"] = dataclasses.asdict(metrics)
        lines = [*as_text(metrics), "", *lines]
    if tunes:
        figures["thresholds"], columns["tuned_label"] = _tune(args, predictions, comparison)
        lines += ["", "Thresholds from the audit; `accepted` still speaks of `label`:"]
        lines += [f"  {name}: {value:.4f}" for name, value in figures["thresholds"].items()]
    if args.output:
        extend_predictions(args.predictions, args.output, columns)
        logger.info("Wrote %s", args.output)
    print(json.dumps(figures, indent=1) if args.json else "\n".join(lines))


def _inputs(args: argparse.Namespace) -> list[str | None]:
    return [args.predictions, record_path(args.predictions), args.groups, *args.given]


def _draw(
    predictions: Predictions, pool: np.ndarray, n: int, seed: int, groups: np.ndarray | None
) -> np.ndarray:
    chosen = draw_audit(predictions.ids[pool], n, seed, None if groups is None else groups[pool])
    return pool[chosen]


def _groups(args: argparse.Namespace, path: str, predictions: Predictions) -> np.ndarray | None:
    ids, column = predictions.ids, args.group_column
    headers = open_table(path).headers()
    if not column and any(None not in (h.find("id"), h.find(GROUP_COLUMN)) for h in headers):
        column = GROUP_COLUMN
    groups = read_groups([path], ids, len(ids), id_column=args.id_column, group_column=column)
    if groups is None and args.groups:
        raise InputError(f"{path}: found no column of patients. Name it with --group-column.")
    return groups


def _set_aside(path: str) -> dict[str, str]:
    """The answers in the table that is about to be replaced, which is copied if it has any."""
    fs, inner = filesystem(path)
    if not fs.exists(inner) or not fs.size(inner):
        return {}
    table = open_table(path)
    for header in table.headers():
        id_at, label_at = header.find("id"), header.find("label")
        if id_at is not None and label_at is not None:
            break
    else:
        raise InputError(f"{path} exists and is not an audit. Choose another output.")
    cells = table.read(header, [id_at, label_at]).to_numpy().tolist()
    if answers := {name: label for name, label in cells if label}:
        number = next(n for n in itertools.count(1) if not fs.exists(f"{inner}.{n}.bak"))
        fs.cp_file(inner, f"{inner}.{number}.bak")
        logger.info("Copied the %d answers in %s to %s.%d.bak", len(answers), path, path, number)
    return answers


def _read_answers(
    args: argparse.Namespace,
    predictions: Predictions,
    record: dict[str, Any],
    is_given: np.ndarray,
    groups: np.ndarray | None,
) -> Comparison:
    drawn = _check_origin(args, predictions, is_given, groups)
    comparison, n_given = compare_with(args, [args.audit], predictions, record, is_given, groups)
    if n_given and (args.reuse or not len(comparison.rows)):
        raise InputError(
            f"{args.audit}: {n_given:,} of its answers were given to the run as labels, so it "
            "cannot check that run. Draw a new audit."
        )
    if not len(comparison.rows):
        raise InputError(f"{args.audit} has no answers yet. Fill in its column 'label'.")
    if n_given:
        warnings.warn(f"Left out {n_given:,} answers that the run had as labels.", stacklevel=1)
    if predictions.classes and (new := comparison.classes[len(predictions.classes) :]):
        warnings.warn(
            f"{args.audit} names {some(new)}, which the predictions never give, so those rows "
            "count as wrong. Correct any that is a slip.",
            stacklevel=1,
        )
    is_answered = np.isin(drawn[~is_given[drawn]], comparison.rows)
    if n_skipped := int(np.sum(~np.trim_zeros(is_answered, "b"))):
        warnings.warn(
            f"{args.audit}: {n_skipped:,} samples were skipped, and are left out. If they were the "
            "hard ones, these figures are too good: answer them too.",
            stacklevel=1,
        )
    return comparison


def _check_origin(
    args: argparse.Namespace,
    predictions: Predictions,
    is_given: np.ndarray,
    groups: np.ndarray | None,
) -> np.ndarray:
    """Refuse the audit of other predictions. Returns its rows, in the order they were drawn."""
    ids, mark = predictions.ids, fingerprint(predictions.ids, predictions.labels)
    names = read_id_list(args.audit)
    rows = find_rows(names, ids, len(ids))
    if (rows < 0).any() and not (args.skip_unknown or args.id_column):
        unknown = [name for name, row in zip(names, rows, strict=True) if row < 0 and name]
        if len(unknown) > len(names) / 2:
            raise InputError(
                f"{args.audit} is the audit of other predictions: {args.predictions} lacks "
                f"{some(unknown)}. Draw one with `emsl audit`."
            )
    rows, origin = rows[rows >= 0], AuditRecord.read(args.audit)
    if origin and np.isin(rows, drawn := find_rows(origin.ids, ids, len(ids))).all():
        if origin.fingerprint != mark and not args.reuse:
            raise InputError(
                f"{args.audit} was drawn from other predictions ({origin.predictions}, as it was "
                "then). Draw a new audit or, if these are of the same samples and the answers "
                "played no part in making them, pass --reuse."
            )
        return drawn[drawn >= 0]
    # The record may not have travelled with the table, but the default draw can be made again.
    drawn = _draw(predictions, np.flatnonzero(~is_given), max(len(rows), 1), mark, None)
    if np.isin(rows, drawn).all():
        return drawn
    warnings.warn(
        f"Nothing shows that {args.audit} was drawn from these predictions and not from other "
        f"predictions ({AuditRecord.path(args.audit)} would). The figures hold only if it is a "
        "random sample of them.",
        stacklevel=1,
    )
    return rows


def _tune(
    args: argparse.Namespace, predictions: Predictions, comparison: Comparison
) -> tuple[dict[str, float], Any]:
    """Each finding's threshold, and the label column that they give."""
    if not comparison.multilabel or not comparison.scores or predictions.top:
        raise InputError(
            "--best-f1 and --sensitivity need several labels a sample, and each finding's score."
        )
    thresholds = choose_thresholds(
        predictions.scores[comparison.rows],
        comparison.truth[:, list(comparison.scores)],
        sensitivity=args.sensitivity,
    )
    present = (predictions.scores > thresholds).astype(np.int8)
    present[(predictions.labels == "").to_numpy(bool)] = -1
    named = dict(zip(predictions.classes, thresholds.tolist(), strict=True))
    return named, label_text(predictions.classes, present)


def _describe(
    certificate: guarantee.Certificate, figures: dict[str, Any], multilabel: bool
) -> list[str]:
    accuracy, n_answers = certificate.accuracy, certificate.n_answers
    groups = f" in {figures['n_groups']:,} groups" if figures["n_groups"] < n_answers else ""
    lines = [
        f"{'Rows with every finding right' if multilabel else 'Accuracy'}: {accuracy.value:.1%} "
        f"(95 % interval {accuracy.low:.1%} to {accuracy.high:.1%}), from {n_answers:,} "
        f"answers{groups}."
    ]
    target = f"{100 * certificate.precision:g}%"
    if certificate.threshold is None:
        lines.append(f"Accepted no rows: this audit cannot vouch for a precision of {target}.")
    else:
        lines.append(
            f"Accepted {figures['n_accepted']:,} rows, with a confidence of "
            f"{certificate.threshold:.6g} or more or a person's label. With 95 % confidence, at "
            f"least {target} of them are right. {figures['n_to_review']:,} rows go to review."
        )
    if certificate.more_answers:
        lines.append(
            f"At these error rates, {certificate.more_answers:,} more answers would raise the "
            f"accepted share of the predictions from {certificate.share_accepted:.0%} to "
            f"{certificate.share_with_more:.0%}: run `emsl audit` again with "
            f"-n {n_answers + certificate.more_answers}."
        )
    elif certificate.share_accepted < 1:
        lines.append("More answers would gain little. Lower --precision, or give more labels.")
    return lines
