"""Turn annotators' votes into the labels of a fit, and put their probabilities in its results."""

import logging
from dataclasses import dataclass, replace

import numpy as np
from distributed import Client

from emsl_dist.errors import counted
from emsl_dist.io.labels import Labels
from emsl_dist.io.tables import some
from emsl_dist.io.votes import Votes
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.executors import Program
from emsl_dist.runtime.session import Session, bind
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import N_BUCKETS, Seeds
from emsl_dist.solvers.voting.program import Tally, tally_votes
from emsl_dist.steps.solve import Fit, needs_shortlists
from emsl_dist.store.graph_store import GraphStore

_TEACHING = 0.5  # a consensus that is less likely than this is no label to learn from
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Consensus:
    """The labels to fit, with the tally of the votes if there were any.

    `codes` maps the tally's classes to those of `seeds`.
    """

    seeds: Seeds
    tally: Tally | None = None
    codes: np.ndarray | None = None

    @property
    def given(self) -> np.ndarray:
        """The rows whose labels are taken as right. All others are predictions, for an audit."""
        if self.tally is None:
            return self.seeds.rows
        return self.tally.rows[self.tally.is_given]

    def publish(self, result: Fit) -> None:
        """Give the voted rows of an open fit their consensus probabilities, in place of 1."""
        if self.tally is None:
            return
        self.correct_estimate(result.report)
        session, program = result.session, bind(_put_in, self)
        session.run(program)
        session.restore = bind(_in_turn, session.restore, program)

    def correct_estimate(self, report: Report) -> None:
        """Count a held-out prediction as right by the consensus's probability of its class."""
        tally, held = self.tally, report.held_out
        if tally is None or tally.classes is None or report.accuracy is None or held is None:
            return
        assert self.codes is not None
        at, guesses = np.searchsorted(tally.rows, held.rows), held.probabilities.argmax(axis=1)
        is_guess = (self.codes[tally.classes[at]] == guesses[:, None]) & (tally.classes[at] >= 0)
        change = (tally.chances[at] * is_guess).sum(axis=1) - (guesses == held.values)
        report.accuracy = float(np.clip(report.accuracy + change[held.judged].mean(), 0, 1))


def tally_of(
    store: GraphStore, votes: Votes, groups: np.ndarray | None, client: Client | None
) -> Tally:
    """Return the consensus on each voted row, and the annotators' accuracies."""
    seeds = Seeds(*votes.plurality(), len(votes.classes))
    in_buckets = needs_shortlists(store.n_rows, seeds)
    with Session(store, N_BUCKETS if in_buckets else seeds.n_classes, client) as session:
        return session.run(tally_votes, votes, groups, in_buckets)


def settle(store: GraphStore, labels: Labels, seeds: Seeds, client: Client | None) -> Consensus:
    """Return the consensus of the labels' votes. If there are no votes, it only holds `seeds`."""
    votes = labels.votes
    if votes is None:
        return Consensus(seeds)
    tally = tally_of(store, votes, seeds.groups, client)
    _announce(votes, tally)
    code_of = {name: code for code, name in enumerate(labels.classes.tolist())}
    codes = np.array([code_of[name] for name in votes.classes], np.int32)
    if votes.multilabel:
        values: np.ndarray = np.full((len(tally.rows), seeds.n_classes), -1, np.int8)
        values[:, codes] = tally.values
        teaches = tally.has_label
    else:
        values = votes.with_every_class(tally.values)
        teaches = tally.has_label & (tally.probability >= _TEACHING)
        classes, first = np.unique(values, return_index=True)
        teaches[first[~np.isin(classes, values[teaches])]] = True
        tally, values = replace(tally, is_heard=tally.is_heard | teaches), codes[values]
    return Consensus(replace(seeds, rows=tally.rows[teaches], values=values[teaches]), tally, codes)


def _announce(votes: Votes, tally: Tally) -> None:
    logger.info(
        "Weighed %s by %s on %s.",
        counted(len(votes.rows), "vote"),
        counted(len(votes.names), "annotator"),
        counted(len(tally.rows), "sample"),
    )
    ignored = [votes.names[at] for at in np.flatnonzero(tally.is_ignored)]
    if ignored:
        logger.info("Left out the votes of %s: see `emsl review`.", some(ignored))


def _in_turn(team: Team, *programs: Program) -> None:
    for program in programs:
        program(team)


def _put_in(team: Team, consensus: Consensus) -> None:
    """Overwrite the voted rows' results with the consensus."""
    tally, codes, results = consensus.tally, consensus.codes, team.results
    assert tally is not None and codes is not None

    def findings(block: Block) -> None:
        which, nodes = block.locate(tally.rows)
        at, finding = np.nonzero(tally.is_heard[which])
        for name, table in ("scores", tally.chances), ("label", tally.values):
            results[name][block][nodes[at], codes[finding]] = table[which[at], finding]

    def classes(block: Block) -> None:
        assert tally.classes is not None
        which, nodes = block.locate(tally.rows)
        which, nodes = which[tally.is_heard[which]], nodes[tally.is_heard[which]]
        is_listed, scores = tally.classes[which] >= 0, results["scores"][block]
        listed = np.where(is_listed, codes[tally.classes[which]], -1)
        chances = tally.chances[which] * is_listed
        results["label"][block][nodes] = codes[tally.values[which]]
        if "classes" in results:  # shortlists, best first
            order = np.argsort(-chances, axis=1, kind="stable")
            for array, table, blank in (
                (scores, chances, 0),
                (results["classes"][block], listed, -1),
            ):
                array[nodes] = blank
                array[nodes, : table.shape[1]] = np.take_along_axis(table, order, axis=1)
            return
        n_others = np.maximum(scores.shape[1] - is_listed.sum(axis=1), 1)
        scores[nodes] = ((tally.chances[which] * ~is_listed).sum(axis=1) / n_others)[:, None]
        at, column = np.nonzero(is_listed)
        scores[nodes[at], listed[at, column]] = chances[at, column]

    team.each(findings if tally.classes is None else classes)
