"""Rules for single columns whose values would otherwise rule every distance."""

import numpy as np

_LEAST_VALUES = 20
_WILD_FACTOR = 20
# More different values than a row has neighbours may be a rare class, unless they lie absurdly far.
_MOST_WILD_VALUES, _ABSURD_FACTOR = 10, 10_000
_SHARED_FACTOR, _LEAST_SHARING = 3, 8  # how alike, and how many, columns of one unit are
_LEAST_POSITIVE_SHARE = 0.8  # or the logarithm would do little but split the zeros from the rest
_LEAST_SKEW = 10  # which a log-normal column reaches when its logarithm has a deviation of 1


def usual_ranges(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and how far its usual values reach from that.

    Usual values end where the next is 20 times as far out, as a fill value is. A long tail has no
    such gap, and a far cluster has many values beyond it. A column that hardly varies is given the
    widest reach of the others. Where most columns share one range, as pixels do, no value within
    that range is wild, even in a column that is otherwise nearly constant.
    """
    columns = np.sort(sample.T.astype(np.promote_types(sample.dtype, np.float32), order="C"))
    medians = columns[:, len(sample) // 2].copy()
    with np.errstate(over="ignore"):
        deviations = np.sort(np.abs(columns - medians[:, None]))
    n_varying = np.count_nonzero(deviations, axis=1)
    tail = deviations[:, -(len(sample) // 10 + 2) :]
    is_end = np.ones(tail.shape, bool)
    n_beyond = np.cumsum((tail[:, 1:] > tail[:, :-1])[:, ::-1], axis=1)[:, ::-1]
    factors = np.where(n_beyond > _MOST_WILD_VALUES, _ABSURD_FACTOR, _WILD_FACTOR)
    is_end[:, :-1] = tail[:, 1:] / factors > tail[:, :-1]
    is_end &= np.arange(tail.shape[1])[::-1] <= n_varying[:, None] // 10
    reach = tail[np.arange(len(tail)), is_end.argmax(axis=1)].astype(np.float64)
    is_known = n_varying >= _LEAST_VALUES
    if not is_known.any():
        return medians.astype(np.float64), np.full(len(reach), np.inf)
    least = _SHARED_FACTOR * _shared_reach(reach[is_known]) / _WILD_FACTOR
    reach = np.where(is_known, np.maximum(reach, least), reach[is_known].max())
    return medians.astype(np.float64), reach


def _shared_reach(reach: np.ndarray) -> float:
    """Return the reach that most columns have, or 0 if they seem to be in different units."""
    usual = float(np.median(reach))
    n_alike = np.sum((reach > usual / _SHARED_FACTOR) & (reach < usual * _SHARED_FACTOR))
    return usual if n_alike >= max(_LEAST_SHARING, len(reach) / 2) else 0.0


def wild_cells(rows: np.ndarray, medians: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows and columns of the values that lie far beyond the usual ones."""
    with np.errstate(over="ignore"):
        low, high = medians - _WILD_FACTOR * reach, medians + _WILD_FACTOR * reach
    suspects = np.flatnonzero((rows.min(axis=0) < low) | (rows.max(axis=0) > high))
    values = rows[:, suspects]
    which, slots = np.nonzero((values < low[suspects]) | (values > high[suspects]))
    return which, suspects[slots]


def tame(rows: np.ndarray, medians: np.ndarray, reach: np.ndarray) -> None:
    """Draw wild values in, in place. They keep their order, and stay far from the usual ones."""
    which, columns = wild_cells(rows, medians, reach)
    deviations, unit = rows[which, columns] - medians[columns], reach[columns]
    excess = np.log(np.abs(deviations)) - np.log(_WILD_FACTOR * unit)
    rows[which, columns] = medians[columns] + np.copysign(_WILD_FACTOR + excess, deviations) * unit


def log_knees(sample: np.ndarray) -> np.ndarray:
    """For each column that is near log-normal, a small value of it; 0 for any other column."""
    knees = np.zeros(sample.shape[1])
    for index in np.flatnonzero((sample < 0).mean(axis=0) < 0.01):
        values = sample[sample[:, index] > 0, index].astype(np.float64)
        if len(values) < max(2 * _LEAST_VALUES, _LEAST_POSITIVE_SHARE * len(sample)):
            continue
        low, middle, high = np.quantile(values, [0.01, 0.5, 0.99])
        if low < middle and (skew := (high - middle) / (middle - low)) > _LEAST_SKEW:
            skew_of_logs = np.log(high / middle) / np.log(middle / low)
            knees[index] = low if abs(np.log(skew_of_logs)) < 0.4 * np.log(skew) else 0
    return knees


def take_logs(rows: np.ndarray, knees: np.ndarray) -> None:
    """In place. asinh is the logarithm above a column's knee, and passes smoothly through 0."""
    columns = np.flatnonzero(knees)
    rows[:, columns] = np.arcsinh(rows[:, columns] * (2 / knees[columns]))
