"""The model itself: plain arrays, and the arithmetic from features to answers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.predictions import Layout, prediction_columns
from emsl_dist.io.tables import some
from emsl_dist.portable.drift import Drift, Tally, report_drift
from emsl_dist.portable.head import Head
from emsl_dist.portable.novelty import FALSE_SHARES, Novelty
from emsl_dist.portable.refinement import Inputs, Refinement
from emsl_dist.portable.regression import chances
from emsl_dist.portable.sides import SideRows, Sides
from emsl_dist.portable.view import View
from emsl_dist.solvers.linear import Space

_TILE_VALUES = 2**19  # so that a tile stays in the cache


class Verdicts(NamedTuple):
    """What the model says of each of some rows."""

    labels: np.ndarray  # codes of classes, or 1 and 0 for each finding; -1 is unknown
    confidence: np.ndarray
    grades: np.ndarray  # of novelty
    best: np.ndarray  # the codes of the few best classes, if they were asked for
    scores: np.ndarray  # of those, or of all classes

    @property
    def novel(self) -> np.ndarray:
        return self.grades > 0

    @property
    def is_eligible(self) -> np.ndarray:
        """Whether a row has a label and is not novel, as any accepted row must."""
        has_label = self.labels >= 0
        return ~self.novel & (has_label.any(axis=1) if has_label.ndim == 2 else has_label)


@dataclass(frozen=True)
class Model:
    """A classifier of plain arrays.

    `usual` has its counts on the project's own rows, against which drift is judged, and `facts` are
    what the model card says.

    A model with several labels a sample has `thresholds`, with NaN for a finding that the fit
    could not decide. One that reads words has a `fallback`, for embeddings that come without their
    texts: the same model with no `refinement`, and with its own counts and certificate.
    """

    view: View
    classes: list[str]
    space: Space
    head: Head
    novelty: Novelty
    usual: Tally
    thresholds: np.ndarray | None = None
    rejects_novel: bool = False
    certificate: dict[str, Any] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    refinement: Refinement | None = None
    fallback: "Model | None" = None

    @property
    def sides(self) -> Sides:
        return self.refinement.sides if self.refinement else Sides()

    def for_embeddings(self, name: str) -> "Model":
        """Return the model for features that come alone, or refuse if it needs columns too."""
        if columns := self.sides.column_names:
            raise InputError(
                f"This model also reads the columns {some(columns)}, and {name} has only features. "
                f"Give a table of the {self.view.kind} with those columns."
            )
        return self.fallback or self

    @property
    def multilabel(self) -> bool:
        return self.thresholds is not None

    def judge(
        self,
        features: Any,
        sides: SideRows,
        top: int | None = 0,
        is_strange: np.ndarray | None = None,
    ) -> Verdicts:
        """Return the verdicts on checked features, with each row's `top` best scores or all.

        Rows that the caller knows to be strange are very novel.
        """
        is_strange = np.zeros(features.shape[0], bool) if is_strange is None else is_strange
        parts = []
        for rows in self.tiles(features.shape[0]):
            reduced, is_lost = self.view.reduce(features[rows])
            parts.append(
                self._judge_tile(reduced, sides.take(rows), top, is_lost | is_strange[rows])
            )
        return _joined(parts)

    def judge_reduced(self, reduced: np.ndarray, sides: SideRows) -> Verdicts:
        """Return the verdicts on rows whose features a graph has stored."""
        tiles = ((reduced[rows], sides.take(rows)) for rows in self.tiles(len(reduced)))
        return _joined([self._judge_tile(*tile, 0, np.zeros(len(tile[0]), bool)) for tile in tiles])

    def inputs(self, reduced: np.ndarray, sides: SideRows) -> Inputs:
        """Return the rows with the head's logits of them."""
        rows = self.space.transform(reduced)
        return Inputs(reduced, rows, self.head.logits(reduced, rows), sides)

    def tiles(self, n_rows: int) -> Iterator[slice]:
        """Yield at least one slice of rows."""
        step = max(64, _TILE_VALUES // max(len(self.classes), len(self.novelty.prototypes), 512))
        return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))

    def accepted(self, verdicts: Verdicts) -> np.ndarray:
        """Return a mask of the rows that the certificate covers."""
        threshold = self.certificate["threshold"] if self.certificate else None
        lowest = np.inf if threshold is None else threshold
        return verdicts.is_eligible & (verdicts.confidence >= lowest)

    def columns(self, verdicts: Verdicts, ids: Any, layout: Layout) -> dict[str, Any]:
        """Return `id`, `label`, `confidence`, `novel`, any `accepted`, and any best scores."""
        best = verdicts.best, verdicts.scores
        layout = Layout(verdicts.best.shape[1], layout.integer_ids, layout.integer_classes)
        table = prediction_columns(
            self.classes, ids, verdicts.labels, verdicts.confidence, best, layout
        )
        columns = {name: table.pop(name) for name in ("id", "label", "confidence")}
        return columns | self.checks(verdicts) | table

    def checks(self, verdicts: Verdicts) -> dict[str, np.ndarray]:
        """Return the column `novel` and, with a certificate, `accepted`."""
        accepted = {"accepted": self.accepted(verdicts)} if self.certificate else {}
        return {"novel": verdicts.novel} | accepted

    def tally(self, verdicts: Verdicts) -> Tally:
        """Return the counts of novel rows, of each class and of accepted rows."""
        labels, n_rows = verdicts.labels, len(verdicts.labels)
        if self.multilabel:
            classes = (labels == 1).sum(axis=0)
        else:
            classes = np.bincount(labels[labels >= 0], minlength=len(self.classes))
        novel = (verdicts.grades[:, None] > np.arange(len(FALSE_SHARES))).sum(axis=0)
        counts = novel, classes, self.accepted(verdicts).sum()
        return Tally(*(np.append(count, n_rows) for count in counts))

    def drift(self, batch: Tally) -> Drift:
        """Return how a batch, whose `tally` is given, differs from the project's data."""
        return report_drift(batch, self.usual, self.classes, self.certificate)

    def _judge_tile(
        self, reduced: np.ndarray, sides: SideRows, top: int | None, is_strange: np.ndarray
    ) -> Verdicts:
        inputs = self.inputs(reduced, sides)
        scores = chances(inputs.logits, self.multilabel)
        grades = self.novelty.grades(self.novelty.signs(inputs.rows, inputs.logits, scores))
        if self.refinement and len(reduced):
            scores = chances(self.refinement.logits(inputs, self.multilabel), self.multilabel)
        grades[is_strange] = len(FALSE_SHARES)
        if self.thresholds is None:
            labels = scores.argmax(axis=1)
            confidence = scores[np.arange(len(scores)), labels]
        else:
            is_known = ~np.isnan(self.thresholds)
            is_present = scores > np.where(is_known, self.thresholds, 0.5)
            labels = np.where(is_known, is_present, -1).astype(np.int8)
            confidence = np.where(is_present, scores, 1 - scores).min(axis=1)
        if self.rejects_novel:
            labels[grades > 0] = -1
        best = np.empty((len(scores), 0), int)
        if top:
            best = np.argsort(-scores, axis=1, kind="stable")[:, :top].copy()
        kept = scores if top is None else np.take_along_axis(scores, best, axis=1)
        return Verdicts(labels, confidence, grades, best, kept)


def _joined(parts: list[Verdicts]) -> Verdicts:
    return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))
