"""Certify predictions of new samples by the answers to a fit's audit.

The fit's own threshold does not carry over, because new samples get their confidences in another
way. So the audited rows are predicted as new ones would be, and their answers tested again.
"""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from emsl_dist.checking.evaluation import guarantee
from emsl_dist.portable.model import Verdicts
from emsl_dist.project.answers import CERTIFICATE, Answers
from emsl_dist.project.audit_draws import Draws
from emsl_dist.project.folder import Rows

_FIGURES = ("n_answers", "accuracy", "precision", "threshold", "share_accepted")


@dataclass(frozen=True)
class AuditedRows:
    """The audited rows in the order of the draw, and the answers to the first few or all."""

    rows: np.ndarray
    truth: np.ndarray  # as labels are, with -1 for no answer or for a class that the fit lacks
    precision: float
    planned: int | None
    groups: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows, answers: Answers, classes: list[str]) -> Self | None:
        """Return the latest fit's audit, or None unless it has been certified."""
        audit, last = answers.audit, rows.folder.log.latest(CERTIFICATE)
        if not (audit and last) or last.details["audit"] < audit.details["fit"]:
            return None
        draws = Draws.of(audit)
        drawn = rows.rows_of(draws.pooled)
        asked = draws.pooled[: last.details["figures"]["n_answers"]]
        said = answers.labels_at(asked, drawn[: len(asked)], rows.count)
        if not len(said.rows):
            return None
        known = {name: code for code, name in enumerate(classes)}
        codes = np.array([known.get(name, -1) for name in said.classes.tolist()])
        if said.multilabel:
            values = np.full((len(said.rows), len(classes)), -1)
            values[:, codes[codes >= 0]] = said.values[:, codes >= 0]
            values[(said.values[:, codes < 0] == 1).any(axis=1)] = -1
        else:
            values = codes[said.values]
        answered = np.flatnonzero(np.isin(drawn, said.rows))
        truth = np.full((len(asked), *values.shape[1:]), -1)
        truth[answered] = values[np.searchsorted(said.rows, drawn[answered])]
        groups = audit.details["groups"]
        precision, planned = last.details["figures"]["precision"], audit.details["planned"]
        return cls(drawn, truth, precision, planned, np.array(groups) if groups else None)

    def certificate(self, verdicts: Verdicts) -> dict[str, Any]:
        """Return, as plain JSON, what the answers vouch for, given verdicts on the audited rows."""
        is_same = (verdicts.labels[: len(self.truth)] == self.truth) & (self.truth >= 0)
        correct = is_same.reshape(len(is_same), -1).all(axis=1)
        confidence = np.where(verdicts.is_eligible, verdicts.confidence, -np.inf)
        drawn = np.arange(len(confidence))
        found = guarantee.certify(
            confidence, drawn, correct, self.precision, self.groups, planned=self.planned
        )
        return {name: value for name, value in asdict(found).items() if name in _FIGURES}
