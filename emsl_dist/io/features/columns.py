"""Decide which of a table's columns hold the ids and which the features."""

import logging
import warnings
from collections.abc import Sequence

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.labels import LABEL_NAMES
from emsl_dist.io.tables import ID_NAMES, Header, some

logger = logging.getLogger("emsl_dist")


def choose_columns(
    path: PathLike,
    header: Header,
    numeric: Sequence[int],
    other: Sequence[int],
    id_column: str | None,
    index_names: Sequence[str] = ("Unnamed: 0",),
) -> tuple[int | None, list[int]]:
    """The id column and the feature columns, given those that do and do not hold numbers.

    An index saved by pandas has no name, or one of `index_names`. It is never a feature.
    """
    used = sorted([*numeric, *other])
    id_at = header.find(id_column) if id_column else header.find(*ID_NAMES)
    if id_column and id_at is None:
        raise InputError(
            f"{path}: no column is named {id_column!r} (found {some(header.names)}). "
            "Name the column that holds the ids."
        )
    index_at = header.find(*index_names)
    if used and not header.names[used[0]] and (any(header.names) or used[0] in other):
        index_at = used[0]
    if id_at is None and index_at is not None:
        logger.info("%s has no column named id: the ids are its column %d.", path, index_at + 1)
        id_at = index_at
    # A label among the features would leak the answer into the graph.
    labels = {header.find(name) for name in LABEL_NAMES} - {None}
    features = [column for column in numeric if column not in {id_at, index_at, *labels}]
    if ignored := sorted(set(used) - {id_at, index_at, *features}):
        names = some(header.names[column] or f"column {column + 1}" for column in ignored)
        hint = " With no column named id, ids are row numbers." if id_at is None else ""
        warnings.warn(
            f"{path}: text or labels are not features: left out {names}.{hint}", stacklevel=4
        )
    return id_at, features
