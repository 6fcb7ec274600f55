"""The sources of evidence for one label a row. Each gives every row a distribution."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.special import log_softmax

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.auto.features import LinearFeatures
from emsl_dist.solvers.auto.linear import Linear, fit_discriminant, fit_logistic
from emsl_dist.solvers.components import reached_from
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, log_evidence, normalise, softmax
from emsl_dist.solvers.lgc import one_hot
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
_FOLD_TOL = 1e-2


class ClassPanel:
    """`flow` is EMS-1L's result from all the labels."""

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
            self._products = team.sum(lambda block: _products(features.rows[block]))
            self._fitted, self._fitted_weights = _capped_by_class(labels, _FITTED_LABELS)
            self._fitted_rows = self.features.at(labels.rows[self._fitted])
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
            yield (chances := self._from_logistic(rows, self.labels.taught(left_out)))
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

    def _from_start(self, seeds: Seeds) -> BlockArray:
        """Within a fold the flow's start stands in for it, at a fraction of the cost."""
        team, reached = self.team, reached_from(self.team, seeds.rows)
        potentials = find_potentials(team, seeds, reached, _FOLD_TOL).x
        sample = sample_reached(team, potentials, reached)
        scale, offset = agreed(team, partial(_meet_sizes, sample, self._sizes))
        return team.map(lambda block: softmax(potentials[block] * scale + offset))

    def _from_near_labels(self, seeds: Seeds) -> BlockArray:
        """The labels that a short walk on the wide graph meets, with every class's mass made 1."""
        near = self.team.map(lambda block: one_hot(block, seeds))
        self.wide.spread(near, *_SPREADS[NEAR])
        mass = self.team.sum(lambda block: np.einsum("ij->j", near[block], dtype=np.float64))
        self.team.each(lambda block: normalise(near[block], (1 / mass).astype(np.float32)))
        return near

    def _from_logistic(self, rows: BlockArray, taught: np.ndarray) -> BlockArray:
        kept = taught[self._fitted]
        data = self._fitted_rows[kept], self.labels.values[self._fitted[kept]]
        model = self.models[LINEAR] = agreed(
            self.team, partial(fit_logistic, *data, self._fitted_weights[kept], self.n_classes)
        )
        return self.team.map(lambda block: softmax(model.logits(rows[block])))

    def _from_guesses(
        self, rows: BlockArray, seeds: Seeds, flow: BlockArray, linear: BlockArray
    ) -> BlockArray:
        """A linear discriminant taught by all the rows, with the classes guessed so far."""
        team, floor = self.team, np.float32(0.01 / self.n_classes)

        def class_sums(block: Block) -> np.ndarray:
            guesses = winners((flow[block] + floor) * (linear[block] + floor), seeds, block)
            ones, nodes = np.ones(block.n_rows, np.float32), np.arange(block.n_rows + 1)
            members = sp.csc_array((ones, guesses, nodes), (self.n_classes, block.n_rows))
            return np.column_stack([members @ rows[block], members @ ones]).astype(float)

        def lead(block: Block) -> float:
            best, total = logits[block].max(axis=1), logits[block].sum(dtype=float)
            return best.sum(dtype=float) - total / self.n_classes

        sums = team.sum(class_sums)
        model = agreed(team, partial(fit_discriminant, self._products, sums[:, :-1], sums[:, -1]))
        logits = team.map(lambda block: model.logits(rows[block]))
        sharpness = np.float32(_sharpness(team.sum(lead) / team.n_rows, self.n_classes))
        self.models[TAUGHT] = Linear(*(part * sharpness for part in model))
        team.each(lambda block: np.copyto(logits[block], softmax(logits[block] * sharpness)))
        return logits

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


def _products(rows: np.ndarray) -> np.ndarray:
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
    counts = labels.seeds.counts
    ascending = np.sort(counts)
    cap = max(((most - np.cumsum(ascending) + ascending) / np.arange(len(counts), 0, -1)).max(), 20)
    chance = np.minimum(cap / counts, 1)[labels.values]
    kept = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
    return kept, labels.weights[kept] / chance[kept]
