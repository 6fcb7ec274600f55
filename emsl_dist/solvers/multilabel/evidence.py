"""What the graph, the features and a row's group each say about its findings, in log-odds."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import expit, logit

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.conjugate_gradient import LinearSystem, Solved, solve
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.lgc import LGCSettings
from emsl_dist.solvers.multilabel.blend import fit_blend
from emsl_dist.solvers.multilabel.labels import residuals, tally
from emsl_dist.solvers.multilabel.ridge import LinearModel, Moments, choose_prior, tamed
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds, LeftOut
from emsl_dist.solvers.stacking.groups import GROUP, average_over_groups
from emsl_dist.solvers.stacking.trust import Blend

GRAPH, FEATURES = "graph", "features"
_PRIOR_MASS = 0.1  # of the labelled mass that reaches an average row
_ROWS_PER_PRODUCT = 8192
_FEWEST_OF_EACH = 2  # positives and negatives outside a fold, for its evidence to be judged
_FOLD_TOL = 1e-3


class FindingPanel:
    def __init__(self, team: Team, seeds: Seeds, diffusion: LGCSettings | None = None) -> None:
        self.team, self.n_findings = team, seeds.n_classes
        self.labels = Folds(seeds, team.store.read_copies())
        self.prevalence = tally(self.labels).prevalence
        self.n_iter, self.converged = 0, True  # of the latest solves
        self._diffusion = diffusion or LGCSettings(tol=1e-4)
        self._deviation = np.sqrt(self.prevalence * (1 - self.prevalence)).astype(np.float32)
        self._prior_trust = {GRAPH: 1.0}
        if team.store.has("features"):
            self._prior_trust[FEATURES] = 0.5
            self._features = team.map(Block.features)
            n_features = self._features[team.blocks[0]].shape[1]
            self._moments = [Moments(sums, n_features) for sums in team.sum(self._products)]
            self._coverage = tally(self.labels).known / self.labels.weights.sum()
            self._prior = agreed(team, lambda: choose_prior(self._moments, self._coverage))
        if seeds.groups is not None:
            grouped = FEATURES if FEATURES in self._prior_trust else GRAPH
            self._prior_trust[GROUP] = 0.7 * self._prior_trust[grouped]
            self._prior_trust[grouped] *= 0.3
        self.names = list(self._prior_trust)

    def consult(self, left_out: LeftOut) -> Iterator[BlockArray]:
        yield (table := self._from_graph(left_out))
        if FEATURES in self.names:
            yield (table := self._from_features(left_out))
        if (groups := self.labels.seeds.groups) is not None:
            yield average_over_groups(self.team, groups, table)

    def log_odds(self, table: np.ndarray) -> np.ndarray:
        return table

    def judged(self, left_out: LeftOut) -> np.ndarray:
        known, present = tally(self.labels, left_out)
        is_learnt = np.minimum(present, known - present) >= _FEWEST_OF_EACH
        is_unseen = ~self.labels.taught(left_out)[:, None]
        return (self.labels.values != UNLABELLED) & is_unseen & is_learnt

    def weigh(self, evidence: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Blend:
        prior_trust = np.array(list(self._prior_trust.values()))
        return fit_blend(evidence, values == 1, weights, prior_trust, self.prevalence)

    def probabilities(self, odds: np.ndarray) -> np.ndarray:
        return expit(odds)

    def by_class(self, held_out: HeldOut, doubt: BlockArray, left_out: LeftOut = ()) -> HeldOut:
        return held_out

    def own_view(self, blend: Blend) -> dict[str, np.ndarray]:
        """The linear model of all the labels. A new sample is a group of its own."""
        if FEATURES not in self.names:
            return {}
        coefficients = self._model.coefficients
        parts = {
            "coefficients": coefficients,
            "intercept": -self._model.mean @ coefficients,
            "deviation": self._deviation,
            "offset": blend.offset,
            "trust": blend.trust[self.names.index(FEATURES) :].sum(),
        }
        return {name: np.asarray(part, np.float32) for name, part in parts.items()}

    def _from_graph(self, left_out: LeftOut) -> BlockArray:
        """q = p + T(y − p) / (T m + κ), with T = (1 − α)(D − αW)⁻¹ and m marking known labels."""
        team, labels, settings = self.team, self.labels, self._diffusion
        counts = tally(labels, left_out)
        prevalence = counts.prevalence.astype(np.float32)
        prior_mass = (_PRIOR_MASS * np.maximum(counts.known, 1) / team.n_rows).astype(np.float32)
        weights = (1 - settings.alpha) * labels.weights * labels.taught(left_out)

        def sources(amounts: np.ndarray, block: Block) -> np.ndarray:
            which, nodes = block.locate(labels.rows)
            right_side = np.zeros((block.n_rows, self.n_findings), np.float32)
            right_side[nodes] = weights[which, None] * amounts[which]
            return right_side

        def diffuse(amounts: np.ndarray) -> Solved:
            system = LinearSystem(partial(sources, amounts), self.n_findings, settings.alpha)
            tol = max(settings.tol, _FOLD_TOL) if left_out else settings.tol
            return solve(team, system, tol, settings.max_iter)

        def log_odds(block: Block) -> np.ndarray:
            share = prevalence + excess.x[block] / (np.maximum(mass.x[block], 0) + prior_mass)
            limits = 1e-3 * prevalence, 1 - 1e-3 * (1 - prevalence)
            return logit(np.clip(share, *limits)) - logit(prevalence)

        mass = diffuse(labels.values != UNLABELLED)
        excess = diffuse(residuals(labels.values, prevalence))
        self.n_iter = max(mass.n_iter, excess.n_iter)
        self.converged = mass.converged and excess.converged
        return team.map(log_odds)

    def _from_features(self, left_out: LeftOut) -> BlockArray:
        """A linear model of the stored components. Only sums leave a block."""
        kept = [fold.products for at, fold in enumerate(self._moments) if at not in left_out]
        moments = self._moments[0]._replace(products=np.sum(kept, axis=0))
        (model,) = agreed(
            self.team, lambda: LinearModel.fit(moments, self._coverage, [self._prior])
        )
        self._model = model
        return self.team.map(lambda b: tamed(model.predict(self._features[b]), self._deviation))

    def _products(self, block: Block) -> np.ndarray:
        labels, features = self.labels, self._features[block]
        which, nodes = block.locate(labels.rows)
        width = 1 + features.shape[1] + self.n_findings
        sums = np.zeros((N_FOLDS, width, width))
        for fold in range(N_FOLDS):
            inside = np.flatnonzero(labels.folds[which] == fold)
            for some in np.array_split(inside, len(inside) // _ROWS_PER_PRODUCT + 1):
                targets = residuals(labels.values[which[some]], self.prevalence) / self._deviation
                table = np.column_stack([np.ones(len(some)), features[nodes[some]], targets])
                sums[fold] += (table.T * labels.weights[which[some]]) @ table
        return sums
