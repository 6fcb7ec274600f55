"""How much a candidate's label is worth. Higher is better."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import entr

from emsl_dist.active.model import Known, Model, Nodes, distributions, predicted, weigh_evidence
from emsl_dist.active.propagator import Impulses
from emsl_dist.runtime.arrays import Field
from emsl_dist.runtime.backend import expected_gains
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

STRATEGIES = ("auto", "megu", "risk", "entropy", "bvsb", "random")
LOOKING_AHEAD = ("auto", "megu", "risk")
_FIRST_BATCH = 64
_ENTRIES_PER_BATCH = 2**22


class Belief:
    """The scores F that MEGU looks ahead from, and the same with each row normalised."""

    def __init__(self, team: Team, model: Model, known: Known) -> None:
        self.team, self.model, self.known = team, model, known
        self.evidence = weigh_evidence(team, model, known)
        n_columns = self.evidence[team.blocks[0]][0].size
        self.shares, self.inverse_mass = Field(n_columns), Field(n_columns)
        team.each(lambda block: self._normalise(block, slice(None)))

    def odds(self, candidates: Impulses) -> np.ndarray:
        """Return F_kj of equation (6): the chance of each answer at each candidate."""

        def shares(block: Block, nodes: np.ndarray) -> np.ndarray:
            return distributions(self.evidence[block][nodes])

        return distributions(at_candidates(self.team, candidates, shares))

    def assume_label(self, row: int) -> None:
        """Update F as if the row had its likeliest label. Only nearby nodes change."""
        source = Impulses.at(np.array([row]))
        answers = self.odds(source)[0].argmax(axis=1)
        columns = self.model.near.columns(self.team, source)

        def add(block: Block) -> None:
            own, received, scale = columns[block.index]
            nodes, slots = np.unique(np.append(own.nodes, received.nodes), return_inverse=True)
            rise = np.bincount(slots, np.append(own.values, received.values)) * scale[nodes]
            self.evidence[block][nodes[:, None], np.arange(len(answers)), answers] += rise[:, None]
            self._normalise(block, nodes)

        self.team.each(add)

    def _normalise(self, block: Block, nodes: Nodes) -> None:
        evidence = np.maximum(self.evidence[block][nodes], np.float32(1e-25))
        inverse = np.repeat(1 / np.einsum("ijk->ij", evidence), evidence.shape[2], axis=1)
        self.inverse_mass[block][nodes] = inverse
        self.shares[block][nodes] = evidence.reshape(inverse.shape) * inverse


def score(
    team: Team, model: Model, known: Known, strategy: str, candidates: Impulses
) -> np.ndarray:
    """Return each candidate's `worth`. This is the program that the driver runs."""
    return worth(Belief(team, model, known), strategy, candidates)


def worth(belief: Belief, strategy: str, candidates: Impulses) -> np.ndarray:
    """Return the strategy's score for each candidate."""
    if strategy in LOOKING_AHEAD:
        return _expected_gain(belief, candidates, use_risk=strategy == "risk")
    team = belief.team
    chances = distributions(at_candidates(team, candidates, partial(predicted, team, belief.known)))
    if strategy == "entropy":
        return entr(chances).sum(axis=(1, 2)) / np.log(2)
    return _closeness(chances)


def doubt(belief: Belief, rows: np.ndarray) -> np.ndarray:
    """Return 1 minus the gap between each row's two best answers, summed over any findings."""
    team, known = belief.team, belief.known
    return at_candidates(
        team, Impulses.at(rows), lambda b, nodes: _closeness(predicted(team, known, b, nodes))
    )


def _closeness(chances: np.ndarray) -> np.ndarray:
    second, best = np.moveaxis(np.sort(chances, axis=2)[:, :, -2:], 2, 0)
    return (1 - (best - second)).sum(axis=1)


def at_candidates(
    team: Team, candidates: Impulses, values: Callable[[Block, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return each candidate's value: its row's, or the weighted mean of its neighbours'."""

    def read(block: Block) -> tuple[np.ndarray, np.ndarray]:
        columns, nodes, weights = candidates.within(block)
        return columns, (values(block, nodes).T * weights).T

    columns, parts = (np.concatenate(pieces) for pieces in zip(*team.gather(read), strict=True))
    result = np.zeros((candidates.n_columns, *parts.shape[1:]))
    np.add.at(result, columns, parts)
    return result


def _expected_gain(belief: Belief, candidates: Impulses, use_risk: bool) -> np.ndarray:
    """Return H(F) − Σ_j F_kj H(F + T e_k e_jᵀ), by equations (5) and (6). H may be the risk."""
    team, model, odds = belief.team, belief.model, belief.odds(candidates)

    def evaluate(block: Block) -> np.ndarray:
        here, chances = columns[block.index], odds[done : done + batch.n_columns]
        gain = expected_gains(block, here, belief.shares, belief.inverse_mass, chances, use_risk)
        return np.append(gain, len(here.own.nodes) + len(here.received.nodes))

    gains, done = np.empty(candidates.n_columns), 0
    size = _FIRST_BATCH if model.near.hops else 16
    while done < len(gains):
        batch = candidates.take(np.arange(done, min(done + size, len(gains))))
        columns = model.near.columns(team, batch)
        totals = team.sum(evaluate)
        gains[done : done + batch.n_columns] = totals[:-1]
        done += batch.n_columns
        # How far a column spreads depends on the graph, so the last batch sizes the next.
        if model.near.hops is not None:
            size = int(np.clip(_ENTRIES_PER_BATCH * batch.n_columns / (totals[-1] + 1), 16, 4096))
        if len(gains) > 4096:
            team.report("Scoring", done, len(gains))
    return gains
