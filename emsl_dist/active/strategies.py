"""How much a candidate's label is worth. Higher is better."""

from collections.abc import Callable

import numpy as np
from scipy.special import entr

from emsl_dist.active.model import Model, balance, distributions, weigh_evidence
from emsl_dist.active.propagator import Impulses
from emsl_dist.kernels.lookahead import Belief, entropy_gains, risk_gains
from emsl_dist.kernels.simd import lanes_of, padded_width
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team

STRATEGIES = ("megu", "risk", "entropy", "bvsb", "random")
LOOKING_AHEAD = ("megu", "risk")
_FIRST_BATCH = 64
_ENTRIES_PER_BATCH = 2**22


def score(team: Team, model: Model, strategy: str, candidates: Impulses) -> np.ndarray:
    form_belief(team, model)
    return worth(team, model, strategy, candidates)


def form_belief(team: Team, model: Model) -> None:
    """Leave "evidence", and its normalised form for the kernels."""

    def normalise(block: Block) -> None:
        for name in Belief._fields:
            block.field(name, block["evidence"][0].size)
        _normalise(block, slice(None))

    weigh_evidence(team, model)
    team.each(normalise)


def assume_label(team: Team, model: Model, row: int) -> None:
    """Believe that the row has its likeliest label. Only the nodes that this reaches change."""
    source = Impulses.at(np.array([row]))
    answers = label_odds(team, source)[0].argmax(axis=1)
    columns = model.near.columns(team, source)

    def add(block: Block) -> None:
        own, received, scale = columns[block.index]
        nodes, slots = np.unique(np.append(own.nodes, received.nodes), return_inverse=True)
        rise = np.bincount(slots, np.append(own.values, received.values)) * scale[nodes]
        block["evidence"][nodes[:, None], np.arange(len(answers)), answers] += rise[:, None]
        _normalise(block, nodes)

    team.each(add)


def _normalise(block: Block, nodes: np.ndarray | slice) -> None:
    evidence = np.maximum(block["evidence"][nodes], np.float32(1e-25))
    _, n_questions, n_answers = evidence.shape
    n_lanes = n_questions * n_answers
    inverse = np.repeat(1 / np.einsum("ijk->ij", evidence), n_answers, axis=1)
    block["inverse_mass"][nodes, :n_lanes] = inverse
    block["shares"][nodes, :n_lanes] = evidence.reshape(-1, n_lanes) * inverse


def worth(team: Team, model: Model, strategy: str, candidates: Impulses) -> np.ndarray:
    """Needs `form_belief`."""
    if strategy in LOOKING_AHEAD:
        return _expected_gain(team, model, candidates, use_risk=strategy == "risk")
    factor = balance(team, model)
    odds = distributions(
        at(team, candidates, lambda b, nodes: distributions(b["far"][nodes] * factor))
    )
    if strategy == "entropy":
        return entr(odds).sum(axis=(1, 2)) / np.log(2)
    second, best = np.moveaxis(np.sort(odds, axis=2)[:, :, -2:], 2, 0)
    return (1 - (best - second)).sum(axis=1)


def at(
    team: Team, candidates: Impulses, values: Callable[[Block, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Each candidate's value: its row's, or the weighted mean of its neighbours'."""

    def read(block: Block) -> tuple[np.ndarray, np.ndarray]:
        columns, nodes, weights = candidates.within(block)
        return columns, (values(block, nodes).T * weights).T

    columns, parts = (np.concatenate(pieces) for pieces in zip(*team.gather(read), strict=True))
    result = np.zeros((candidates.n_columns, *parts.shape[1:]))
    np.add.at(result, columns, parts)
    return result


def closeness(team: Team, model: Model, candidates: Impulses) -> np.ndarray:
    """The predictor's second best score over its best: 1 on the border of two classes."""
    factor = balance(team, model)

    def ratio(block: Block, nodes: np.ndarray) -> np.ndarray:
        second, best = np.sort(distributions(block["far"][nodes] * factor)[:, 0])[:, -2:].T
        return second / best

    return at(team, candidates, ratio)


def label_odds(team: Team, candidates: Impulses) -> np.ndarray:
    """F_kj of equation (6): the chance of each answer at each candidate."""
    return distributions(at(team, candidates, lambda b, nodes: distributions(b["evidence"][nodes])))


def _expected_gain(team: Team, model: Model, candidates: Impulses, use_risk: bool) -> np.ndarray:
    """H(F) − Σ_j F_kj H(F + T e_k e_jᵀ), by equations (5) and (6), or the same for the risk."""
    n_questions, n_answers = team.blocks[0]["evidence"].shape[1:]
    n_lanes = n_questions * n_answers
    odds = np.zeros((candidates.n_columns, padded_width(n_lanes)), np.float32)
    odds[:, :n_lanes] = label_odds(team, candidates).reshape(-1, n_lanes)

    def evaluate(block: Block) -> np.ndarray:
        here, belief = columns[block.index], Belief(block["shares"], block["inverse_mass"])
        chances = odds[done : done + batch.n_columns]
        if use_risk:
            gain = risk_gains(here, belief, chances, n_questions, n_answers)
        else:
            gain = entropy_gains(lanes_of(odds), here, belief, chances, n_answers)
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
