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
_FALSE_DISCOVERIES, _SCREENED_FINDINGS = 0.05, 30
_SCALE, _SHRINKAGE = np.float32(0.4), 1.0


class ColumnLogistic(Source):
    """Logistic regression or, where that would cost more than all else, Fisher's discriminant."""

    name = COLUMNS
    prior_trust = 0.0  # many a column is of no use
    is_stateless = True

    def __init__(self, team: Team, labels: Folds, view: ColumnRows) -> None:
        self.view, self._positions = view, labels.sample(_FITTED_LABELS)
        self._features = take_rows(team, view.rows, labels.rows[self._positions])

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        team = training.team
        model = agreed(team, lambda: self._fit(training))
        table = training.columns.logits(model, self.view.rows)
        team.each(lambda block: np.copyto(table[block], softmax(table[block])))
        return table

    def _fit(self, training: Training) -> Linear:
        labels, n_classes = training.labels, training.seeds.n_own_classes
        is_taught = training.taught[self._positions]
        positions, features = self._positions[is_taught], self._features[is_taught]
        classes, weights = labels.seeds.own_classes[positions], labels.weights[positions]
        is_related = telling_columns(self.view.owners, features, classes)
        coefficients = np.zeros((len(is_related), n_classes), np.float32)
        if not is_related.any():
            return Linear(coefficients, np.zeros(n_classes, np.float32))
        rows, counts = _SCALE * features[:, is_related], np.bincount(classes, minlength=n_classes)
        if len(rows) * n_classes <= _LOGISTIC_VALUES:
            model = fit_logistic(rows, classes, weights, n_classes)
            # The other sources already know how large the classes are.
            intercept = model.intercept - np.log(counts + 0.5, dtype=np.float32)
        else:
            sums, products = _members(classes, n_classes) @ rows, (rows.T @ rows).astype(float)
            model = fit_discriminant(products, sums, counts, _SHRINKAGE)
            intercept = model.intercept
        coefficients[is_related] = _SCALE * model.coefficients
        return Linear(coefficients, intercept)


def telling_columns(owners: np.ndarray, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of the features of the columns whose mean or spread differs between classes.

    `labels` are class codes, or a matrix of findings of which the commonest are examined. The tests
    have Benjamini and Hochberg's correction for their number.
    """
    if labels.ndim == 2:
        commonest = np.argsort(-(labels == 1).sum(axis=0), kind="stable")[:_SCREENED_FINDINGS]
        targets = labels.T[commonest]
    else:
        targets = labels[None]
    chances = np.array([_p_values(owners, features[y >= 0], y[y >= 0]) for y in targets])
    ranked = np.sort(chances, axis=None)
    passes = ranked <= _FALSE_DISCOVERIES * np.arange(1, len(ranked) + 1) / len(ranked)
    return (chances.min(axis=0) <= ranked[passes].max(initial=-1))[owners]


def _p_values(owners: np.ndarray, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each column's p-value, by a χ² test of its variance between the classes."""
    if not len(classes):
        return np.ones(owners.max() + 1)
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
    return chdtrc(np.maximum(freedom, 1), statistics)


def _members(classes: np.ndarray, n_classes: int) -> sp.csr_array:
    """Return a (classes, rows) matrix of ones."""
    places = classes, np.arange(len(classes))
    return sp.csr_array((np.ones(len(classes)), places), (n_classes, len(classes)))
