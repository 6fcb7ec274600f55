"""Predictions and truth, lined up row by row and class by class."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from emsl_dist.io.classes import class_key
from emsl_dist.io.labels import Labels, encode_labels
from emsl_dist.io.prediction_table import Predictions

_MOST_MISTAKES, _FEWEST_TIMES = 10, 2


@dataclass(frozen=True)
class Mistake:
    """A confusion: `count` samples of the class `true` were predicted to be `predicted`."""

    true: str
    predicted: str
    count: int

    def __str__(self) -> str:
        return f"{self.true} is taken for {self.predicted} ({self.count:,} times)"


def commonest_mistakes(
    classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray
) -> list[Mistake]:
    """Return the pairs of classes that are confused most often. Findings have none."""
    if truth.ndim == 2:
        return []
    is_wrong = (truth != predicted) & (np.minimum(truth, predicted) >= 0)
    pairs, counts = np.unique(np.c_[truth, predicted][is_wrong], axis=0, return_counts=True)
    return [
        Mistake(classes[pairs[at, 0]], classes[pairs[at, 1]], int(counts[at]))
        for at in np.argsort(-counts, kind="stable")[:_MOST_MISTAKES]
        if counts[at] >= _FEWEST_TIMES
    ]


@dataclass(frozen=True)
class Comparison:
    """The rows that are evaluated. `truth` and `predicted` are coded as `Labels.y` is.

    `rows` are their positions among the predictions, `groups` their patients, and `scores`
    holds a column for each class, or is empty.
    """

    classes: list[str]
    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    scores: dict[int, np.ndarray]
    groups: np.ndarray

    @property
    def multilabel(self) -> bool:
        return self.truth.ndim == 2

    def is_correct(self) -> np.ndarray:
        """Return whether each row has its true class or, with findings, all the known ones."""
        if not self.multilabel:
            return np.asarray(self.truth == self.predicted)
        return np.asarray(((self.truth == self.predicted) | (self.truth < 0)).all(axis=1))

    def is_fully_known(self) -> np.ndarray:
        """Return whether each row's truth is known: its class, or every one of its findings."""
        return np.asarray((self.truth >= 0).reshape(len(self.rows), -1).all(axis=1))

    def mistakes(self) -> list[Mistake]:
        """Return the pairs of classes that are confused most often."""
        return commonest_mistakes(self.classes, self.truth, self.predicted)

    def against_rest(self, code: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows whose truth for a class is known, with their truth and prediction."""
        if not self.multilabel:
            return np.arange(len(self.rows)), self.truth == code, self.predicted == code
        known = np.flatnonzero(self.truth[:, code] >= 0)
        return known, self.truth[known, code] == 1, self.predicted[known, code] == 1


def compare(
    predictions: Predictions,
    truth: Labels,
    rows: np.ndarray,
    groups: np.ndarray | None = None,
    case_sensitive: bool = False,
) -> Comparison:
    """Return these `rows` of the predictions and of the truth, with their classes coded alike."""
    predicted = encode_labels(
        predictions.labels, "the predictions", truth.multilabel, case_sensitive
    )
    names: dict[str, str] = {}
    for name in [*predictions.classes, *predicted.classes.tolist(), *truth.classes.tolist()]:
        names.setdefault(class_key(name, case_sensitive), name)
    position = {key: code for code, key in enumerate(names)}

    def codes(classes: Iterable[str]) -> list[int]:
        return [position[class_key(name, case_sensitive)] for name in classes]

    def recode(labels: Labels, has_label: np.ndarray) -> np.ndarray:
        y = labels.y[rows]
        if not labels.multilabel:
            return np.array([*codes(labels.classes), -1])[y]
        # A finding that a table never names is absent from every row that it labels.
        matrix = np.zeros((len(rows), len(names)), np.int8)
        matrix[~has_label[rows]] = -1
        matrix[:, codes(labels.classes)] = y
        return matrix

    # A table that was read without its scores has no columns of them.
    scores = dict(zip(codes(predictions.classes), predictions.scores[rows].T, strict=False))
    if scores:  # a class that the run never knew is ranked no better than by a guess
        unranked = np.zeros(len(rows), np.float32)
        scores = {code: scores.get(code, unranked) for code in range(len(names))}
    groups = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    # Predictions that all read "No Finding" have no classes, so only their text shows a label.
    answers = recode(predicted, (predictions.labels != "").to_numpy(bool))
    is_known = (truth.y >= 0).reshape(len(truth.y), -1)
    true = recode(truth, np.asarray(is_known.any(axis=1)))
    return Comparison(list(names.values()), rows, true, answers, scores, groups)


def compare_answers(
    predictions: Predictions,
    drawn: np.ndarray,
    answered: np.ndarray,
    answers: Labels,
    case_sensitive: bool,
    groups: np.ndarray | None = None,
) -> Comparison:
    """Return the comparison of a few rows of a table with a person's answers.

    `predictions` and `groups` are those of the rows `drawn`, and `answered` holds the positions in
    `drawn` that have an answer. `answers` go by the rows of the whole table.
    """
    values = answers.values[np.searchsorted(answers.rows, drawn[answered])]
    truth = Labels(answered, values, len(drawn), answers.classes)
    return compare(predictions, truth, answered, groups, case_sensitive)
