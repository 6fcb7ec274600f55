"""What the columns beside a text or an image say. Those with no sign of the class are left out.

Each fit screens the columns by its own labels, so the held-out labels stay unseen.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from scipy.special import chdtrc

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, take_rows
from emsl_dist.solvers.distributions import softmax
from emsl_dist.solvers.linear import Linear, fit_discriminant, fit_logistic
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.stacking.source import Source, Training
from emsl_dist.solvers.views import COLUMNS, ColumnRows

_FITTED_LABELS, _LOGISTIC_VALUES = 30_000, 2**21
_FALSE_DISCOVERIES = 0.05
_SCALE, _SHRINKAGE = np.float32(0.4), 1.0


class ColumnLogistic(Source):
    """Logistic regression or, where that would cost more than all else, Fisher's discriminant."""

    name = COLUMNS
    prior_trust = 0.2

    def __init__(self, team: Team, labels: Folds, view: ColumnRows) -> None:
        self.view, self._positions = view, labels.sample(_FITTED_LABELS)
        self._features = take_rows(team, view.rows, labels.rows[self._positions])

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team = training.team
        model = agreed(team, lambda: self._fit(training))
        table = training.columns.logits(model, self.view.rows)
        team.each(lambda block: np.copyto(table[block], softmax(table[block])))
        return table

    def telling(self, training: Training) -> np.ndarray:
        """Return a mask of the features whose columns tell the classes of these labels apart."""
        is_taught = training.taught[self._positions]
        classes = training.labels.seeds.own_classes[self._positions[is_taught]]
        return telling_columns(self._features[is_taught], self.view.owners, classes)

    def _fit(self, training: Training) -> Linear:
        labels, n_classes = training.labels, training.seeds.n_own_classes
        is_taught, is_telling = training.taught[self._positions], self.telling(training)
        coefficients = np.zeros((len(is_telling), n_classes), np.float32)
        if not is_telling.any():
            return Linear(coefficients, np.zeros(n_classes, np.float32))
        positions, rows = (
            self._positions[is_taught],
            _SCALE * self._features[is_taught][:, is_telling],
        )
        classes, weights = labels.seeds.own_classes[positions], labels.weights[positions]
        counts = np.bincount(classes, minlength=n_classes)
        if len(rows) * n_classes <= _LOGISTIC_VALUES:
            model = fit_logistic(rows, classes, weights, n_classes)
            # The other sources already know how large the classes are.
            intercept = model.intercept - np.log(counts + 0.5, dtype=np.float32)
        else:
            sums, products = _members(classes, n_classes) @ rows, (rows.T @ rows).astype(float)
            model = fit_discriminant(products, sums, counts, _SHRINKAGE)
            intercept = model.intercept
        coefficients[is_telling] = _SCALE * model.coefficients
        return Linear(coefficients, intercept)


def telling_columns(features: np.ndarray, owners: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a mask of the features of the columns whose mean or spread differs between classes.

    It is a χ² test of each column's variance between the classes, with Benjamini and Hochberg's
    correction for the number of columns.
    """
    classes = np.unique(classes, return_inverse=True)[1]
    counts = np.bincount(classes)
    is_number = ((features != 0) & (features != 1)).any(axis=0)
    centred = features - features.mean(axis=0, dtype=float)
    table = np.hstack([centred, np.abs(centred[:, is_number])])
    table -= table.mean(axis=0)
    variances, of = table.var(axis=0), np.append(owners, owners[is_number])
    between = (1 / counts) @ np.square(_members(classes, len(counts)) @ table)
    varies = variances > 1e-12
    statistics = np.bincount(of, varies * between / np.maximum(variances, 1e-12))
    freedom = np.bincount(of, varies) * (len(counts) - 1)
    chances = chdtrc(np.maximum(freedom, 1), statistics)
    ranked = np.sort(chances)
    passes = ranked <= _FALSE_DISCOVERIES * np.arange(1, len(ranked) + 1) / len(ranked)
    return (chances <= ranked[passes].max(initial=-1))[owners]


def _members(classes: np.ndarray, n_classes: int) -> sp.csr_array:
    """Return a (classes, rows) matrix of ones."""
    places = classes, np.arange(len(classes))
    return sp.csr_array((np.ones(len(classes)), places), (n_classes, len(classes)))
