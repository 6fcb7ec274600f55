"""Choose samples that are informative together."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from emsl_dist.active.cover import cover
from emsl_dist.active.model import Model
from emsl_dist.active.propagator import Impulses
from emsl_dist.active.strategies import LOOKING_AHEAD, Belief, at, closeness, worth
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import components, reached_from

_RESCORED_AT_ONCE = 32
_BORDER_POWER = 3
_CANDIDATES_PER_COMPONENT = 100


class Query(NamedTuple):
    n: int
    pool: np.ndarray  # the candidates, in random order
    n_scored: int  # how many of them the strategy scores; the cover chooses among all
    n_covering: int  # how many of the n cover the data
    n_bordering: int  # and how many the borders between classes
    labelled: np.ndarray  # the rows that labels enter at
    pending: np.ndarray  # rows whose labels are on their way
    skipped: np.ndarray
    seed: int


def select(team: Team, model: Model, strategy: str, request: Query) -> np.ndarray:
    """Rows to label: one in each component with no label, largest first, then those that cover the
    data, then the best of the pool, then those that cover the borders between classes.

    Each pick is given its likeliest label for the time being, which lowers its neighbours' worth.
    """
    n, known = request.n, np.append(request.labelled, request.pending)
    picks: list[int] = []
    belief = Belief(team, model)

    def pick(row: int) -> None:
        picks.append(int(row))
        if len(picks) < n:
            belief.assume_label(row)
        if n > 1:
            team.report("Choosing", len(picks), n)

    def unpicked(rows: np.ndarray) -> np.ndarray:
        return rows[~np.isin(rows, picks)]

    def pick_cover(count: int, power: int) -> None:
        if count > 0:
            sample = unpicked(request.pool)
            weights = closeness(team, model, Impulses.at(sample)) if power else np.ones(len(sample))
            weights = (weights**power + 1e-9).astype(np.float32)
            fixed = np.unique(np.append(known, np.array(picks, int)))
            for row in cover(team, sample, weights, fixed, count, request.seed):
                pick(row)

    for row in request.pending:
        belief.assume_label(row)
    unreached = _unreached_components(team, known, request.skipped, n)
    if not len(known) and len(unreached) < request.n_covering:
        unreached = unreached[1:]  # the cover places the largest one's rows better
    for members in unreached:
        pick(members[worth(belief, "megu", Impulses.at(members)).argmax()])
    pick_cover(request.n_covering - len(picks), power=0)
    pool = unpicked(request.pool[: request.n_scored])
    for row in _best(belief, strategy, pool, n - request.n_bordering - len(picks)):
        pick(row)
    pick_cover(n - len(picks), _BORDER_POWER)
    return np.array(picks)


def _best(belief: Belief, strategy: str, pool: np.ndarray, n: int) -> Iterator[int]:
    """The n best of the pool, each judged by the belief as it is when its turn comes."""
    if n <= 0:
        return
    scores = worth(belief, strategy, Impulses.at(pool))
    mass = _mass(belief, pool) if n > 1 and strategy not in LOOKING_AHEAD else None
    is_fresh, is_taken = np.ones(len(pool), bool), np.zeros(len(pool), bool)
    while is_taken.sum() < n:
        current = np.where(is_taken, -np.inf, scores)
        if mass is not None:
            current *= mass / _mass(belief, pool)
        elif not is_fresh[current.argmax()]:
            # Worth seldom rises with more labels, so only the leaders are scored again.
            stale = np.flatnonzero(~is_fresh & ~is_taken)
            stale = stale[np.argsort(-scores[stale], kind="stable")[:_RESCORED_AT_ONCE]]
            scores[stale] = worth(belief, strategy, Impulses.at(pool[stale]))
            is_fresh[stale] = True
            continue
        is_taken[best := current.argmax()] = True
        is_fresh[:] = False
        yield pool[best]


def _mass(belief: Belief, rows: np.ndarray) -> np.ndarray:
    team, evidence = belief.team, belief.evidence
    mass = at(team, Impulses.at(rows), lambda b, nodes: evidence[b][nodes].mean(axis=(1, 2)))
    return np.maximum(mass, 0) + 1 / team.n_rows


def _unreached_components(
    team: Team, known: np.ndarray, skipped: np.ndarray, most: int
) -> list[np.ndarray]:
    """Some rows to ask about in each of the largest components that no label reaches."""
    component, reached = components(team), reached_from(team, known)

    def open_nodes(block: Block) -> np.ndarray:
        is_open = ~reached[block]
        is_open[block.locate(skipped)[1]] = False
        if is_open.any() and block.store.has("copies"):
            is_open[block.locate(block.store.read("copies", block.index)[:, 0])[1]] = False
        return np.flatnonzero(is_open)

    nodes = team.map(open_nodes)
    found, counts = np.hstack(
        team.gather(lambda b: np.stack(np.unique(component[b][nodes[b]], return_counts=True)))
    )
    names, positions = np.unique(found, return_inverse=True)
    sizes = np.bincount(positions, counts)
    largest = np.argsort(-sizes, kind="stable")[:most]

    def members(name: int) -> np.ndarray:
        def some(block: Block) -> np.ndarray:
            return _scattered(block.rows[nodes[block][component[block][nodes[block]] == name]])

        return _scattered(np.concatenate(team.gather(some)))

    return [members(name) for name in names[largest]]


def _scattered(rows: np.ndarray) -> np.ndarray:
    """The first rows in an order that follows from the rows alone, and not from their blocks."""
    shuffled = rows.astype(np.uint32) * np.uint32(2654435761)
    return rows[np.argsort(shuffled)[:_CANDIDATES_PER_COMPONENT]]
