"""The sources of evidence when the columns are lanes. A linear model scores a row's shortlist."""

from collections.abc import Iterator

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.backend import picked_products
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.auto.classes import LINEAR, ClassPanel, second_moments
from emsl_dist.solvers.auto.linear import Linear
from emsl_dist.solvers.blend import probabilities
from emsl_dist.solvers.distributions import normalise
from emsl_dist.solvers.outcome import HeldOut
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.shortlist.nearest import find_shortlist
from emsl_dist.solvers.shortlist.resolve import as_distributions, as_sparse
from emsl_dist.solvers.stacking.folds import N_FOLDS, LeftOut
from emsl_dist.solvers.stacking.stack import look_up
from emsl_dist.solvers.stacking.trust import Blend
from emsl_dist.solvers.start import scores_in_lanes

_LOGISTIC_VALUES = 2**21  # labels × classes, which each of its steps goes through
_SHRINKAGE = 3.0


class ShortlistPanel(ClassPanel):
    """Every fit makes its own shortlist, or a held-out label would put its class on it."""

    _shortlist: BlockArray

    def consult(self, left_out: LeftOut) -> Iterator[BlockArray]:
        self._shortlist = find_shortlist(self.team, self.labels.seeds_without(left_out))
        return super().consult(left_out)

    def own_view(self, blend: Blend) -> dict[str, np.ndarray]:
        """None: a new sample has no shortlist, and takes the mean of its neighbours' scores."""
        return {}

    def by_class(self, held_out: HeldOut, doubt: BlockArray, left_out: LeftOut = ()) -> HeldOut:
        team, labels = self.team, self.labels
        listed = team.map(lambda b: np.zeros((len(b.locate(labels.rows)[0]), self.n_classes), int))
        for folds in [left_out] if left_out else [(fold,) for fold in range(N_FOLDS)]:
            self._copy_shortlists(
                team, folds, np.isin(labels.folds, folds) | bool(left_out), listed
            )

        def doubt_unlisted(block: Block) -> None:
            which, nodes = block.locate(labels.rows)
            in_own_lane = listed[block][np.arange(len(which)), labels.values[which]]
            doubt[block][nodes[in_own_lane != classes[which]]] = 1

        classes = labels.seeds.own_classes
        team.each(doubt_unlisted)
        sample = np.flatnonzero(np.isin(labels.rows, held_out.rows))
        shortlists = look_up(team, labels, listed, sample)
        chances = as_sparse(held_out.probabilities, shortlists, labels.seeds.n_own_classes)
        return held_out._replace(values=classes[sample], probabilities=as_distributions(chances))

    def _copy_shortlists(
        self, team: Team, left_out: LeftOut, chosen: np.ndarray, listed: BlockArray
    ) -> None:
        shortlist = find_shortlist(team, self.labels.seeds_without(left_out))

        def copy(block: Block) -> None:
            which, nodes = block.locate(self.labels.rows)
            listed[block][chosen[which]] = shortlist[block][nodes[chosen[which]]]

        team.each(copy)

    def _calibrated(self, seeds: Seeds, potentials: BlockArray, reached: BlockArray) -> BlockArray:
        scores = scores_in_lanes(self.team, seeds, potentials, self._shortlist, reached)[0]
        return self.team.map(lambda block: normalise(probabilities(scores[block])))

    def _from_labels(self, rows: BlockArray, seeds: Seeds, taught: np.ndarray) -> BlockArray:
        """Where logistic regression would cost more than all else, a discriminant stands in."""
        if len(self.labels.rows) * seeds.n_own_classes <= _LOGISTIC_VALUES:
            return super()._from_labels(rows, seeds, taught)

        def given(block: Block) -> np.ndarray:
            classes, (which, nodes) = np.full(block.n_rows, UNLABELLED), block.locate(seeds.rows)
            classes[nodes] = seeds.own_classes[which]
            return classes

        moments = self.team.sum(lambda b: second_moments(rows[b][b.locate(seeds.rows)[1]]))
        return self._discriminate(LINEAR, rows, given, moments, _SHRINKAGE)

    def _classes_at(self, block: Block, columns: np.ndarray) -> np.ndarray:
        return self._shortlist[block][np.arange(block.n_rows), columns]

    def _logits(self, model: Linear, rows: BlockArray) -> BlockArray:
        vectors = np.ascontiguousarray(model.coefficients.T)

        def score(block: Block) -> np.ndarray:
            listed = self._shortlist[block]
            logits = picked_products(rows[block], vectors, listed) + model.intercept[listed]
            return np.where(listed >= 0, logits, logits.min(axis=1, keepdims=True))

        return self.team.map(score)
