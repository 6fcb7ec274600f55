"""Learning with local and global consistency (Zhou et al., NIPS 2003)."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emsl_dist.limits import MAX_ROWS, check_count, check_number
from emsl_dist.runtime.arrays import BlockArray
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
        check_count("max_iter", self.max_iter, most=MAX_ROWS)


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


def one_hot(seeds: Seeds, block: Block) -> np.ndarray:
    """The block's rows of Y."""
    y = np.zeros((block.n_rows, seeds.n_classes), np.float32)
    y[seeds.within(block)] = 1
    return y


def balance_classes(
    team: Team, scores: BlockArray, n_classes: int, shortlist: BlockArray | None
) -> None:
    """Give every class a mass of 1. If the columns are buckets, `shortlist` has their classes."""

    def mass(block: Block) -> np.ndarray:
        if not shortlist:
            return np.einsum("ij->j", scores[block], dtype=np.float64)
        return np.bincount(shortlist[block].ravel() + 1, scores[block].ravel(), n_classes + 1)

    def divide(block: Block) -> None:
        scores[block] *= scale[shortlist[block] + 1] if shortlist else scale

    total = team.sum(mass)
    scale = (1 / np.where(total > 0, total, 1)).astype(np.float32)
    team.each(divide)


def _balanced_in_buckets(team: Team, seeds: Seeds) -> Values:
    """Y with about a mass of 1 for every class, since a bucket's mass cannot be split afterwards.

    Spreading keeps ⟨√d, F⟩ as it is, and √d is near 1.
    """

    def masses(block: Block) -> np.ndarray:
        which, nodes = block.locate(seeds.rows)
        return np.bincount(seeds.own_classes[which], block.degree[nodes] ** 0.5, n_classes)

    def sources(block: Block) -> np.ndarray:
        y, (which, nodes) = one_hot(seeds, block), block.locate(seeds.rows)
        y[nodes] /= mass[seeds.own_classes[which], None]
        return y

    n_classes = seeds.n_own_classes
    mass = np.maximum(team.sum(masses), 1e-10)
    return sources


def classify(team: Team, seeds: Seeds, settings: LGCSettings, saver: Saver) -> Outcome:
    balances_first = settings.class_balance and seeds.buckets is not None
    sources = _balanced_in_buckets(team, seeds) if balances_first else partial(one_hot, seeds)
    raw, n_iter, converged = spread(team, sources, seeds.n_classes, settings, "LGC", saver)
    if settings.class_balance and not balances_first:
        balance_classes(team, raw, seeds.n_classes, None)
    report = Report("lgc", n_iter)
    report.tell_stop("spreading", converged)
    outcome = publish(team, seeds, raw.__getitem__, reached_from(team, seeds.rows), report)
    return replace(outcome, raw=raw)
