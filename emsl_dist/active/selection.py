"""Choose samples that are informative together."""

import numpy as np

from emsl_dist.active.model import Model, add, weigh_evidence
from emsl_dist.active.propagator import Sources
from emsl_dist.active.strategies import LOOKING_AHEAD, at, label_odds, worth
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import mark_reached

_RESCORED_AT_ONCE = 32
_CANDIDATES_PER_COMPONENT = 100


def select(
    team: Team, model: Model, strategy: str, pool: np.ndarray, n: int, touched: np.ndarray
) -> np.ndarray:
    """Up to n rows: one in each component with no label, largest first, then the best of `pool`.

    Each pick is given its likeliest label for the time being, which lowers its neighbours' worth.
    """
    picks: list[int] = []
    weigh_evidence(team, model)

    def pick(row: int) -> None:
        picks.append(row)
        if len(picks) < n:
            _assume_label(team, model, row)

    for members in _unreached_components(team, touched, n):
        pick(int(members[worth(team, model, "megu", Sources.at(members)).argmax()]))
    pool = pool[~np.isin(pool, picks)]
    if len(picks) < n:
        scores = worth(team, model, strategy, Sources.at(pool))
        mass = _mass(team, pool) if n > 1 else None
        is_fresh, is_taken = np.ones(len(pool), bool), np.zeros(len(pool), bool)
        while len(picks) < n:
            current = np.where(is_taken, -np.inf, scores)
            if strategy not in LOOKING_AHEAD and mass is not None:
                current *= mass / _mass(team, pool)
            elif not is_fresh[current.argmax()]:
                # Worth seldom rises with more labels, so only the leaders are scored again.
                stale = np.flatnonzero(~is_fresh & ~is_taken)
                stale = stale[np.argsort(-scores[stale], kind="stable")[:_RESCORED_AT_ONCE]]
                scores[stale] = worth(team, model, strategy, Sources.at(pool[stale]))
                is_fresh[stale] = True
                continue
            is_taken[best := current.argmax()] = True
            is_fresh[:] = False
            pick(int(pool[best]))
            if n > 1:
                team.report("Choosing", len(picks), n)
    return np.array(picks)


def _assume_label(team: Team, model: Model, row: int) -> None:
    (odds,) = label_odds(team, Sources.at(np.array([row])))
    n_questions, n_answers = odds.shape
    columns = np.arange(n_questions) * n_answers + odds.argmax(axis=1)
    label = Sources(np.full(n_questions, row), columns, np.ones(n_questions), odds.size)
    add(team, model.near, label, "evidence")


def _mass(team: Team, rows: np.ndarray) -> np.ndarray:
    mass = at(
        team, Sources.at(rows), lambda block, nodes: block["evidence"][nodes].mean(axis=(1, 2))
    )
    return np.maximum(mass, 0) + 1 / team.n_rows


def _unreached_components(team: Team, touched: np.ndarray, most: int) -> list[np.ndarray]:
    """Some rows of each of the largest components that no label reaches."""
    mark_reached(team, touched)

    def census(block: Block) -> np.ndarray:
        unreached = block["component"][: block.n_rows][~block["reached"]]
        return np.stack(np.unique(unreached, return_counts=True))

    found, counts = np.hstack(team.gather(census))
    names, positions = np.unique(found, return_inverse=True)
    sizes = np.bincount(positions, counts)
    largest = np.argsort(-sizes, kind="stable")[:most]

    def members(name: int) -> np.ndarray:
        def some(block: Block) -> np.ndarray:
            return _scattered(block.rows[block["component"][: block.n_rows] == name])

        return _scattered(np.concatenate(team.gather(some)))

    return [members(name) for name in names[largest]]


def _scattered(rows: np.ndarray) -> np.ndarray:
    """The first rows in an order that follows from the rows alone, and not from their blocks."""
    shuffled = rows.astype(np.uint32) * np.uint32(2654435761)
    return rows[np.argsort(shuffled)[:_CANDIDATES_PER_COMPONENT]]
