"""The predictions table: `id,label,confidence,score_<class>...`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import check_ids, to_arrow, to_numpy
from emsl_dist.io.labels import NO_FINDING, SEPARATOR
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.output import write_table
from emsl_dist.io.tables import ID_NAMES, open_table

SCORE_PREFIX = "score_"


@dataclass(frozen=True)
class Predictions:
    """A predictions table. `labels` holds the cells' text, empty where there is no label."""

    ids: np.ndarray
    labels: pd.Series
    confidence: np.ndarray | None
    classes: list[str]
    scores: np.ndarray


def write_predictions(
    path: PathLike,
    classes: Sequence[Any] | np.ndarray,
    chunks: Iterable[tuple[Any, np.ndarray, np.ndarray, np.ndarray]],
) -> None:
    """Stream chunks of (ids, labels, confidence, scores) to a table.

    Labels are indices into `classes` with -1 for none, or a matrix with 1 for each class
    present and a row of -1 for none.
    """
    names = [str(name) for name in classes]
    write_table(path, (_columns(names, *chunk) for chunk in chunks))


def read_predictions(path: PathLike) -> Predictions:
    """Read a table with `id` and `label` columns, and any confidence and scores in it."""
    table = open_table(path)
    for header in table.headers():
        id_at, label_at = header.find(*ID_NAMES), header.find("label")
        if id_at is not None and label_at is not None:
            break
    else:
        raise table.missing_columns("the columns 'id' and 'label'", "Give a predictions table.")
    scored = [c for c, name in enumerate(header.names) if name.lower().startswith(SCORE_PREFIX)]
    confidence_at = header.find("confidence")
    numeric = scored if confidence_at is None else [*scored, confidence_at]
    texts, blocks = [], []
    for frame in table.frames(header, [id_at, label_at, *numeric]):
        texts.append(frame[[id_at, label_at]])
        blocks.append(to_numbers(table, header, frame[numeric]).astype(np.float32))
    if not sum(map(len, texts)):
        raise InputError(f"{path}: there are no rows below the header. Give a predictions table.")
    text, numbers = pd.concat(texts), np.concatenate(blocks)
    ids = to_numpy(text[id_at])
    check_ids(ids, path)
    return Predictions(
        ids=ids,
        labels=text[label_at].reset_index(drop=True),
        confidence=None if confidence_at is None else numbers[:, -1],
        classes=[header.names[column][len(SCORE_PREFIX) :] for column in scored],
        scores=numbers[:, : len(scored)],
    )


def label_text(classes: Sequence[str], labels: np.ndarray) -> pa.Array:
    """Class codes or a multi-label matrix as the cells of a label column; null for no label."""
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


def _columns(
    classes: list[str], ids: Any, labels: np.ndarray, confidence: np.ndarray, scores: np.ndarray
) -> dict[str, Any]:
    is_numbered = isinstance(ids, range) or getattr(ids, "dtype", np.dtype("O")).kind in "iu"
    scores = np.asarray(scores, np.float32)
    return {
        "id": pa.array(np.asarray(ids)).cast(pa.string()) if is_numbered else to_arrow(ids),
        "label": label_text(classes, np.asarray(labels)),
        "confidence": np.asarray(confidence, np.float32),
        **{SCORE_PREFIX + name: column for name, column in zip(classes, scores.T, strict=True)},
    }
