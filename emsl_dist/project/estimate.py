"""Estimate the accuracy of a project's latest fit, from the questions that were asked at random."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

from emsl_dist.checking.review.provenance import (
    FEWEST_QUESTIONS,
    Trial,
    estimate_from,
    try_on_unseen,
)
from emsl_dist.checking.review.summary import random_questions_say
from emsl_dist.errors import counted
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.project.answers import Answers
from emsl_dist.project.fit import Fit, staleness
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.provenance import TRIALS, predictor_of, random_answers

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Accuracy:
    """The share of a fit's predictions that are right. `dataclasses.asdict` of it is plain JSON.

    Attributes
    ----------
    value, low, high : float or None
        The estimate and its 95 % interval, or None if the answers cannot support one. With several
        labels a sample, a prediction is right if all its findings are.
    n_random : int
        The questions behind it, which were asked at random.
    n_skipped : int
        Those of them that have no certain answer. They lower `value` and `low`, but not `high`.
    fit : str or None
        The time of the fit that it describes.
    n_labels : int
        The labels that this fit saw.
    stale : str or None
        Why that fit is no longer current.
    sentence : str
        All this in words.
    """

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n_random: int = 0
    n_skipped: int = 0
    fit: str | None = None
    n_labels: int = 0
    stale: str | None = None
    sentence: str = "There is no estimate, as there is no fit yet."


def estimate(rows: Rows, answers: Answers | None = None) -> Accuracy:
    """Return the accuracy of the latest fit. It runs no fit, and logs nothing.

    Random questions that the fit learned from are judged by its out-of-fold predictions. Later
    ones, and its audit's, are judged by its table.
    """
    answers = answers or rows.folder.answers()
    if answers.fit is None:
        return Accuracy()
    fit, stale = Fit(rows, answers.fit), staleness(rows, answers)
    n_labels, noted = fit.entry.details["n_labels"], _noted(rows.folder)
    facts = noted.get(fit.entry.details["key"])
    about = {"fit": fit.entry.time, "n_labels": n_labels, "stale": stale}
    if not (facts and fit.exists() and rows.store.grew_from(fit.entry.details["graph"])):
        return Accuracy(**about, sentence="There is no estimate until the next fit.")
    if not facts["n_unlabelled"]:
        return Accuracy(**about, sentence="Every sample had a label, so nothing was predicted.")
    questions = _questions(fit, answers, facts)
    found = estimate_from(questions, facts["others"], facts["unlabelled"], facts["n_unlabelled"])
    n_open = sum(is_open for *_, is_open in questions)
    sentence = (
        f"There is no estimate yet: it takes {FEWEST_QUESTIONS} answers to questions that were "
        f"asked at random, and there are {len(questions)}. `emsl suggest` and the page mix them "
        "in, and `emsl audit` asks only random ones."
    )
    if found.value is not None:
        sentence = random_questions_say(found, len(questions), n_open, answers.multilabel)
        sentence += f" This is the fit of {fit.entry.time}, on {counted(n_labels, 'label')}."
        if stale:
            sentence += f" It is stale, as {stale}."
    counts: dict[str, Any] = {"n_random": len(questions), "n_skipped": n_open}
    return Accuracy(**(asdict(found) | counts | about), sentence=sentence)


def announce(rows: Rows) -> None:
    """Log the latest fit's accuracy, if the answers support a figure."""
    found = estimate(rows)
    if found.value is not None:
        logger.info("%s", found.sentence)


def _noted(folder: Folder) -> dict[str, dict[str, Any]]:
    """Return what `note_trials` logged of each fit, by the fit's key."""
    with folder.log.reading() as log:
        return {entry.details["key"]: entry.details for entry in log.entries(TRIALS)}


def _questions(fit: Fit, answers: Answers, facts: dict[str, Any]) -> list[Trial]:
    """Return how the fit did on each random question: out of fold, or else by its table."""
    rows, said = fit.rows, random_answers(fit.rows.folder.log, answers)
    held = [trial for sample, trial in facts["random"].items() if sample in said]
    later = sorted(said.keys() - set(facts["seen"]))
    if not later:
        return held
    table, renamed = PredictionTable(fit.path), answers.renamed_since(fit.entry.number)
    places = zip(rows.rows_of(later).tolist(), later, strict=True)
    unseen = {row: said[sample] for row, sample in places if 0 <= row < table.n_rows}
    return held + try_on_unseen(unseen, predictor_of(table, renamed, answers.multilabel))
