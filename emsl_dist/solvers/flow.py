"""The outer flow of EMS-1L (Aviles-Rivero et al. 2019), which lowers Σ_l J(u^l) / H(u^l).

Equations (5) and (11) of the paper, with ‖u‖² = n and a mean degree of 1:

    f    = u + δt R(u) (q − q̃),   R = J / H,   q ∈ ∂H(u),   q̃ = ⟨d, q⟩ d / ⟨d, d⟩
    u^½  = argmin over C of  J(u) + ‖u − f‖² / (2 δt)
    u    = √n u^½ / ‖u^½‖
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from emsl_dist.limits import MAX_INNER_ITERATIONS, MAX_ROWS, check_choice, check_count, check_number
from emsl_dist.runtime import backend
from emsl_dist.runtime.arrays import BlockArray, Field
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.balance import BALANCES
from emsl_dist.solvers.outcome import DRIFTED, HIT_LIMIT, Report
from emsl_dist.solvers.primal_dual import PrimalDual

_PATIENCE = 15  # outer steps, after which the tolerance doubles with each


@dataclass(frozen=True)
class FlowSettings:
    balance: str = "quantile"
    dt: float = 10.0
    max_iter: int = 50
    inner_iter: int = 30
    tol: float = 5e-4  # the share of rows whose label may still change in a step

    def __post_init__(self) -> None:
        check_choice("balance", self.balance, BALANCES)
        check_number("dt", self.dt, 0)
        check_count("max_iter", self.max_iter, 0, most=MAX_ROWS)
        check_count("inner_iter", self.inner_iter, most=MAX_INNER_ITERATIONS)
        check_number("tol", self.tol, 0, or_equal=True)


def centre(team: Team, u: Field) -> None:
    """Make each column of u orthogonal to d, as Proposition 1 asks, and normalise."""
    along = team.sum(lambda block: backend.products(block, u, u)[1])
    shift = (along / team.kept(_square_of_degrees)).astype(np.float32)
    team.each(lambda b: np.subtract(u[b], b.degree[:, None] * shift, out=u[b]))
    _normalise(team, u)


def hard_labels(team: Team, u: Field) -> BlockArray:
    """The largest column or, for the two-way flow's single one, its sign."""
    labels = team.map(lambda block: np.zeros(block.n_rows, np.int32))
    team.each(lambda block: backend.relabel(block, u, labels))
    return labels


def run_flow(
    solver: PrimalDual,
    priors: np.ndarray,
    settings: FlowSettings,
    report: Report,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Take outer steps, from where `report.history` ends, until the labels settle."""
    team, u, history = solver.team, solver.u, report.history
    labels = hard_labels(team, u)

    def has_settled() -> bool:
        # Borders that still creep after many steps are drifting, and may go on for hundreds.
        allowed = settings.tol * 2.0 ** np.clip(len(history) - _PATIENCE, 0, 64)
        return bool(history and history[-1]["changed"] < allowed)

    inner_seconds, first_step, began = 0.0, len(history), time.perf_counter()
    while len(history) < settings.max_iter and not has_settled():
        team.report("EMS-1L", len(history), settings.max_iter)
        ratio = _aim(solver, priors, settings)
        start = time.perf_counter()
        solver.iterate(settings.inner_iter)
        inner_seconds += time.perf_counter() - start
        _normalise(team, u)
        changed = team.sum(lambda block: backend.relabel(block, u, labels)) / team.n_rows
        history.append({"step": len(history) + 1, "ratio": float(ratio.sum()), "changed": changed})
        after_step()

    report.n_iter, report.n_inner_iter = len(history), len(history) * settings.inner_iter
    converged = not history or history[-1]["changed"] < settings.tol
    report.tell_stop("flow", converged, DRIFTED if has_settled() else HIT_LIMIT)
    if n_timed := (len(history) - first_step) * settings.inner_iter:
        report.seconds["iteration"] = inner_seconds / n_timed
        report.seconds["step"] = (time.perf_counter() - began) / (len(history) - first_step)


def _aim(solver: PrimalDual, priors: np.ndarray, settings: FlowSettings) -> np.ndarray:
    """Give the inner solver its f. Returns R(u) for each class."""
    team, u, v, q = solver.team, solver.u, solver.restart(), solver.scratch
    subgradient = BALANCES[settings.balance](team, u, v, priors)

    def measure(block: Block) -> np.ndarray:
        subgradient.write(block, q)
        return np.vstack([backend.total_variation(block, v), backend.products(block, q, u)])

    j, h, q_d = team.sum(measure)
    ratio = np.divide(j, h, out=np.zeros_like(j), where=h > 1e-9 * team.n_rows)
    shift = q_d / team.kept(_square_of_degrees)

    def aim(block: Block) -> None:
        backend.ascend(block, u, settings.dt * ratio, shift, q)
        solver.aim(block, q, settings.dt)

    team.each(aim)
    return ratio


def _normalise(team: Team, u: Field) -> None:
    square = team.sum(lambda block: backend.products(block, u, u)[0].sum())
    scale = np.sqrt(team.n_rows / square) if square > 0 else 1
    team.each(lambda b: backend.scale_rows(b, u, np.full(b.n_rows, scale, np.float32), u))


def _square_of_degrees(team: Team) -> float:
    return team.sum(lambda block: np.square(block.degree).sum(dtype=np.float64))
