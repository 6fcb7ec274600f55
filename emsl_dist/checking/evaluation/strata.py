"""Audit one class by strata, so that a few hundred answers say something of a rare one.

The first stratum holds the rows that are predicted to be of the class. The others are ever wider
bands of the remaining rows, by falling score. Each is sampled at random, so the intervals do not
depend on the scores being any good; good scores only make them narrower.

Each stratum's unseen members get the two beta-binomial confidence distributions whose quantiles are
the exact hypergeometric bounds. A figure's lower bound combines the unfavourable ones and its upper
bound the favourable ones (the melded intervals of Fay, Proschan and Brittain).
"""

from dataclasses import dataclass

import numpy as np

from emsl_dist.checking.evaluation.intervals import Estimate

# The strata's shares of the answers. The last band is vast, and alone bounds what was missed.
_SHARES = np.array([0.25, 0.12, 0.13, 0.12, 0.38])
_NARROWEST_BAND = 20
_N_DRAWS = 20_000


@dataclass(frozen=True)
class StratifiedDraw:
    """`ids` are in the order in which to answer them, each with its stratum. Plain JSON."""

    name: str
    ids: list[str]
    strata: list[int]
    sizes: list[int]


@dataclass(frozen=True)
class ClassCertificate:
    """The figures of one class among the rows whose labels were not given.

    `count` is how many of them truly are of it, and `n_given` how many more were given as such.
    """

    name: str
    n_answers: int
    n_skipped: int
    n_predicted: int
    n_given: int
    precision: Estimate
    recall: Estimate
    count: Estimate


def stratify(scores: np.ndarray, is_predicted: np.ndarray) -> np.ndarray:
    """Return each row's stratum. Rows with equal scores share one."""
    others = np.sort(scores[~is_predicted])[::-1]
    first = max(_NARROWEST_BAND, int(is_predicted.sum()) // 2)
    if len(others) <= first:
        return (~is_predicted).astype(np.int8)
    ranks = np.geomspace(first, len(others), len(_SHARES) - 1)[:-1].astype(int)
    bands = np.searchsorted(-others[ranks], -scores, side="right")
    return np.where(is_predicted, 0, 1 + bands).astype(np.int8)


def draw_by_strata(strata: np.ndarray, turns: np.ndarray, n: int) -> np.ndarray:
    """Return the positions of n rows, each stratum's in the order of their random `turns`.

    The strata alternate, so any beginning of the list is a stratified sample, and a larger n
    continues it. A stratum that runs out leaves its share to the others.
    """
    rows, places = [], []
    for stratum, share in enumerate(_SHARES):
        members = np.flatnonzero(strata == stratum)
        rows.append(members[np.argsort(turns[members], kind="stable")[:n]])
        places.append((np.arange(len(rows[-1])) + 0.5) / share)
    return np.concatenate(rows)[np.argsort(np.concatenate(places), kind="stable")[:n]]


def class_intervals(
    sizes: np.ndarray, strata: np.ndarray, truth: np.ndarray
) -> tuple[Estimate, Estimate, Estimate]:
    """Return a class's precision, recall and count, each with a 95 % interval.

    Parameters
    ----------
    sizes : the number of rows in each stratum.
    strata : the stratum of each row that was asked about.
    truth : for each of those, 1 if it is of the class, 0 if not, and -1 if it was skipped. A skip
        counts either way, whichever widens the interval.
    """
    n_in, n_out, n_open = (
        np.bincount(strata[truth == k], minlength=len(sizes)) for k in (1, 0, -1)
    )
    random = np.random.default_rng(0)
    fewest = _fewest_members(sizes, n_in, n_out + n_open, random)
    most = sizes - _fewest_members(sizes, n_out, n_in + n_open, random)
    # As in a pooled audit, a skipped prediction is a wrong one.
    n_judged = n_in + n_out
    n_judged[0] += n_open[0]
    members = sizes * n_in / np.maximum(n_judged, 1)
    is_known = (n_judged > 0) | (sizes == 0)
    total = members.sum()

    precision = Estimate(None)
    if sizes[0]:
        value = members[0] / sizes[0] if is_known[0] else None
        precision = _between(value, fewest[:, 0] / sizes[0], most[:, 0] / sizes[0])
    least_recall = fewest[:, 0] / np.maximum(fewest[:, 0] + most[:, 1:].sum(axis=1), 1)
    least_missed = fewest[:, 1:].sum(axis=1)
    most_recall = 1 - least_missed / np.maximum(most[:, 0] + least_missed, 1)
    recall = members[0] / total if is_known.all() and total else None
    return (
        precision,
        _between(recall, least_recall, most_recall),
        _between(total if is_known.all() else None, fewest.sum(axis=1), most.sum(axis=1)),
    )


def _fewest_members(
    sizes: np.ndarray, n_members: np.ndarray, n_others: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return (draws, strata) counts from the lower confidence distribution of each stratum."""
    rates = random.beta(np.maximum(n_members, 1), n_others + 1, (_N_DRAWS, len(sizes)))
    return n_members + random.binomial(sizes - n_members - n_others, rates * (n_members > 0))


def _between(value: float | None, lower: np.ndarray, upper: np.ndarray) -> Estimate:
    low = float(np.quantile(lower, 0.025, method="lower"))
    high = float(np.quantile(upper, 0.975, method="higher"))
    if value is None:
        return Estimate(None, low, high)
    return Estimate(float(value), min(low, float(value)), max(high, float(value)))
