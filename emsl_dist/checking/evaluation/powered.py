"""A fit's accuracy from a few random questions, narrowed by its confidences.

This is prediction-powered inference (Angelopoulos et al. 2023): the mean predicted chance of being
right over all unlabelled rows, corrected by how those predictions fare on the random questions.
The correction is a shift of the logits, and not of the mean, so that it has an exact test. Given
their confidences, the number of right answers is a sum of independent trials. The interval holds
every shift under which the observed number is in neither tail, and has no normal approximation to
fail at small counts. If the confidences tell nothing, it is Clopper and Pearson's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import irfft, rfft
from scipy.optimize import brentq
from scipy.special import expit, logit

from emsl_dist.checking.evaluation.intervals import Estimate

_TAIL, _Z = 0.025, 1.959964
_SUREST = 0.995  # a higher confidence tells no more
_FARTHEST_SHIFT = 30
_N_QUANTILES = 200


@dataclass(frozen=True)
class Trials:
    """Out-of-sample predictions: rows that a fit predicted without having seen their labels.

    `right` is the chance that it was right, which is 0 or 1 where the label is certain. `is_open`
    marks the rows that may have gone either way, such as skipped ones.
    """

    confidence: np.ndarray
    right: np.ndarray
    is_open: np.ndarray

    @classmethod
    def of(cls, triples: list) -> Self:
        """Return the trials of a list of (confidence, right, is_open)."""
        confidence, right, is_open = np.array(triples, float).reshape(-1, 3).T
        return cls(confidence, right, is_open.astype(bool))


def quantiles_of(confidence: np.ndarray) -> list[float]:
    """Return a few values that stand for all these confidences in `powered_interval`."""
    levels = (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES
    return np.quantile(confidence, levels).tolist() if len(confidence) else []


def calibration_slope(trials: Trials) -> float:
    """Return how far the logit of being right follows that of the confidence, from 0 to 1.

    It is a logistic regression's slope less its standard error, since too low a slope only widens
    the interval. The trials need not be a random sample.
    """
    is_settled = ~trials.is_open
    design = np.column_stack([np.ones(is_settled.sum()), _logits(trials.confidence[is_settled])])
    # The penalty keeps the fit finite when every answer is right.
    right, penalty, weights = trials.right[is_settled], np.diag([0.1, 1.0]), np.zeros(2)
    for _ in range(20):
        chances = expit(design @ weights)
        curvature = (design.T * chances * (1 - chances)) @ design + penalty
        step = np.linalg.solve(curvature, design.T @ (right - chances) - penalty @ weights)
        weights += step / max(1, np.abs(step).max())
    return float(np.clip(weights[1] - np.sqrt(np.linalg.inv(curvature)[1, 1]), 0, 1))


def powered_interval(
    questions: Trials, confidence: np.ndarray, n_unlabelled: int, slope: float
) -> Estimate:
    """Return the share of the unlabelled rows that are right, with a 95 % interval.

    Parameters
    ----------
    questions : rows that were drawn at random. Open ones count as wrong for the lower bound, and as
        right for the upper one.
    confidence : of the `n_unlabelled` rows, or a sample or the quantiles of them.
    slope : from `calibration_slope`.
    """
    asked, others = slope * _logits(questions.confidence), slope * _logits(confidence)
    n_right = int(np.round(questions.right[~questions.is_open].sum()))
    n_wrong = int(np.sum(~questions.is_open)) - n_right

    def accuracy_at(shift: float) -> float:
        return float(expit(others + shift).mean())

    value = accuracy_at(_root(lambda shift: expit(asked + shift).sum() - questions.right.sum()))
    # Beyond these shifts, so many right answers, or so many wrong ones, would be too unlikely.
    least = _root(lambda shift: _at_least(n_right, expit(asked + shift)) - _TAIL)
    most = -_root(lambda shift: _at_least(n_wrong, expit(shift - asked)) - _TAIL)
    bounds = []
    for shift, side in (least, -1), (most, 1):
        # The unlabelled rows have sampling noise of their own, which matters when they are few.
        chances = expit(others + shift)
        luck = _Z * np.sqrt(np.mean(chances * (1 - chances)) / n_unlabelled)
        bounds.append(np.clip(value + side * np.hypot(accuracy_at(shift) - value, luck), 0, 1))
    return Estimate(round(value, 6), round(float(bounds[0]), 6), round(float(bounds[1]), 6))


def _logits(confidence: np.ndarray) -> np.ndarray:
    return logit(np.clip(np.asarray(confidence, float), 1 - _SUREST, _SUREST))


def _root(rising: Callable[[float], float]) -> float:
    """Return the shift at which a rising function is 0, or the end that is nearest to that."""
    if rising(-_FARTHEST_SHIFT) >= 0:
        return -_FARTHEST_SHIFT
    if rising(_FARTHEST_SHIFT) <= 0:
        return _FARTHEST_SHIFT
    return float(brentq(rising, -_FARTHEST_SHIFT, _FARTHEST_SHIFT, xtol=1e-6))


def _at_least(count: int, chances: np.ndarray) -> float:
    """Return the chance of `count` or more successes in independent trials with these chances."""
    # Each trial is a polynomial, and their product holds the chance of every count.
    factors = np.column_stack([1 - chances, chances])
    while len(factors) > 1:
        if len(factors) % 2:
            factors = np.vstack([factors, np.eye(1, factors.shape[1])])
        length = 2 * factors.shape[1] - 1
        spectra = rfft(factors, length)
        factors = irfft(spectra[::2] * spectra[1::2], length)
    return float(factors[0, count:].sum())
