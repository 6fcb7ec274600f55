"""What a table of predictions was made from, and how to read the answers that check it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation.comparison import compare_answers
from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import SEPARATOR, is_no_finding
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels, read_labels
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.receipts import RECORD_SUFFIX
from emsl_dist.io.records import neighbours_with, read_record, record_path


@dataclass(frozen=True)
class Origin:
    """A table of predictions and its run.

    `given` holds the rows whose labels the run was given, in order.

    `record` is empty if none belongs to the table. `options` read labels as the run's classes.
    `overruled` are the given rows to which the table gives another class than the person did.
    """

    table: PredictionTable
    given: np.ndarray
    overruled: np.ndarray
    record: dict[str, Any]
    options: LabelOptions

    @property
    def is_untouched(self) -> bool:
        """Whether the record shows that labels and confidences are as the run wrote them."""
        # `certify` also writes a record, of a table that may have been edited before.
        return _is_exactly_of(self.record, self.table) and "certified" not in self.record

    def read_labels(self, paths: Sequence[PathLike]) -> Labels:
        """Return the labels that tables give the rows of the predictions."""
        return read_labels(list(paths), self.table.ids, self.table.n_rows, self.options)


def open_predictions(
    path: PathLike,
    given: Sequence[PathLike] = (),
    none_given: bool = False,
    options: LabelOptions | None = None,
) -> Origin:
    """Return a table of predictions with its origin, or refuse one whose origin is unknown.

    Where no record belongs to it, the tables `given`, or `none_given`, say what the run was given.
    """
    table = PredictionTable(path)
    record = _find_record(table)
    if not record and not given and not none_given:
        cause = "is missing"
        if read_record(path):
            cause = "is the record of other predictions, with other rows or labels"
        raise InputError(
            f"{record_path(path)} {cause}, so nothing says which rows of {path} are labels that "
            "the run was given. Name the run's labels with --given LABELS, or pass --none-given."
        )
    options = _options_for(table, record, options or LabelOptions())
    rows, overruled = _given_rows(record, table), np.arange(0)
    if given:
        lenient = replace(options, skip_unknown=True, later_wins=True, only=())
        labels = read_labels(list(given), table.ids, table.n_rows, lenient)
        if not len(labels.rows):
            raise InputError(
                f"{given[0]} labels no sample of {path}. Name the labels of this run with --given, "
                "or pass --none-given if none of these samples had one."
            )
        rows, overruled = np.r_[rows, labels.rows], _overruled(table, labels, options)
    return Origin(table, np.unique(rows[rows >= 0]), overruled, record, options)


def _find_record(table: PredictionTable) -> dict[str, Any]:
    """Return the run's record, from beside the table or a renamed copy of it; or an empty one."""
    own = read_record(table.path)
    if _is_exactly_of(own, table):
        return own
    if own and "fingerprint" not in own:
        return own if _is_consistent(own, table) else {}
    matches = []
    for other in neighbours_with(table.path, RECORD_SUFFIX):
        with suppress(InputError):  # a damaged record of another table is no concern here
            record = read_record(other)
            if _is_exactly_of(record, table):
                matches.append(record)
    if len({frozenset(record["given_ids"]) for record in matches}) == 1:
        return matches[0]
    # A spreadsheet may have rounded the confidences.
    return own if own and own["fingerprint"]["labels"] == table.fingerprint.labels else {}


def _is_exactly_of(record: dict[str, Any], table: PredictionTable) -> bool:
    return record.get("fingerprint") == asdict(table.fingerprint)


def _is_consistent(record: dict[str, Any], table: PredictionTable) -> bool:
    """Return whether a record with no fingerprint, from release 0.2, fits the table's rows."""
    rows = _given_rows(record, table)
    if "images" in record:  # `emsl deep` leaves out pictures that it cannot read
        return bool((rows >= 0).any())
    if (rows < 0).any():
        return False
    if "method" not in record or table.confidence is None:
        return True
    # A fit is sure of a given label, unless some of its findings were unknown.
    is_sure = table.confidence[rows] >= 1
    return bool(is_sure.any() if record.get("multilabel") else is_sure.all())


def _given_rows(record: dict[str, Any], table: PredictionTable) -> np.ndarray:
    names = [str(name) for name in record.get("given_ids") or []]
    return find_rows(names, table.ids, table.n_rows)


def _options_for(
    table: PredictionTable, record: dict[str, Any], options: LabelOptions
) -> LabelOptions:
    multilabel = options.multilabel
    if multilabel is None:
        has_several = any(SEPARATOR in cell for cell in table.cells)
        multilabel = record.get("multilabel", True if has_several else None)
    parts = (part for cell in table.cells for part in cell.split(SEPARATOR))
    in_use = (part for part in parts if part and not (multilabel and is_no_finding(part)))
    classes = list(dict.fromkeys([*table.classes, *record.get("classes", []), *in_use]))
    exact = {class_key(name, case_sensitive=True) for name in classes}
    return replace(
        options,
        multilabel=multilabel,
        case_sensitive=options.case_sensitive or len(set(map(class_key, classes))) < len(exact),
        keep_labels=(*options.keep_labels, *classes),
    )


def _overruled(table: PredictionTable, labels: Labels, options: LabelOptions) -> np.ndarray:
    """Return the labelled rows to which the table gives another label."""
    predicted, every = table.take(labels.rows, scores=False), np.arange(len(labels.rows))
    comparison = compare_answers(predicted, labels.rows, every, labels, options.case_sensitive)
    return labels.rows[~comparison.is_correct()]
