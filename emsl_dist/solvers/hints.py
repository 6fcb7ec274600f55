"""The inputs of a job other than its labels: guesses by rules and models, and class names."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

MAX_HINTS = 1000
NAMES = "class names"  # among the hints, in a report
_KEPT_SCORES, _LEAST_SCORE = 5, 0.01


class Guesses(NamedTuple):
    """One entry for each class that a hint gives a row. A hint that abstains has none.

    With several labels a row, an entry of weight 0 says that the hint found nothing there.
    """

    rows: np.ndarray
    hints: np.ndarray
    classes: np.ndarray
    weights: np.ndarray  # 1 for a vote, and otherwise a probability

    @classmethod
    def of(cls, rows: np.ndarray, hints: object, classes: object, weights: object = 1) -> Self:
        """Return the entries in compact types. The last three arguments may be single numbers."""
        parts = np.broadcast_arrays(rows, hints, classes, weights)  # type: ignore[arg-type]
        types = np.int32, np.int16, np.int16, np.float32
        return cls(*(part.astype(kind) for part, kind in zip(parts, types, strict=True)))

    @classmethod
    def from_scores(cls, scores: np.ndarray, multilabel: bool) -> Self:
        """Return the best few of each row's probabilities, as hint 0. NaN abstains."""
        is_seen, scores = ~np.isnan(scores).all(axis=1), np.nan_to_num(scores)
        if multilabel:
            is_kept = scores >= _LEAST_SCORE
            is_kept[is_seen & ~is_kept.any(axis=1), 0] = True
        else:
            scores = scores / np.maximum(scores.sum(axis=1, keepdims=True), 1)
            best = np.argsort(-scores, axis=1, kind="stable")[:, :_KEPT_SCORES]
            is_kept = np.zeros(scores.shape, bool)
            np.put_along_axis(is_kept, best, True, axis=1)
            is_kept &= scores > _LEAST_SCORE * scores.max(axis=1, keepdims=True)
        rows, classes = np.nonzero(is_kept)
        return cls.of(rows, 0, classes, scores[rows, classes])

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(*(part[chosen] for part in self))

    def best(self) -> Self:
        """Return each hint's one best class for each row."""
        if (self.weights == 1).all():
            return self
        ranked = self.take(np.lexsort((-self.weights, self.hints, self.rows)))
        is_first = np.ones(len(ranked.rows), bool)
        is_first[1:] = (np.diff(ranked.rows) != 0) | (np.diff(ranked.hints) != 0)
        return ranked.take(is_first)


@dataclass(frozen=True)
class Hints:
    """A job's hints and class names. Memory is proportional to the number of guesses.

    Attributes
    ----------
    names : the names of the rules and models, which `guesses.hints` indexes.
    guesses : all their guesses, sorted by row.
    class_vectors : the embedding of each class's name, in the columns of the user's features. A
        class with no name has zeros. None if there are no names.
    """

    names: tuple[str, ...]
    guesses: Guesses
    class_vectors: np.ndarray | None = None

    @classmethod
    def of(
        cls, names: Sequence[str], parts: Sequence[Guesses], class_vectors: np.ndarray | None = None
    ) -> Self:
        """Return the hints whose entries are in `parts`, in any order."""
        nothing = Guesses.of(np.empty(0), 0, 0)
        guesses = Guesses(*map(np.concatenate, zip(nothing, *parts, strict=True)))
        order = np.argsort(guesses.rows, kind="stable")
        return cls(tuple(names), guesses.take(order), class_vectors)

    def at(self, rows: np.ndarray) -> Guesses:
        """Return the entries of these rows, with their positions in `rows` for row numbers."""
        rows = rows.astype(np.int32)  # or the search would convert all the entries
        starts, stops = (np.searchsorted(self.guesses.rows, rows, s) for s in ("left", "right"))
        counts = stops - starts
        places = np.repeat(np.arange(len(rows)), counts)
        entries = np.arange(len(places)) + (stops - np.cumsum(counts))[places]
        return self.guesses.take(entries)._replace(rows=places)

    def only(self, is_kept: np.ndarray) -> Self:
        """Return a copy with only the guesses of the hints that `is_kept` marks."""
        if is_kept.all():
            return self
        return replace(self, guesses=self.guesses.take(is_kept[self.guesses.hints]))

    def digest(self) -> bytes:
        digest = hashlib.sha256(repr(self.names).encode())
        for array in (*self.guesses, self.class_vectors):
            digest.update(b"" if array is None else array.tobytes())
        return digest.digest()
