"""Weigh the fit of the labels against opinions and votes, by the labels that it held out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emsl_dist.solvers.distributions import softmax
from emsl_dist.solvers.hinted.readings import Confusion, VoteModel
from emsl_dist.solvers.hints import Guesses, Hints
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.stacking.classes import ClassLikelihood
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds
from emsl_dist.solvers.stacking.trust import Blend

LABELS, VOTES = "labels", "hints"
FITTED_VALUES = 2**19  # labels × classes
_LEAST_CHANCE = np.float32(1e-6)
_VOTES_TRUST = 0.2  # once labels can be held out to check their regression
_MARGIN, _TRUST_PER_LEAD, _MOST_TRUST = 0.1, 4.0, 1.6
_LABELS_TRUST = 0.6  # beside opinions with a prior trust of 1


class HeldOutOpinion(NamedTuple):
    """An opinion's probabilities of the held-out rows, and how far it differs from the fit."""

    chances: np.ndarray
    prior_trust: float
    disagreement: float  # with that fit, on rows with no label

    def trust(self, accuracy: float) -> float:
        """Return its trust before any label is held out, as with one label a class.

        Disagreement that the opinion's own mistakes cannot explain shows mistakes of the fit.
        """
        deviation = np.sqrt(accuracy * (1 - accuracy) / len(self.chances))
        lead = self.disagreement - (1 - accuracy) - deviation - _MARGIN
        return accuracy * min(self.prior_trust + _TRUST_PER_LEAD * max(lead, 0), _MOST_TRUST)


class Blender(NamedTuple):
    """The second level of the stack. Its columns are the classes that have labels."""

    confusions: list[Confusion]
    votes: VoteModel | None
    blend: Blend

    @classmethod
    def fit(
        cls,
        labels: Folds,
        held_out: HeldOut,
        known: np.ndarray,
        opinions: Sequence[HeldOutOpinion],
        hints: Hints | None,
        n_classes: int,
    ) -> tuple["Blender", np.ndarray]:
        """Return the blender, and its out-of-fold probabilities of the rows of `held_out`."""
        values, weights = held_out.values, held_out.weights
        is_fitted = np.zeros(len(values), bool)
        is_fitted[labels.sample(max(FITTED_VALUES // len(known), 2000))] = True
        columns = np.full(n_classes, -1)
        columns[known] = np.arange(len(known))

        def calibrated_on(taught: np.ndarray) -> Blender:
            confusions = [Confusion.fit(o.chances[taught], values[taught], known) for o in opinions]
            model, taught = None, taught & is_fitted
            if hints:
                votes, n_hints = hints.at(held_out.rows[taught]), len(hints.names)
                model = VoteModel.fit(votes, n_hints, values[taught], weights[taught], columns)
            return cls(confusions, model, Blend(np.empty(0), np.empty(0)))

        def evidence_at(fitted: Blender, chosen: np.ndarray) -> np.ndarray:
            votes = hints.at(held_out.rows[chosen]) if hints else None
            tables = [opinion.chances[chosen] for opinion in opinions]
            return np.stack(fitted.evidence(held_out.probabilities[chosen], tables, votes), axis=2)

        whole = calibrated_on(np.ones(len(values), bool))
        evidence = evidence_at(whole, np.ones(len(values), bool))
        for fold in range(N_FOLDS):
            chosen = held_out.judged & (labels.folds == fold)
            if chosen.any() and (labels.folds != fold).any():
                evidence[chosen] = evidence_at(calibrated_on(labels.folds != fold), chosen)
        pairs = zip(opinions, whole.confusions, strict=True)
        prior = [own.trust(confusion.accuracy) / len(opinions) for own, confusion in pairs]
        prior = [1 - (1 - _LABELS_TRUST) * sum(prior), *prior]
        prior += [_VOTES_TRUST * held_out.judged.mean()] * bool(hints)
        counted = (weights * held_out.judged)[is_fitted]
        blend = ClassLikelihood(labels).weigh(
            evidence[is_fitted], values[is_fitted], counted, np.array(prior)
        )
        return whole._replace(blend=blend), softmax(evidence @ blend.trust + blend.offset)

    def evidence(
        self, fit: np.ndarray, opinions: Sequence[np.ndarray], votes: Guesses | None
    ) -> list[np.ndarray]:
        """Return (rows, known classes) logits by the labels' fit, the opinions and the votes."""
        tables = [np.log(fit + _LEAST_CHANCE)]
        tables += [c.logits(chances) for c, chances in zip(self.confusions, opinions, strict=True)]
        if self.votes and votes:
            tables.append(self.votes.logits(votes, len(fit)))
        return tables

    def probabilities(
        self, fit: np.ndarray, opinions: Sequence[np.ndarray], votes: Guesses | None
    ) -> np.ndarray:
        """Return the blended (rows, known classes) probabilities, from the same arguments."""
        odds = np.tile(self.blend.offset.astype(np.float32), (len(fit), 1))
        for trust, table in zip(self.blend.trust, self.evidence(fit, opinions, votes), strict=True):
            odds += np.float32(trust) * table
        return softmax(odds)
