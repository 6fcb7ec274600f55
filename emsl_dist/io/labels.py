"""Read tables of `id,label` into class codes or a multi-label matrix."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.classes import (
    class_key,
    natural_order,
    number_classes,
    warn_of_lookalikes,
    warn_of_markers,
)
from emsl_dist.io.files import PathLike
from emsl_dist.io.findings import (
    EMPTY_LIST,
    NO_FINDING,
    SEPARATOR,
    UNKNOWN_MARK,
    encode_findings,
    is_no_finding,
)
from emsl_dist.io.label_tables import MEANINGS, Entries, Options, Samples, read_entries
from emsl_dist.io.lists import read_id_list
from emsl_dist.io.tables import LABEL_NAMES, Table, some
from emsl_dist.limits import check_choice

__all__ = [
    "LABEL_NAMES",
    "NO_FINDING",
    "SEPARATOR",
    "UNKNOWN_MARK",
    "Labels",
    "class_key",
    "encode_labels",
    "natural_order",
    "read_labels",
]


@dataclass(frozen=True)
class Labels:
    """The labelled `rows`, in order, and an index into `classes` for each.

    If `multilabel`, `values` has a column per class: 1 present, 0 absent, -1 unknown.
    """

    rows: np.ndarray
    values: np.ndarray
    n_samples: int
    classes: np.ndarray

    @classmethod
    def among(cls, rows: np.ndarray, values: np.ndarray, n_samples: int, classes: Any) -> Self:
        """Of rows of which some may have no label."""
        is_known = values != -1 if values.ndim == 1 else (values != -1).any(axis=1)
        return cls(rows[is_known], values[is_known], n_samples, np.array(classes, str))

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    @cached_property
    def y(self) -> np.ndarray:
        """The values of all the samples, with -1 where there is no label."""
        y = np.full((self.n_samples, *self.values.shape[1:]), -1, self.values.dtype)
        y[self.rows] = self.values
        return y


def read_labels(
    paths: PathLike | Sequence[PathLike],
    ids: Any,
    n_samples: int,
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    skip_unknown: bool = False,
    only: Sequence[PathLike] = (),
    later_wins: bool = False,
    multilabel: bool | None = None,
    case_sensitive: bool = False,
    unlabelled: Sequence[str] = (),
    separator: str | None = None,
    finding_columns: Sequence[str] = (),
    uncertain: str | None = None,
    blank: str | None = None,
    earlier: Sequence[tuple[Sequence[str], bool]] = (),
) -> Labels:
    """Merge label tables for the samples named by `ids` (None: by their row numbers).

    The result may hold no label at all.

    Parameters
    ----------
    only : lists of ids. The labels of all other samples are dropped.
    later_wins : a later file corrects an earlier one.
    multilabel : by default, whether any sample has several labels or a table is laid out for them.
    unlabelled : cells that mean no label, as an empty one does.
    separator : what joins several labels in a cell, beside `|`.
    finding_columns : the findings of a table that has a column for each, by name or pattern.
    uncertain, blank : what -1 and an empty cell mean there: "present", "absent" or "unknown".
    earlier : the classes of earlier jobs on these samples, and whether each was multi-label.
    """
    for name, meaning in {"uncertain": uncertain, "blank": blank}.items():
        check_choice(name, meaning or "unknown", MEANINGS)
    samples = Samples(ids, n_samples)
    options = Options(
        id_column,
        label_column,
        multilabel,
        unlabelled,
        separator or None,
        finding_columns,
        uncertain,
        blank,
    )
    paths = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [read_entries(path, samples, options) for path in paths]
    listed = _listed_rows(only, samples) if only else None
    parts = [pd.DataFrame(columns=["row", "label", "file"])] * (not files)
    for number, file in enumerate(files):
        entries = file.frame.assign(
            file=number, row=samples.rows(file.table.path, file.frame["id"])
        )
        if listed is not None:
            entries = entries[entries["row"].isin(listed[0]) | entries["id"].isin(listed[1])]
        parts.append(_drop_unknown(file.table, entries, ids, n_samples, skip_unknown))
    entries = pd.concat(parts, ignore_index=True)
    if later_wins:
        entries = entries[entries["file"] == entries.groupby("row")["file"].transform("max")]

    source = ", ".join(map(str, paths))
    if multilabel is None:
        multilabel = _is_multilabel(files, entries["label"].unique().tolist(), earlier, source)
    if multilabel:
        given = _encode_findings(_merge_rows(entries, files), files, source, case_sensitive)
    else:
        entries = entries[entries["label"] != EMPTY_LIST]
        given = encode_labels(entries["label"], source, False, case_sensitive)
    if not unlabelled:
        warn_of_markers(given.classes.tolist(), source)
    warn_of_lookalikes(given.classes.tolist(), source)
    rows, places = np.unique(entries["row"].to_numpy(np.int64), return_inverse=True)
    merged = np.full((len(rows), *given.y.shape[1:]), -1, given.y.dtype)
    # A known value outranks an unknown one, so lines that differ only there are merged.
    np.maximum.at(merged, places, given.y)
    _check_agreement(files, entries, given.y, merged[places], multilabel)
    return Labels.among(rows, merged, n_samples, given.classes)


def encode_labels(
    cells: pd.Series, source: str, multilabel: bool, case_sensitive: bool = False
) -> Labels:
    """Labels for a column of text, in which an empty cell is no label."""
    codes, distinct = pd.factorize(cells.mask(cells == ""))
    encode = encode_findings if multilabel else _encode_classes
    classes, values = encode(list(distinct), source, case_sensitive)
    no_label = np.full((1, *values.shape[1:]), -1, values.dtype)
    values = np.concatenate([values, no_label])[codes]
    return Labels.among(np.arange(len(cells)), values, len(cells), classes)


def _is_multilabel(
    files: list[Entries],
    cells: list[str],
    earlier: Sequence[tuple[Sequence[str], bool]],
    source: str,
) -> bool:
    """A batch may happen to give every sample one finding, so earlier jobs have a say."""
    several = any(file.looks_multilabel for file in files)
    parts = {part.strip().removesuffix(UNKNOWN_MARK) for c in cells for part in c.split(SEPARATOR)}
    names = {class_key(part) for part in parts if part and not is_no_finding(part)}
    for classes, was_multilabel in earlier:
        shared = names & set(map(class_key, classes))
        if not shared and (names or not was_multilabel):
            continue
        if several == was_multilabel:
            return several
        # Two unrelated jobs may both number their classes.
        goes_on = was_multilabel and not (shared and all(map(str.isdecimal, shared)))
        kinds = {True: "multi-label", False: "single-label"}
        warnings.warn(
            f"{source}: these labels look {kinds[several]}, and the store's fit of the same "
            f"classes is {kinds[was_multilabel]}. This job is {kinds[several or goes_on]}. "
            "Pass --multilabel or --no-multilabel to choose.",
            stacklevel=3,
        )
        return several or goes_on
    has_lists = any(file.has_lists for file in files)
    if cells and not several and (has_lists or any(map(is_no_finding, cells))):
        warnings.warn(
            f"{source}: no sample has several labels, so this job is single-label. If one may "
            "have several, pass --multilabel; if not, --no-multilabel ends this warning.",
            stacklevel=3,
        )
    return several


def _merge_rows(entries: pd.DataFrame, files: list[Entries]) -> pd.DataFrame:
    """Where a file has a row for each of a sample's findings, give each row all of them."""
    repeated = entries[entries.duplicated(["file", "row"], keep=False)]
    repeated = repeated[
        repeated["file"].isin([n for n, f in enumerate(files) if f.may_list_by_row])
    ]
    whole = {
        cell for cell in repeated["label"].unique() if SEPARATOR in cell or is_no_finding(cell)
    }

    findings: dict[tuple[int, int], dict[str, None]] = {}
    keys = list(zip(repeated["file"].tolist(), repeated["row"].tolist(), strict=True))
    for key, cell in zip(keys, repeated["label"].tolist(), strict=True):
        findings.setdefault(key, {})[cell] = None
    merged = [SEPARATOR.join(findings[k]) if whole.isdisjoint(findings[k]) else None for k in keys]
    labels = pd.Series(merged, repeated.index, "string").reindex(entries.index)
    return entries.assign(label=labels.fillna(entries["label"]))


def _encode_findings(
    entries: pd.DataFrame, files: list[Entries], source: str, case_sensitive: bool
) -> Labels:
    """A table with a column for each finding may lack a case of one, and is silent on others."""
    columns = {n: SEPARATOR.join(file.findings) for n, file in enumerate(files) if file.findings}
    cells = pd.Series([*entries["label"], *columns.values()], dtype=object)
    given = encode_labels(cells, source, True, case_sensitive)
    values = given.y[: len(entries)]
    for number, is_column in zip(columns, given.y[len(entries) :] == 1, strict=True):
        values[np.ix_((entries["file"] == number).to_numpy(), ~is_column)] = -1
    return Labels.among(np.arange(len(values)), values, len(values), given.classes)


def _listed_rows(paths: Sequence[PathLike], samples: Samples) -> tuple[np.ndarray, list[str]]:
    """The rows of the samples that the lists name, and all the ids in them."""
    lists = [(path, read_id_list(path)) for path in paths]
    rows = np.concatenate([samples.rows(path, names) for path, names in lists])
    names = [name for _, listed in lists for name in listed]
    if not (rows >= 0).any():
        raise InputError(
            f"{paths[0]}: none of the listed ids ({some(names, 3)}) is among the samples. "
            "Give a file with one sample's id a line."
        )
    return rows[rows >= 0], names


def _drop_unknown(
    table: Table, entries: pd.DataFrame, ids: Any, n_samples: int, skip: bool
) -> pd.DataFrame:
    unknown = entries[entries["row"] < 0]
    if unknown.empty:
        return entries
    count = f"{len(unknown):,} of {len(entries):,} labelled ids are not among the samples"
    if not skip:
        known = f"row numbers from 0 to {n_samples - 1}" if ids is None else some(ids[:3], 2)
        raise InputError(
            f"{table.place(unknown['line'].iloc[0])}: {count}: {some(unknown['id'])}. "
            f"The samples' ids are {known}. Correct the ids, or pass --skip-unknown."
        )
    warnings.warn(f"{table.path}: {count}, and were skipped.", stacklevel=3)
    return entries[entries["row"] >= 0]


def _encode_classes(
    cells: list[str], source: str, case_sensitive: bool
) -> tuple[list[str], np.ndarray]:
    classes, codes = number_classes(cells, source, case_sensitive)
    return classes, np.array([codes[cell] for cell in cells], np.int32)


def _check_agreement(
    files: list[Entries],
    entries: pd.DataFrame,
    values: np.ndarray,
    merged: np.ndarray,
    multilabel: bool,
) -> None:
    if not values.size:
        return
    values, merged = values.reshape(len(values), -1), merged.reshape(len(values), -1)
    overruled = np.argwhere((values >= 0) & (values != merged))
    if not len(overruled):
        return
    loser, column = overruled[0]
    same_row = (entries["row"] == entries["row"].iloc[loser]).to_numpy()
    winner = np.argmax(same_row & (values[:, column] == merged[loser, column]))
    first, second = (entries.iloc[at] for at in sorted([loser, winner]))
    other_fix = ", or pass --later-wins" if first["file"] != second["file"] else ""
    if not other_fix and files[first["file"]].may_list_by_row:
        other_fix = f". If both are true, join them with {SEPARATOR}"
        other_fix += "" if multilabel else " or pass --multilabel"
    places = [files[entry["file"]].table.place(entry["line"]) for entry in (first, second)]
    raise InputError(
        f"the id {first['id']!r} is labelled {first['written']!r} in {places[0]} but "
        f"{second['written']!r} in {places[1]}. Remove one of them{other_fix}."
    )
