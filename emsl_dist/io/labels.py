"""Read tables of `id,label` into class codes or a multi-label matrix."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import find_rows
from emsl_dist.io.lists import read_id_list
from emsl_dist.io.tables import ID_NAMES, Header, Table, open_table, some
from emsl_dist.limits import MAX_CLASSES

NO_FINDING = "No Finding"
SEPARATOR = "|"
UNKNOWN_MARK = "?"
NIH_LABELS = "Finding Labels"
LABEL_NAMES = ("label", "labels", NIH_LABELS, "class", "target")


@dataclass(frozen=True)
class Labels:
    """`y` holds an index into `classes` for each sample, or -1 for no label.

    If `multilabel`, it is a matrix with a column per class: 1 present, 0 absent, -1 unknown.
    """

    y: np.ndarray
    classes: np.ndarray
    multilabel: bool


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
) -> Labels:
    """Merge label tables for the samples named by `ids` (None: by their row numbers).

    `only` names lists of ids, and drops the labels of all other samples. With `later_wins`,
    a later file corrects an earlier one. By default the job is multi-label if any cell holds
    `A|B` or the table is NIH's. The result may hold no label at all.
    """
    tables = [open_table(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    listed = _listed_rows(only, ids, n_samples) if only else None
    parts, looks_multilabel = [], False
    for number, table in enumerate(tables):
        header, columns = _find_columns(table, id_column, label_column, ids, n_samples)
        entries = table.read(header, columns).set_axis(["id", "label"], axis=1)
        entries = entries[entries["label"] != ""].rename_axis("line").reset_index()
        looks_multilabel |= header.find(NIH_LABELS) == columns[1]
        looks_multilabel |= entries["label"].str.contains(SEPARATOR, regex=False).any()
        entries = entries.assign(file=number, row=_rows(table.path, entries["id"], ids, n_samples))
        if listed is not None:
            entries = entries[entries["row"].isin(listed[0]) | entries["id"].isin(listed[1])]
        parts.append(_drop_unknown(table, entries, ids, n_samples, skip_unknown))
    multilabel = bool(looks_multilabel if multilabel is None else multilabel)
    entries = pd.concat(parts) if parts else pd.DataFrame(columns=["row", "label", "file"])
    if later_wins:
        entries = entries[entries["file"] == entries.groupby("row")["file"].transform("max")]

    source = ", ".join(str(table.path) for table in tables)
    given = encode_labels(entries["label"], source, multilabel, case_sensitive)
    if {"-1", "0"} <= set(given.classes.tolist()):
        warnings.warn(f"{source}: -1 is read as a class. For no label, leave it out.", stacklevel=2)
    rows, values = entries["row"].to_numpy(np.int64), given.y
    y = np.full((n_samples, *values.shape[1:]), -1, values.dtype)
    # A known value outranks an unknown one, so lines that differ only there are merged.
    np.maximum.at(y, rows, values)
    _check_agreement(tables, entries, values, y[rows])
    return Labels(y, given.classes, multilabel)


def encode_labels(
    cells: pd.Series, source: str, multilabel: bool, case_sensitive: bool = False
) -> Labels:
    """Labels for a column of text, in which an empty cell is no label."""
    codes, distinct = pd.factorize(cells.mask(cells == ""))
    encode = _encode_findings if multilabel else _encode_classes
    classes, values = encode(list(distinct), source, case_sensitive)
    no_label = np.full((1, *values.shape[1:]), -1, values.dtype)
    return Labels(np.concatenate([values, no_label])[codes], np.array(classes, str), multilabel)


def class_key(name: str, case_sensitive: bool = False) -> str:
    """What the spellings of one class have in common."""
    key = " ".join(unicodedata.normalize("NFKC", name).split())
    key = re.sub(r"^(-?\d+)\.0+$", r"\1", key)
    return key if case_sensitive else key.casefold()


def _find_columns(
    table: Table, id_column: str | None, label_column: str | None, ids: Any, n_samples: int
) -> tuple[Header, list[int]]:
    id_names = [id_column] if id_column else ID_NAMES
    label_names = [label_column] if label_column else LABEL_NAMES
    found = [(h, h.find(*id_names), h.find(*label_names)) for h in table.headers()]
    for header, id_at, label_at in found:
        if id_at is not None and label_at is not None and id_at != label_at:
            return header, [id_at, label_at]
    # Two columns need not be named in full: one name, or a sample in the first row, settles it.
    used = [column for column, cells in table.head.items() if (cells != "").any()]
    may_be_bare = len(used) == 2 and not (id_column or label_column)
    if may_be_bare and _rows(table.path, table.head[used[0]].iloc[:1], ids, n_samples)[0] >= 0:
        return table.no_header(), used
    for header, id_at, label_at in found if len(used) == 2 else []:
        if not all(header.names[column] for column in used):
            continue
        if id_at is not None and not label_column:
            return header, sorted(used, key=lambda column: column != id_at)
        if label_at == used[1] and not id_column:
            return header, used
    raise table.missing_columns(
        f"the columns {id_names[0]!r} and {label_names[0]!r}",
        "Name the columns with --id-column and --label-column, or start with the line id,label.",
    )


def _rows(path: PathLike, wanted: Iterable[str], ids: Any, n_samples: int) -> np.ndarray:
    try:
        return find_rows(wanted, ids, n_samples)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _listed_rows(
    paths: Sequence[PathLike], ids: Any, n_samples: int
) -> tuple[np.ndarray, list[str]]:
    """The rows of the samples that the lists name, and all the ids in them."""
    lists = [(path, read_id_list(path)) for path in paths]
    rows = np.concatenate([_rows(path, names, ids, n_samples) for path, names in lists])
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
    classes, codes = _number_classes(cells, source, case_sensitive)
    return classes, np.array([codes[cell] for cell in cells], np.int32)


def _encode_findings(
    cells: list[str], source: str, case_sensitive: bool
) -> tuple[list[str], np.ndarray]:
    findings = [
        [
            (part.removesuffix(UNKNOWN_MARK).rstrip(), -1 if part.endswith(UNKNOWN_MARK) else 1)
            for part in map(str.strip, cell.split(SEPARATOR))
            if part and class_key(part) != class_key(NO_FINDING)
        ]
        for cell in cells
    ]
    names = dict.fromkeys(name for parts in findings for name, _ in parts if name)
    classes, codes = _number_classes(list(names), source, case_sensitive)
    values = np.zeros((len(cells), len(classes)), np.int8)
    for row, parts in zip(values, findings, strict=True):
        if ("", -1) in parts:
            row[:] = -1
        for name, value in parts:
            if name:
                row[codes[name]] = value
    return classes, values


def _number_classes(
    spellings: list[str], source: str, case_sensitive: bool
) -> tuple[list[str], dict[str, int]]:
    """The classes in order, each as first spelled, and the code of every spelling."""
    variants: dict[str, list[str]] = {}
    for spelling in spellings:
        variants.setdefault(class_key(spelling, case_sensitive), []).append(spelling)
        if len(variants) > MAX_CLASSES:
            raise InputError(
                f"{source}: more than {MAX_CLASSES:,} different labels ({some(spellings, 3)}). "
                "Is that the right column? Name another with --label-column."
            )
    groups = [variants[key] for key in sorted(variants, key=natural_order)]
    for group in groups:
        if len(group) > 1:
            only_case = len({class_key(spelling, True) for spelling in group}) > 1
            hint = " Pass --case-sensitive to keep them apart." if only_case else ""
            warnings.warn(f"{source}: {some(group)} are read as one class.{hint}", stacklevel=4)
    codes = {spelling: code for code, group in enumerate(groups) for spelling in group}
    return [group[0] for group in groups], codes


def natural_order(key: str) -> tuple[int, float, str]:
    return (0, float(key), key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else (1, 0, key)


def _check_agreement(
    tables: list[Table], entries: pd.DataFrame, values: np.ndarray, merged: np.ndarray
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
    raise InputError(
        f"the id {first['id']!r} is labelled {first['label']!r} in "
        f"{tables[first['file']].place(first['line'])} but {second['label']!r} in "
        f"{tables[second['file']].place(second['line'])}. Remove one of them{other_fix}."
    )
