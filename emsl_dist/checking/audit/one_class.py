"""Draw and judge the audit of one class or finding, for a project and for separate files alike."""

from dataclasses import asdict, replace

import numpy as np

from emsl_dist.checking.audit.pooled import Certification, is_settled, salt_for
from emsl_dist.checking.audit.sample import turns_of
from emsl_dist.checking.evaluation.comparison import compare_answers
from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.evaluation.strata import (
    ClassCertificate,
    StratifiedDraw,
    class_intervals,
    draw_by_strata,
    stratify,
)
from emsl_dist.errors import InputError, counted
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import SEPARATOR, UNKNOWN_MARK, is_no_finding
from emsl_dist.io.labels import Labels
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.tables import some
from emsl_dist.limits import check_count


def draw_class(
    table: PredictionTable,
    given: np.ndarray,
    name: str,
    n: int,
    seed: int = 0,
    multilabel: bool = False,
    classes: tuple[str, ...] = (),
) -> tuple[np.ndarray, StratifiedDraw]:
    """Return n rows that tell most about one class, and the record of their draw.

    A larger n continues the same list. `classes` are the run's, some of which a table may not show.
    """
    check_count("n", n)
    salt, name = salt_for(table, given, seed), spelled(table, name, multilabel, classes)
    pool = np.delete(np.arange(table.n_rows), given)
    strata = stratify(table.scores_of(name)[pool], _is_predicted(table, name, multilabel)[pool])
    chosen = draw_by_strata(strata, turns_of(table.ids, salt)[pool], n)
    ids, sizes = table.ids[pool[chosen]].tolist(), np.bincount(strata).tolist()
    return pool[chosen], StratifiedDraw(name, ids, strata[chosen].tolist(), sizes)


def check_no_groups(groups: object) -> None:
    """Refuse to draw whole groups for one class, since a group's rows lie in several strata."""
    if groups is not None:
        raise InputError(
            "--class draws single rows, which is valid for patients too. Drop --groups."
        )


def certify_class(
    table: PredictionTable,
    given: np.ndarray,
    draw: StratifiedDraw,
    asked: np.ndarray,
    answers: Labels,
    case_sensitive: bool,
    overruled: np.ndarray,
    earlier: Certification | None = None,
) -> Certification:
    """Return the class's figures, added to those of an `earlier` audit of the same predictions.

    `asked` holds the rows of the draw, up to the last one that was answered or skipped. This audit
    accepts only the rows that an answer confirms, and the `given` ones that are not `overruled`.
    """
    answered = np.flatnonzero(np.isin(asked, answers.rows))
    predictions = table.take(asked, scores=False)
    comparison = compare_answers(predictions, asked, answered, answers, case_sensitive)
    keys = [class_key(name, case_sensitive) for name in comparison.classes]
    truth, key = np.full(len(asked), -1), class_key(draw.name, case_sensitive)
    if key in keys:
        known, is_member, _ = comparison.against_rest(keys.index(key))
        truth[answered[known]] = is_member
    else:
        truth[answered] = 0
    strata = np.array(draw.strata[: len(asked)])
    found = ClassCertificate(
        draw.name,
        len(asked),
        int(np.sum(truth < 0)),
        draw.sizes[0],
        int(_is_predicted(table, draw.name, answers.multilabel)[given].sum()),
        *class_intervals(np.array(draw.sizes), strata, truth),
    )

    if earlier is None:
        accepted = np.zeros(table.n_rows, bool)
        accepted[given] = is_settled(table, given, answers.multilabel)
        accepted[overruled] = False
        note = "An audit of one class accepts only what a person has labelled. For the other rows, "
        lines = [note + "draw one without --class."]
        earlier = Certification(table, {"n_given": len(given)}, lines, accepted)
    accepted = earlier.accepted.copy()
    accepted[asked[answered]] = comparison.is_correct() & comparison.is_fully_known()
    figures = earlier.figures | {
        "classes": [*earlier.figures.get("classes", []), asdict(found)],
        "n_accepted": int(accepted.sum()),
        "n_to_review": int(np.sum(~accepted)),
    }
    lines = [*_describe(found, sum(draw.sizes)), "", *earlier.lines]
    return replace(earlier, figures=figures, lines=lines, accepted=accepted)


def spelled(table: PredictionTable, name: str, multilabel: bool, classes: tuple[str, ...]) -> str:
    """Return a class's name as the predictions spell it, or refuse one that they lack."""
    parts = [part for cell in table.cells for part in _parts(cell, multilabel)]
    if multilabel:
        parts = [part.removesuffix(UNKNOWN_MARK) for part in parts if not is_no_finding(part)]
    known = list(dict.fromkeys(filter(None, [*table.classes, *classes, *parts])))
    for case_sensitive in True, False:
        for each in known:
            if class_key(each, case_sensitive) == class_key(name, case_sensitive):
                return each
    raise InputError(
        f"The predictions have no class {name!r}. They have {some(known)}. A class needs a label, "
        "and then a new fit, before it can be audited."
    )


def _parts(cell: str, multilabel: bool) -> list[str]:
    return cell.split(SEPARATOR) if multilabel else [cell]


def _is_predicted(table: PredictionTable, name: str, multilabel: bool) -> np.ndarray:
    return np.array([name in _parts(cell, multilabel) for cell in table.cells])[table.codes]


def _describe(found: ClassCertificate, n_rows: int) -> list[str]:
    def shown(estimate: Estimate, form: str) -> str:
        value = "unknown" if estimate.value is None else format(estimate.value, form)
        return f"{value} (95 % interval {estimate.low:{form}} to {estimate.high:{form}})"

    precision = "none, as no row is predicted to be of it"
    if found.n_predicted:
        precision = f"{shown(found.precision, '.1%')} of the {found.n_predicted:,} predicted"
    lines = [
        f"{found.name}, from {counted(found.n_answers, 'sample')} drawn by strata:",
        f"  Precision: {precision}.",
        f"  Recall: {shown(found.recall, '.1%')}.",
        f"  Count: {shown(found.count, ',.0f')} among the {n_rows:,} rows whose labels were not "
        f"given. {found.n_given:,} more {'was' if found.n_given == 1 else 'were'} given.",
    ]
    if found.n_skipped:
        lines.append(f"  Skipped: {found.n_skipped:,}. Answer those to narrow the intervals.")
    if (found.recall.low or 0) < (found.recall.value or 0) / 2:
        lines.append(
            "  The lowest recall allows for cases among the many low-scoring rows that nobody has "
            "seen. A larger -n raises it, but slowly."
        )
    return lines
