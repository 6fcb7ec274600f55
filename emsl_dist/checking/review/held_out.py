"""Figures from the labels that a fit did not see."""

from collections.abc import Collection, Sequence
from typing import Self

import numpy as np

from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.intervals import Estimate, share_interval
from emsl_dist.checking.evaluation.metrics import Metrics, measure
from emsl_dist.checking.review.figures import CurvePoint, ReliabilityBin
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.seeds import UNLABELLED

_RANKED_VALUES = 300_000
_RESAMPLES = 200
_MOST_BINS, _FEWEST_IN_BIN = 10, 20
_Z = 1.96
_WORTHWHILE = 0.01  # the gain from twice the labels that is said to pay


class Judgement:
    """The held-out labels, with their out-of-fold probabilities."""

    def __init__(self, held_out: HeldOut, groups: np.ndarray | None) -> None:
        self.multilabel = held_out.values.ndim == 2
        kept = held_out.judged.any(axis=1) if self.multilabel else held_out.judged
        self.rows, self.probabilities = held_out.rows[kept], held_out.probabilities[kept]
        self.values = np.where(held_out.judged, held_out.values, UNLABELLED)[kept]
        self.groups = None if groups is None else groups[self.rows]

    @classmethod
    def of(
        cls,
        held_out: HeldOut | None,
        groups: np.ndarray | None,
        rows: Collection[int] | None = None,
    ) -> Self | None:
        """Return the judgement by all labels or those of `rows`, or None if none is held out."""
        if held_out and rows is not None:
            is_kept = np.isin(held_out.rows, list(rows))
            held_out = HeldOut(*(column[is_kept] for column in held_out))
        return cls(held_out, groups) if held_out and held_out.judged.any() else None

    @property
    def correct(self) -> np.ndarray:
        return np.asarray(self.probabilities.argmax(axis=1) == self.values)

    def accuracy(self, code: int | None = None) -> Estimate:
        chosen = slice(None) if code is None else self.values == code
        groups = None if self.groups is None else self.groups[chosen]
        return share_interval(self.correct[chosen], groups)

    @property
    def can_rank(self) -> np.ndarray:
        """Whether each finding has a judged positive and a judged negative."""
        return np.asarray((self.values == 1).any(axis=0) & (self.values == 0).any(axis=0))

    def ranking(self, findings: np.ndarray | bool = True) -> Metrics:
        """Return the AUC and average precision of each finding, or of those that are marked."""
        n_findings = self.values.shape[1]
        some = slice(None, None, self.values.size // _RANKED_VALUES + 1)
        units = self.rows if self.groups is None else self.groups
        comparison = Comparison(
            classes=[""] * n_findings,
            rows=self.rows[some],
            truth=np.where(findings, self.values[some], UNLABELLED),
            predicted=np.zeros_like(self.values[some]),
            scores=dict(enumerate(self.probabilities[some].T)),
            groups=np.unique(units[some], return_inverse=True)[1],
        )
        return measure(comparison, _RESAMPLES)

    def reliability(self) -> list[ReliabilityBin]:
        """Return reliability bins of equal size, of each row's best class or known findings."""
        groups = self.groups
        if self.multilabel:
            known = self.values != UNLABELLED
            stated, came_true = self.probabilities[known], self.values[known] == 1
            groups = None if groups is None else groups[np.nonzero(known)[0]]
        else:
            stated, came_true = self.probabilities.max(axis=1), self.correct
        n_bins = np.clip(len(stated) // _FEWEST_IN_BIN, 1, _MOST_BINS)
        return [
            ReliabilityBin(
                float(stated[part].mean()),
                len(part),
                share_interval(came_true[part], None if groups is None else groups[part]),
            )
            for part in np.array_split(np.argsort(stated, kind="stable"), n_bins)
        ]


def trace_curve(
    fits: Sequence[tuple[int, Judgement]],
) -> tuple[list[CurvePoint], bool | None, str]:
    """Return the learning curve's points, whether more labels would pay, and a sentence on that."""
    fits = list(dict(fits).items())
    rankings: list[Metrics | None] = [None] * len(fits)
    if fits and fits[0][1].multilabel:  # a mean over other findings could not be compared
        common = np.all([judgement.can_rank for _, judgement in fits], axis=0)
        rankings = [judgement.ranking(common) for _, judgement in fits]
    points = [
        CurvePoint(n_labels, ranking.mean_auc if ranking else judgement.accuracy())
        for (n_labels, judgement), ranking in zip(fits, rankings, strict=True)
    ]
    too_few = "There are too few labels to tell whether more would pay, so they probably would."
    if len(fits) < 2:
        return points, None, too_few
    # The last fit is compared with that to half its labels, on the rows or findings of both.
    half = int(np.argmin([abs(2 * n_labels - fits[-1][0]) for n_labels, _ in fits[:-1]]))
    (n_before, before), (n_after, after) = fits[half], fits[-1]
    old, new = rankings[half], rankings[-1]
    if old and new:
        aucs = np.array([[c.auc.value for c in each.classes] for each in (old, new)], float)
        gains = np.diff(aucs[:, ~np.isnan(aucs).any(axis=0)], axis=0)[0]
    else:
        _, first, second = np.intersect1d(before.rows, after.rows, return_indices=True)
        gains = after.correct[second].astype(float) - before.correct[first]
    if len(gains) < 2:
        return [point for point in points if point.estimate.value is not None], None, too_few
    # One more changed answer keeps a few unchanged ones from looking certain.
    unseen = 0 if after.multilabel else 1
    gain, error = gains.mean(), np.sqrt(gains.var(ddof=1) * len(gains) + unseen) / len(gains)
    change = (
        f"going from {n_before:,} to {n_after:,} labels changed the "
        f"{'mean AUC' if after.multilabel else 'accuracy'} by {100 * gain:+.1f} ± "
        f"{100 * _Z * error:.1f} points"
    )
    points = [point for point in points if point.estimate.value is not None]
    if gain >= max(_WORTHWHILE, _Z * error):
        return points, True, f"More labels are still paying: {change}."
    if gain + _Z * error < _WORTHWHILE:
        return points, False, f"More random labels pay little: {change}."
    return points, None, f"It is not clear whether more labels would pay: {change}."
