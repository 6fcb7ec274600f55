"""Compute the consensus on the workers: screen the annotators, fit the prior, and run EM."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from emsl_dist.io.votes import UNNAMED, Votes
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.voting import em
from emsl_dist.solvers.voting.accuracy import Accuracy
from emsl_dist.solvers.voting.evidence import (
    N_CANDIDATES,
    Evidence,
    class_evidence,
    finding_evidence,
)
from emsl_dist.solvers.voting.screening import find_misleading, find_twins

_FLAWLESS, _RELIABLE = 0.98, 0.95  # what a careful annotator's interval reaches, and stays above
_LEAST_KAPPA = 0.15
_BUSY = 0.2  # a share of the votes
_FEWEST_JUDGES, _OVERRATED = 50, 0.01
_LEAST_DOUBT = 1e-4  # of a consensus, since the model of the annotators is not exact


@dataclass(frozen=True)
class Tally:
    """The consensus on each voted row, and what it says of each annotator.

    `chances` holds the probability of each candidate in `classes`, where class -1 stands for all
    the others. In a multi-label job it holds each finding's probability, and `classes` is None.
    """

    rows: np.ndarray
    values: np.ndarray  # as in Seeds
    classes: np.ndarray | None
    chances: np.ndarray
    is_kept: np.ndarray  # like `values`: a label that is taken as given
    is_heard: np.ndarray  # like `values`: False where no vote counts, so that the fit decides
    accuracy: Accuracy
    is_ignored: np.ndarray  # of each annotator
    copy_of: np.ndarray  # of each annotator, or -1

    @property
    def has_label(self) -> np.ndarray:
        return np.asarray(self.is_heard.reshape(len(self.rows), -1).any(axis=1))

    @property
    def is_given(self) -> np.ndarray:
        """Whether each row's votes are all taken as given."""
        is_open = self.is_heard & ~self.is_kept
        return self.has_label & ~is_open.reshape(len(self.rows), -1).any(axis=1)

    @property
    def probability(self) -> np.ndarray:
        """The probability of each row's label or, with findings, of the least certain one."""
        if self.classes is not None:
            return (self.chances * (self.classes == self.values[:, None])).sum(axis=1)
        return np.where(self.is_heard, np.maximum(self.chances, 1 - self.chances), 1).min(axis=1)


class _Question(NamedTuple):
    """The choice among the classes, or whether one finding is present."""

    evidence: Evidence
    ballots: em.Ballots
    shares: np.ndarray


def tally_votes(team: Team, votes: Votes, groups: np.ndarray | None, in_buckets: bool) -> Tally:
    """Return the consensus of the votes, which is the same on every member of the team."""
    with threadpool_limits(1, "blas"):
        twins, is_repeat = find_twins(votes)
        is_ignored = np.zeros(len(votes.names), bool)
        if not _is_one_person(votes):
            is_ignored[find_misleading(team, votes.subset(~is_repeat))] = True
        is_ignored |= (twins >= 0) & is_ignored[twins]
        count = _Count(team, votes, groups, in_buckets, is_ignored)
        tally = count.from_plurality()
        is_copy = agreed(team, lambda: count.errs_alike(is_repeat))
        if is_copy.any():
            count.copy_of = np.where(is_copy, twins, -1)
            count.is_repeat = is_repeat & is_copy[votes.annotators]
            tally = count.from_plurality()
        if votes.multilabel:
            return tally
        for find in () if _is_one_person(votes) else (_guessing_blindly, _vouching_for_itself):
            found = find(count, tally) & ~count.is_ignored
            if found.any():
                count.is_ignored = count.is_ignored | found | ((twins >= 0) & found[twins])
                tally = count.from_plurality()
        # The consensus teaches a better prior than the plurality did.
        count.consult(tally.values, count.heard())
        return agreed(team, count.tally)


class _Count:
    """The state of a tally: which votes count, and the latest out-of-fold evidence."""

    def __init__(
        self,
        team: Team,
        votes: Votes,
        groups: np.ndarray | None,
        in_buckets: bool,
        is_ignored: np.ndarray,
    ) -> None:
        self.team, self.votes, self.groups, self.in_buckets = team, votes, groups, in_buckets
        self.rows, self.units = np.unique(votes.rows, return_inverse=True)
        self.is_ignored, self.copy_of = is_ignored, np.full(len(votes.names), -1)
        self.is_repeat = np.zeros(len(votes.rows), bool)

    @property
    def counts(self) -> np.ndarray:
        """A mask of the votes that count towards the consensus."""
        votes = self.votes
        is_trusted = votes.is_open & ~self.is_ignored[votes.annotators] & ~self.is_repeat
        return votes.is_final | is_trusted

    def heard(self) -> np.ndarray:
        """Return a mask of the voted rows on which some vote counts."""
        return np.bincount(self.units, self.counts) > 0

    def from_plurality(self) -> Tally:
        """Return the tally whose prior is fitted to the plurality of the votes that count."""
        values, heard = self.votes.plurality()[1], self.heard()
        if self.votes.multilabel:
            values[:] = UNLABELLED
        values[heard] = self.votes.subset(self.counts).plurality()[1]
        self.consult(values, heard)
        return agreed(self.team, self.tally)

    def consult(self, values: np.ndarray, teaches: np.ndarray) -> None:
        """Fit these labels, and keep the out-of-fold evidence."""
        n_classes = len(self.votes.classes)
        if self.votes.multilabel:
            self.seeds = Seeds(self.rows, values, n_classes, self.groups)
            self.odds = finding_evidence(self.team, self.seeds)
            return
        self.shares = np.bincount(values[teaches], minlength=n_classes) + 0.5
        seeds = Seeds(self.rows, self.votes.with_every_class(values), n_classes, self.groups)
        self.evidence = class_evidence(self.team, seeds, teaches, self._voted(), self.in_buckets)

    def errs_alike(self, is_repeat: np.ndarray) -> np.ndarray:
        """Return a mask of the annotators who repeat another's votes, errors included.

        Two flawless annotators never differ either, so the graph decides whether there are errors.
        """
        is_copy = np.zeros(len(self.votes.names), bool)
        for evidence, ballots, shares in self._questions(is_repeat) if is_repeat.any() else ():
            alone = Evidence(*(part[ballots.units] for part in evidence))
            everyone = np.ones(len(ballots.units), bool)
            ballots = ballots._replace(
                units=np.arange(len(everyone)), counts=everyone, is_final=~everyone
            )
            if len(everyone):
                high = em.solve(alone, ballots, shares, len(is_copy)).accuracy.high
                is_copy[ballots.annotators] |= high[ballots.annotators] < _FLAWLESS
        return is_copy

    def tally(self) -> Tally:
        """Run EM on the latest evidence, and return its consensus."""
        n_annotators = len(self.votes.names)
        parts, accuracies, weights = [], [], []
        for question in self._questions(~self.is_repeat | self.votes.is_final):
            solved = em.solve(*question, n_annotators)
            parts.append(self._decide(question, solved))
            accuracies.append(solved.accuracy)
            weights.append(np.bincount(question.ballots.annotators, minlength=n_annotators))
        accuracy = _averaged(np.array(accuracies), np.array(weights))
        stands_in = np.where(self.copy_of >= 0, self.copy_of, np.arange(n_annotators))
        people = Accuracy(*accuracy[:, stands_in]), self.is_ignored, self.copy_of
        if not self.votes.multilabel:
            values, chances, is_kept, is_heard = parts[0]
            return Tally(
                self.rows, values, self.evidence.classes, chances, is_kept, is_heard, *people
            )
        values, chances, is_kept, is_heard = (
            np.stack(each, axis=1) for each in zip(*parts, strict=True)
        )
        values = np.where(is_heard, values, UNLABELLED).astype(np.int8)
        return Tally(self.rows, values, None, chances[:, :, 1], is_kept, is_heard, *people)

    def _questions(self, chosen: np.ndarray) -> Iterator[_Question]:
        """Yield the one question of the classes, or one for each finding, with `chosen` votes."""
        votes, counts = self.votes, self.counts

        def ballots(values: np.ndarray) -> em.Ballots:
            parts = self.units, votes.annotators, values.astype(np.int64), counts, votes.is_final
            return em.Ballots(*(part[chosen & (values >= 0)] for part in parts))

        if not votes.multilabel:
            yield _Question(self.evidence, ballots(votes.values), self.shares / self.shares.sum())
            return
        classes = np.broadcast_to(np.arange(2), (len(self.rows), 2))
        for finding, prevalence in enumerate(np.clip(self.seeds.prevalence, 1e-4, 1 - 1e-4)):
            shares = np.array([1 - prevalence, prevalence])
            logs = np.log(shares + 0.005) + self.odds[:, finding, None] * classes
            yield _Question(
                Evidence(classes, logs[:, :, None]), ballots(votes.values[:, finding]), shares
            )

    def _decide(self, question: _Question, solved: em.Solved) -> tuple[np.ndarray, ...]:
        """Return each row's value, its chances, whether it is kept, and whether any vote counts."""
        classes, n_rows = question.evidence.classes, len(self.rows)
        units, annotators, said, counts, is_final = question.ballots
        is_careful = (solved.accuracy.high >= _FLAWLESS) & (solved.accuracy.low >= _RELIABLE)
        is_careful |= solved.pooled.high[0] >= _FLAWLESS or _is_one_person(self.votes)
        given = np.zeros(n_rows, np.int64)
        given[units[counts]] = said[counts]
        is_disputed = np.bincount(units, counts & (said != given[units]), n_rows) > 0
        is_vouched = np.bincount(units, counts & (is_careful[annotators] | is_final), n_rows) > 0
        is_kept = is_vouched & ~is_disputed
        chances = solved.posterior * (1 - _LEAST_DOUBT) + _LEAST_DOUBT / classes.shape[1]
        chances[is_kept] = classes[is_kept] == given[is_kept, None]
        values = classes[np.arange(n_rows), (chances * (classes >= 0)).argmax(axis=1)]
        is_heard = np.bincount(units, counts, n_rows) > 0
        return values.astype(np.int32), chances.astype(np.float32), is_kept, is_heard

    def _voted(self) -> np.ndarray:
        """Return each row's voted classes, most votes first, padded with -1."""
        n_classes = len(self.votes.classes)
        pairs, which = np.unique(self.units * n_classes + self.votes.values, return_inverse=True)
        order = np.lexsort((-np.bincount(which, self.counts), pairs // n_classes))
        units, values = np.divmod(pairs[order], n_classes)
        places = np.arange(len(units)) - np.searchsorted(units, units)
        voted = np.full((len(self.rows), min(places.max() + 1, N_CANDIDATES)), -1)
        fits = places < N_CANDIDATES
        voted[units[fits], places[fits]] = values[fits]
        return voted


def _is_one_person(votes: Votes) -> bool:
    return len(set(votes.names) - {UNNAMED}) < 2


def _guessing_blindly(count: _Count, tally: Tally) -> np.ndarray:
    """Return a mask of the annotators who are right hardly more often than by chance."""
    votes, shares = count.votes, count.shares / count.shares.sum()
    n_votes = np.bincount(votes.annotators, minlength=len(votes.names))
    n_by_chance = np.bincount(votes.annotators, shares[votes.values], len(n_votes))
    chance = n_by_chance / np.maximum(n_votes, 1)
    is_blind = tally.accuracy.high - chance < _LEAST_KAPPA * (1 - chance)
    is_anyone_left = not (is_blind | tally.is_ignored)[votes.annotators].all()
    return is_blind & is_anyone_left


def _vouching_for_itself(count: _Count, tally: Tally) -> np.ndarray:
    """Return a mask that marks the busiest annotator if they appear to be a model.

    A model of the same features looks flawless only to a prior that was trained on its votes. A
    true expert would predict the others' votes at least as well as the graph does.
    """
    votes, counts = count.votes, count.counts
    n_votes = np.bincount(votes.annotators, counts & ~votes.is_final, len(votes.names))
    busiest, found = int(n_votes.argmax()), np.zeros(len(n_votes), bool)
    others = counts & (votes.annotators != busiest)
    is_suspect = (
        n_votes[busiest] >= _BUSY * counts.sum() and tally.accuracy.high[busiest] >= _FLAWLESS
    )
    if not is_suspect or others.sum() < _FEWEST_JUDGES:
        return found
    without = copy(count)
    without.is_ignored = count.is_ignored | (np.arange(len(found)) == busiest)
    judged = without.from_plurality().accuracy

    def guesses(evidence: Evidence) -> np.ndarray:
        best = evidence.logs.sum(axis=2).argmax(axis=1)
        return evidence.classes[np.arange(len(best)), best]

    def n_predicted(by_row: np.ndarray) -> int:
        return int(np.sum(by_row[count.units[others]] == votes.values[others]))

    own, is_own = guesses(count.evidence), votes.annotators == busiest
    own[count.units[is_own]] = votes.values[is_own]
    by_graph = max(n_predicted(guesses(each.evidence)) for each in (count, without))
    is_overrated = judged.high[busiest] + _OVERRATED < tally.accuracy.low[busiest]
    found[busiest] = is_overrated and by_graph > n_predicted(own)
    return found


def _averaged(accuracies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of accuracies over independent questions, with its interval.

    `accuracies` is (questions, 3, annotators), where the 3 are the mean, low and high.
    """
    weights = weights / np.maximum(weights.sum(axis=0), 1)
    mean = (accuracies[:, 0] * weights).sum(axis=0)
    low, high = np.linalg.norm((accuracies[:, 1:] - accuracies[:, :1]) * weights[:, None], axis=0)
    return np.clip([mean, mean - low, mean + high], 0, 1)
