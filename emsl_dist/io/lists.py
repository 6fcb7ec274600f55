"""Lists of samples, such as a split, and groups of samples, such as patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_studio import with_own_ids
from emsl_dist.io.label_tables import find_ids
from emsl_dist.io.tables import GROUP_NAMES, ID_NAMES, open_table


def read_id_list(path: PathLike) -> list[str]:
    """The ids in a list with one a line, such as NIH's split lists, or in a table's id column."""
    table = open_table(path)
    for header in table.headers():
        if (column := header.find(*ID_NAMES)) is not None:
            return table.read(header, [column])[column].tolist()
    return table.read(table.no_header(), [0])[0].tolist()


def read_groups(
    paths: Sequence[PathLike],
    ids: Any,
    n_samples: int,
    *,
    id_column: str | None = None,
    group_column: str | None = None,
) -> np.ndarray | None:
    """A group code for each sample, from the tables' patient column; None if they have none.

    A sample that the tables put in no group forms a group of its own.
    """
    parts = []
    for path in paths:
        table = with_own_ids(open_table(path), ids, n_samples, id_column)
        for header in table.headers():
            group_at = header.find(*([group_column] if group_column else GROUP_NAMES))
            id_at = None if group_at is None else find_ids(table, header, id_column)
            if id_at is not None and group_at is not None and id_at != group_at:
                parts.append(
                    table.read(header, [id_at, group_at]).set_axis(["id", "group"], axis=1)
                )
                break
    if paths and group_column and not parts:
        raise open_table(paths[0]).missing_columns(
            f"ids and the column {group_column!r}", "Name the column of patients."
        )
    if not parts:
        return None
    entries = pd.concat(parts)
    rows = find_rows(entries["id"], ids, n_samples)
    is_known = (rows >= 0) & (entries["group"] != "").to_numpy(bool)
    groups = np.arange(n_samples)
    groups[rows[is_known]] = n_samples + pd.factorize(entries["group"])[0][is_known]
    return np.unique(groups, return_inverse=True)[1]
