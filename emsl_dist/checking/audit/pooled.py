"""Draw a random sample of predictions, and accept those whose precision its answers guarantee."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from emsl_dist.checking.audit.sample import draw_audit
from emsl_dist.checking.evaluation import guarantee
from emsl_dist.checking.evaluation.comparison import Comparison, compare_answers
from emsl_dist.checking.evaluation.metrics import measure
from emsl_dist.checking.evaluation.summary import as_text
from emsl_dist.checking.wording import listed
from emsl_dist.errors import InputError, counted
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import Findings
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import Predictions, PredictionTable
from emsl_dist.io.predictions import label_text
from emsl_dist.io.records import write_record
from emsl_dist.io.tables import some
from emsl_dist.limits import check_count, check_number
from emsl_dist.solvers.multilabel.thresholds import choose_thresholds

# With fewer answers of a class, even all right ones allow a recall under 70 %.
_FEWEST_ANSWERS = 10


@dataclass(frozen=True)
class Certification:
    """An audit's result: `figures` as plain JSON, `lines` in words, and `accepted` for each row."""

    table: PredictionTable
    figures: dict[str, Any]
    lines: list[str]
    accepted: np.ndarray

    def columns(self, start: int, batch: Any) -> dict[str, Any]:
        """Return `accepted`, and any `tuned_label`, for a batch that begins at row `start`.

        The batch is an Arrow table, a frame or a mapping of columns, with the scores among them.
        """
        n_rows = len(next(iter(batch.values()))) if isinstance(batch, Mapping) else len(batch)
        rows = slice(start, start + n_rows)
        columns: dict[str, Any] = {"accepted": self.accepted[rows]}
        if thresholds := self.figures.get("thresholds"):
            scores = np.column_stack([np.asarray(batch[name]) for name in self.table.score_names])
            present = (scores > np.array(list(thresholds.values()))).astype(np.int8)
            present[~self.table.has_label(rows)] = -1
            columns["tuned_label"] = label_text(list(thresholds), present)
        return columns


def draw(
    table: PredictionTable,
    given: np.ndarray,
    n: int,
    seed: int = 0,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Return n random rows whose labels were not given, in the order in which to answer them.

    With `groups`, a code for each row, whole groups are drawn. A larger n continues the same list,
    and other predictions give another.
    """
    return draw_audit(table.ids, n, salt_for(table, given, seed), groups, leave_out=given)


def salt_for(table: PredictionTable, given: np.ndarray, seed: int) -> int:
    """Return the seed for a draw from these predictions, or refuse if there is nothing to draw."""
    check_count("seed", seed, least=0)
    if len(given) >= table.n_rows:
        raise InputError(f"{table.path}: every label was given, so there is none to check.")
    return table.fingerprint.labels + table.fingerprint.confidences + seed


def certify(
    table: PredictionTable,
    given: np.ndarray,
    drawn: np.ndarray,
    answers: Labels,
    *,
    planned: int | None,
    precision: float = 0.95,
    sensitivity: float | None = None,
    best_f1: bool = False,
    groups: np.ndarray | None = None,
    case_sensitive: bool = False,
    source: str = "the audit",
    n_asked: int | None = None,
    overruled: np.ndarray | None = None,
) -> Certification:
    """Return the rows that have `precision` with 95 % confidence, and the figures behind them.

    A drawn row that has no full answer counts as wrong, unless the audit ends before it. Answers
    to other rows count for nothing.

    Parameters
    ----------
    given : the rows whose labels the run was given, which count as right unless `overruled`.
    drawn : the audit's rows in the order of the draw. `groups` has the patient of each.
    planned : the size of the first draw, or None if no size was chosen before the answers.
    sensitivity, best_f1 : how to choose each finding's threshold for `tuned_label`.
    source : what to call the audit in a message.
    n_asked : how many of `drawn` count. By default the audit ends with its last answer.
    """
    check_settings(precision, sensitivity)
    if table.confidence is None:
        raise InputError(f"{table.path}: there is no column 'confidence' to rank rows by.")
    given, drawn = np.unique(np.asarray(given, np.int64)), np.asarray(drawn, np.int64)
    n_used = int(np.isin(drawn, given).sum())
    if n_used:
        raise InputError(
            f"{source}: it has {counted(n_used, 'sample')} given to the run as labels, so it "
            "cannot check that run. Draw a new audit."
        )
    answered = np.flatnonzero(np.isin(drawn[:n_asked], answers.rows))
    if not len(answered):
        raise InputError(f"{source} has no answers yet. Fill in its column 'label'.")
    predictions = table.take(drawn, scores=answers.multilabel)
    comparison = compare_answers(predictions, drawn, answered, answers, case_sensitive, groups)
    is_whole = comparison.is_fully_known()
    correct = np.zeros(n_asked or answered[-1] + 1, bool)
    correct[answered] = comparison.is_correct() & is_whole
    judged = drawn[: len(correct)]

    has_label = table.has_label()
    pool = np.delete(np.where(has_label, table.confidence, np.float32(-np.inf)), given)
    in_pool = drawn - np.searchsorted(given, drawn)
    certificate = guarantee.certify(pool, in_pool, correct, precision, groups, planned=planned)
    accepted = np.zeros(table.n_rows, bool)
    if certificate.threshold is not None:
        accepted = has_label & (table.confidence >= certificate.threshold)
        accepted[judged] = correct  # a person's answer outranks the threshold
        accepted[given] = is_settled(table, given, answers.multilabel)
        if overruled is not None:
            accepted[overruled] = False
    n_accepted = int(accepted.sum())
    figures: dict[str, Any] = asdict(certificate) | {
        "n_skipped": len(correct) - int(is_whole.sum()),
        "n_undrawn": len(answers.rows) - len(answered),
        "n_groups": len(judged if groups is None else np.unique(groups[: len(judged)])),
        "n_given": len(given),
        "n_accepted": n_accepted,
        "n_to_review": table.n_rows - n_accepted,
        "barely_audited": _barely_audited(table, comparison),
    }
    lines = _describe(certificate, figures, comparison, len(drawn))
    new = comparison.classes[len(table.classes) :]
    if table.classes and new:
        lines.append(f"Answers of {some(new)}, which the predictions never give, count as wrong.")
    if comparison.multilabel and comparison.scores:
        metrics = measure(comparison)
        figures["findings"] = asdict(metrics)
        lines = [*as_text(metrics), "", *lines]
    if best_f1 or sensitivity is not None:
        figures["thresholds"] = _tune(predictions, comparison, sensitivity)
        lines += ["", "Thresholds from the audit; `accepted` still speaks of `label`:"]
        lines += [f"  {name}: {value:.4f}" for name, value in figures["thresholds"].items()]
    return Certification(table, figures, lines, accepted)


def is_settled(table: PredictionTable, given: np.ndarray, multilabel: bool) -> np.ndarray:
    """Return whether each given row has a person's label, with no finding that the fit guessed."""
    has_label = table.has_label()[given]
    if multilabel and table.confidence is not None:
        return has_label & (table.confidence[given] >= 1)
    return has_label


def undrawn_note(n: int) -> str:
    """Return the sentence on answers to samples that the audit did not draw."""
    return f"Left out {counted(n, 'answer')} to samples that were not drawn."


def check_settings(precision: float, sensitivity: float | None) -> None:
    """Refuse the settings that `certify` would, before a table is read."""
    check_number("--precision", precision, 0, 1)
    if sensitivity is not None:
        check_number("--sensitivity", sensitivity, 0, 1)


def write_certified(
    table: PredictionTable,
    certification: Certification,
    output: PathLike,
    given: np.ndarray,
    record: Mapping[str, Any],
) -> None:
    """Copy the table with the certification's columns, and the run's `record` with its figures."""

    def batches() -> Iterator[dict[str, Any]]:
        start = 0
        for batch in table.batches():
            columns = certification.columns(start, batch)
            start += len(columns["accepted"])
            yield batch | columns

    write_table(output, batches())
    facts = {**record, "certified": certification.figures}
    write_record(output, facts, table.ids[given], [], table.fingerprint)


def _barely_audited(table: PredictionTable, comparison: Comparison) -> list[str]:
    """Return the classes that too few answers name for any figure of their own, rarest first."""
    n_predicted = Counter[str]()
    for cell, count in zip(table.cells, np.bincount(table.codes).tolist(), strict=True):
        names = Findings.parse(cell).present if comparison.multilabel else filter(None, [cell])
        n_predicted.update(dict.fromkeys(names, count))
    truth = comparison.truth
    if comparison.multilabel:
        counts = (truth == 1).sum(axis=0)
    else:
        counts = np.bincount(truth[truth >= 0], minlength=len(comparison.classes))
    n_answers = dict(zip(comparison.classes, counts.tolist(), strict=True))
    classes = dict.fromkeys([*table.classes, *n_predicted])
    few = [name for name in classes if n_answers.get(name, 0) < _FEWEST_ANSWERS]
    return sorted(few, key=lambda name: (n_answers.get(name, 0), n_predicted[name]))


def _tune(
    predictions: Predictions, comparison: Comparison, sensitivity: float | None
) -> dict[str, float]:
    if not comparison.multilabel or not comparison.scores or predictions.top:
        raise InputError(
            "--best-f1 and --sensitivity need several labels a sample, and each finding's score."
        )
    thresholds = choose_thresholds(
        predictions.scores[comparison.rows],
        comparison.truth[:, : len(predictions.classes)],
        sensitivity=sensitivity,
    )
    return dict(zip(predictions.classes, thresholds.tolist(), strict=True))


def _describe(
    certificate: guarantee.Certificate,
    figures: dict[str, Any],
    comparison: Comparison,
    n_drawn: int,
) -> list[str]:
    accuracy, n_answers, n_groups = certificate.accuracy, certificate.n_answers, figures["n_groups"]
    name = "Rows with every finding right" if comparison.multilabel else "Accuracy"
    groups = f" in {counted(n_groups, 'group')}" if n_groups < n_answers else ""
    lines = [
        f"{name}: {accuracy.value:.1%} (95 % interval {accuracy.low:.1%} to {accuracy.high:.1%}), "
        f"from {counted(n_answers, 'drawn sample')}{groups}."
    ]
    if figures["n_skipped"]:
        partly = " or answered in part" if comparison.multilabel else ""
        lines.append(
            f"Of those, {figures['n_skipped']:,} had been skipped{partly}. Such a sample counts as "
            "wrong until it is answered."
        )
    if figures["n_undrawn"]:
        lines.append(undrawn_note(figures["n_undrawn"]))
    target = f"{100 * certificate.precision:g}%"
    if certificate.threshold is None:
        lines.append(f"Accepted no rows: this audit cannot vouch for a precision of {target}.")
    else:
        lines.append(
            f"Accepted {counted(figures['n_accepted'], 'row')}, with a confidence of "
            f"{certificate.threshold:.6g} or more or a person's label. With 95 % confidence, at "
            f"least {target} of them are right. That leaves {figures['n_to_review']:,} to review."
        )
    if few := figures["barely_audited"]:
        lines.append(
            f"All this is of the rows as a whole. It says little about {listed(few)}, with fewer "
            f"than {_FEWEST_ANSWERS} answers each: such a class may be mostly missed or mostly "
            "wrong. `emsl audit --class NAME` checks one."
        )
    if certificate.more_answers:
        wanted = n_answers + certificate.more_answers
        step = "go on down the audit"
        if wanted > n_drawn:
            step = f"run `emsl audit` again with -n {wanted}"
        lines.append(
            f"At these error rates, {counted(certificate.more_answers, 'more answer')} would raise "
            f"the accepted share of the predictions from {certificate.share_accepted:.0%} to "
            f"{certificate.share_with_more:.0%}: {step}."
        )
    elif certificate.share_accepted < 1:
        lines.append("More answers would gain little. Lower --precision, or give more labels.")
    return lines
