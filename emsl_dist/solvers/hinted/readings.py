"""Models, fitted to the labels, of the true class given an opinion or given the hints' votes."""

from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from emsl_dist.solvers.hints import Guesses
from emsl_dist.solvers.seeds import UNLABELLED

_PSEUDO_LABELS = 4.0  # in each row of a confusion matrix
_LEAST_CHANCE = 1e-3
_MOST_COEFFICIENTS = 2**16
_PENALTY, _HINT_PENALTY = 0.5, 0.1


class Confusion(NamedTuple):
    """P(label | an opinion's class) = matrix + floor, with a column for each labelled class."""

    matrix: sp.csr_array
    floor: np.ndarray
    accuracy: float

    @classmethod
    def fit(cls, chances: np.ndarray, values: np.ndarray, known: np.ndarray) -> Self:
        """Return the confusion matrix of an opinion, from its `chances` on the labelled rows.

        `values` are those rows' labels, as positions in `known`. The prior takes the opinion to be
        as accurate on each class as it is on all.
        """
        n_labels = len(chances)
        accuracy = (np.sum(chances.argmax(axis=1) == known[values]) + 0.5) / (n_labels + 1)
        labels = sp.csr_array(
            (np.ones(n_labels), (np.arange(n_labels), values)), (n_labels, len(known))
        )
        own = np.full(len(known), _PSEUDO_LABELS * accuracy), (known, np.arange(len(known)))
        counts = _pruned(chances).T @ labels
        totals = counts.sum(axis=1) + _PSEUDO_LABELS
        matrix = sp.csr_array((counts + sp.csr_array(own, counts.shape)) / totals[:, None])
        floor = (1 - matrix.sum(axis=1)) / len(known)
        return cls(matrix.astype(np.float32), floor.astype(np.float32), float(accuracy))

    def logits(self, chances: np.ndarray) -> np.ndarray:
        """Return the (rows, known classes) log-probabilities of the label, given the opinion."""
        likely = _pruned(chances)
        table = (likely @ self.matrix).toarray()
        table += (likely @ self.floor + np.float32(_LEAST_CHANCE / table.shape[1]))[:, None]
        return np.log(table, out=table)


class VoteModel(NamedTuple):
    """A logistic regression on the votes. A *voice* is one hint's vote for one class.

    Each hint has a coefficient for the class that it names. Unless they would be too many, each
    voice has one for every class too: a rule that names the wrong class may still be of use.
    """

    voices: np.ndarray  # hint × n_classes + class, sorted
    coefficients: np.ndarray | None  # (voices, known classes)
    strengths: np.ndarray  # of the hints
    intercept: np.ndarray
    columns: np.ndarray  # of each class among the known ones, or -1

    @classmethod
    def fit(
        cls,
        votes: Guesses,
        n_hints: int,
        values: np.ndarray,
        weights: np.ndarray,
        columns: np.ndarray,
    ) -> Self:
        """Return the regression of the labels on the votes.

        `votes.rows` are positions in `values`, which holds each label's column or its row of
        findings.
        """
        n_labels, width = len(values), int(columns.max()) + 1
        voices = np.unique(_voices(votes, len(columns)))
        if len(voices) * width > _MOST_COEFFICIENTS:
            voices = voices[:0]
        shell = cls(voices, None, np.empty(0), np.empty(0), columns)
        design, named = shell._design(votes, n_labels), shell._named(votes, n_labels, n_hints)
        sizes = np.cumsum([len(voices) * width, n_hints, 1])
        penalty = np.repeat([_PENALTY, *[_HINT_PENALTY] * 3], [sizes[0], n_hints, 1, width])
        # L-BFGS needs far fewer steps once each parameter's curvature is near 1.
        usage = np.repeat(design.sum(axis=0), width) / width, named.sum(axis=0) / 4
        curvature = np.concatenate([*usage, [usage[1].sum()], np.full(width, n_labels / width)])
        unit = (curvature + penalty) ** -0.5

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat * unit
            table, own, common, intercept = np.split(parameters, sizes)
            logits = design @ table.reshape(-1, width) + intercept
            logits += (named @ (own + common)).reshape(n_labels, width)
            value, errors = _log_loss(logits, values, weights)
            by_hint, pull = named.T @ errors.ravel(), penalty * parameters
            slopes = (design.T @ errors).ravel(), by_hint, [by_hint.sum()], errors.sum(axis=0)
            return value + pull @ parameters / 2, (np.concatenate(slopes) + pull) * unit

        options = {"ftol": 1e-4, "maxiter": 100}
        best = minimize(objective, 0 * unit, jac=True, method="L-BFGS-B", options=options).x
        table, own, common, intercept = np.split((best * unit).astype(np.float32), sizes)
        return cls(voices, table.reshape(-1, width), own + common, intercept, columns)

    def logits(self, votes: Guesses, n_rows: int) -> np.ndarray:
        """Return (rows, known classes) logits. `votes.rows` are positions among these rows."""
        named = self._named(votes, n_rows, len(self.strengths)) @ self.strengths
        table = self._design(votes, n_rows) @ self.coefficients + self.intercept
        return (table + named.reshape(table.shape)).astype(np.float32)

    def _design(self, votes: Guesses, n_rows: int) -> sp.csc_array:
        voices = _voices(votes, len(self.columns))
        is_fitted = np.isin(voices, self.voices)
        places = votes.rows[is_fitted], np.searchsorted(self.voices, voices[is_fitted])
        return sp.csc_array((votes.weights[is_fitted], places), (n_rows, len(self.voices)))

    def _named(self, votes: Guesses, n_rows: int, n_hints: int) -> sp.csc_array:
        """Return each hint's weight for each cell of the logits."""
        votes, width = votes.take(self.columns[votes.classes] >= 0), int(self.columns.max()) + 1
        places = votes.rows * width + self.columns[votes.classes], votes.hints
        return sp.csc_array((votes.weights, places), (n_rows * width, n_hints))


def _log_loss(
    logits: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    if values.ndim == 2:
        counted, present = weights[:, None] * (values != UNLABELLED), values == 1
        value = np.vdot(counted, np.logaddexp(0, logits) - present * logits)
        return float(value), counted * (expit(logits) - present)
    own, logs = (np.arange(len(values)), values), log_softmax(logits, axis=1)
    errors = np.exp(logs)
    errors[own] -= 1
    return -weights @ logs[own], errors * weights[:, None]


def _voices(votes: Guesses, n_classes: int) -> np.ndarray:
    return votes.hints.astype(np.int64) * n_classes + votes.classes


def _pruned(chances: np.ndarray) -> sp.csr_array:
    return sp.csr_array(chances * (chances >= min(_LEAST_CHANCE, 1 / chances.shape[1])))
