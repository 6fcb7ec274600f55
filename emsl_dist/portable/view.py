"""A view of the samples: how raw data becomes features, and how those are reduced."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.errors import InputError, counted
from emsl_dist.graph.compatibility import Unseen, check_lengths
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.origin import origin_mismatch
from emsl_dist.io.tables import some
from emsl_dist.io.tables.header import name_key

_EXAMINED_ROWS = 1000


@dataclass(frozen=True)
class View:
    """`embedder` is None if the samples come as features.

    `reading` has, of these, what applies: `id_column`, the features' `columns`, the `fill` of
    their gaps, the `encoder` of their categories and dates, their `origin`, and a text
    table's `format`.
    """

    embedder: Embedder | None
    reading: dict[str, Any]
    reduction: Reduction

    @property
    def kind(self) -> str:
        return self.embedder.kind if self.embedder else "features"

    def check_origin(self, origin: Mapping[str, Any], name: str) -> None:
        """Refuse features that say that another embedder made them."""
        if mismatch := origin_mismatch(self.reading.get("origin", {}), origin):
            raise InputError(
                f"{name} comes from another embedder than the model's features: {mismatch}. "
                f"{self._advice()}"
            )

    def check_width(self, n_columns: int, name: str) -> None:
        if n_columns != self.reduction.n_columns:
            raise InputError(
                f"{name} has {counted(n_columns, 'feature')}, but the model is expecting "
                f"{counted(self.reduction.n_columns, 'feature')} as input. {self._advice()}"
            )

    def check_columns(self, found: Sequence[str], name: str) -> None:
        """Refuse a table that lacks a column which the model reads by its name."""
        expected = self.embedder.text_columns if self.embedder else self.reading.get("columns", ())
        key = name_key if self.embedder else str.casefold  # as each kind's reader matches names
        names = set(map(key, found))
        if missing := [column for column in expected if key(column) not in names]:
            raise InputError(
                f"{name} has no column {some(missing)}, which the model reads (found "
                f"{some(found)}). Give its columns the names that the project's data had."
            )

    def check_values(self, features: Any, name: str, first_row: int = 0) -> None:
        """Refuse gaps, infinities, and rows whose lengths show another embedder."""
        is_sparse = sp.issparse(features)
        is_finite = np.isfinite(features.data if is_sparse else features)
        if not is_finite.all():
            places = features.tocoo().coords if is_sparse else np.nonzero(~is_finite)
            row, column = (axis[np.argmin(is_finite) if is_sparse else 0] for axis in places)
            raise InputError(
                f"{name}: row {first_row + row}, column {column} (counting from 0) is NaN or "
                "infinity. Fill it in. A model fills the gaps of a table, or with --impute."
            )
        check_lengths(features[:_EXAMINED_ROWS], self.reduction, name)

    def reduce(self, features: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the reduced features, and which rows use only columns that the project did not."""
        is_lost = np.zeros(features.shape[0], bool)
        if not len(is_lost):
            return np.empty((0, self.reduction.n_kept), np.float32), is_lost
        if self._drops_columns:
            is_lost = Unseen.among(features, self.reduction, len(is_lost)).is_lost
        return self.reduction.transform(features), is_lost

    @cached_property
    def _drops_columns(self) -> bool:
        return bool(self.reduction.dropped_columns().size)

    def _advice(self) -> str:
        if self.embedder:
            return f"Give the {self.kind} themselves, and the model embeds them."
        return "Make them in the same way as the project's."
