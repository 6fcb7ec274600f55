"""The border between two classes: a sweep cut of the start's potential, near the estimated sizes.

A cut midway between the two classes' mean potentials misjudges their sizes where they overlap.
With two classes the potential is one axis, so the normalised cut of every threshold is cheap.
"""

import numpy as np
from scipy.special import expit, logit

from emsl_dist.runtime import backend
from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.sizes import Calibration

_N_THRESHOLDS = 25
# In the log-odds of a class's share: how far the border may move with up to five labels a class.
_REACH, _FEW_LABELS = 0.6, 5
# Estimates of mildly unequal sizes are too equal, so the window leans away from equality. Very
# unequal estimates are as often too unequal, so by these log-odds it no longer does.
_LEAN, _LEAN_ENDS = 0.6, 1.3
_SHARPNESS = 12  # a threshold that cuts 6 % more has half the weight


def refine_border(
    team: Team,
    potentials: BlockArray,
    reached: BlockArray,
    sample: np.ndarray,
    label_counts: np.ndarray,
    chosen: Calibration,
) -> Calibration:
    """Return `chosen` with its threshold moved to where few edges cross.

    `sample` holds the potentials of a sample of rows.
    """
    margins = _margins(chosen, sample)
    share = np.mean(margins > 0)
    if not 0 < share < 1:
        return chosen
    now, scale = logit(share), min(1, (_FEW_LABELS / label_counts.min()) ** 0.25)
    lean = _LEAN * np.clip(4 * now, -1, 1) * max(0, 1 - abs(now) / _LEAN_ENDS)
    moves = scale * (lean + np.linspace(_REACH, -_REACH, _N_THRESHOLDS))
    moves -= moves[np.abs(moves).argmin()]  # so that the present border is one of them
    thresholds = agreed(team, lambda: np.quantile(margins, 1 - expit(now + moves)))
    thresholds = np.sort(np.where(moves == 0, 0, thresholds))

    def band_of(block: Block) -> np.ndarray:
        bands = np.searchsorted(thresholds, _margins(chosen, potentials[block]))
        return np.where(reached[block], bands, _N_THRESHOLDS + 1).astype(np.int32)

    log_weights = -_SHARPNESS * np.log(_normalised_cuts(team, team.map(band_of)))
    if np.ptp(label_counts):  # the labels may be a random draw, and then they tell the sizes too
        log_weights -= moves**2 / (2 * np.sum(1 / label_counts))

    def moved() -> Calibration:
        weights = np.exp(log_weights - log_weights.max())
        threshold = np.interp(-np.average(moves, weights=weights), -moves, thresholds)
        won = np.clip(np.mean(margins > threshold), 1 / len(margins), 1 - 1 / len(margins))
        offset = chosen.offset + threshold * np.array([0.5, -0.5])
        return Calibration(chosen.scale, offset, np.array([1 - won, won]))

    return agreed(team, moved)


def _margins(calibration: Calibration, potentials: np.ndarray) -> np.ndarray:
    scores = calibration.apply(potentials)
    return scores[:, 1] - scores[:, 0]


def _normalised_cuts(team: Team, bands: BlockArray) -> np.ndarray:
    """Return the normalised cut after each band but the last. One further band is left out."""
    of_slot, n_bands = team.halo.table((), np.int32), _N_THRESHOLDS + 2
    team.each(lambda block: np.copyto(of_slot[block.slots], bands[block]))
    team.halo.send(of_slot)()
    between = team.sum(lambda block: backend.weights_between(block, of_slot, n_bands))[:-1, :-1]
    between = between + between.T
    volumes = team.sum(lambda block: np.bincount(bands[block], block.degree, n_bands))[:-1]
    below = np.cumsum(volumes)[:-1] / volumes.sum()
    cuts = np.array([between[:band, band:].sum() for band in range(1, n_bands - 1)])
    return (cuts + 1e-9) / np.maximum(below * (1 - below), 1e-30)
