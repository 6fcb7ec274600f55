"""Several annotators' answers, as arrays with an entry for each vote."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

UNNAMED = "(no name)"
# An answer is one annotator's vote, or it overrules all earlier answers, or it was overruled.
VOTE, OVERRULING, OVERRULED = range(3)


@dataclass(frozen=True)
class Votes:
    """All votes, sorted by row. `annotators` index `names`, and `values` are as in `Labels`.

    A vote that `is_final` settles its row. The row's other votes only help to judge annotators.
    """

    rows: np.ndarray
    annotators: np.ndarray
    values: np.ndarray
    is_final: np.ndarray
    names: tuple[str, ...]
    classes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        rows: np.ndarray,
        annotators: Sequence[str | None],
        values: np.ndarray,
        standing: np.ndarray,
        classes: Sequence[str],
    ) -> Self:
        """Return votes in an order that does not depend on the one in which they were given.

        An overruling answer is final until a later one differs. Then both are votes.
        """
        named = [name or UNNAMED for name in annotators]
        names = sorted(set(named))
        code_of = {name: code for code, name in enumerate(names)}
        codes = np.array([code_of[name] for name in named], np.int32)
        stands = standing != OVERRULED
        answers = np.unique(np.column_stack([rows, values])[stands], axis=0)[:, 0]
        is_final = (standing == OVERRULING) & ~np.isin(rows, answers[1:][np.diff(answers) == 0])
        is_known = (values >= 0).reshape(len(rows), -1).any(axis=1)
        is_used = is_known & (stands | np.isin(rows, rows[is_final & is_known]))
        order = np.lexsort((codes, rows))
        votes = cls(rows, codes, values, is_final, tuple(names), tuple(classes))
        return votes.subset(order[is_used[order]])

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    @property
    def is_open(self) -> np.ndarray:
        """Whether each vote is on a row that no final answer settles."""
        return ~np.isin(self.rows, self.rows[self.is_final])

    def subset(self, chosen: np.ndarray) -> Self:
        names = "rows", "annotators", "values", "is_final"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def plurality(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the voted rows, and the value that most votes give each, or each of its findings.

        A tie goes to the first class on odd rows and the last on even ones. A tied finding is
        present.
        """
        votes = self.subset(self.is_open | self.is_final)
        if self.multilabel:
            rows, starts = np.unique(votes.rows, return_index=True)
            present, absent = (
                np.add.reduceat(votes.values == mark, starts, dtype=np.int32) for mark in (1, 0)
            )
            return rows, np.where(present + absent > 0, present >= absent, -1).astype(np.int8)
        pairs, counts = np.unique(votes.rows * len(self.classes) + votes.values, return_counts=True)
        rows, values = np.divmod(pairs, len(self.classes))
        order = np.lexsort((np.where(rows % 2, values, -values), -counts, rows))
        rows, firsts = np.unique(rows[order], return_index=True)
        return rows, values[order[firsts]].astype(np.int32)

    def with_every_class(self, values: np.ndarray) -> np.ndarray:
        """Return the voted rows' `values`, changed so that each class labels at least one row.

        A fit needs a label of each class. A class with none takes a row that has a vote for it,
        unless that is another class's last row.
        """
        values, sizes = values.copy(), np.bincount(values, minlength=len(self.classes))
        units = np.unique(self.rows, return_inverse=True)[1]
        for at in np.flatnonzero(self.is_open & (sizes[self.values] == 0)):
            unit, lost = units[at], self.values[at]
            if not sizes[lost] and sizes[values[unit]] > 1:
                sizes[[values[unit], lost]] += -1, 1
                values[unit] = lost
        return values

    def digest(self) -> bytes:
        """Return a hash that is the same for the same votes on any machine."""
        digest = hashlib.sha256(repr((self.names, self.classes)).encode())
        for array in self.rows, self.annotators, self.values, self.is_final:
            digest.update(array.astype("<i8").tobytes())
        return digest.digest()
