"""The denominators H of the ratio J(u) / H(u), each given by a subgradient q ∈ ∂H(u).

All are convex and one-homogeneous, so H(u) = ⟨q, u⟩. Each reads "u" and, for u / d, "v_bar".
"""

from collections.abc import Callable

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.quantiles import quantiles

Subgradient = Callable[[Block], np.ndarray]
_VOLUME_UNIT = 2**20


def l1(team: Team, priors: np.ndarray) -> Subgradient:
    """H = ‖u‖₁."""
    return lambda block: np.sign(block["u"][:, : len(priors)])


def l2(team: Team, priors: np.ndarray) -> Subgradient:
    """H = ‖u‖₂."""
    columns = slice(len(priors))
    squares = team.sum(lambda block: np.square(block["u"][:, columns]).sum(0, dtype=np.float64))
    norms = np.sqrt(np.where(squares > 0, squares, 1)).astype(np.float32)
    return lambda block: block["u"][:, columns] / norms


def median(team: Team, priors: np.ndarray) -> Subgradient:
    """H = ‖u − median(u)‖₁."""
    halves = np.full(len(priors), 0.5)
    return _pinball(team, "u", halves, lambda block: np.ones(block.n_rows, np.int64))


def quantile(team: Team, priors: np.ndarray) -> Subgradient:
    """H = min over m of Σ d_i φ(u_i / d_i − m), where φ has the slopes −1 and (1 − p) / p.

    It favours a class that takes the share p of the graph. This is the asymmetric balance of
    Bresson et al., "Multiclass total variation clustering" (NIPS 2013).
    """
    return _pinball(
        team, "v_bar", priors, lambda block: np.ceil(block.degree * _VOLUME_UNIT).astype(np.int64)
    )


def _pinball(
    team: Team, name: str, shares: np.ndarray, weights: Callable[[Block], np.ndarray]
) -> Subgradient:
    level = quantiles(team, name, 1 - shares, weights)
    slope = (1 - shares) / shares
    # Total variation makes plateaus. Their slope is the one that makes q sum to 0.
    on_plateau = np.clip((level.below - slope * level.above) / np.maximum(level.tied, 1), -1, slope)
    rise_at, rise_above = np.array([on_plateau + 1, slope - on_plateau], np.float32)

    def subgradient(block: Block) -> np.ndarray:
        values = np.ascontiguousarray(block[name][: block.n_rows, : len(shares)])
        q = (values >= level.value) * rise_at
        q += (values > level.value) * rise_above
        q -= 1
        return q

    return subgradient


BALANCES = {"quantile": quantile, "l1": l1, "l2": l2, "median": median}
