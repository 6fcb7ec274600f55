"""Learning with local and global consistency (Zhou et al., NIPS 2003)."""

from dataclasses import dataclass, replace

import numpy as np

from emsl_dist.limits import check_count, check_number
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team, Values
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.conjugate_gradient import LinearSystem, Solved, solve
from emsl_dist.solvers.outcome import Outcome, Report, publish
from emsl_dist.solvers.seeds import Seeds


@dataclass(frozen=True)
class LGCSettings:
    alpha: float = 0.99
    class_balance: bool = True
    tol: float = 1e-6
    max_iter: int = 1000
    one_against_rest: bool = False

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, 0, 1)
        check_number("tol", self.tol, 0, or_equal=True)
        check_count("max_iter", self.max_iter)


def spread(
    team: Team,
    sources: Values,
    n_columns: int,
    settings: LGCSettings,
    stage: str = "",
    saver: Saver | None = None,
) -> Solved:
    """F = (1 − α)(I − αS)⁻¹ Y, where S = D^-½ W D^-½ and Y is `sources`.

    With F = D^½ x, that is the system (D − αW) x = (1 − α) D^½ Y.
    """

    def right_side(block: Block) -> np.ndarray:
        return (1 - settings.alpha) * np.sqrt(block.degree)[:, None] * sources(block)

    def rescale(block: Block) -> None:
        solved.x[block] *= np.sqrt(block.degree)[:, None]

    system = LinearSystem(right_side, n_columns, settings.alpha)
    solved = solve(team, system, settings.tol, settings.max_iter, stage, saver)
    team.each(rescale)
    return solved


def one_hot(block: Block, seeds: Seeds) -> np.ndarray:
    """The block's rows of Y."""
    y = np.zeros((block.n_rows, seeds.n_classes), np.float32)
    y[seeds.within(block)] = 1
    return y


def classify(team: Team, seeds: Seeds, settings: LGCSettings, saver: Saver) -> Outcome:
    raw, n_iter, converged = spread(
        team, lambda block: one_hot(block, seeds), seeds.n_classes, settings, "LGC", saver
    )
    if settings.class_balance:
        mass = team.sum(lambda block: raw[block].sum(axis=0, dtype=np.float64))
        scale = (1 / np.where(mass > 0, mass, 1)).astype(np.float32)
        team.each(lambda block: np.multiply(raw[block], scale, out=raw[block]))
    report = Report("lgc", n_iter)
    report.tell_stop("spreading", converged)
    outcome = publish(team, seeds, raw.__getitem__, reached_from(team, seeds.rows), report)
    return replace(outcome, raw=raw)
