"""Where the labels came from, and the estimate that rests on those asked at random."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.evaluation.powered import Trials, calibration_slope, powered_interval
from emsl_dist.io.findings import UNCERTAIN, Findings
from emsl_dist.solvers.outcome import Report, confidence
from emsl_dist.solvers.voting.program import Tally

FEWEST_QUESTIONS = 10
_SURE = 0.9  # a consensus that is less likely cannot say whether a fit was right
_MOST_CALIBRATING = 300

Trial = tuple[float, float, bool]  # one row of `Trials`
Predict = Callable[[np.ndarray], tuple[Sequence[str], np.ndarray]]


@dataclass(frozen=True)
class Provenance:
    """What is known of how the labels came about. By default, nothing.

    Attributes
    ----------
    chosen : whether a model or a search chose more than a few of them.
    confirmed : the rows whose labels a person has checked after a doubt.
    random : for each row that was asked at random, its answer, or None if it was skipped.
    """

    chosen: bool = False
    confirmed: Collection[int] = ()
    random: dict[int, str | Findings | None] = field(default_factory=dict)


@dataclass(frozen=True)
class HeldOutTrials:
    """How a fit did on labels when they were held out.

    Attributes
    ----------
    random : the trial of each labelled row that was asked at random.
    others : trials of some of the other labels, which tell how far the confidences can be trusted.
    """

    random: dict[int, Trial]
    others: list[Trial]

    @classmethod
    def of(cls, report: Report, random: Collection[int], sureness: dict[int, float]) -> Self:
        """Return a fit's held-out trials.

        `sureness` has the probability of each label that is a consensus.
        """
        held = report.held_out
        if held is None or not len(held.rows):
            return cls({}, [])
        if held.values.ndim == 2:
            guesses = held.probabilities > np.asarray(report.thresholds or 0.5)
            is_right = ((guesses == held.values) | (held.values < 0)).all(axis=1)
            # An unknown finding may be wrong, and so may a rare one whose label the fit has seen.
            is_open = is_right & (~held.judged & (held.values != 0)).any(axis=1)
            stated = confidence(held.probabilities, True, guesses.astype(np.int8))
            is_right &= ~is_open
            is_telling = ~is_open
        else:
            is_telling = held.judged
            is_right = (held.probabilities.argmax(axis=1) == held.values) & is_telling
            # Without its only label a class is missed, unless its name or a hint finds it.
            is_open = ~is_telling & bool(report.hints)
            stated = held.probabilities.max(axis=1)
            of_misses = stated[is_telling & ~is_right]
            stated = np.where(is_telling, stated, np.median(of_misses) if len(of_misses) else 0.5)
        sure = np.array([sureness.get(row, 1.0) for row in held.rows.tolist()])
        chance = np.where(is_right, sure, (1 - sure) * is_telling)
        columns = stated.astype(float).round(4), chance.round(4), is_open | (sure < _SURE)
        trials = list(zip(*(column.tolist() for column in columns), strict=True))
        is_random = np.isin(held.rows, list(random))
        others = np.random.default_rng(0).permutation(np.flatnonzero(is_telling & ~is_random))
        of_random = {int(held.rows[at]): trials[at] for at in np.flatnonzero(is_random)}
        # A consensus that is too weak to teach the fit was not held out either.
        for row in set(random) - of_random.keys():
            if sureness.get(row, 1.0) < _SURE:
                of_random[row] = (0.5, 0.0, True)
        return cls(of_random, [trials[at] for at in others[:_MOST_CALIBRATING]])


def sureness_of(tally: Tally | None) -> dict[int, float]:
    """Return the probability of each voted row's consensus."""
    if tally is None:
        return {}
    rows, probability = tally.rows[tally.has_label], tally.probability[tally.has_label]
    return dict(zip(rows.tolist(), probability.tolist(), strict=True))


def try_on_unseen(answers: dict[int, str | Findings | None], predict: Predict) -> list[Trial]:
    """Return the trials of rows whose labels the fit lacked.

    `predict` takes sorted rows, and returns the fit's label cells and confidences for them.
    """
    if not answers:
        return []
    rows = np.array(sorted(answers))
    cells, stated = predict(rows)
    return [
        (float(sure), *_outcome(cell, answers[row]))
        for row, cell, sure in zip(rows.tolist(), cells, stated, strict=True)
    ]


def estimate_from(
    questions: list[Trial], others: list[Trial], unlabelled: Sequence[float], n_unlabelled: int
) -> Estimate:
    """Return the share of unlabelled rows that are right, if the random `questions` are enough.

    `unlabelled` holds confidences that stand for those of all `n_unlabelled` rows.
    """
    if len(questions) < FEWEST_QUESTIONS or not len(unlabelled):
        return Estimate(None)
    slope = calibration_slope(Trials.of([*questions, *others]))
    return powered_interval(Trials.of(questions), np.asarray(unlabelled), n_unlabelled, slope)


def _outcome(cell: str, answer: str | Findings | None) -> tuple[float, bool]:
    """Return whether a predicted cell is right, and whether the answer leaves that open."""
    if not cell:
        return 0.0, False
    if not isinstance(answer, Findings):
        return float(cell == answer), answer is None
    predicted = Findings.parse(cell)
    marks = [
        (predicted.marks.get(name, predicted.rest), answer.marks.get(name, answer.rest))
        for name in {*predicted.names, *answer.names}
    ]
    is_wrong = any(guess != said for guess, said in marks if said != UNCERTAIN)
    is_open = not is_wrong and (bool(answer.unknown) or not (answer.rest_absent or answer.absent))
    return float(not is_wrong and not is_open), is_open
