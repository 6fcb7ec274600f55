"""Estimate each annotator's accuracy from how well their votes fit all other evidence.

A vote has the likelihood a·right + (1 − a)·wrong. The annotators' accuracies a come from one beta
distribution, which is unknown too: so someone with few votes is taken to be like the others.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, softmax

_GRID = (np.arange(400) + 0.5) / 400
_LOG_RATIOS = np.linspace(-12, 12, 241)  # votes are counted in bins of log(right / wrong)
_CROWD_MEANS = np.r_[np.linspace(0.1, 0.9, 33), 0.92, 0.94, 0.96, 0.98, 0.99]
_CROWD_STRENGTHS = 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0
_AT_A_TIME = 4096


class Accuracy(NamedTuple):
    """The posterior mean and the 95 % interval, each with an entry for every annotator."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate_accuracies(
    annotators: np.ndarray, log_ratios: np.ndarray, in_crowd: np.ndarray
) -> Accuracy:
    """Return each annotator's accuracy, given each vote's annotator and log(right / wrong).

    `in_crowd` has a flag for each annotator: whether they inform the shared beta prior.
    """
    n_annotators = len(in_crowd)
    table, crowds, log_hyperprior = _tables()
    step = _LOG_RATIOS[1] - _LOG_RATIOS[0]
    bins = np.rint((np.clip(log_ratios, *_LOG_RATIOS[[0, -1]]) - _LOG_RATIOS[0]) / step).astype(int)
    counts = sp.csr_array((np.ones(len(bins)), (annotators, bins)), (n_annotators, len(table)))
    parts = [counts[at : at + _AT_A_TIME] for at in range(0, n_annotators, _AT_A_TIME)]

    def likelihood(part: sp.csr_array) -> np.ndarray:
        return softmax(part @ table, axis=1)

    flags = np.split(in_crowd, range(_AT_A_TIME, n_annotators, _AT_A_TIME))
    log_evidence = sum(
        flag @ np.log(likelihood(part) @ crowds.T) for flag, part in zip(flags, parts, strict=True)
    )
    belief = softmax(log_hyperprior + log_evidence)
    figures = []
    for own in map(likelihood, parts):
        posterior = own * ((belief / (own @ crowds.T)) @ crowds)
        below = posterior.cumsum(axis=1)
        low, high = ((below < share).sum(axis=1) for share in (0.025, 0.975))
        figures.append([posterior @ _GRID, low / len(_GRID), (high + 1) / len(_GRID)])
    return Accuracy(*np.hstack(figures))


@cache
def _tables() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each bin's log-likelihood, the candidate beta priors, and their log-probabilities."""
    right = expit(_LOG_RATIOS)[:, None]
    table = np.log(_GRID * right + (1 - _GRID) * (1 - right))
    means, strengths = (a.reshape(-1, 1) for a in np.meshgrid(_CROWD_MEANS, _CROWD_STRENGTHS))
    logs = (means * strengths - 1) * np.log(_GRID)
    logs += ((1 - means) * strengths - 1) * np.log1p(-_GRID)
    # People are mostly right until their votes show otherwise.
    return table, softmax(logs, axis=1) + 1e-12, 4 * np.log(means[:, 0])
