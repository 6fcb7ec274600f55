"""The classes' names, embedded as the rows are, and refined on the graph with no label."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import normalise, sharpness_for, softmax
from emsl_dist.solvers.hints import NAMES
from emsl_dist.solvers.linear import Linear, Space
from emsl_dist.solvers.stacking.discriminant import discriminate, second_moments
from emsl_dist.solvers.stacking.features import LinearFeatures
from emsl_dist.solvers.stacking.source import Source, Training

_ALPHA, _HOPS, _ROUNDS = 0.8, 8, 5
_NAME_SHARE = 0.3  # of the names' logits, which each round adds to the discriminant's
_SHRINKAGE = 0.5
_EVENING = 0.2  # the power of its size by which a class is divided, three times over
_UNNAMED = -1e3  # the logit of a class with no name


class ClassNames(Source):
    """Probabilities from the classes' names alone.

    `model` gives each name's similarity to a row, standardised over the rows. That keeps a name
    which is somewhat like every row from winning them all.
    """

    name = NAMES
    prior_trust = 1.2  # if it is right on every label

    def __init__(self, vectors: np.ndarray, features: LinearFeatures, wide: WideGraph) -> None:
        self.rows, self.wide, team = features.rows, wide, features.team
        self.is_named = np.asarray(vectors.any(axis=1))
        self._moments = team.sum(lambda block: second_moments(self.rows[block]))
        mean = team.sum(lambda block: self.rows[block].sum(axis=0, dtype=float)) / team.n_rows

        def standardised() -> Linear:
            directions = in_space(team, features.space, _centred(vectors, self.is_named))
            covariance = self._moments / team.n_rows - np.outer(mean, mean)
            variances = ((covariance @ directions) * directions).sum(axis=0)
            directions /= np.sqrt(np.maximum(variances, 1e-30))
            intercept = np.where(self.is_named, -mean @ directions, _UNNAMED)
            return Linear(directions.astype(np.float32), intercept.astype(np.float32))

        self.model = agreed(team, standardised)

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team, columns = training.team, training.columns
        logits = columns.logits(self.model, self.rows)
        lead = team.sum(lambda block: logits[block].max(axis=1).sum(dtype=float)) / team.n_rows
        sharpness = np.float32(sharpness_for(lead, training.seeds.n_classes))

        def guesses(block: Block) -> np.ndarray:
            return columns.classes_at(block, table[block].argmax(axis=1))

        def add_names(block: Block) -> None:
            odds = np.log(table[block] + np.float32(1e-30))
            table[block][:] = softmax(odds + np.float32(_NAME_SHARE) * sharpness * logits[block])

        table = team.map(lambda block: softmax(logits[block] * sharpness))
        self._spread(training, table)
        for done in range(_ROUNDS):
            team.report("Class names", done, _ROUNDS)
            table = discriminate(training, self.rows, guesses, self._moments, _SHRINKAGE)[1]
            team.each(add_names)
            _even_out(training, table)
            self._spread(training, table)
        return table

    def _spread(self, training: Training, table: BlockArray) -> None:
        self.wide.spread(table, _ALPHA, _HOPS)
        training.team.each(lambda block: normalise(table[block]))
        _even_out(training, table)


def _even_out(training: Training, table: BlockArray) -> None:
    """Move the classes' sizes part of the way to equal, so that no name swallows a similar one."""
    team, columns, n_classes = training.team, training.columns, training.seeds.n_own_classes

    def scale(factors: np.ndarray, block: Block) -> None:
        normalise(table[block], columns.of_classes(block, factors))

    for _ in range(3):
        sizes = team.sum(lambda block: columns.totals(block, table[block], n_classes))
        team.each(partial(scale, (np.maximum(sizes, 1) ** -_EVENING).astype(np.float32)))


def _centred(vectors: np.ndarray, is_named: np.ndarray) -> np.ndarray:
    """Return the names less their mean, which says nothing of which one is meant."""
    if is_named.sum() < 2:
        return vectors
    return (vectors - vectors[is_named].mean(axis=0)) * is_named[:, None]


def in_space(team: Team, space: Space, vectors: np.ndarray) -> np.ndarray:
    """Return (features, classes) directions whose products with the rows follow those of `vectors`.

    A name is a direction and no point: a text may lie far from all the pictures that it describes.
    """
    reduction = team.store.read_model()
    directions = (vectors / reduction["scale"]).T.astype(np.float64)
    if (components := reduction["components"]).size:
        squares = np.square(components, dtype=np.float64).sum(axis=0)
        directions = components.T @ directions / np.maximum(squares, 1e-30)[:, None]
    directions = directions / np.where(space.scale > 0, space.scale, np.inf)[:, None]
    return space.axes.T @ directions if space.axes.size else directions
