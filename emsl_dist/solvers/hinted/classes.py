"""A fit with names or hints, for one label a row."""

from dataclasses import replace

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, values_at
from emsl_dist.solvers.copies import copies_of_labels
from emsl_dist.solvers.distributions import factors_for, log_evidence, normalise, softmax
from emsl_dist.solvers.estimate import estimate_accuracy
from emsl_dist.solvers.hinted import screening
from emsl_dist.solvers.hinted.blending import LABELS, VOTES, Blender, HeldOutOpinion
from emsl_dist.solvers.hinted.opinions import Advisers, Opinion, Scores, tiles
from emsl_dist.solvers.hinted.screening import Witness
from emsl_dist.solvers.hinted.verdicts import Verdicts, unlabelled_sample
from emsl_dist.solvers.hints import NAMES, Guesses, Hints
from emsl_dist.solvers.linear import Linear, Space
from emsl_dist.solvers.outcome import HeldOut, Outcome, Report, publish
from emsl_dist.solvers.seeds import N_BUCKETS, UNLABELLED, Seeds
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.views import copies_may_differ

_FEWEST_TO_REJECT = 10  # labels, if a rejection would leave some class with no way to be found


class HintedClasses:
    """Blends class names and hints into the fit of the labels.

    `base` is that fit, with a column for each of the classes `known`, which are those with labels.
    It is None if fewer than two classes have any.
    """

    def __init__(
        self, advisers: Advisers, seeds: Seeds, known: np.ndarray, base: Outcome | None
    ) -> None:
        assert seeds.hints
        self.advisers, team, in_buckets = advisers, advisers.team, advisers.in_buckets
        self.team, self.seeds, self.known, self.base = team, seeds, known, base
        self.hints, self.in_buckets, self.n_classes = seeds.hints, in_buckets, seeds.n_classes
        self.is_known = np.isin(np.arange(self.n_classes), known)
        self.verdicts = Verdicts(team, seeds)
        self.opinions: list[Opinion] = []
        self.voters: Hints | None = None  # the hints that are in use
        self.blender: Blender | None = None
        self._sample = unlabelled_sample(team, seeds)
        self._room = np.ones(self.n_classes, np.float32)  # the share that each class keeps
        self._factors: np.ndarray | None = None  # by which the classes get the user's sizes
        self._fit = Scores(base.scores, base.classes, len(known)) if base else None
        self._witness: Witness | None = None
        if self._fit:
            self._witness = self._witness_of(self._sample, self._fit.take(team, self._sample))

    def classify(self, class_prior: tuple[float, ...] | None) -> Outcome:
        """Return the outcome for all the classes. It is `base` if no name or hint is of use."""
        team, base = self.team, self.base
        self._consult()
        report = replace(base.report) if base else Report("auto")
        if base and not self.opinions and self.is_known.all():
            self.verdicts.tell(base.report, {})
            return base
        trust = {opinion.name: 1.0 for opinion in self.opinions}
        if base and self.opinions:
            trust = self._blend(report)
        if report.held_out:
            report.held_out = self._with_all_classes(report.held_out)
        if class_prior and len(self._sample):
            sample = np.concatenate(team.gather(self._sampled_chances))
            self._factors = agreed(team, lambda: factors_for(sample, np.array(class_prior)))
        report.shortlisted, report.class_prior = self.in_buckets, None
        report.model = self._model_for_new_samples(report.model, trust.get(LABELS, 1))
        reached = team.map(self._reached)
        outcome = (self._publish_shortlists if self.in_buckets else self._publish)(reached, report)
        outcome.doubt = team.map(lambda block: self._doubt(report.held_out, block))
        if report.held_out and self.opinions:
            # Held-out labels cannot show mistakes on a class that has none.
            is_whole = self.is_known.all() or not self._finds_other_classes(outcome)
            estimate = estimate_accuracy(team, self.seeds, report.held_out, outcome)
            report.accuracy = estimate if is_whole else None
        self.verdicts.tell(report, trust)
        return outcome

    def _consult(self) -> None:
        """Collect the opinions of the names and of the hints that pass their screening."""
        team, hints, witness, verdicts = self.team, self.hints, self._witness, self.verdicts
        may_reject = self.is_known.all() or len(self.seeds.rows) >= _FEWEST_TO_REJECT
        if hints.class_vectors is not None:
            opinion = self.advisers.once(Advisers.names, hints.class_vectors)
            on_sample, on_labels = (
                _as_votes(opinion.scores, team, rows) for rows in (self._sample, self.seeds.rows)
            )
            verdicts.judge_names(on_labels)
            is_rejected = (
                witness and screening.is_unrelated(on_sample, 1, witness, self.is_known)[0]
            )
            if is_rejected and may_reject:
                verdicts.set_aside[NAMES] = screening.UNRELATED
            else:
                self.opinions.append(opinion)
        if witness and may_reject and hints.names:
            self._screen(witness)
        voters = hints.only(verdicts.is_kept())
        if len(voters.guesses.rows):
            opinion, follows_graph = self.advisers.once(Advisers.hints, voters)
            if follows_graph or self.base or not self.opinions:
                self.opinions.append(opinion)
                self.voters = voters

    def _screen(self, witness: Witness) -> None:
        """Set aside the hints that are unrelated to the labels, repeat them or have seen them."""
        assert self.base and self.base.report.held_out
        hints, held, n_hints = self.hints, self.base.report.held_out, len(self.hints.names)
        judged = self._witness_of(held.rows[held.judged], held.probabilities[held.judged])
        truth = screening.marks_of(self.known[held.values[held.judged]], self.n_classes)
        votes, linear = hints.at(witness.rows).best(), self._linear_guesses()

        def verdicts() -> dict[str, np.ndarray]:
            repeats = np.zeros(n_hints, bool)
            if linear is not None:
                repeats = screening.repeats_linear_model(votes, n_hints, witness, linear)
            is_useless = screening.is_unrelated(votes, n_hints, witness, self.is_known)
            is_useless &= ~screening.is_supported(hints.at(judged.rows).best(), n_hints, truth)
            return {
                screening.UNRELATED: is_useless,
                screening.REDUNDANT: repeats,
                screening.LEAKED: screening.has_seen_labels(hints, judged, witness, truth),
            }

        for reason, mask in agreed(self.team, verdicts).items():
            self.verdicts.reject(mask, reason)

    def _witness_of(self, rows: np.ndarray, chances: np.ndarray) -> Witness:
        guesses = screening.marks_of(self.known[chances.argmax(axis=1)], self.n_classes)
        return Witness(rows, guesses, chances.max(axis=1))

    def _linear_guesses(self) -> np.ndarray | None:
        """Return the class that the logistic regression of the labels gives each sampled row."""
        assert self.base
        model = self.base.report.model
        if "coefficients" not in model:
            return None
        space, linear = Space.from_arrays(model), Linear(*(model[n][0] for n in Linear._fields))

        def guess(block: Block, nodes: np.ndarray) -> np.ndarray:
            return linear.logits(space.transform(block.features()[nodes])).argmax(axis=1)

        return self.known[values_at(self.team, self._sample, guess)]

    def _blend(self, report: Report) -> dict[str, float]:
        """Fit the blender and return its trusts. The report gets its out-of-fold probabilities."""
        team, held = self.team, report.held_out
        assert held
        sample = Seeds(held.rows, held.values, len(self.known), self.seeds.groups)
        labels = Folds(sample, team.store.read_copies())
        tables = [opinion.scores.take(team, held.rows) for opinion in self.opinions]
        opinions = [
            HeldOutOpinion(chances, opinion.prior_trust, self._disagreement(opinion))
            for chances, opinion in zip(tables, self.opinions, strict=True)
        ]
        self.blender, chances = agreed(
            team,
            lambda: Blender.fit(labels, held, self.known, opinions, self.voters, self.n_classes),
        )
        report.held_out = held._replace(probabilities=chances)
        if not self.is_known.all() and len(self._sample):
            others = [opinion.scores.take(team, self._sample) for opinion in self.opinions]
            self._room = _room(self._pooled(tables), self._pooled(others), self.is_known)
        names = [LABELS, *(opinion.name for opinion in self.opinions), VOTES]
        return dict(zip(names, self.blender.blend.trust.tolist(), strict=False))

    def _disagreement(self, opinion: Opinion) -> float:
        """Return the share of sampled rows on which the opinion differs from the labels' fit."""
        assert self._witness
        votes = _as_votes(opinion.scores, self.team, self._sample)
        votes = votes.take(self.is_known[votes.classes])
        n_differing = np.sum(~self._witness.guesses[votes.rows, votes.classes])
        return float(n_differing / max(len(votes.rows), 1))

    def _pooled(self, tables: list[np.ndarray]) -> np.ndarray:
        """Return the opinions pooled without labels. Hints count more the more rows they cover."""
        if len(tables) == 1:
            return tables[0]
        (names, hints), (is_named, is_voted) = tables, (o.knows for o in self.opinions)
        coverage = self.verdicts.coverage[self.verdicts.is_kept()].sum().clip(max=1)
        # A class that only one of the two knows keeps the share that this one gives it.
        names = np.where(is_named, names * (hints @ is_named)[:, None], hints)
        hints = np.where(is_voted, hints * (names @ is_voted)[:, None], names)
        return softmax((1 - 0.85 * coverage) * log_evidence(names) + coverage * log_evidence(hints))

    def _chances(self, block: Block, nodes: np.ndarray | slice) -> np.ndarray:
        """Return some nodes' probabilities of all the classes."""
        tables = [opinion.scores.at(block, nodes) for opinion in self.opinions]
        if self._fit is None:
            return normalise(self._pooled(tables).copy(), self._factors)
        chances = self._fit.at(block, nodes)
        if self.blender:
            votes = self.voters.at(block.rows[nodes]) if self.voters else None
            chances = self.blender.probabilities(chances, tables, votes)
        if not self.is_known.all():
            table = np.zeros((len(chances), self.n_classes), np.float32)
            if tables:
                table[:] = self._pooled(tables) * self._room * ~self.is_known
            table[:, self.known] = chances * np.maximum(1 - table.sum(axis=1, keepdims=True), 0)
            chances = table
        return normalise(chances, self._factors)

    def _sampled_chances(self, block: Block) -> np.ndarray:
        return self._chances(block, block.locate(self._sample)[1])

    def _reached(self, block: Block) -> np.ndarray:
        """Return a mask of the nodes of which labels or opinions say anything."""
        reached = self.base.reached[block].copy() if self.base else np.zeros(block.n_rows, bool)
        for opinion in self.opinions:
            table = opinion.scores.table[block]
            reached |= np.ptp(table if self.in_buckets else table[:, opinion.knows], axis=1) > 1e-6
        reached[block.locate(self.seeds.rows)[1]] = True
        return reached

    def _publish(self, reached: BlockArray, report: Report) -> Outcome:
        def evidence(block: Block) -> np.ndarray:
            return np.concatenate([self._chances(block, t) for t in tiles(block, self.n_classes)])

        return publish(self.team, self.seeds, evidence, reached, report)

    def _publish_shortlists(self, reached: BlockArray, report: Report) -> Outcome:
        team, scores, classes = self.team, BlockArray(), BlockArray()

        def finish(block: Block) -> np.ndarray:
            given = np.full(block.n_rows, UNLABELLED)
            nodes, values = self.seeds.within(block)
            if self.base and not copies_may_differ(report.trust):
                is_copy = copies_of_labels(block, self.seeds)[0]
                given[is_copy] = self.known[self.base.label[block][is_copy]]
            given[nodes] = values
            parts = [
                _best_few(self._chances(block, tile), given[tile])
                for tile in tiles(block, self.n_classes)
            ]
            chances, listed = map(np.concatenate, zip(*parts, strict=True))
            scores[block] = chances * reached[block][:, None]
            classes[block] = np.where(scores[block] > 0, listed, UNLABELLED).astype(np.int32)
            return classes[block][:, 0]

        label = team.map(finish)
        report.n_unreached = int(team.sum(lambda block: np.sum(~reached[block])))
        return Outcome(report, label, scores, reached, classes=classes)

    def _with_all_classes(self, held: HeldOut) -> HeldOut:
        chances = np.zeros((len(held.rows), self.n_classes), np.float32)
        chances[:, self.known] = held.probabilities
        return held._replace(values=self.known[held.values].astype(np.int32), probabilities=chances)

    def _doubt(self, held: HeldOut | None, block: Block) -> np.ndarray:
        if not (self.base and self.base.doubt and held):
            return np.full(block.n_rows, np.nan, np.float32)
        doubt, (which, nodes) = self.base.doubt[block].copy(), block.locate(held.rows)
        doubt[nodes] = 1 - held.probabilities[which, held.values[which]]
        return doubt

    def _finds_other_classes(self, outcome: Outcome) -> bool:
        """Return whether over 1 % of the rows get a class that has no label."""
        is_other = np.append(~self.is_known, False)
        n_rows = self.team.sum(lambda block: is_other[outcome.label[block]].sum())
        return bool(n_rows > self.team.n_rows / 100)

    def _model_for_new_samples(
        self, model: dict[str, np.ndarray], trust: float
    ) -> dict[str, np.ndarray]:
        """Return the labels' linear models at this trust, or none if some class has no label."""
        if "coefficients" not in model or not self.is_known.all():
            return {}
        return model | {"trust": model["trust"] * np.float32(trust)}


def _as_votes(scores: Scores, team: Team, rows: np.ndarray) -> Guesses:
    """Return the best class of each of these rows, as the votes of one hint."""

    def best(block: Block, nodes: np.ndarray) -> np.ndarray:
        columns = scores.table[block][nodes].argmax(axis=1)
        return columns if scores.classes is None else scores.classes[block][nodes, columns]

    classes = values_at(team, rows, best)
    return Guesses.of(np.arange(len(rows)), 0, classes).take(classes >= 0)


def _room(labelled: np.ndarray, others: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return how much of its probability each class with no label keeps.

    If an opinion's rows for it are really of labelled classes, they hold as many labels as rows do
    elsewhere. Up to a third of that counts as the opinion's usual mistakes.
    """
    n_labels, n_others = (
        np.bincount(t.argmax(1), minlength=len(is_known)) for t in (labelled, others)
    )
    sizes = n_others / len(others)
    rate = max(n_labels[is_known].sum() / max(sizes[is_known].sum(), 0.01), len(labelled))
    return np.clip(1.5 * (1 - n_labels / (rate * sizes + 0.5)), 0, 1).astype(np.float32)


def _best_few(chances: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best probabilities and their classes, in order. A `given` class gets 1."""
    rows = np.flatnonzero(given >= 0)
    chances[rows] = 0
    chances[rows, given[rows]] = 1
    classes = np.argpartition(-chances, N_BUCKETS - 1, axis=1)[:, :N_BUCKETS]
    order = np.argsort(-np.take_along_axis(chances, classes, axis=1), axis=1, kind="stable")
    classes = np.take_along_axis(classes, order, axis=1)
    return normalise(np.take_along_axis(chances, classes, axis=1)), classes
