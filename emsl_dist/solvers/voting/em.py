"""Dawid and Skene's EM (1979), with a prior for each row whose weight is learned too.

    P(class k | row) ∝ share_k · exp(Σ trust · evidence_k) · Π P(vote | k, annotator)

Each annotator has a confusion matrix, shrunk towards that of all annotators. Each vote is judged
by the posterior without that vote. Memory is proportional to votes × candidate classes.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from emsl_dist.solvers.voting.accuracy import Accuracy, estimate_accuracies
from emsl_dist.solvers.voting.evidence import Evidence

_MOST_ROUNDS, _SETTLED = 30, 5e-4
_FIRST_ACCURACY = 0.85
_WEIGHED_ROWS = 10_000
_TRUST_STIFFNESS = 4.0
# If the prior's trust were fitted at once, it would soften until it explained the errors away.
_ROUNDS_AT_FIRST_TRUST = 5
# Pseudo-counts, which shrink each estimate towards the coarser one before it.
_CROWD_VOTES_A_CLASS, _OWN_WRONG_VOTES, _OWN_VOTES = 1.0, 10.0, 100.0


class Ballots(NamedTuple):
    """The votes on one question.

    Where `counts` is False, a vote only helps to judge its annotator.
    """

    units: np.ndarray  # each vote's row of the evidence
    annotators: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    is_final: np.ndarray


class Solved(NamedTuple):
    posterior: np.ndarray  # (rows, candidates); the last column may hold all the other classes
    accuracy: Accuracy
    pooled: Accuracy  # of all the votes that count, as if one person had given them


def solve(evidence: Evidence, ballots: Ballots, shares: np.ndarray, n_annotators: int) -> Solved:
    """Return each row's posterior and each annotator's accuracy, given the classes' `shares`."""
    prior = _Prior(evidence, shares, np.unique(ballots.units[ballots.counts]))
    errors = _Errors(evidence.classes, ballots, len(shares))
    units, is_own = ballots.units, errors.is_own
    is_counted = ballots.counts & ~ballots.is_final
    by_row = sp.csr_array(
        (is_counted.astype(float), (units, np.arange(len(units)))), (len(prior.base), len(units))
    )
    ruled_out = np.zeros(prior.base.shape)
    ruled_out[units[ballots.is_final]] = -50.0 * ~is_own[ballots.is_final]

    in_crowd = np.bincount(ballots.annotators, ballots.counts, n_annotators) > 0
    mean, posterior = np.full(n_annotators, _FIRST_ACCURACY), None
    for done in range(_MOST_ROUNDS):
        by_vote, if_wrong = errors.log_likelihoods(mean, posterior)
        of_votes = by_row @ by_vote + ruled_out
        if done >= _ROUNDS_AT_FIRST_TRUST:
            prior.fit(of_votes)
        logs = prior.base + prior.logs @ prior.trust + of_votes
        posterior = softmax(logs, axis=1)
        without = softmax(logs[units] - by_vote * is_counted[:, None], axis=1)
        right, wrong = (without * is_own).sum(axis=1), (without * if_wrong * ~is_own).sum(axis=1)
        ratios = np.log(right + 1e-30) - np.log(wrong + 1e-30)
        accuracy = estimate_accuracies(ballots.annotators, ratios, in_crowd)
        moves = np.abs(accuracy.mean - mean)[ballots.annotators[ballots.counts]]
        change, mean = moves.sum() / max(len(moves), 1), accuracy.mean
        if change < _SETTLED and done > _ROUNDS_AT_FIRST_TRUST:
            break
    assert posterior is not None
    ratios = ratios[is_counted]
    pooled = estimate_accuracies(np.zeros(len(ratios), int), ratios, np.ones(1, bool))
    return Solved(posterior, accuracy, pooled)


class _Prior:
    """Each row's log-prior over its candidates: `base` + `logs` @ `trust`."""

    def __init__(self, evidence: Evidence, shares: np.ndarray, voted: np.ndarray) -> None:
        classes, self.logs = evidence
        is_listed = classes >= 0
        own = np.where(is_listed, shares[classes], 0)
        own[:, -1] += np.maximum(1 - own.sum(axis=1), 0)
        # Evidence is relative to a class's share, so that where it is flat no trust changes that.
        sizes = np.where(is_listed, 1, np.maximum(len(shares) - is_listed.sum(axis=1), 1)[:, None])
        self.base = np.log(own + 1e-30)
        relative = np.log(np.maximum(own / sizes, 0) + 0.01 / len(shares))
        self.logs = self.logs - relative[:, :, None].astype(np.float32)
        is_blank = ~evidence.logs.any(axis=(1, 2))
        self.base[is_blank], self.logs[is_blank] = np.log(sizes[is_blank]), 0
        self.start = self.trust = np.full(self.logs.shape[2], 1 / self.logs.shape[2])
        self.sample = np.random.default_rng(0).permutation(voted)[:_WEIGHED_ROWS]

    def fit(self, of_votes: np.ndarray) -> None:
        """Move the weights of the prior's sources towards those that make the votes likeliest."""
        logs = self.logs[self.sample].astype(float)
        base, of_votes = self.base[self.sample], of_votes[self.sample]

        def objective(trust: np.ndarray) -> tuple[float, np.ndarray]:
            prior = log_softmax(base + logs @ trust, axis=1)
            total = logsumexp(prior + of_votes, axis=1, keepdims=True)
            errors = np.exp(prior) - np.exp(prior + of_votes - total)
            pull = _TRUST_STIFFNESS * (trust - self.start)
            value = pull @ (trust - self.start) / 2 - total.sum()
            return value, np.tensordot(errors, logs, 2) + pull

        bounds, options = [(0, None)] * len(self.trust), {"maxiter": 10}
        self.trust = minimize(objective, self.trust, jac=True, bounds=bounds, options=options).x


class _Errors:
    """The annotators' confusion matrices, stored only for the pairs of classes that occur."""

    def __init__(self, classes: np.ndarray, ballots: Ballots, n_classes: int) -> None:
        self.ballots, self.n_classes = ballots, n_classes
        truths = classes[ballots.units].astype(np.int64)
        self.is_own = truths == ballots.values[:, None]
        self.is_rest = truths < 0
        truths = truths + 1
        own = truths + (n_classes + 1) * ballots.annotators[:, None].astype(np.int64)
        said = ballots.values[:, None]
        self.keys = [
            np.unique(key, return_inverse=True)[1].reshape(key.shape).astype(np.int32)
            for key in (truths, truths * n_classes + said, own, own * n_classes + said)
        ]

    def log_likelihoods(
        self, accuracy: np.ndarray, posterior: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each vote and candidate, log P(vote | class), and P(vote | class, wrong)."""
        ballots = self.ballots
        wrong = 1 - accuracy[ballots.annotators][:, None]
        if_wrong = np.full(self.is_own.shape, 1 / max(self.n_classes - 1, 1))
        if posterior is not None:
            crowd, crowd_pair, own, own_pair = self.keys
            mass = posterior[ballots.units] * ~self.is_rest
            errors = mass * ~self.is_own
            shared = errors * ballots.counts[:, None]
            n_pairs, n_shared = _others(shared, crowd_pair), _others(shared, crowd)
            if_wrong = _shrunk(n_pairs, n_shared, if_wrong, _CROWD_VOTES_A_CLASS * self.n_classes)
            n_errors = _others(errors, own)
            if_wrong = _shrunk(_others(errors, own_pair), n_errors, if_wrong, _OWN_WRONG_VOTES)
            wrong = _shrunk(n_errors, _others(mass, own), wrong, _OWN_VOTES)
        return np.log(np.where(self.is_own, 1 - wrong, wrong * if_wrong)), if_wrong


def _others(amounts: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of the other entries with the same key."""
    return np.maximum(np.bincount(keys.ravel(), amounts.ravel())[keys] - amounts, 0)


def _shrunk(hits: np.ndarray, trials: np.ndarray, share: np.ndarray, n_pseudo: float) -> np.ndarray:
    """Return hits / trials, with `n_pseudo` further trials of which a `share` are hits."""
    return (hits + n_pseudo * share) / (trials + n_pseudo)
