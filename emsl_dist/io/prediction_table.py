"""Read a table of predictions of any length, a batch of rows at a time."""

import itertools
import logging
import re
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key, natural_order
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import SEPARATOR
from emsl_dist.io.fingerprints import Fingerprint, hash_texts
from emsl_dist.io.ids import TEXT, check_distinct, joined
from emsl_dist.io.numbers import to_numbers
from emsl_dist.io.tables import ID_NAMES, TOTAL_NAMES, Header, Table, open_table

SCORE_PREFIX = "score_"
TOP_CLASS, TOP_SCORE = "top{}_class", "top{}_score"
# A table of each row's best scores is spread over all classes only up to this size.
MAX_SPREAD_SCORES = 2**28
_SCORE_STARTS = (SCORE_PREFIX, "score ")
_RESERVED = re.compile(r"id|label|confidence|novel|accepted|tunedlabel|top\d+(class|score)")
logger = logging.getLogger("emsl_dist")


def is_reserved(name: str) -> bool:
    """Return whether a column of this name would be read as part of the predictions."""
    folded = name.strip().casefold()
    key = re.sub(r"[\s_\-#]+", "", folded)
    return folded.startswith(_SCORE_STARTS) or bool(_RESERVED.fullmatch(key))


@dataclass(frozen=True)
class Predictions:
    """Rows of a table, in memory. `labels` holds the cells' text, empty where there is no label.

    If the table has only each row's `top` best scores, the others are 0.
    """

    ids: np.ndarray
    labels: pd.Series
    confidence: np.ndarray | None
    classes: list[str]
    scores: np.ndarray
    top: int | None = None


class SpooledIds:
    """Ids in a temporary file, which are read as they are asked for, by a slice or by rows."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._starts, self._offsets = [0], [0]

    def append(self, ids: pd.Series) -> None:
        self._file.write(pa.record_batch({"id": pa.array(ids.tolist(), pa.string())}).serialize())
        self._starts.append(len(self) + len(ids))
        self._offsets.append(self._file.tell())

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, wanted: Any) -> Any:
        if isinstance(wanted, slice):
            wanted = np.arange(*wanted.indices(len(self)))
        rows = np.atleast_1d(np.asarray(wanted, np.int64))
        ids, parts = np.empty(len(rows), TEXT), np.searchsorted(self._starts, rows, "right") - 1
        for part in np.unique(parts).tolist():
            inside = np.flatnonzero(parts == part)
            ids[inside] = self._read(part).take(rows[inside] - self._starts[part]).to_pylist()
        return ids if np.ndim(wanted) else ids[0]

    def _read(self, part: int) -> pa.Array:
        with self._lock:
            self._file.seek(self._offsets[part])
            content = self._file.read(self._offsets[part + 1] - self._offsets[part])
        return pa.ipc.read_record_batch(content, pa.schema({"id": pa.string()}))["id"]


class PredictionTable:
    """A table with the columns `id` and `label`, and any confidence and scores.

    Opening it reads it once, and keeps 8 bytes a row: `confidence`, and `codes`, which index the
    distinct label `cells`. `classes` are those that have scores.
    """

    def __init__(self, path: PathLike) -> None:
        self.path, self._table = path, open_table(path)
        self._header, self._id_at, self._label_at = _find_header(self._table)
        self._confidence_at = self._header.find("confidence")
        self._ranked, self._scored = _ranked_columns(self._header)
        self.top = len(self._ranked) or None
        self.ids, self.fingerprint = SpooledIds(), Fingerprint()
        self.classes: list[str] = []
        self._scan()
        if not self.top:
            self._scored = _score_columns(self._header, self._id_at, self.cells)
            self.classes = [self._header.names[at][len(SCORE_PREFIX) :] for at in self._scored]

    @property
    def n_rows(self) -> int:
        return len(self.ids)

    @property
    def score_names(self) -> list[str]:
        """The columns of scores, as the header spells them."""
        return [self._header.names[at] for at in self._scored]

    def has_label(self, rows: slice = slice(None)) -> np.ndarray:
        """Return whether each of the rows has a label."""
        return np.array([cell != "" for cell in self.cells])[self.codes[rows]]

    def take(self, rows: np.ndarray, scores: bool = True) -> Predictions:
        """Return these rows. With `scores=False`, the result's scores have no columns."""
        classes, values = self.classes, np.empty((len(rows), 0), np.float32)
        if scores and self.top and len(rows) * len(classes) > MAX_SPREAD_SCORES:
            logger.info("%s has too many samples and classes for figures of its scores.", self.path)
            classes = []
        elif scores and classes:
            values = self._read_scores(rows)
        return Predictions(
            ids=self.ids[rows],
            labels=pd.Series(pd.array(self.cells, "string[pyarrow]").take(self.codes[rows])),
            confidence=None if self.confidence is None else self.confidence[rows],
            classes=classes,
            scores=values,
            top=self.top,
        )

    def scores_of(self, name: str) -> np.ndarray:
        """Return every row's score for one class, which is 0 where the table has none."""
        if name not in self.classes:
            return np.zeros(self.n_rows, np.float32)
        columns = self._scored if self.top else [self._scored[self.classes.index(name)]]
        parts = []
        for frame in self._frames([*self._ranked, *columns]):
            is_its = (frame[self._ranked] == name).to_numpy(bool) if self.top else True
            parts.append((self._numbers(frame, columns) * is_its).sum(axis=1))
        return np.concatenate(parts)

    def batches(self) -> Iterator[dict[str, Any]]:
        """Yield all named columns: confidence and scores as numbers, and the others as text."""
        names = {at: name for at, name in enumerate(self._header.names) if name}
        if len(set(names.values())) < len(names):
            raise InputError(f"{self.path}: two columns have the same name. Rename one of them.")
        numeric = [at for at in (self._confidence_at, *self._scored) if at is not None]
        for frame in self._frames(list(names)):
            numbers = dict(zip(numeric, self._numbers(frame, numeric).T, strict=True))
            yield {
                name: numbers[at] if at in numbers else frame[at].mask(frame[at] == "")
                for at, name in names.items()
            }

    def _scan(self) -> None:
        """Read the ids, labels and confidences, and the classes that a ranked table names."""
        numeric = [] if self._confidence_at is None else [self._confidence_at]
        cells: dict[str, int] = {}
        named: set[str] = set()
        hashes, codes, confidences = [], [], []
        for frame in self._frames([*numeric, *self._ranked]):
            ids, labels = frame[self._id_at], frame[self._label_at]
            nameless = frame.index[ids == ""]
            if len(nameless):
                raise InputError(f"{self._table.place(nameless[0])}: the id is empty. Fill it in.")
            self.ids.append(ids)
            hashes.append(hash_texts(ids))
            places, distinct = pd.factorize(labels)
            known = [cells.setdefault(cell, len(cells)) for cell in distinct]
            codes.append(np.array(known, np.int32)[places])
            confidences.append(self._numbers(frame, numeric).ravel())
            confidence = confidences[-1] if numeric else None
            self.fingerprint += Fingerprint.of_hashed(hashes[-1], labels, confidence)
            named.update(name for at in self._ranked for name in frame[at].unique())
        if not self.n_rows:
            raise InputError(f"{self.path}: there are no rows below the header. Give predictions.")
        check_distinct(self.ids, joined(hashes, np.uint64), hash_texts, self.path)
        self.cells, self.codes = list(cells), np.concatenate(codes)
        self.confidence = np.concatenate(confidences) if numeric else None
        self.classes = sorted(named - {""}, key=natural_order)

    def _read_scores(self, rows: np.ndarray) -> np.ndarray:
        scores = np.empty((len(rows), len(self.classes)), np.float32)
        order, start, classes = np.argsort(rows), 0, pd.Index(self.classes)
        ordered = rows[order]
        for frame in self._frames([*self._ranked, *self._scored]):
            first, last = np.searchsorted(ordered, [start, start + len(frame)])
            chosen = frame.iloc[ordered[first:last] - start]
            values = self._numbers(chosen, self._scored)
            if self._ranked:
                codes = np.column_stack([classes.get_indexer(chosen[at]) for at in self._ranked])
                values = spread_scores(codes, values, len(classes))
            scores[order[first:last]] = values
            start += len(frame)
        return scores

    def _frames(self, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        """Yield the id, the label and these columns of the predictions, without notes or totals."""
        wanted = list(dict.fromkeys([self._id_at, self._label_at, *columns]))
        held = None
        for frame in self._table.frames(self._header, wanted):
            frame = frame[(frame[self._id_at] != "") | (frame[self._label_at] != "")]
            if len(frame):
                if held is not None:
                    yield held
                held = frame
        if held is None:
            return
        last = held.iloc[-1]
        is_total = last[self._id_at].casefold() in TOTAL_NAMES and not last[self._label_at]
        if len(held) > is_total:
            yield held.iloc[:-1] if is_total else held

    def _numbers(self, frame: pd.DataFrame, columns: list[int]) -> np.ndarray:
        return to_numbers(self._table, self._header, frame[columns]).astype(np.float32)


def spread_scores(codes: np.ndarray, values: np.ndarray, n_classes: int) -> np.ndarray:
    """Return a column for each class, from a few classes a row. Code -1 stands for none."""
    scores = np.zeros((len(codes), n_classes), np.float32)
    scores[np.nonzero(codes >= 0)[0], codes[codes >= 0]] = values[codes >= 0]
    return scores


def _find_header(table: Table) -> tuple[Header, int, int]:
    for header in table.headers():
        id_at, label_at = header.find(*ID_NAMES), header.find("label")
        if id_at is not None and label_at is not None:
            return header, id_at, label_at
    raise table.missing_columns("the columns 'id' and 'label'", "Give a predictions table.")


def _ranked_columns(header: Header) -> tuple[list[int], list[int]]:
    """Return the columns of each row's best classes, and those of their scores."""
    classes, scores = [], []
    for rank in itertools.count(1):
        class_at, score_at = (header.find(name.format(rank)) for name in (TOP_CLASS, TOP_SCORE))
        if class_at is None or score_at is None:
            break
        classes.append(class_at)
        scores.append(score_at)
    return classes, scores


def _score_columns(header: Header, id_at: int, cells: list[str]) -> list[int]:
    """Return the columns of scores.

    After a column that the user added, a column counts only if it names a class in use.
    """
    labelled = {class_key(part) for cell in cells for part in (cell, *cell.split(SEPARATOR))}
    columns: list[int] = []
    is_past_ours = False
    for at, name in enumerate(header.names):
        if not name.lower().startswith(_SCORE_STARTS):
            is_past_ours |= at > id_at and bool(columns or not is_reserved(name))
        elif not is_past_ours or class_key(name[len(SCORE_PREFIX) :]) in labelled:
            columns.append(at)
    return columns
