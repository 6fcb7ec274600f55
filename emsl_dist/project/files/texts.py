"""The texts of a graph's samples, from the table that `--texts` names."""

from typing import TYPE_CHECKING

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.ids import find_rows
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.tables import open_table
from emsl_dist.io.texts import read_texts, stream_texts, text_layout
from emsl_dist.store.graph_store import GraphStore, StoredIds

if TYPE_CHECKING:
    from emsl_dist.checking.evaluation.pages import FindTexts


_CHECKED_IDS = 100_000


def text_finder(
    path: PathLike,
    store: GraphStore | PredictionTable,
    column: str | None = None,
    likely_id: str | None = None,
) -> "FindTexts":
    """Return a finder of the texts in a table, or refuse one that is not of the graph's samples.

    The table's ids are in the column `likely_id`, if it has that one.
    """
    ids = StoredIds.of(store) if isinstance(store, GraphStore) else store.ids
    advice = "Give --texts the table that the features were made from."
    frames = stream_texts(path, column, likely_id=likely_id)
    if text_layout(open_table(path), column, None, likely_id).id_at is None:
        n_texts = sum(map(len, frames))
        if n_texts != store.n_rows:
            raise InputError(
                f"{path} has {n_texts:,} texts, which go by row number, and the graph has "
                f"{store.n_rows:,} samples. {advice}"
            )
        first = np.arange(min(n_texts, _CHECKED_IDS))
        if not np.array_equal(find_rows(first.astype(str), ids, n_texts), first):
            raise InputError(f"{path} has no column of ids, and the graph's samples have. {advice}")
    elif not any((find_rows(frame["id"], ids, store.n_rows) >= 0).any() for frame in frames):
        raise InputError(f"{path}: none of its ids is that of a sample in the graph. {advice}")
    return lambda names: read_texts(path, names, column, likely_id=likely_id).to_dict()
