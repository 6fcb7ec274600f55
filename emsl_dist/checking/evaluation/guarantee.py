"""Accept as many predictions as possible, while an audit guarantees their precision.

This is Learn then Test (Angelopoulos et al.). The candidates are the most confident 1 %, 2 %, ...
of the rows, so they do not depend on the audit. Each gets a test of "its precision is below the
target", from the smallest up. The risk is split among a few starting points, and a candidate that
passes hands its part to the next (fixed-sequence testing). So the chance that any bad candidate
passes is at most that risk, whether or not precision falls with confidence.

A binomial test holds only for a number of answers that was fixed beforehand. So 4 of the 5 % go to
exact binomial tests of the audit's planned size. The rest goes to likelihood-ratio tests of all the
answers so far, which by Ville's inequality hold however often one looks and wherever one stops.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betainc, logsumexp, xlogy

from emsl_dist.checking.evaluation.intervals import Estimate, effective_size, share_interval
from emsl_dist.errors import InputError
from emsl_dist.limits import check_number

RISK = 0.05
_PLANNED_RISK = 0.04
_N_CANDIDATES = 100
_BEST_START_SHARE = 0.8  # of a risk
# The error rates that the likelihood ratio is averaged over, as shares of the highest allowed.
_ALTERNATIVES = np.array([0, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8])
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
    drawn: np.ndarray,
    correct: np.ndarray,
    precision: float = 0.95,
    groups: np.ndarray | None = None,
    *,
    planned: int | None,
) -> Certificate:
    """Return the lowest threshold whose rows have `precision`, with 95 % confidence.

    `confidence` covers all the rows that the audit was drawn from, with -inf where a row has no
    label. `drawn` holds positions in it, in the order of the draw, and `groups` their patients if
    whole patients were drawn. `correct` says of the first few or all of them whether the prediction
    was right. `planned` is the number of rows that was chosen before any answer was seen, if any.
    """
    check_number("precision", precision, 0, 1)
    confidence, correct = np.asarray(confidence), np.asarray(correct, bool)
    n_answers = len(correct)
    if not 0 < n_answers <= len(drawn):
        raise InputError(
            f"correct must have a value for 1 or more of the drawn rows; got {n_answers} "
            f"for {len(drawn)}."
        )
    thresholds, shares, promised = _candidates(confidence)
    is_right = np.pad(correct, (0, len(drawn) - n_answers))
    units = np.arange(len(drawn)) if groups is None else np.asarray(groups)

    def tally(n_first: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each candidate's share of right answers, and their effective number."""
        hits, counts = np.zeros((2, len(thresholds)))
        stated = confidence[drawn[:n_first]]
        for at, threshold in enumerate(thresholds):
            rows = np.flatnonzero(stated >= threshold)
            hits[at] = is_right[rows].mean() if len(rows) else 0
            counts[at] = effective_size(is_right[rows], None if groups is None else units[rows])
        return hits, counts

    planned = min(planned or 0, len(drawn))
    if precision**planned >= _PLANNED_RISK:  # too few to pass even if all are right
        planned = 0
    n_planned_units = len(np.unique(units[:planned]))
    planned_risks = _deal_risk(shares * n_planned_units, promised, precision, _PLANNED_RISK)
    # Where the other tests start must not depend on how many answers there turn out to be.
    open_risk = RISK - _PLANNED_RISK if planned else RISK
    n_foreseen = max(2 * planned, 4 * np.log(open_risk) / np.log(precision))
    open_risks = _deal_risk(shares * n_foreseen, promised, precision, open_risk)
    planned_rates, planned_sizes = tally(planned)  # with what is not answered yet as wrong
    as_planned = _binomial_p_values(planned_rates, planned_sizes, precision)
    rates, sizes = tally(n_answers)

    def share_at(growth: float) -> float:
        passed = _passes(_sequential_p_values(rates, growth * sizes, precision), open_risks)
        if planned:
            completes_plan = n_answers < planned <= round(growth * n_answers)
            p_values = as_planned
            if completes_plan:
                p_values = _binomial_p_values(rates, sizes * planned / n_answers, precision)
            passed |= _passes(p_values, planned_risks)
        # Later answers may contradict the planned ones.
        return float(shares[passed & (rates >= precision)].max(initial=0))

    share = share_at(1)
    growths = sorted({*_GROWTHS, max(planned / n_answers, 1)})
    within_reach = [growth for growth in growths if growth * n_answers <= len(confidence)]
    outlook = np.array([share_at(growth) for growth in within_reach])
    more_answers = share_with_more = None
    gain = outlook.max(initial=0) - share
    if gain >= _LEAST_GAIN:
        first = int(np.argmax(outlook >= share + gain / 2))
        more_answers = max(1, round((within_reach[first] - 1) * n_answers))
        share_with_more = float(outlook[first])
    return Certificate(
        n_answers=n_answers,
        accuracy=share_interval(correct, None if groups is None else units[:n_answers]),
        precision=precision,
        threshold=float(thresholds[shares == share][0]) if share else None,
        share_accepted=share,
        more_answers=more_answers,
        share_with_more=share_with_more,
    )


def _candidates(confidence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return falling thresholds, with the share and mean confidence of the rows they admit."""
    ordered = confidence[np.isfinite(confidence)]
    ordered.sort()
    ranks = np.arange(_N_CANDIDATES) * len(ordered) // _N_CANDIDATES
    thresholds = np.unique(ordered[ranks[ranks < len(ordered)]])[::-1]
    starts = np.searchsorted(ordered, thresholds)
    bands = np.split(ordered, starts[::-1])[1:]
    totals = np.cumsum([band.sum(dtype=np.float64) for band in reversed(bands)])
    counts = len(ordered) - starts
    return thresholds, counts / len(confidence), totals / counts


def _deal_risk(
    n_expected: np.ndarray, promised: np.ndarray, precision: float, risk: float
) -> np.ndarray:
    """Return the risk that each candidate starts with.

    Most goes where a pass is likeliest if the confidences are calibrated. In case they are not,
    some goes to the smallest candidate that could pass, and some halfway up from there.
    """
    risks = np.zeros(len(n_expected))
    if len(risks):
        main = _BEST_START_SHARE * risk
        spare = (risk - main) / 2
        first, second = np.searchsorted(
            n_expected[:-1], 1.1 * np.log([main, spare]) / np.log(precision)
        )
        margins = (promised - precision) * np.sqrt(n_expected)
        risks[first + np.argmax(margins[first:])] = main
        np.add.at(risks, [second, (second + len(risks)) // 2], spare)
    return risks


def _binomial_p_values(rates: np.ndarray, sizes: np.ndarray, precision: float) -> np.ndarray:
    """Return the chance of so many right answers or more, if the target were just missed."""
    right = rates * sizes
    return np.where(right > 0, betainc(right, sizes - right + 1, precision), 1)


def _sequential_p_values(rates: np.ndarray, sizes: np.ndarray, precision: float) -> np.ndarray:
    """Return 1 / the mean likelihood ratio of lower error rates to the highest allowed."""
    right, wrong = (rates * sizes)[:, None], ((1 - rates) * sizes)[:, None]
    gain = np.log((1 - _ALTERNATIVES * (1 - precision)) / precision)
    log_ratios = right * gain + xlogy(wrong, _ALTERNATIVES)
    return np.exp(-np.maximum(logsumexp(log_ratios, axis=1, b=1 / len(_ALTERNATIVES)), 0))


def _passes(p_values: np.ndarray, risks: np.ndarray) -> np.ndarray:
    passed, handed_on = np.zeros(len(p_values), bool), 0.0
    for at, p_value in enumerate(p_values):
        passed[at] = p_value < risks[at] + handed_on
        handed_on = risks[at] + handed_on if passed[at] else 0
    return passed
