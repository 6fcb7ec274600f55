"""Class sizes from a sample of the start's potentials, and the scores that meet them.

All of it is plain arithmetic on one small table, with a row a sample and a column a class.
"""

from typing import NamedTuple

import numpy as np

# How far the log of a class's size may lie from the others', and the odds of each such spread.
_SPREADS = {0.05: 0.4, 0.25: 0.2, 0.6: 0.2, 1.3: 0.2}
# The same for how far label counts stray from class sizes: a random draw, or somebody's choice.
_LABEL_BIASES = {0.0: 0.8, 1.0: 0.2}
# Scores differ by about 1 across a gap in the graph, so shifts this small never close one.
MAX_SHIFT = 0.45


class Calibration(NamedTuple):
    """potentials × scale + offset is near 1 in a row's class and near 0 in the others."""

    scale: np.ndarray
    offset: np.ndarray
    shares: np.ndarray

    def apply(self, potentials: np.ndarray) -> np.ndarray:
        """The scores, whose rows sum to 1."""
        scores = potentials * self.scale.astype(np.float32)
        scores += self.offset.astype(np.float32)
        scores += (1 - scores.sum(axis=1, keepdims=True)) / len(self.scale)
        return scores


def calibrate(
    potentials: np.ndarray, label_counts: np.ndarray, shares: np.ndarray | None
) -> tuple[Calibration, Calibration]:
    """Scores that give each class the size the graph suggests, and scores that meet `shares`.

    If not given, `shares` are pooled from the graph's sizes and the label counts.
    """
    potentials = potentials.astype(np.float64)
    mean, deviation = potentials.mean(axis=0), _or_one(potentials.std(axis=0))
    standard = (potentials - mean) / deviation
    sizes, variance = _sizes_on_graph(potentials - mean, standard, label_counts)
    if shares is None:
        shares = pool_sizes(sizes, variance, label_counts)

    natural = shifts_for(standard, sizes / sizes.sum())
    scores = standard + natural
    n_classes = len(label_counts)
    lead = np.mean(scores.max(axis=1) - scores.mean(axis=1))
    height = _or_one(lead * n_classes / (n_classes - 1))
    shift = shifts_for(scores / height, shares, MAX_SHIFT)
    scale, offset = 1 / (deviation * height), (natural - mean / deviation) / height
    return Calibration(scale, offset, sizes / sizes.sum()), Calibration(
        scale, offset + shift, shares
    )


def shifts_for(scores: np.ndarray, shares: np.ndarray, limit: float = np.inf) -> np.ndarray:
    """A shift for each column that makes it the largest in its share of the rows, within 1 %."""
    n_rows, n_classes = scores.shape
    scores = scores.astype(np.float32, order="F")
    slack = 0.01 * np.minimum(shares, 1 - shares) * n_rows + 0.5
    fewest = np.clip(np.ceil(shares * n_rows - slack), 1, n_rows).astype(int)
    most = np.clip(np.floor(shares * n_rows + slack), fewest, n_rows).astype(int)
    columns, shift = np.arange(n_classes), np.zeros(n_classes, np.float32)
    for _ in range(20):
        ranked = np.sort(_margins(scores + shift).T, axis=1)[:, ::-1]
        last_in, first_out = ranked[columns, fewest - 1], ranked[columns, most % n_rows]
        # Damped, because all classes move at once.
        step = np.maximum(-last_in, 0) - np.maximum(first_out, 0) * (most < n_rows)
        if not step.any():
            break
        shift = np.clip(shift + (0.7 if n_classes > 2 else 0.5) * step, -limit, limit)
    return shift


def pool_sizes(sizes: np.ndarray, variance: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """The posterior class shares, from sizes whose logs have the given variance.

    Log sizes are normal with an unknown spread, so sizes that are equal within their noise are
    made equal, and a long tail is left alone. Label counts are a second noisy measurement, unless
    they are all the same: then somebody chose them.
    """
    counting_noise = 1 / label_counts - 1 / label_counts.sum()
    log_odds, estimates = [], []
    for spread, spread_odds in _SPREADS.items():
        prior = np.zeros(len(sizes)), np.full(len(sizes), spread**2)
        *belief, fit = _observe(*prior, np.log(sizes), variance)
        if np.ptp(label_counts) == 0:
            log_odds.append(np.log(spread_odds) + fit)
            estimates.append(belief[0])
            continue
        for bias, bias_odds in _LABEL_BIASES.items():
            noise = counting_noise + bias**2
            estimate, _, label_fit = _observe(belief[0], belief[1], np.log(label_counts), noise)
            log_odds.append(np.log(spread_odds * bias_odds) + fit + label_fit)
            estimates.append(estimate)
    odds = np.exp(np.array(log_odds) - max(log_odds))
    shares = np.exp(np.average(estimates, axis=0, weights=odds))
    return shares / shares.sum()


def _observe(
    mean: np.ndarray, variance: np.ndarray, seen: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Update normal beliefs by values known up to a common constant; add the log likelihood."""
    precision = 1 / (variance + noise)
    surprise = seen - mean - np.average(seen - mean, weights=precision)
    fit = np.log(precision).sum() - np.log(precision.sum()) - precision @ surprise**2
    return mean + variance * precision * surprise, variance * precision * noise, fit / 2


def _sizes_on_graph(
    centred: np.ndarray, standard: np.ndarray, label_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that each class wins, and the variance of the log of that number."""
    gains, axes = np.linalg.eigh(centred.T @ centred)
    gains[0] = gains[-1]  # rows sum to a constant, so one direction holds only rounding errors
    whitened = centred @ (axes / np.sqrt(_or_one(np.maximum(gains, 1e-6 * gains[-1])))) @ axes.T

    # A cut at the mean would swell small classes. Cut midway between a class and the rest.
    scores, n_rows = whitened, len(whitened)
    # Two classes settle. Among more, each round also lets the large ones eat the small.
    for _ in range(10 if len(gains) == 2 else 3):
        winners = scores.argmax(axis=1)
        counts = np.bincount(winners, minlength=len(gains))
        own = np.bincount(winners, whitened[np.arange(n_rows), winners], len(gains))
        inside = np.where(counts > 0, own / np.maximum(counts, 1), whitened.max(axis=0))
        outside = -own / np.maximum(n_rows - counts, 1)
        scores = (whitened - outside) / _or_one(inside - outside)

    def won(margins: np.ndarray, by: float | np.ndarray = 0.0) -> np.ndarray:
        return np.maximum((margins > by).sum(axis=0), 1)

    margins, doubt = _margins(scores), margin_of_doubt(label_counts)
    sizes, overlap = won(margins), won(margins, -doubt) / won(margins, doubt)
    return sizes, variance_of_sizes(overlap, sizes / won(_margins(standard)), label_counts)


def margin_of_doubt(label_counts: np.ndarray) -> np.ndarray:
    """A row that a class wins or loses by less might have gone the other way with other labels."""
    return 0.25 / label_counts**0.25


def variance_of_sizes(
    overlap: np.ndarray, shrinkage: np.ndarray, label_counts: np.ndarray
) -> np.ndarray:
    """Of the logs. The first two are ratios of sizes: with and without the rows in doubt, and
    by two ways of cutting, of which one can shrink a class to the peak around a lone label."""
    unseen = 0.5  # a class may have a part that none of its labels fell in
    return np.log(overlap) ** 2 + (np.log(shrinkage) ** 2 + unseen**2) / label_counts**2 + 1e-4


def _margins(scores: np.ndarray) -> np.ndarray:
    """Each score less the best of the row's other scores."""
    best, second = np.full((2, len(scores)), -np.inf, scores.dtype)
    for column in scores.T:  # numpy is several times slower along short rows
        np.maximum(second, np.minimum(best, column), out=second)
        np.maximum(best, column, out=best)
    return (scores.T - np.where(best == scores.T, second, best)).T


def _or_one(divisor: np.ndarray) -> np.ndarray:
    return np.where(divisor > 0, divisor, 1)
