"""The sources of evidence for one label a row. Each gives every row a distribution."""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team, Values
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.auto.features import LinearFeatures
from emsl_dist.solvers.auto.linear import Linear, fit_discriminant, fit_logistic
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, log_evidence, normalise, softmax
from emsl_dist.solvers.lgc import balance_classes, one_hot
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.partitions import winners
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.folds import Folds, LeftOut
from emsl_dist.solvers.stacking.groups import GROUP, average_over_groups
from emsl_dist.solvers.stacking.trust import Blend, fit_trust
from emsl_dist.solvers.start import find_potentials, sample_reached

FLOW, NEAR = "flow", "near labels"
LINEAR, LINEAR_SPREAD = "linear", "linear spread"
TAUGHT, TAUGHT_SPREAD = "self-taught", "self-taught spread"
# The trust before any label is held out. Few labels are best used by the flow.
_FLOW_TRUST, _OTHER_TRUST = 0.55, 0.1
_TRUST_STIFFNESS, _OFFSET_STIFFNESS = 4.0, 10.0
# For each spread on the wide graph: α, and the hops after which under a fifth of its mass is left.
_SPREADS = {NEAR: (0.85, 10), LINEAR_SPREAD: (0.7, 6), TAUGHT_SPREAD: (0.6, 4)}
_FITTED_LABELS = 30_000
_SHRINKAGE = 0.05
_FOLD_TOL = 1e-2


class ClassPanel:
    """`flow` is EMS-1L's result from all the labels."""

    _shortlist: BlockArray | None = None

    def __init__(self, team: Team, labels: Folds, flow: BlockArray) -> None:
        self.team, self.labels, self.n_classes = team, labels, labels.seeds.n_classes
        self.flow = flow
        self.names = [FLOW, NEAR]
        self.models: dict[str, Linear] = {}
        self.wide = WideGraph(team)
        self.features = LinearFeatures(team) if team.store.has("features") else None
        if features := self.features:
            self.names += [LINEAR, LINEAR_SPREAD, TAUGHT, TAUGHT_SPREAD]
            self.wide.reweigh(features.rows)
            self._moments = team.sum(lambda block: second_moments(features.rows[block]))
        if labels.seeds.groups is not None:
            self.names.append(GROUP)
        reached = reached_from(team, labels.rows)
        self._sizes = team.sum(lambda b: flow[b][reached[b]].sum(0, dtype=np.float64))

    def consult(self, left_out: LeftOut) -> Iterator[BlockArray]:
        seeds = self.labels.seeds_without(left_out)
        yield (flow := self._from_start(seeds) if left_out else self.flow)
        yield self._from_near_labels(seeds)
        best = flow
        if self.features:
            rows = self.features.rows
            yield (chances := self._from_labels(rows, seeds, self.labels.taught(left_out)))
            yield (best := self._spread(LINEAR_SPREAD, seeds, chances, power=2))
            yield (chances := self._from_guesses(rows, seeds, flow, best))
            yield self._spread(TAUGHT_SPREAD, seeds, chances, power=1)
        if (groups := self.labels.seeds.groups) is not None:
            yield average_over_groups(self.team, groups, best)

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        return log_evidence(table)

    def judged(self, left_out: LeftOut) -> np.ndarray:
        return ~self.labels.taught(left_out)

    def weigh(self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Blend:
        own = np.arange(len(values)), values
        weights = weights * can_weigh(values, weights > 0)

        def loss(odds: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(odds, axis=1)
            errors = np.exp(logs)
            errors[own] -= 1
            return -weights @ logs[own], errors * weights[:, None]

        trust = np.array([_FLOW_TRUST if name == FLOW else _OTHER_TRUST for name in self.names])
        offset = np.zeros(self.n_classes)
        stiffness = Blend(np.full_like(trust, _TRUST_STIFFNESS), offset + _OFFSET_STIFFNESS)
        return fit_trust(evidence, loss, Blend(trust, offset), stiffness)

    def probabilities(self, odds: np.ndarray) -> np.ndarray:
        return softmax(odds)

    def own_view(self, blend: Blend) -> dict[str, np.ndarray]:
        """The linear models of all the labels, and how much a row's own features count by them."""
        if not self.features:
            return {}
        trust = dict(zip(self.names, blend.trust, strict=True))
        own = [
            trust[LINEAR] + 0.3 * trust[LINEAR_SPREAD],
            trust[TAUGHT] + 0.3 * trust[TAUGHT_SPREAD],
        ]
        models = Linear(*map(np.stack, zip(self.models[LINEAR], self.models[TAUGHT], strict=True)))
        return (
            self.features.space._asdict() | models._asdict() | {"trust": np.array(own, np.float32)}
        )

    def by_class(self, held_out: HeldOut, doubt: BlockArray, left_out: LeftOut = ()) -> HeldOut:
        """The held-out view with a column for each class, which here it has already."""
        return held_out

    @cached_property
    def _fitted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions, weights and features of the labels that logistic regression sees."""
        assert self.features
        positions, weights = _capped_by_class(self.labels, _FITTED_LABELS)
        return positions, weights, self.features.at(self.labels.rows[positions])

    def _from_start(self, seeds: Seeds) -> BlockArray:
        """Within a fold the flow's start stands in for it, at a fraction of the cost."""
        reached = reached_from(self.team, seeds.rows)
        potentials = find_potentials(self.team, seeds, reached, _FOLD_TOL).x
        return self._calibrated(seeds, potentials, reached)

    def _calibrated(self, seeds: Seeds, potentials: BlockArray, reached: BlockArray) -> BlockArray:
        sample = sample_reached(self.team, potentials, reached)
        scale, offset = agreed(self.team, partial(_meet_sizes, sample, self._sizes))
        return self.team.map(lambda block: softmax(potentials[block] * scale + offset))

    def _from_near_labels(self, seeds: Seeds) -> BlockArray:
        """The labels that a short walk on the wide graph meets, with every class's mass made 1."""
        near = self.team.map(partial(one_hot, seeds))
        self.wide.spread(near, *_SPREADS[NEAR])
        balance_classes(self.team, near, seeds.n_own_classes, self._shortlist)
        self.team.each(lambda block: normalise(near[block]))
        return near

    def _from_labels(self, rows: BlockArray, seeds: Seeds, taught: np.ndarray) -> BlockArray:
        """Logistic regression."""
        positions, weights, features = self._fitted
        kept = taught[positions]
        data = features[kept], self.labels.seeds.own_classes[positions[kept]], weights[kept]
        self.models[LINEAR] = agreed(self.team, partial(fit_logistic, *data, seeds.n_own_classes))
        return self._softmax(self._logits(self.models[LINEAR], rows), 1)

    def _from_guesses(
        self, rows: BlockArray, seeds: Seeds, flow: BlockArray, linear: BlockArray
    ) -> BlockArray:
        """A linear discriminant taught by all the rows, with the classes guessed so far."""
        floor = np.float32(0.01 / self.n_classes)

        def guesses(block: Block) -> np.ndarray:
            both = (flow[block] + floor) * (linear[block] + floor)
            return self._classes_at(block, winners(both, seeds, block))

        return self._discriminate(TAUGHT, rows, guesses, self._moments, _SHRINKAGE)

    def _discriminate(
        self, name: str, rows: BlockArray, classes: Values, moments: np.ndarray, shrinkage: float
    ) -> BlockArray:
        """The chances by a discriminant of the rows that have `classes`, and these `moments`."""
        team, n_classes = self.team, self.labels.seeds.n_own_classes

        def class_sums(block: Block) -> np.ndarray:
            nodes = np.flatnonzero((codes := classes(block)) >= 0)
            entries = np.ones(len(nodes), np.float32), (codes[nodes], nodes)
            members = sp.coo_array(entries, (n_classes, block.n_rows))
            return np.column_stack([members @ rows[block], members.sum(axis=1)]).astype(float)

        def lead(block: Block) -> float:
            best, total = logits[block].max(axis=1), logits[block].sum(dtype=float)
            return best.sum(dtype=float) - total / self.n_classes

        sums = team.sum(class_sums)
        model = agreed(
            team, lambda: fit_discriminant(moments, sums[:, :-1], sums[:, -1], shrinkage)
        )
        logits = self._logits(model, rows)
        sharpness = np.float32(_sharpness(team.sum(lead) / team.n_rows, self.n_classes))
        self.models[name] = Linear(*(part * sharpness for part in model))
        return self._softmax(logits, sharpness)

    def _softmax(self, logits: BlockArray, sharpness: float | np.float32) -> BlockArray:
        self.team.each(lambda block: np.copyto(logits[block], softmax(logits[block] * sharpness)))
        return logits

    def _classes_at(self, block: Block, columns: np.ndarray) -> np.ndarray:
        return columns

    def _logits(self, model: Linear, rows: BlockArray) -> BlockArray:
        return self.team.map(lambda block: model.logits(rows[block]))

    def _spread(self, name: str, seeds: Seeds, chances: BlockArray, power: int) -> BlockArray:
        """A source, sharpened and with the labels put in, smoothed on the wide graph."""

        def begin(block: Block) -> np.ndarray:
            table, (nodes, classes) = normalise(chances[block] ** power), seeds.within(block)
            table[nodes] = 0
            table[nodes, classes] = 1
            return table

        smoothed = self.team.map(begin)
        self.wide.spread(smoothed, *_SPREADS[name])
        self.team.each(lambda block: normalise(smoothed[block]))
        return smoothed


def can_weigh(classes: np.ndarray, judged: np.ndarray) -> bool:
    """Held-out labels of one class would reward whichever source gives that class to every row."""
    return len(np.unique(classes[judged])) > 1


def second_moments(rows: np.ndarray) -> np.ndarray:
    return (rows.T @ rows).astype(np.float64)


def _sharpness(lead: float, n_classes: int) -> float:
    """The factor that gives odds of 90 to 1 to a row whose best score has the mean `lead`."""
    return float(np.log(90 * (n_classes - 1)) * (1 - 1 / n_classes) / max(lead, 1e-12))


def _meet_sizes(potentials: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A scale and an offset for each column, whose softmax gives the classes these sizes."""
    mean, spread = potentials.mean(axis=0), np.maximum(potentials.std(axis=0), 1e-20)
    scores = (potentials - mean) / spread
    sharpness = _sharpness(scores.max(axis=1).mean() - scores.mean(), len(sizes))
    factors = factors_for(softmax(scores * np.float32(sharpness)), sizes)
    return sharpness / spread, np.log(factors) - sharpness * mean / spread


def _capped_by_class(labels: Folds, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` labels, taking all of the rare classes', and weights that restore the rest."""
    counts = labels.seeds.unfolded().counts
    ascending = np.sort(counts)
    cap = max(((most - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)).max(), 20)
    chance = np.minimum(cap / counts, 1)[labels.seeds.own_classes]
    kept = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    return kept, labels.weights[kept] / chance[kept]
