"""How a project's labels came about: which were asked at random, and how each fit did on those."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from emsl_dist.checking.evaluation.powered import quantiles_of
from emsl_dist.checking.review.provenance import (
    HeldOutTrials,
    Predict,
    Provenance,
    estimate_from,
    try_on_unseen,
)
from emsl_dist.io.findings import SEPARATOR, Findings
from emsl_dist.io.labels import Labels
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.project.answers import (
    ANSWER,
    AUDIT,
    DOUBTED,
    FIT,
    GIVEN,
    QUESTIONS,
    RANDOM,
    SECOND,
    SETTLED,
    SUGGESTED,
    Answers,
    Label,
    label_in,
)
from emsl_dist.project.audit_draws import Draws, n_asked, random_skips
from emsl_dist.project.folder import Rows
from emsl_dist.project.log import Entry, Log
from emsl_dist.solvers.outcome import Report

TRIALS = "trials"  # a kind of entry
_UNCHOSEN = {GIVEN, RANDOM, DOUBTED, SECOND, SETTLED}
_FEW_CHOSEN = 0.02  # of the labels; so few move the held-out accuracy by under a point


def provenance_of(rows: Rows, answers: Answers) -> Provenance:
    """Return what the log knows of how the labels came about."""
    said = random_answers(rows.folder.log, answers)
    places = rows.rows_of(list(said)).tolist()
    with rows.folder.log.reading() as log:
        # A chosen sample stays so, however it is answered again.
        chosen = {entry.sample for entry in log.entries(ANSWER) if entry.how not in _UNCHOSEN}
        for draws in map(Draws.of, log.entries(AUDIT)):
            chosen |= draws.beside(None)
    n_chosen = len((answers.votes.keys() & chosen) - said.keys())
    return Provenance(
        chosen=n_chosen > _FEW_CHOSEN * len(answers.votes),
        random={row: label for row, label in zip(places, said.values(), strict=True) if row >= 0},
    )


def confirmed(answers: Answers) -> set[str]:
    """Return the samples whose label a person gave after a doubt, with no other answer since."""
    return {
        sample
        for sample, votes in answers.votes.items()
        if sample in answers.current
        and any(vote.how == DOUBTED for vote in votes.values())
        and len({vote.label for vote in votes.values()}) == 1
    }


def random_answers(log: Log, answers: Answers) -> dict[str, Label | None]:
    """Return the answer to each question that was asked at random, or None if it was passed over.

    A list of questions counts as far as its last answer. Whoever answers only the
    easy ones has then skipped the others, and whoever stops early has not.
    """
    with log.reading() as view:
        tables, audits = list(view.entries(QUESTIONS)), list(view.entries(AUDIT))
        on_page = [str(entry.sample) for entry in view.entries(ANSWER) if entry.how == RANDOM]
        fits = [entry.number for entry in view.entries(FIT)]
    skips = random_skips(log, answers)
    in_audits = {sample for entry in audits for sample in entry.details["ids"]}
    asked = [sample for sample in on_page if sample in answers.votes] + list(skips)
    asked = [sample for sample in asked if sample not in in_audits]
    asked += _reached_in_tables(tables, answers)
    for fit, entry in {entry.details["fit"]: entry for entry in audits}.items():
        ended = next((number for number in fits if number > fit), np.inf)
        asked += _reached_in_audit(Draws.of(entry), answers, skips, fit, ended)
    labels = {s: label_in(answers.current[s]) if s in answers.current else None for s in asked}
    if not answers.multilabel:
        return labels
    return {s: Findings.parse(a) if isinstance(a, str) else a for s, a in labels.items()}


def note_trials(
    rows: Rows, answers: Answers, key: str, path: str, labels: Labels, report: Report
) -> None:
    """Log how a new fit did on the random questions among its labels, for `estimate`.

    `key` names the fit, and `path` is its table.
    """
    table, random = PredictionTable(path), provenance_of(rows, answers).random
    assert table.confidence is not None
    seen = np.intersect1d(labels.rows, np.fromiter(random, np.int64))
    sureness = {}
    if labels.votes:  # the table gives a voted row the probability of its consensus
        sureness = dict(
            zip(labels.rows.tolist(), table.confidence[labels.rows].tolist(), strict=True)
        )
    held = HeldOutTrials.of(report, seen.tolist(), sureness)
    unlabelled = np.delete(table.confidence * table.has_label(), labels.rows)
    quantiles, trials = np.round(quantiles_of(unlabelled), 4).tolist(), [*held.random.values()]
    unseen = {row: random[row] for row in random.keys() - set(seen.tolist())}
    skips = try_on_unseen(unseen, predictor_of(table)) if trials else []
    found = estimate_from(trials + skips, held.others, quantiles, len(unlabelled))
    details = {
        "key": key,
        "estimate": asdict(found),
        # With no held-out answers, the skips so far would be all that is left of the sample.
        "seen": rows.ids_of(seen if trials or not len(seen) else np.fromiter(random, np.int64)),
        "random": dict(zip(rows.ids_of(np.fromiter(held.random, np.int64)), trials, strict=True)),
        "others": held.others,
        "unlabelled": quantiles,
        "n_unlabelled": len(unlabelled),
    }
    rows.folder.log.append(Entry(TRIALS, details=details))


def predictor_of(
    table: PredictionTable,
    renamed: Mapping[str, str | None] | None = None,
    multilabel: bool = False,
) -> Predict:
    """Return a reader of a table's cells and confidences, with the classes' present names."""

    def respelled(cell: str) -> str:
        names = cell.split(SEPARATOR) if multilabel else [cell]
        return SEPARATOR.join(filter(None, ((renamed or {}).get(name, name) for name in names)))

    def predict(wanted: np.ndarray) -> tuple[Sequence[str], np.ndarray]:
        assert table.confidence is not None
        cells = [respelled(table.cells[code]) for code in table.codes[wanted]]
        return cells, table.confidence[wanted]

    return predict


def _reached_in_tables(tables: Sequence[Entry], answers: Answers) -> Iterator[str]:
    """Yield the tables' random questions, each table's down to its last answer."""
    askings = defaultdict(list)
    for entry in tables:
        for sample in entry.details["ids"]:
            askings[sample].append(entry.number)

    def is_reply(sample: str, table: Entry) -> bool:
        """A sample that a later table asks about again says nothing of how far this one got."""
        votes = answers.votes.get(sample, {}).values()
        first = min((vote.number for vote in votes if vote.how in (RANDOM, SUGGESTED)), default=0)
        is_asked_again = any(table.number < number < first for number in askings[sample])
        return first > table.number and not is_asked_again

    for entry in tables:
        if entry.how == RANDOM:
            order = entry.details.get("table", entry.details["ids"])
            replies = {sample for sample in order if is_reply(sample, entry)}
            reached = set(order[: n_asked(order, replies)])
            yield from filter(reached.__contains__, entry.details["ids"])


def _reached_in_audit(
    draws: Draws, answers: Answers, skips: dict[str, int], begun: int, ended: float
) -> list[str]:
    """Return an audit's single random samples, as far as it got between those two entries."""
    if draws.groups is not None:
        return []
    times = {s: number for s, number in skips.items() if number > begun}
    for sample in answers.votes.keys() & set(draws.pooled):
        times[sample] = min(vote.number for vote in answers.votes[sample].values())
    # Once it has ended, other questions may fall on its samples.
    elsewhere = draws.beside(None) | {
        s for s, number in times.items() if not begun < number < ended
    }
    return draws.pooled[: n_asked(draws.pooled, times, elsewhere)]
