"""What a view adds: how the held-out labels fare with its sources, and without them."""

from typing import Any

import numpy as np

_STANDARD_ERRORS = 1.96


def gain_of(
    before: np.ndarray, after: np.ndarray, values: np.ndarray, judged: np.ndarray
) -> dict[str, Any]:
    """Return the `gain` in accuracy or in mean AUC, with the `low` and `high` of its interval.

    `before` and `after` are (labels, classes) out-of-fold logits. A figure that the labels cannot
    give is None.
    """
    if values.ndim == 1:
        is_right = [(odds.argmax(axis=1) == values)[judged] for odds in (before, after)]
        changes = is_right[1].astype(float) - is_right[0]
        # One more changed answer keeps a few unchanged ones from looking certain.
        squares = np.square(changes - changes.mean()).sum() + 1 if len(changes) else 0
        gains = [(changes.mean(), squares / len(changes) ** 2)] if len(changes) else []
    else:
        by_finding = zip(before.T, after.T, values.T == 1, judged.T, strict=True)
        gains = [
            _gain_in_auc(old[known], new[known], is_present[known])
            for old, new, is_present, known in by_finding
            if 0 < is_present[known].sum() < known.sum()
        ]
    if not gains:
        return dict.fromkeys(("gain", "low", "high"))
    gain, variance = np.mean(gains, axis=0).tolist()
    margin = _STANDARD_ERRORS * (variance / len(gains)) ** 0.5
    return {"gain": gain, "low": gain - margin, "high": gain + margin}


def _gain_in_auc(
    before: np.ndarray, after: np.ndarray, is_present: np.ndarray
) -> tuple[float, float]:
    """Return the change of one finding's AUC, and its variance by DeLong's method."""
    changes = [
        _share_below(after[side], after[~side]) - _share_below(before[side], before[~side])
        for side in (is_present, ~is_present)
    ]
    return changes[0].mean(), sum(change.var() / len(change) for change in changes)


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the share of `others` below each score, with half of the ties."""
    others = np.sort(others)
    ends = np.searchsorted(others, scores, "left") + np.searchsorted(others, scores, "right")
    return ends / (2 * len(others))
