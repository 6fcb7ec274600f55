"""The latest fit's guesses, kept so that no request has to wait for a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from emsl_dist.project.adviser import Adviser

N_LIKELIEST = 5
_CELLS_PER_BATCH = 2**21


@dataclass(frozen=True)
class Guesses:
    """For each of the sorted `rows`, its likeliest classes or else a score for every finding.

    Attributes
    ----------
    seen : the number of the last entry in the log that the fit saw. `classes` are named as then.
    codes : (rows, up to 5) indices into `classes`, best first, or -1. None for findings.
    scores : those classes' scores, or (rows, findings).
    marks : (rows, findings), True where the finding is guessed. None for classes.
    """

    seen: int = 0
    n_labels: int = 0
    classes: Sequence[str] = ()
    rows: np.ndarray = field(default_factory=lambda: np.arange(0))
    scores: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    codes: np.ndarray | None = None
    marks: np.ndarray | None = None

    @classmethod
    def of(cls, adviser: Adviser, rows: np.ndarray, seen: int, n_labels: int) -> Self:
        """Ask the adviser about these rows. It fits if its labels have changed."""
        rows, labels, scores, codes = np.unique(rows), [], [], []
        classes = adviser.guesses(rows[:1]).classes
        if not classes:
            return cls(seen, n_labels)
        for batch in np.array_split(rows, 1 + len(rows) * len(classes) // _CELLS_PER_BATCH):
            guessed = adviser.guesses(batch)
            if guessed.labels.ndim == 2:
                labels.append(guessed.labels == 1)
                scores.append(guessed.scores.astype(np.float32))
                continue
            ranking = guessed.scores.astype(np.float32)
            ranking[np.arange(len(ranking)), guessed.labels] += 2  # the label leads in any case
            best = np.argsort(-ranking, axis=1)[:, :N_LIKELIEST]
            scores.append(np.take_along_axis(guessed.scores, best, axis=1).astype(np.float32))
            codes.append(np.where(guessed.labels[:, None] < 0, -1, best).astype(np.int32))
        arrays = (np.concatenate(parts) if parts else None for parts in (codes, labels))
        return cls(seen, n_labels, classes, rows, np.concatenate(scores), *arrays)

    def at(self, row: int) -> tuple[list[str] | None, list[tuple[str, float]]]:
        """Return the row's guessed class or findings, or None; and the likeliest with scores."""
        at = int(np.searchsorted(self.rows, row))
        if at == len(self.rows) or self.rows[at] != row:
            return None, []
        scores = self.scores[at].tolist()
        if self.marks is not None:
            present = [self.classes[code] for code in np.flatnonzero(self.marks[at]).tolist()]
            return present, list(zip(self.classes, scores, strict=True))
        assert self.codes is not None
        pairs = zip(self.codes[at].tolist(), scores, strict=True)
        likeliest = [(self.classes[code], score) for code, score in pairs if code >= 0]
        return [likeliest[0][0]] if likeliest else None, likeliest
