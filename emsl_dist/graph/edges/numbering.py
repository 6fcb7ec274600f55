"""Turn the ids in a stream of edges into numbers, and then rows, holding only the distinct ids."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from emsl_dist.errors import InputError
from emsl_dist.io.edges import EdgeRows
from emsl_dist.io.ids import find_rows, to_arrow, to_numpy
from emsl_dist.io.tables import some

_LEAST_BATCH = 2**21
_MOSTLY = 0.7  # above this share of whole numbers, any other id is likely to be a slip
Edges = tuple[np.ndarray, np.ndarray, np.ndarray]  # sources, targets and weights


class Numbering:
    """The samples' `ids` come first, in their order, and other ids as the edges bring them."""

    def __init__(self, ids: np.ndarray | None) -> None:
        self.ids = ids
        known = [] if ids is None else to_arrow(ids).combine_chunks()
        self.names = pa.array(known, pa.large_string())

    def encode(self, stream: Iterable[EdgeRows]) -> Iterator[Edges]:
        """Yield the edges in batches, with a number in place of each id."""
        batch, n_waiting = list[EdgeRows](), 0
        for rows in stream:
            batch.append(rows)
            n_waiting += len(rows.weights)
            # Each batch hashes the known ids again. One as large as they are keeps that linear.
            if n_waiting >= max(_LEAST_BATCH, len(self.names)):
                yield self._encode(batch)
                batch, n_waiting = [], 0
        if n_waiting:
            yield self._encode(batch)

    def rows(
        self, n_samples: int, may_add: bool, name: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the row of each number, and the rows' ids, or None if they go by row number.

        An id that no sample has becomes a further row if `may_add`, and is refused otherwise.
        """
        n_known = 0 if self.ids is None else n_samples
        others = pd.Series(pd.arrays.ArrowStringArray(self.names[n_known:]))
        rows = find_rows(others, self.ids, n_samples) if n_samples else np.full(len(others), -1)
        unknown, ids = others[rows < 0], self.ids
        if len(unknown) and (not may_add or (ids is None and n_samples)):
            how = "" if n_known else " The samples have no ids, so they go by row number, from 0."
            verb = "belongs" if len(unknown) == 1 else "belong"
            raise InputError(
                f"{name}: {len(unknown):,} of its ids {verb} to no sample, such as "
                f"{some(unknown, 3)}.{how} Correct them, add those samples, or remove their edges."
            )
        if len(unknown):
            places, added = _new_nodes(unknown, name)
            rows[unknown.index] = n_samples + places
            ids = added if ids is None else np.concatenate([ids, added])
        return np.concatenate([np.arange(n_known), rows]).astype(np.int32), ids

    def _encode(self, batch: list[EdgeRows]) -> Edges:
        columns = [rows.sources for rows in batch] + [rows.targets for rows in batch]
        cells = pa.chunked_array(
            [self.names, *(part for cells in columns for part in cells.chunks)]
        )
        coded = cells.dictionary_encode().chunks
        numbers = np.concatenate([part.indices.to_numpy() for part in coded])[len(self.names) :]
        self.names = coded[-1].dictionary
        sources, targets = np.split(numbers, 2)
        return sources, targets, np.concatenate([rows.weights for rows in batch])


def _new_nodes(names: pd.Series, table: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the node of each name, and the nodes' ids, sorted.

    Whole numbers go by their size, and other ids as text.
    """
    places = np.arange(len(names))
    # pandas writes whole numbers as 7.0 once they have shared an array with the weights.
    if names.str.endswith(".0").any() and names.str.fullmatch(r"(0|[1-9][0-9]*)(\.0)?").all():
        places, distinct = pd.factorize(names.str.removesuffix(".0"))
        names = pd.Series(distinct)
    ids = pa.array(names.array)
    is_number, keys = np.asarray(pc.ascii_is_decimal(ids)), {"text": ids}
    if is_number.all():
        keys = {"digits": pc.binary_length(ids)} | keys
    elif is_number.mean() > _MOSTLY:
        warnings.warn(
            f"{table}: the ids are whole numbers but for {np.sum(~is_number):,}, such as "
            f"{some(names[~is_number], 3)}. Ids are text, so each of those is a node of its own.",
            stacklevel=2,
        )
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
    return np.argsort(order)[places], to_numpy(names.iloc[order])
