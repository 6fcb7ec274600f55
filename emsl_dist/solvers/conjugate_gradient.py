"""Block conjugate gradients for the graph's linear systems, all classes at once."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from emsl_dist.runtime.arrays import Field, ScatterField
from emsl_dist.runtime.backend import Descent
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.coarse import CoarseLevel
from emsl_dist.solvers.consensus import agreed_each

_ITERATIONS_BETWEEN_OFFERS = 10


class LinearSystem(NamedTuple):
    """(diag(a) − αW) x = b, which must be positive definite."""

    right_side: Values
    n_columns: int
    alpha: float = 1.0
    diagonal: Values = lambda block: block.degree
    coarse: CoarseLevel | None = None
    guess: Values | None = None  # of x, which saves iterations and leaves the tolerance as it is


class Solved(NamedTuple):
    x: Field
    n_iter: int
    converged: bool


def solve(
    team: Team,
    system: LinearSystem,
    tol: float,
    max_iter: int,
    stage: str = "",
    saver: Saver | None = None,
) -> Solved:
    """Iterate until each column's residual, in the norm of the preconditioner, is `tol` times
    its right side. Progress and checkpoints go by the name `stage`."""
    (run,) = _begin(team, [system], tol)
    arrays = {name: getattr(run.descent, name) for name in ("x", "residual", "direction")}
    if saver and (saved := saver.restore(stage, **arrays)):
        run.n_iter, run.error = saved["n_iter"], np.array(saved["error"])
    while run.active.any() and run.n_iter < max_iter:
        _iterate(team, [run])
        team.report(stage, run.n_iter)
        if saver and run.n_iter % _ITERATIONS_BETWEEN_OFFERS == 0:
            saver.offer(stage, {"n_iter": run.n_iter, "error": run.error.tolist()}, **arrays)
    return run.solved()


def solve_together(
    team: Team, systems: Sequence[LinearSystem], tol: float, max_iter: int
) -> list[Solved]:
    """Return what `solve` would of each system. They must be of one shape, and share messages."""
    runs = _begin(team, systems, tol)
    for _ in range(max_iter):
        unfinished = [run for run in runs if run.active.any()]
        if not unfinished:
            break
        _iterate(team, unfinished)
    return [run.solved() for run in runs]


class _Run:
    """One system's state."""

    def __init__(self, team: Team, system: LinearSystem) -> None:
        self.system, n_columns = system, system.n_columns
        diagonal = team.map(lambda block: system.diagonal(block).astype(np.float32))
        x, residual, direction = Field(n_columns), Field(n_columns), team.shared(n_columns)
        self.descent = Descent(diagonal, x, residual, direction, ScatterField(n_columns))
        team.each(lambda block: residual.__setitem__(block, system.right_side(block)))
        self.n_iter = 0
        self.error = self.goal = np.zeros(n_columns)  # ⟨r, M⁻¹r⟩, and where it should end
        self.moves = np.empty((0, n_columns))  # the coarse part of M⁻¹r

    @property
    def active(self) -> np.ndarray:
        return self.error > self.goal

    def solved(self) -> Solved:
        return Solved(self.descent.x, self.n_iter, not self.active.any())

    def descend(self, length: np.ndarray, block: Block) -> np.ndarray:
        fine, coarse = self.descent.descend(length, block)[None], self.system.coarse
        return np.vstack([fine, coarse.restrict(block, self.descent.residual)]) if coarse else fine

    def turn(self, memory: np.ndarray, block: Block) -> None:
        self.descent.turn(memory, block)
        if self.system.coarse:
            self.system.coarse.prolong(block, self.moves, self.descent.direction)

    def take_guess(self, block: Block) -> None:
        assert self.system.guess
        self.descent.direction[block] = self.system.guess(block)


def _begin(team: Team, systems: Sequence[LinearSystem], tol: float) -> list[_Run]:
    runs = [_Run(team, system) for system in systems]
    zeros = np.zeros((len(runs), systems[0].n_columns))
    _step(team, runs, zeros)
    for run in runs:
        run.goal = max(tol, 1e-12) ** 2 * run.error
        if run.system.guess:  # which is one whole step from 0
            team.each(run.take_guess)
            _multiply(team, [run])
            _step(team, [run], zeros[:1] + 1)
    _turn(team, runs, zeros)
    return runs


def _iterate(team: Team, runs: Sequence[_Run]) -> None:
    before, active = np.array([run.error for run in runs]), np.array([run.active for run in runs])
    _step(team, runs, _ratio(before, _multiply(team, runs), active))
    _turn(team, runs, _ratio(np.array([run.error for run in runs]), before, active))
    for run in runs:
        run.n_iter += 1


def _multiply(team: Team, runs: Sequence[_Run]) -> np.ndarray:
    """Return each run's ⟨direction, A direction⟩."""
    team.exchange(*(run.descent.direction for run in runs))
    return team.sum(lambda b: np.array([run.descent.multiply(run.system.alpha, b) for run in runs]))


def _step(team: Team, runs: Sequence[_Run], lengths: np.ndarray) -> None:
    pairs = list(zip(runs, lengths, strict=True))
    totals = team.sum(lambda block: np.array([run.descend(length, block) for run, length in pairs]))
    sums = totals[:, 1:]
    levels = [run.system.coarse for run in runs if run.system.coarse]
    choices = [partial(level.solve, sums[at]) for at, level in enumerate(levels)]
    moves = agreed_each(team, choices) if levels else sums
    for at, run in enumerate(runs):
        run.moves, run.error = moves[at], totals[at, 0] + (sums[at] * moves[at]).sum(axis=0)


def _turn(team: Team, runs: Sequence[_Run], memories: np.ndarray) -> None:
    def turn_all(block: Block) -> None:
        for run, memory in zip(runs, memories, strict=True):
            run.turn(memory, block)

    team.each(turn_all)


def _ratio(top: np.ndarray, bottom: np.ndarray, active: np.ndarray) -> np.ndarray:
    """A column that has converged stands still."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))
