"""Choose a threshold for each finding, from out-of-fold probabilities.

The best F1 among a handful of positives is mostly luck. So each row counts as a mixture of its
label and its recalibrated probability, and the labels take over as positives grow.
"""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.solvers.seeds import UNLABELLED

DEFAULT_THRESHOLD = 0.5
_EVEN_POSITIVES = 100  # with this many, labels and probabilities count alike
_STIFFNESS = np.array([4.0, 1.0])  # of the recalibration's slope and offset, which start at 1 and 0
_EDGE = 1e-6  # thresholds stay inside (0, 1), so that given labels of 0 and 1 keep their meaning
_ALMOST_NOTHING = 0.1


def choose_thresholds(
    probabilities: np.ndarray,
    values: np.ndarray,
    weights: np.ndarray | None = None,
    sensitivity: float | None = None,
) -> np.ndarray:
    """Return each finding's threshold: the probability above which it is called present.

    `probabilities` and `values` are (rows, findings); a value is 1, 0 or -1 for unknown. `weights`
    are for each row, or each row and finding. The thresholds aim at the best F1 or, if it is given,
    at finding a share `sensitivity` of new cases. A finding with no positive or no negative gets
    its threshold from the probabilities, and one that is nowhere known gets 0.5.
    """
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, np.float64)
    weights = weights if weights.ndim == 2 else weights[:, None]
    usable = (values != UNLABELLED) & (weights > 0) & np.isfinite(probabilities)
    weights = np.broadcast_to(weights, values.shape)
    thresholds = np.full(values.shape[1], DEFAULT_THRESHOLD)
    for finding in np.flatnonzero(usable.any(axis=0)):
        rows = np.flatnonzero(usable[:, finding]), finding
        levels, level = np.unique(-probabilities[rows].astype(np.float64), return_inverse=True)
        total, present = (np.bincount(level, weights[rows] * part) for part in (1, values[rows]))
        expected = total * _recalibrated(-levels, present, total)
        if sensitivity is None:
            last = _best_f1(present, expected, total)
        else:
            last = _sensitive_enough(present, expected, sensitivity)
        # Halfway to the next level, or to 0.
        thresholds[finding] = -np.append(levels, 0)[last : last + 2].mean()
    return thresholds.clip(_EDGE, 1 - _EDGE).astype(np.float32)


def thresholds_at_prevalence(probabilities: np.ndarray, prevalence: np.ndarray) -> np.ndarray:
    """Return thresholds that each finding exceeds on at most its `prevalence` of these rows."""
    ranks = (prevalence * len(probabilities)).astype(int).clip(max=len(probabilities) - 1)
    thresholds = -np.sort(-probabilities, axis=0)[ranks, np.arange(len(ranks))]
    return np.where(prevalence > 0, thresholds, DEFAULT_THRESHOLD).clip(_EDGE, 1 - _EDGE)


def scarcity_warning(n_found: float, n_expected: float) -> str | None:
    """Return a warning if a run found far fewer findings than expected, or else None."""
    if n_found >= _ALMOST_NOTHING * n_expected:
        return None
    return (
        f"The predictions find almost nothing: {n_found:,.0f} findings, where about "
        f"{n_expected:,.0f} are expected. Rank by the scores; 'No Finding' means little here."
    )


def _recalibrated(probabilities: np.ndarray, present: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return the probabilities after Platt scaling, regularised towards no change."""
    odds = logit(probabilities.clip(_EDGE, 1 - _EDGE))
    columns = np.column_stack([odds - np.average(odds, weights=total), np.ones(len(odds))])
    change = np.zeros(2)
    for _ in range(50):
        fitted = expit(odds + columns @ change)
        slope = columns.T @ (total * fitted - present) + _STIFFNESS * change
        curvature = (columns.T * total * fitted * (1 - fitted)) @ columns + np.diag(_STIFFNESS)
        step = np.linalg.solve(curvature, slope)
        reach = np.abs(columns @ step).max()
        change -= step / max(reach / 2, 1)  # a full step overshoots where the curve is flat
        if reach < 1e-6:
            break
    return expit(odds + columns @ change)


def _best_f1(present: np.ndarray, expected: np.ndarray, total: np.ndarray) -> int:
    """Return the index of the last score level to accept for the best F1.

    The arrays hold the total weights at each level, highest score first.
    """
    trust = present.sum() / (present.sum() + _EVEN_POSITIVES)
    hits = np.cumsum(trust * present + (1 - trust) * expected)
    return int(np.argmax(hits / (np.cumsum(total) + hits[-1])))


def _sensitive_enough(present: np.ndarray, expected: np.ndarray, sensitivity: float) -> int:
    """Return the index of the last score level to accept for this sensitivity.

    On average, the k-th best of m positives lies above a share 1 − k / (m + 1) of new ones.

    Where m is too small for any k, go down to the last positive or as far as the probabilities
    ask, whichever is further.
    """
    found = np.cumsum(present)
    needed = sensitivity * (found[-1] + 1)
    if needed <= found[-1]:
        return int(np.argmax(found >= needed))
    modelled = np.cumsum(expected)
    return int(np.argmax((found >= found[-1]) & (modelled >= sensitivity * modelled[-1])))
