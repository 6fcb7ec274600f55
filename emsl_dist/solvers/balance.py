"""The denominators H of the ratio J(u) / H(u), each given by a subgradient q ∈ ∂H(u).

All are convex and one-homogeneous, so H(u) = ⟨q, u⟩. Each is given u and v = u / d.
"""

from collections.abc import Callable

import numpy as np

from emsl_dist.runtime.arrays import Field
from emsl_dist.runtime.backend import Staircase, products
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.quantiles import quantiles

_VOLUME_UNIT = 2**20


def l1(team: Team, u: Field, v: Field, priors: np.ndarray) -> Staircase:
    """H = ‖u‖₁."""
    return Staircase(u, floor=-1, rise_at=1, rise_above=1)


def l2(team: Team, u: Field, v: Field, priors: np.ndarray) -> Staircase:
    """H = ‖u‖₂."""
    squares = team.sum(lambda block: products(block, u, u)[0])
    return Staircase(u, slope=1 / np.sqrt(np.where(squares > 0, squares, 1)))


def median(team: Team, u: Field, v: Field, priors: np.ndarray) -> Staircase:
    """H = ‖u − median(u)‖₁."""
    halves = np.full(len(priors), 0.5)
    return _pinball(team, u, halves, lambda block: np.ones(block.n_rows, np.int64))


def quantile(team: Team, u: Field, v: Field, priors: np.ndarray) -> Staircase:
    """H = min over m of Σ d_i φ(u_i / d_i − m), where φ has the slopes −1 and (1 − p) / p.

    It favours a class that takes the share p of the graph. This is the asymmetric balance of
    Bresson et al., "Multiclass total variation clustering" (NIPS 2013).
    """
    return _pinball(
        team, v, priors, lambda block: np.ceil(block.degree * _VOLUME_UNIT).astype(np.int64)
    )


def _pinball(
    team: Team, x: Field, shares: np.ndarray, weights: Callable[[Block], np.ndarray]
) -> Staircase:
    level = quantiles(team, x, 1 - shares, weights)
    slope = (1 - shares) / shares
    # Total variation makes plateaus. Their slope is the one that makes q sum to 0.
    on_plateau = np.clip((level.below - slope * level.above) / np.maximum(level.tied, 1), -1, slope)
    return Staircase(x, -1, 0, level.value, on_plateau + 1, slope - on_plateau)


BALANCES = {"quantile": quantile, "l1": l1, "l2": l2, "median": median}
