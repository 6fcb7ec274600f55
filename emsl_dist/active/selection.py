"""Choose samples that are informative together."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from emsl_dist.active.cover import cover
from emsl_dist.active.model import Known, Model
from emsl_dist.active.propagator import Impulses
from emsl_dist.active.strategies import LOOKING_AHEAD, Belief, at_candidates, doubt, worth
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.components import components, reached_from
from emsl_dist.solvers.consensus import take_rows

_RESCORED_AT_ONCE = 32
_DOUBTFUL_SHARE = 1 / 3
_SPARE_CENTRES = 20  # beyond the rows asked for, so that MEGU has a choice
_CANDIDATES_PER_COMPONENT = 100


class Query(NamedTuple):
    n: int
    pool: np.ndarray  # the candidates, in random order
    n_scored: int  # how many of them the strategy scores; k-means chooses among all
    n_covering: int  # how many of the n cover the data
    pending: np.ndarray  # rows whose labels are on their way
    skipped: np.ndarray
    seed: int


def select(team: Team, model: Model, known: Known, strategy: str, request: Query) -> np.ndarray:
    """Return the rows to label, best first.

    First comes one in each component with no label, largest first, then those that cover the data,
    and then the strategy's best. Each pick is given its likeliest label for the time being, which
    lowers its neighbours' worth.
    """
    n, served = request.n, np.append(known.sources.rows, request.pending)
    picks: list[int] = []
    belief = Belief(team, model, known)

    def pick(rows: Iterable[int]) -> None:
        for row in rows:
            picks.append(int(row))
            if len(picks) < n:
                belief.assume_label(row)
            if n > 1:
                team.report("Choosing", len(picks), n)

    def unpicked(rows: np.ndarray) -> np.ndarray:
        return rows[~np.isin(rows, picks)]

    def centres(sample: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        fixed = np.unique(np.append(served, np.array(picks, int)))
        return cover(team, sample, weights.astype(np.float32), fixed, count, request.seed)

    for row in request.pending:
        belief.assume_label(row)
    unreached = _unreached_components(team, served, request.skipped, n)
    pool = _within_reach(team, request.pool, np.concatenate([served, *unreached]), n)
    if not len(served) and len(unreached) < request.n_covering:
        unreached = unreached[1:]  # the cover places the largest one's rows better
    pick(rows[worth(belief, "megu", Impulses.at(rows)).argmax()] for rows in unreached)
    if len(picks) < request.n_covering:
        sample = unpicked(pool)
        pick(centres(sample, np.ones(len(sample)), request.n_covering - len(picks)))
    n_left = n - len(picks)
    if n_left and strategy == "auto":
        sample = unpicked(pool)
        count = min(n_left + _SPARE_CENTRES, len(sample))
        # The centres lie apart, so one's label hardly changes what another's is worth.
        spread = centres(*_most_doubtful(belief, sample, count), count)
        gains = worth(belief, "megu", Impulses.at(spread))
        picks += spread[np.argsort(-gains, kind="stable")[:n_left]].tolist()
    elif n_left:
        pick(_best(belief, strategy, unpicked(pool[: request.n_scored]), n_left))
    return np.array(picks)


def _within_reach(team: Team, pool: np.ndarray, rows: np.ndarray, fewest: int) -> np.ndarray:
    """Return the pool's members that have a path to one of `rows`, unless they are too few."""
    is_reached = take_rows(team, reached_from(team, rows), pool)
    return pool[is_reached] if is_reached.sum() >= fewest else pool


def _most_doubtful(belief: Belief, rows: np.ndarray, fewest: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose two best classes are closest, and their doubt as weights."""
    weights = doubt(belief, rows)
    kept = np.argsort(-weights, kind="stable")[: max(int(_DOUBTFUL_SHARE * len(rows)), fewest)]
    return rows[kept], weights[kept] + 1e-9


def _best(belief: Belief, strategy: str, pool: np.ndarray, n: int) -> Iterator[int]:
    """Yield the n best of the pool. The caller updates the belief after each one."""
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
        best = current.argmax()
        is_taken[best] = True
        is_fresh[:] = False
        yield pool[best]


def _mass(belief: Belief, rows: np.ndarray) -> np.ndarray:
    """Return the mean evidence at each row, which grows as labels are assumed nearby."""
    team, evidence = belief.team, belief.evidence
    mass = at_candidates(
        team, Impulses.at(rows), lambda b, nodes: evidence[b][nodes].mean(axis=(1, 2))
    )
    return np.maximum(mass, 0) + 1 / team.n_rows


def _unreached_components(
    team: Team, known: np.ndarray, skipped: np.ndarray, most: int
) -> list[np.ndarray]:
    """Return some candidates in each of the largest components that no label reaches.

    A list of edges often has hundreds of tiny components. There, one must have as many rows as a
    label stands for on average.
    """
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
    if "edges" in (team.store.manifest["settings"] or {}):
        largest = largest[sizes[largest] >= team.n_rows / (len(known) + most + 1)]

    def members(name: int) -> np.ndarray:
        def some(block: Block) -> np.ndarray:
            return _scattered(block.rows[nodes[block][component[block][nodes[block]] == name]])

        return _scattered(np.concatenate(team.gather(some)))

    return [members(name) for name in names[largest]]


def _scattered(rows: np.ndarray) -> np.ndarray:
    """Return a pseudo-random few of the rows, the same however they lie in blocks."""
    shuffled = rows.astype(np.uint32) * np.uint32(2654435761)
    return rows[np.argsort(shuffled)[:_CANDIDATES_PER_COMPONENT]]
