"""The predictions table: `id,label,confidence`, then every class's score or each row's best few."""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.classes import natural_order
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import NO_FINDING, SEPARATOR
from emsl_dist.io.ids import are_integers, check_ids, to_arrow, to_numpy
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.output import write_table
from emsl_dist.io.tables import ID_NAMES, TOTAL_NAMES, Header, open_table

SCORE_PREFIX = "score_"
TOP_CLASS, TOP_SCORE = "top{}_class", "top{}_score"
# A table of each row's best scores is spread over all classes only up to this size.
MAX_SPREAD_SCORES = 2**28

# A column for each class; or, for a few classes a row, their codes (-1 for none) and their scores.
Scores: TypeAlias = np.ndarray | tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Layout:
    """`top` keeps only each row's best classes. The others ask for integers in place of text.

    Classes stay text unless all are whole numbers. For the ids, the caller must know that.
    """

    top: int | None = None
    integer_ids: bool = False
    integer_classes: bool = False


@dataclass(frozen=True)
class Predictions:
    """A predictions table. `labels` holds the cells' text, empty where there is no label.

    If the table has only each row's `top` best scores, the others are 0.
    """

    ids: np.ndarray
    labels: pd.Series
    confidence: np.ndarray | None
    classes: list[str]
    scores: np.ndarray
    top: int | None = None


def write_predictions(
    path: PathLike,
    classes: Sequence[Any] | np.ndarray,
    chunks: Iterable[tuple[Any, np.ndarray, np.ndarray, Scores]],
    layout: Layout | None = None,
) -> None:
    """Stream chunks of (ids, labels, confidence, scores) to a table.

    Labels are indices into `classes` with -1 for none, or a matrix with 1 for each class
    present and a row of -1 for none.
    """
    names, layout = [str(name) for name in classes], layout or Layout()
    write_table(path, (prediction_columns(names, *chunk, layout) for chunk in chunks))


def prediction_columns(
    classes: list[str],
    ids: Any,
    labels: np.ndarray,
    confidence: np.ndarray,
    scores: Scores,
    layout: Layout,
) -> dict[str, Any]:
    """One chunk of the table."""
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
        values = _spread(*scores, len(classes)) if isinstance(scores, tuple) else scores
        by_class = zip(classes, np.asarray(values, np.float32).T, strict=True)
        return columns | {SCORE_PREFIX + name: column for name, column in by_class}
    codes, values = _best(scores, layout.top)
    known = pa.array(classes, pa.string()).cast(class_type)
    for rank, (code, value) in enumerate(zip(codes.T, values.T, strict=True), start=1):
        columns[TOP_CLASS.format(rank)] = known.take(pa.array(code, mask=code < 0))
        columns[TOP_SCORE.format(rank)] = value
    return columns


def read_predictions(path: PathLike, scores: bool = True) -> Predictions:
    """Read a table with `id` and `label` columns, and any confidence and scores in it.

    With `scores=False`, the result's scores have no columns.
    """
    table = open_table(path)
    for header in table.headers():
        id_at, label_at = header.find(*ID_NAMES), header.find("label")
        if id_at is not None and label_at is not None:
            break
    else:
        raise table.missing_columns("the columns 'id' and 'label'", "Give a predictions table.")
    scored = [c for c, name in enumerate(header.names) if name.lower().startswith(SCORE_PREFIX)]
    classes = [header.names[column][len(SCORE_PREFIX) :] for column in scored]
    ranked, ranked_scores = ([], []) if scored else _ranked_columns(header)
    scored = (scored or ranked_scores) if scores else []
    confidence_at = header.find("confidence")
    numeric = scored if confidence_at is None else [*scored, confidence_at]
    texts, blocks = [], []
    for frame in table.frames(header, [id_at, label_at, *ranked, *numeric]):
        texts.append(frame[[id_at, label_at, *ranked]])
        blocks.append(to_numbers(table, header, frame[numeric]).astype(np.float32))
    if not sum(map(len, texts)):
        raise InputError(f"{path}: there are no rows below the header. Give a predictions table.")
    text, numbers = pd.concat(texts), np.concatenate(blocks)
    if text[id_at].iloc[-1].casefold() in TOTAL_NAMES and not text[label_at].iloc[-1]:
        warnings.warn(f"{path}: left out the last row, of totals.", stacklevel=2)
        text, numbers = text.iloc[:-1], numbers[:-1]
    ids, values = to_numpy(text[id_at]), numbers[:, : len(scored)]
    check_ids(ids, path)
    if ranked:
        named = {name for column in ranked for name in text[column].unique()} - {""}
        classes = sorted(named, key=natural_order)
    if ranked and scores and len(ids) * len(classes) > MAX_SPREAD_SCORES:
        warnings.warn(f"{path}: too many samples and classes to use the scores.", stacklevel=2)
        classes, values = [], values[:, :0]
    elif ranked and scores:
        codes = np.column_stack([pd.Index(classes).get_indexer(text[c]) for c in ranked])
        values = _spread(codes, values, len(classes))
    return Predictions(
        ids=ids,
        labels=text[label_at].reset_index(drop=True),
        confidence=None if confidence_at is None else numbers[:, -1],
        classes=classes,
        scores=values,
        top=len(ranked) or None,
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


def _ranked_columns(header: Header) -> tuple[list[int], list[int]]:
    """The columns of each row's best classes, and those of their scores."""
    classes, scores = [], []
    for rank in itertools.count(1):
        class_at, score_at = (header.find(name.format(rank)) for name in (TOP_CLASS, TOP_SCORE))
        if class_at is None or score_at is None:
            break
        classes.append(class_at)
        scores.append(score_at)
    return classes, scores


def _best(scores: Scores, top: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's best classes and their scores, best first. A tie goes to the earlier column."""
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


def _spread(codes: np.ndarray, values: np.ndarray, n_classes: int) -> np.ndarray:
    scores = np.zeros((len(codes), n_classes), np.float32)
    scores[np.nonzero(codes >= 0)[0], codes[codes >= 0]] = values[codes >= 0]
    return scores
