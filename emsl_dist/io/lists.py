"""Lists of samples, such as a split, and groups of samples, such as patients."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.classes import class_key, may_be_missing
from emsl_dist.io.files import PathLike
from emsl_dist.io.label_columns import find_ids
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples, open_labels
from emsl_dist.io.label_studio import with_own_ids
from emsl_dist.io.tables import GROUP_NAMES, ID_NAMES, open_table


def read_id_list(path: PathLike, id_column: str | None = None) -> list[str]:
    """Return the ids in a list with one a line, such as NIH's splits, or in a table's id column."""
    table = open_table(path)
    for header in table.headers():
        column = header.find(*filter(None, [id_column]), *ID_NAMES)
        if column is not None:
            return table.read(header, [column])[column].tolist()
    used = [column for column, cells in table.head.items() if (cells != "").any()]
    if len(used) > 1 and not table.head[used[0]].iloc[0]:
        raise InputError(
            f"{path}: the ids may be in the column that has no name, or in another. Give one id "
            "a line, or name their column id."
        )
    return table.read(table.no_header(), used[:1])[used[0]].tolist()


def read_groups(
    sources: Sequence[Any],
    ids: Any,
    n_samples: int,
    options: LabelOptions | None = None,
    **keywords: Any,
) -> np.ndarray | None:
    """Return a group code for each sample, from the tables' patient column; None if they have none.

    `keywords` override `options`.
    """
    options = replace(options or LabelOptions(), **keywords)
    return group_codes(_memberships(sources, Samples(ids, n_samples), options), n_samples)


def read_memberships(
    source: Any, ids: Any, n_samples: int, options: LabelOptions | None = None
) -> dict[int, str]:
    """Return the name of the group of each row that a table puts in one, labelled or not."""
    return _memberships([source], Samples(ids, n_samples), options or LabelOptions())


def group_codes(memberships: Mapping[int, str], n_samples: int) -> np.ndarray | None:
    """Return a group code for each sample, or None with no groups.

    A sample in no group gets a code of its own.
    """
    if not memberships:
        return None
    groups = np.arange(n_samples)
    codes = pd.factorize(np.array(list(memberships.values()), object))[0]
    groups[list(memberships)] = n_samples + codes
    return np.unique(groups, return_inverse=True)[1]


def _memberships(sources: Sequence[Any], samples: Samples, options: LabelOptions) -> dict[int, str]:
    if options.no_groups:
        return {}
    parts = [_read_memberships(source, samples, options) for source in sources]
    if sources and options.group_column and all(part is None for part in parts):
        raise open_labels(sources[0], samples).missing_columns(
            f"ids and the column {options.group_column!r}", "Name the column of patients."
        )
    return {row: name for part in parts for row, name in (part or {}).items()}


def _read_memberships(
    source: Any, samples: Samples, options: LabelOptions
) -> dict[int, str] | None:
    """Return the group of each row in one table, or None if it has no column of groups."""
    table = with_own_ids(open_labels(source, samples), samples, options.id_column)
    for header in table.headers():
        group_at = header.find(*([options.group_column] if options.group_column else GROUP_NAMES))
        id_at = None if group_at is None else find_ids(table, header, options.id_column)
        if id_at is not None and group_at is not None and id_at != group_at:
            cells = table.read(header, [id_at, group_at])
            rows = samples.rows(table.path, cells[id_at])
            groups = cells[group_at][rows >= 0]
            names = {c: class_key(c, True) for c in groups.unique() if not may_be_missing(c)}
            pairs = zip(rows[rows >= 0].tolist(), groups.tolist(), strict=True)
            return {row: names[cell] for row, cell in pairs if cell in names}
    return None
