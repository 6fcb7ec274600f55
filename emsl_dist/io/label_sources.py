"""Open whatever holds labels as a table: a file, FiftyOne's export, a frame, a Series or a dict."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.cells import value_text
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import find_rows
from emsl_dist.io.tables import Header, JsonTable, NamedTable, Table, open_table


@dataclass(frozen=True)
class Samples:
    """The samples that labels may name. Without `ids`, they go by row number."""

    ids: Any
    count: int

    def rows(self, path: PathLike, wanted: Iterable[str]) -> np.ndarray:
        """Return the row of each id in the table at `path`, or -1."""
        try:
            return find_rows(wanted, self.ids, self.count)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


class CellTable(NamedTable):
    """Cells of text that are in memory, indexed by their place in the source."""

    def __init__(self, path: PathLike, line_word: str, cells: pd.DataFrame) -> None:
        self.path, self.line_word = path, line_word
        self.names, self.cells = list(cells), cells.set_axis(range(cells.shape[1]), axis=1)
        self.head = pd.DataFrame([self.names])

    def samples(self, header: Header, columns: Sequence[int]) -> Iterator[pd.DataFrame]:
        yield self.cells[list(columns)].astype("string[pyarrow]")


def as_list(sources: Any) -> list[Any]:
    """Return one source or several as a list."""
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def open_labels(source: Any, samples: Samples) -> Table:
    """Return the table of a path or a frame, or of a Series or dict of labels by id."""
    if isinstance(source, pd.Series):
        _check_index(source.index, samples)
        return _by_id("the labels", source.convert_dtypes().items())
    if isinstance(source, Mapping):
        return _by_id("the labels", source.items())
    table = open_table(source)
    if isinstance(table, JsonTable):
        return _fiftyone(table.path, table.document) or table
    return table


def _check_index(index: pd.Index, samples: Samples) -> None:
    if samples.ids is None or index.name is not None or not isinstance(index, pd.RangeIndex):
        return
    if not np.array_equal(samples.rows("the labels", index.astype(str)), index):
        raise InputError(
            "The index of the labels only counts them, and the samples have ids. Index them by "
            "id; if these numbers are the ids, pass labels.rename_axis('id')."
        )


def _by_id(path: PathLike, labels: Iterable[tuple[Any, Any]]) -> Table:
    rows = [(str(name).strip(), _text(label)) for name, label in labels]
    cells = pd.DataFrame(rows, range(1, len(rows) + 1), ["id", "label"])
    return CellTable(path, "entry", cells)


def _text(label: Any) -> str:
    label = label.tolist() if isinstance(label, np.ndarray | np.generic) else label
    if isinstance(label, tuple | set | frozenset):
        label = list(label) if isinstance(label, tuple) else sorted(label)
    return "" if pd.isna(label) is True else value_text(label).strip()


def _fiftyone(path: PathLike, document: Any) -> Table | None:
    """Return the table of FiftyOne's `{"classes": [...], "labels": {...}}`, or else None."""
    if not isinstance(document, dict) or "classes" not in document:
        return None
    labels, classes = document.get("labels"), document["classes"] or []
    if not isinstance(labels, dict) or not isinstance(classes, list):
        return None

    def named(label: Any) -> Any:
        if isinstance(label, list):
            return [named(item) for item in label]
        if isinstance(label, dict):
            return named(label.get("label", label.get("classifications")))
        if not classes or not isinstance(label, int):
            return label
        if not -1 <= label < len(classes):
            raise InputError(f"{path}: the label {label} is not one of its {len(classes)} classes.")
        return None if label == -1 else classes[label]

    return _by_id(path, ((name, named(label)) for name, label in labels.items()))
