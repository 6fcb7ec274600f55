"""Judge hints by the labels and by their fit, and set aside those that could only do harm."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from emsl_dist.solvers.hints import Guesses, Hints
from emsl_dist.solvers.seeds import UNLABELLED

UNRELATED, LEAKED = "agrees with the labels no better than chance", "seems to have seen the labels"
REDUNDANT = "repeats the labels' own linear model"
_LEAST_KAPPA = 0.1
_CLEAR = 3.0  # standard errors
_LEAST_GAP = 0.04
_N_BINS = 8


class Witness(NamedTuple):
    """What the fit of the labels says of some rows whose labels it did not see."""

    rows: np.ndarray
    guesses: np.ndarray  # a (rows, classes) mask
    confidence: np.ndarray


def is_unrelated(votes: Guesses, n_hints: int, witness: Witness, knows: np.ndarray) -> np.ndarray:
    """Return a mask of the hints whose kappa with the witness is surely low.

    `votes.rows` are among the witness's rows, and `knows` marks the classes that it can give.
    """
    votes = votes.take(knows[votes.classes])
    chances = _shares(witness.guesses)[votes.classes]
    hits = witness.guesses[votes.rows, votes.classes]
    excess, room, variance = (
        np.bincount(votes.hints, values, n_hints)
        for values in (hits - chances, 1 - chances, chances * (1 - chances))
    )
    return excess + 2 * np.sqrt(variance) < _LEAST_KAPPA * room


def is_supported(votes: Guesses, n_hints: int, truth: np.ndarray) -> np.ndarray:
    """Return a mask of the hints that are clearly right more often than chance would make them.

    `votes.rows` are rows of `truth`, a (labels, classes) mask.
    """
    chances = _shares(truth)[votes.classes]
    excess = np.bincount(votes.hints, truth[votes.rows, votes.classes] - chances, n_hints)
    variance = np.bincount(votes.hints, chances * (1 - chances), n_hints)
    return excess > _CLEAR * np.sqrt(variance + 1)


def has_seen_labels(
    hints: Hints, labelled: Witness, others: Witness, truth: np.ndarray, multilabel: bool = False
) -> np.ndarray:
    """Return a mask of the hints that behave differently where there is a label.

    A model that was trained on the labels is right on them, whatever it does elsewhere. But at the
    same confidence of the witness, an honest hint agrees with it as often on both kinds of row.
    """
    n_hints = len(hints.names)
    if not len(labelled.rows) or not len(others.rows):
        return np.zeros(n_hints, bool)
    edges = np.quantile(others.confidence, np.arange(1, _N_BINS) / _N_BINS)

    def count(witness: Witness) -> tuple[Guesses, np.ndarray, np.ndarray]:
        votes = firm_votes(hints, witness.rows, multilabel)
        cells = (
            votes.hints.astype(int) * _N_BINS + np.digitize(witness.confidence, edges)[votes.rows]
        )
        hits = witness.guesses[votes.rows, votes.classes]
        n_votes, n_hits = (np.bincount(cells, w, n_hints * _N_BINS) for w in (None, hits))
        return votes, n_votes.reshape(n_hints, -1), n_hits.reshape(n_hints, -1)

    (votes, n_votes, n_hits), (_, n_usual, usual_hits) = count(labelled), count(others)
    is_right = truth[votes.rows, votes.classes]
    is_disputed = ~labelled.guesses[votes.rows, votes.classes]
    n_won, n_disputed = (
        np.bincount(votes.hints, mask, n_hints) for mask in (is_right & is_disputed, is_disputed)
    )
    usual = (usual_hits + 0.5) / (n_usual + 1)
    gap = (n_hits - n_votes * usual).sum(axis=1)
    variance = (usual * (1 - usual) * n_votes * (1 + n_votes / (n_usual + 1))).sum(axis=1)
    differs = np.abs(gap) > np.maximum(_CLEAR * np.sqrt(variance), _LEAST_GAP * n_votes.sum(axis=1))
    # Hard rows that were chosen for labelling lower the agreement too, but then the hint errs.
    return differs & ((gap > 0) | (3 * n_won > n_disputed))


def repeats_linear_model(
    votes: Guesses, n_hints: int, witness: Witness, linear: np.ndarray
) -> np.ndarray:
    """Return a mask of the hints that are more like the labels' linear model than the fit is.

    The fit holds that model, so the truth is less like it. `linear` is its class for each row.
    """
    own = linear[votes.rows]
    differences = (votes.classes == own).astype(float) - witness.guesses[votes.rows, own]
    lead, variance = (np.bincount(votes.hints, d, n_hints) for d in (differences, differences**2))
    n_classes = np.bincount(np.unique([votes.hints, votes.classes], axis=1)[0], minlength=n_hints)
    return (lead > np.sqrt(variance)) & (n_classes > 1)


def _shares(marks: np.ndarray) -> np.ndarray:
    return marks.sum(axis=0) / max(len(marks), 1)


def firm_votes(hints: Hints, rows: np.ndarray, multilabel: bool) -> Guesses:
    """Return each hint's best class for these rows or, with several, its likely findings."""
    votes = hints.at(rows)
    return votes.take(votes.weights > 0.5) if multilabel else votes.best()


def marks_of(values: np.ndarray, n_classes: int) -> np.ndarray:
    """Return labels as a (labels, classes) mask."""
    return values == 1 if values.ndim == 2 else values[:, None] == np.arange(n_classes)


def count_right(votes: Guesses, n_hints: int, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return how many of each hint's votes the labels `values` confirm, and how many they judge."""
    if values.ndim == 2:
        marks = values[votes.rows, votes.classes]
        is_right, is_judged = marks == 1, marks != UNLABELLED
    else:
        is_right, is_judged = values[votes.rows] == votes.classes, None
    n_right, n_judged = (np.bincount(votes.hints, w, n_hints) for w in (is_right, is_judged))
    return n_right, n_judged


def describe(
    name: str, coverage: float, n_right: float, n_judged: float, trust: float
) -> dict[str, Any]:
    """Return a hint's entry in the report. Its interval is Jeffreys', of 95 %."""
    entry = {"name": name, "coverage": float(coverage), "accuracy": None, "low": None, "high": None}
    if n_judged:
        accuracy = float(n_right / n_judged)
        low, high = betaincinv(n_right + 0.5, n_judged - n_right + 0.5, [0.025, 0.975]).tolist()
        entry |= {"accuracy": accuracy, "low": min(low, accuracy), "high": max(high, accuracy)}
    return entry | {"n_judged": int(n_judged), "trust": float(trust)}
