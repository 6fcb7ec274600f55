"""Accept as many predictions as an audit can vouch for.

This is Learn then Test (Angelopoulos et al.). The candidates are the most confident 1 %, 2 %, ...
of the rows, so they do not depend on the audit. Each gets an exact binomial test of "its precision
is below the target", from the smallest up. The 5 % risk is dealt to a few starting places, and a
candidate that passes hands its part to the next. So the chance that any bad candidate passes is at
most 5 %, whether or not precision falls with confidence.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from emsl_dist.checking.evaluation.intervals import Estimate, effective_size, share_interval
from emsl_dist.errors import InputError
from emsl_dist.limits import check_number

RISK = 0.05
_N_CANDIDATES = 100
_BEST_START_RISK = 0.8 * RISK
_GROWTHS = (1.25, 1.5, 2, 3, 4, 6, 10, 20, 50, 100)
_LEAST_GAIN = 0.02  # of all rows, for more answers to be worth asking for


@dataclass(frozen=True)
class Certificate:
    """Rows with a confidence of `threshold` or more have the precision; None if no rows do.

    With `more_answers` more at the same error rates, `share_with_more` would be accepted. That
    is a projection, and None where a larger audit would gain little.
    """

    n_answers: int
    accuracy: Estimate
    precision: float
    threshold: float | None
    share_accepted: float
    more_answers: int | None
    share_with_more: float | None


def certify(
    confidence: np.ndarray,
    audited: np.ndarray,
    correct: np.ndarray,
    precision: float = 0.95,
    groups: np.ndarray | None = None,
) -> Certificate:
    """Find the lowest threshold whose rows have `precision`, with 95 % confidence.

    `confidence` covers all the rows that the audit was drawn from, with -inf where a row has no
    label. `audited` holds the positions of the answered rows in it. `correct` says for each of
    those whether the prediction was right, and `groups` names its patient if whole patients were
    drawn.
    """
    check_number("precision", precision, 0, 1)
    confidence, correct = np.asarray(confidence), np.asarray(correct, bool)
    if not 0 < len(audited) == len(correct):
        raise InputError(
            f"correct must have a value for each of 1 or more audited rows; got {len(correct)} "
            f"for {len(audited)}."
        )
    thresholds, shares, promised = _candidates(confidence)
    inside = confidence[audited] >= thresholds[:, None]
    rates = (inside & correct).sum(axis=1) / np.maximum(inside.sum(axis=1), 1)
    sizes = np.array(
        [effective_size(correct[rows], None if groups is None else groups[rows]) for rows in inside]
    )
    n_units = len(correct) if groups is None else len(np.unique(groups))

    def share_at(growth: float) -> float:
        risks = _deal_risk(shares * growth * n_units, promised, precision)
        return shares[_passes(rates, growth * sizes, precision, risks)].max(initial=0)

    share = share_at(1)
    within_reach = [growth for growth in _GROWTHS if growth * len(correct) <= len(confidence)]
    outlook = np.array([share_at(growth) for growth in within_reach])
    more_answers = share_with_more = None
    if (gain := outlook.max(initial=0) - share) >= _LEAST_GAIN:
        first = int(np.argmax(outlook >= share + gain / 2))
        more_answers = int(np.ceil((within_reach[first] - 1) * len(correct)))
        share_with_more = float(outlook[first])
    return Certificate(
        n_answers=len(correct),
        accuracy=share_interval(correct, groups),
        precision=precision,
        threshold=float(thresholds[shares == share][0]) if share else None,
        share_accepted=float(share),
        more_answers=more_answers,
        share_with_more=share_with_more,
    )


def _candidates(confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Falling thresholds, and the share and mean confidence of the rows at or above each."""
    ordered = np.sort(confidence[np.isfinite(confidence)])
    ranks = np.arange(_N_CANDIDATES) * len(ordered) // _N_CANDIDATES
    thresholds = np.unique(ordered[ranks[ranks < len(ordered)]])[::-1]
    counts = len(ordered) - np.searchsorted(ordered, thresholds)
    totals = np.cumsum(ordered[::-1], dtype=np.float64)[counts - 1]
    return thresholds, counts / len(confidence), totals / counts


def _deal_risk(n_expected: np.ndarray, promised: np.ndarray, precision: float) -> np.ndarray:
    """Start mainly where a pass is likeliest if the confidences mean what they say.

    In case they do not, start also at the smallest candidate that could pass, and halfway up.
    """
    risks = np.zeros(len(n_expected))
    if len(risks):
        spare = (RISK - _BEST_START_RISK) / 2
        first, second = np.searchsorted(
            n_expected[:-1], 1.1 * np.log([_BEST_START_RISK, spare]) / np.log(precision)
        )
        margins = (promised - precision) * np.sqrt(n_expected)
        risks[first + np.argmax(margins[first:])] = _BEST_START_RISK
        np.add.at(risks, [second, (second + len(risks)) // 2], spare)
    return risks


def _passes(
    rates: np.ndarray, sizes: np.ndarray, precision: float, risks: np.ndarray
) -> np.ndarray:
    right = rates * sizes
    # The binomial chance of at least so many right answers, if the target were only just missed.
    p_values = np.where(right > 0, betainc(right, sizes - right + 1, precision), 1)
    passed, handed_on = np.zeros(len(rates), bool), 0.0
    for at, p_value in enumerate(p_values):
        passed[at] = p_value < risks[at] + handed_on
        handed_on = risks[at] + handed_on if passed[at] else 0
    return passed
