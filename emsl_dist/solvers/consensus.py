"""Small tables that every member holds, and the choices made from them."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

T = TypeVar("T")


def agreed(team: Team, choose: Callable[[], T]) -> T:
    """One member works it out, so that all use the same numbers whatever their BLAS."""
    return cast(T, team.share(choose() if team.rank == 0 else None)[0])


def agreed_each(team: Team, choices: Sequence[Callable[[], T]]) -> list[T]:
    """Return `agreed` of each choice. The members take turns, so they work at the same time."""
    n_members = len(team.peers) + 1
    shares = team.share([choose() for choose in choices[team.rank :: n_members]])
    return [shares[at % n_members][at // n_members] for at in range(len(choices))]


def is_sampled(
    block: Block, rate: float | np.ndarray, nodes: np.ndarray | None = None
) -> np.ndarray:
    """About this share of the nodes, chosen by row number so that any blocks give the same ones."""
    # Multiples of the golden ratio fall evenly, whatever period the rows' order has.
    rows = block.rows if nodes is None else block.rows[nodes]
    return rows * ((5**0.5 - 1) / 2) % 1 < rate


def gather_rows(
    team: Team, choose: Callable[[Block], np.ndarray], table: Callable[[Block], np.ndarray]
) -> np.ndarray:
    """The chosen nodes' rows of a table, in the user's order."""

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        chosen = choose(block)
        return block.rows[chosen], table(block)[chosen]

    rows, values = map(np.concatenate, zip(*team.gather(take), strict=True))
    return values[np.argsort(rows)]


def take_rows(team: Team, table: BlockArray, rows: np.ndarray) -> np.ndarray:
    """Some of the user's rows of a table, in the order given."""

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(rows)
        return found, table[block][nodes]

    positions, values = map(np.concatenate, zip(*team.gather(take), strict=True))
    return values[np.argsort(positions)]
