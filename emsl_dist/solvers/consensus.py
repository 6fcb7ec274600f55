"""Small tables that every member of a team holds, and results that all of them must share."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

T = TypeVar("T")


def agreed(team: Team, choose: Callable[[], T]) -> T:
    """Return what `choose` gives on the first member, so that all agree whatever their BLAS."""
    return cast(T, team.share(choose() if team.rank == 0 else None)[0])


def agreed_each(team: Team, choices: Sequence[Callable[[], T]]) -> list[T]:
    """Return `agreed` of each choice. The members take turns, so they work at the same time."""
    n_members = len(team.peers) + 1
    shares = team.share([choose() for choose in choices[team.rank :: n_members]])
    return [shares[at % n_members][at // n_members] for at in range(len(choices))]


def pseudo_random(rows: np.ndarray) -> np.ndarray:
    """Return a number in [0, 1) for each row, which is the same in whichever block it lies."""
    # Multiples of the golden ratio fall evenly, whatever period the rows' order has.
    return rows * ((5**0.5 - 1) / 2) % 1


def is_sampled(
    block: Block, rate: float | np.ndarray, nodes: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask that marks about a share `rate` of the block's nodes, or of those given."""
    return pseudo_random(block.rows if nodes is None else block.rows[nodes]) < rate


def gather_rows(
    team: Team, choose: Callable[[Block], np.ndarray], table: Callable[[Block], np.ndarray]
) -> np.ndarray:
    """Return the table's rows at the nodes that `choose` marks, in the user's order."""

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        chosen = choose(block)
        return block.rows[chosen], table(block)[chosen]

    return _in_order(team.gather(take))


def values_at(
    team: Team, rows: np.ndarray, values: Callable[[Block, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return `values(block, nodes)` for some of the user's rows, in the order given."""

    def take(block: Block) -> tuple[np.ndarray, np.ndarray]:
        found, nodes = block.locate(rows)
        return found, values(block, nodes)

    return _in_order(team.gather(take))


def take_rows(team: Team, table: BlockArray, rows: np.ndarray) -> np.ndarray:
    """Return some of the user's rows of a table, in the order given."""
    return values_at(team, rows, lambda block, nodes: table[block][nodes])


def _in_order(pieces: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    positions, values = map(np.concatenate, zip(*pieces, strict=True))
    return values[np.argsort(positions)]
