"""The predictions table: `id,label,confidence`, then every class's score or each row's best few."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import NO_FINDING, SEPARATOR
from emsl_dist.io.fingerprints import Fingerprint
from emsl_dist.io.ids import are_integers, to_arrow
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import (
    SCORE_PREFIX,
    TOP_CLASS,
    TOP_SCORE,
    spread_scores,
)

# A column for each class; or, for a few classes a row, their codes (-1 for none) and their scores.
Scores: TypeAlias = np.ndarray | tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """Options for the predictions table.

    `top` keeps only each row's best classes, and the other two ask for integers in place of text.
    Classes stay text unless all are whole numbers. For the ids, the caller must know that.
    """

    top: int | None = None
    integer_ids: bool = False
    integer_classes: bool = False


def write_predictions(
    path: PathLike,
    classes: Sequence[Any] | np.ndarray,
    chunks: Iterable[tuple[Any, np.ndarray, np.ndarray, Scores]],
    layout: Layout | None = None,
) -> Fingerprint:
    """Stream chunks of (ids, labels, confidence, scores) to a table, and return its fingerprint.

    Labels are indices into `classes` with -1 for none, or a matrix with 1 for each class
    present and a row of -1 for none.
    """
    names, layout = [str(name) for name in classes], layout or Layout()
    fingerprints = []

    def batches() -> Iterator[dict[str, Any]]:
        for chunk in chunks:
            columns = prediction_columns(names, *chunk, layout)
            fingerprints.append(
                Fingerprint.of(columns["id"], columns["label"], columns["confidence"])
            )
            yield columns

    write_table(path, batches())
    return sum(fingerprints, Fingerprint())


def prediction_columns(
    classes: list[str],
    ids: Any,
    labels: np.ndarray,
    confidence: np.ndarray,
    scores: Scores,
    layout: Layout,
) -> dict[str, Any]:
    """Return the columns of one chunk of the table, by name."""
    is_numbered = isinstance(ids, range) or getattr(ids, "dtype", np.dtype("O")).kind in "iu"
    names = pa.array(np.asarray(ids)) if is_numbered else to_arrow(ids)
    labels = np.asarray(labels)
    class_type = pa.int64() if layout.integer_classes and are_integers(classes) else pa.string()
    columns = {
        "id": names.cast(pa.int64() if layout.integer_ids else pa.string()),
        "label": label_text(classes, labels).cast(class_type if labels.ndim == 1 else pa.string()),
        "confidence": np.asarray(confidence, np.float32),
    }
    if layout.top is None:
        values = spread_scores(*scores, len(classes)) if isinstance(scores, tuple) else scores
        by_class = zip(classes, np.asarray(values, np.float32).T, strict=True)
        return columns | {SCORE_PREFIX + name: column for name, column in by_class}
    codes, values = _best(scores, layout.top)
    known = pa.array(classes, pa.string()).cast(class_type)
    for rank, (code, value) in enumerate(zip(codes.T, values.T, strict=True), start=1):
        columns[TOP_CLASS.format(rank)] = known.take(pa.array(code, mask=code < 0))
        columns[TOP_SCORE.format(rank)] = value
    return columns


def label_text(classes: Sequence[str], labels: np.ndarray) -> pa.Array:
    """Return the cells of a label column for class codes or a multi-label matrix.

    A row with no label gives null.
    """
    if labels.ndim == 1:
        return pa.array(classes, pa.string()).take(pa.array(labels, mask=labels < 0))
    packed = np.packbits(labels > 0, axis=1)
    patterns = np.ascontiguousarray(packed).view(f"V{packed.shape[1]}").ravel()
    _, examples, codes = np.unique(patterns, return_index=True, return_inverse=True)
    cells = [
        SEPARATOR.join(classes[c] for c in np.flatnonzero(labels[row] > 0).tolist()) or NO_FINDING
        for row in examples
    ]
    return pa.array(cells, pa.string()).take(pa.array(codes, mask=(labels < 0).all(axis=1)))


def _best(scores: Scores, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's best classes and their scores, best first.

    A tie goes to the earlier column.
    """
    codes, values = scores if isinstance(scores, tuple) else (None, scores)
    left = np.array(values, np.float32)
    if codes is not None:
        left[codes < 0] = -np.inf
    rows = np.arange(len(left))
    order = np.empty((len(left), min(top, left.shape[1])), np.int64)
    best = np.empty(order.shape, np.float32)
    for rank in range(order.shape[1]):
        order[:, rank] = column = left.argmax(axis=1)
        best[:, rank], left[rows, column] = left[rows, column], -np.inf
    order = order if codes is None else np.take_along_axis(codes, order, axis=1)
    return np.where(best > -np.inf, order, -1), np.where(best > -np.inf, best, 0)
