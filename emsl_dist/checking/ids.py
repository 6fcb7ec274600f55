"""The ids by which reports and tables name a graph's rows."""

import numpy as np

from emsl_dist.store.graph_store import GraphStore, StoredIds


def ids_of(store: GraphStore, rows: np.ndarray) -> list[str]:
    """Return the ids of some rows as text. A graph with no ids has its row numbers."""
    ids = StoredIds.of(store)
    return list(map(str, (rows if ids is None else ids[rows]).tolist()))
