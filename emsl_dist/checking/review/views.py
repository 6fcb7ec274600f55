"""What each view of the samples adds, and which columns give the label away."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import bdtr

from emsl_dist.io.features.encoder import Categories, fit_code, text_of

# A column gives the label away if alone it is this accurate, with at most this share of the errors
# of a constant guess, and if all the columns together would do so by chance at most this often.
_LEAST_ACCURACY, _MOST_ERRORS, _RISK = 0.93, 0.25, 0.01


@dataclass(frozen=True)
class ViewReview:
    """`gain` is the rise of the held-out accuracy or mean AUC, with a 95 % interval.

    `trust` is the sum of the weights of the view's sources.
    """

    name: str
    trust: float
    gain: float | None
    low: float | None
    high: float | None

    @property
    def change(self) -> str:
        if self.gain is None:
            return "too few labels to tell"
        return f"{self.gain:+.3f} ({self.low:+.3f} to {self.high:+.3f})"


@dataclass(frozen=True)
class Giveaway:
    """A column that by itself predicts held-out labels, or one `finding`, with this `accuracy`.

    `baseline` is what a constant guess gets.
    """

    column: str
    accuracy: float
    baseline: float
    finding: str | None = None

    def __str__(self) -> str:
        what = "the label" if self.finding is None else f"the finding {self.finding!r}"
        return (
            f"The column {self.column!r} gives {what} away: alone it is right on "
            f"{self.accuracy:.0%} of held-out labels, and a constant guess on {self.baseline:.0%}. "
            "If it is filled in only once the label is known, the estimates are too good. Then "
            "leave it out with `emsl init PROJECT --update --feature-columns ...`."
        )


def find_giveaways(cells: pa.Table, values: np.ndarray, classes: Sequence[str]) -> list[Giveaway]:
    """Return the columns of some labelled rows that give their labels away, the surest first.

    `values` has each row's class code, or a row of 1, 0 and -1 for its findings.
    """
    is_multilabel, found = values.ndim == 2, []
    if is_multilabel:
        votes = np.where(values < 0, 0, 2 * values - 1).astype(np.float32)
    else:
        values = np.unique(values, return_inverse=True)[1]
        votes = np.eye(values.max() + 1, dtype=np.float32)[values]
    marks = values if is_multilabel else values[:, None]
    names: Iterable[str | None] = classes if is_multilabel else [None]
    n_known = (marks >= 0).sum(axis=0)
    n_commonest = np.array([np.bincount(each[each >= 0], minlength=1).max() for each in marks.T])
    baseline = n_commonest / np.maximum(n_known, 1)
    for column in cells.column_names:
        others = _votes_of_others(column, cells[column], votes)
        guesses = others > 0 if is_multilabel else others.argmax(axis=1)[:, None]
        n_wrong = ((guesses != marks) & (marks >= 0)).sum(axis=0)
        accuracy = 1 - n_wrong / np.maximum(n_known, 1)
        chance = bdtr(n_wrong, n_known, 1 - baseline) * cells.num_columns * len(n_known)
        is_found = (accuracy >= _LEAST_ACCURACY) & (1 - accuracy <= _MOST_ERRORS * (1 - baseline))
        figures = zip(accuracy.tolist(), baseline.tolist(), names, strict=True)
        is_found &= chance <= _RISK
        found += [Giveaway(column, *f) for f, kept in zip(figures, is_found, strict=True) if kept]
    return sorted(found, key=lambda each: -each.accuracy)


def _votes_of_others(name: str, cells: pa.ChunkedArray, votes: np.ndarray) -> np.ndarray:
    """Return the sum of the votes of the other rows with each row's value, or else the nearest."""
    text, fitted = text_of(cells), fit_code(name, cells)
    if fitted is None:
        return votes.sum(axis=0) - votes
    is_ordered = not isinstance(fitted[0], Categories)
    if is_ordered:
        is_gap = text.to_numpy(zero_copy_only=False) == ""
        keys = np.where(is_gap, 1e6, fitted[0].encode(text)[:, 0])
    else:
        keys = pd.factorize(text.to_numpy(zero_copy_only=False))[0]
    distinct, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    sums = np.zeros((len(distinct), votes.shape[1]), np.float32)
    np.add.at(sums, groups, votes)
    gaps = np.diff(distinct, prepend=-np.inf, append=np.inf)
    nearest = np.arange(len(distinct)) + np.where(gaps[:-1] <= gaps[1:], -1, 1)
    lone = sums[nearest[groups]] if is_ordered else votes.sum(axis=0) - votes
    return np.where(sizes[groups, None] > 1, sums[groups] - votes, lone)
