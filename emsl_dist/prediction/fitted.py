"""A fit as new samples need it, from arrays in memory or from a stored solution."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from emsl_dist.solvers.shortlist.resolve import as_sparse
from emsl_dist.store.solution import Solution


class RowResults(NamedTuple):
    """What a fit found for some of the graph's rows."""

    scores: np.ndarray | sp.csr_array  # (rows, classes); sparse if they are shortlisted
    label: np.ndarray | None = None  # of a multi-label fit: scores do not show what is unknown
    novelty: np.ndarray | None = None


class Fitted(Protocol):
    """What `predict` needs of a fit."""

    @property
    def n_rows(self) -> int:
        """The rows that have results. Any that the graph gained after the fit come later."""

    @property
    def multilabel(self) -> bool: ...

    @property
    def model(self) -> Mapping[str, np.ndarray]:
        """The small arrays of `Report.model`, and any "thresholds"."""

    def take(self, rows: np.ndarray) -> RowResults:
        """Return the results of some of the graph's rows."""


@dataclass(frozen=True)
class FitInMemory:
    """The results of an estimator or a learner. `labels` are classes, or a matrix of findings."""

    labels: np.ndarray
    scores: np.ndarray | sp.csr_array
    model: Mapping[str, np.ndarray] = field(default_factory=dict)
    novelty: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    def take(self, rows: np.ndarray) -> RowResults:
        label = self.labels[rows] if self.multilabel else None
        novelty = None if self.novelty is None else self.novelty[rows]
        return RowResults(self.scores[rows], label, novelty)


@dataclass(frozen=True)
class StoredFit:
    """A solution, which any worker can read."""

    solution: Solution

    @property
    def n_rows(self) -> int:
        return self.solution.n_rows

    @property
    def multilabel(self) -> bool:
        return self.solution.multilabel

    @property
    def model(self) -> Mapping[str, np.ndarray]:
        return self.solution.model

    def take(self, rows: np.ndarray) -> RowResults:
        solution = self.solution
        if solution.top:
            classes, values = solution.take_top(rows)
            scores = as_sparse(values, classes, len(solution.classes))
        else:
            scores = solution.take(rows)
        per_row = {
            name: solution.take_per_row(name, rows)
            for name in ("label", "novelty")
            if name in solution.per_row_receipts
        }
        return RowResults(scores, **per_row)
