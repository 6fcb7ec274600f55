"""Whether new features are of a graph's kind. Predictions and appends share these checks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.reduction import Reduction, is_unit, row_lengths
from emsl_dist.io.origin import origin_mismatch

if TYPE_CHECKING:  # an exported model does without Dask and zarr
    from emsl_dist.graph.source import Source
    from emsl_dist.store.graph_store import GraphStore

REBUILD = "Build a new graph from all the features, with `emsl graph` or build_graph."
_NEAR_UNIT = 2 / 3, 3 / 2  # lengths that rounding, noise or averaging may give to unit rows
# A column is new, and not merely rare, if the build's sample should have met it this often.
_EXPECTED_USES, _LEAST_USES, _MOST_SAMPLED_ROWS = 5, 3, 50_000
_FOREIGN_COLUMNS, _FOREIGN_WEIGHT = 2, 1 / 3  # a foreign row's new columns, and their share of it
_FOREIGN_ROWS, _FOREIGN_SHARE = 5, 0.01
_EXAMINED_ROWS, _EXAMINED_VALUES = 1000, 2**22
_CLEAR_FACTOR = 3  # times the most variance that noise would give a direction
_LEAST_EXPLAINED = 0.8


class RebuildNeeded(InputError):
    """New rows are sound, but only a graph that is built with them can place them."""


def check_compatible(store: GraphStore, source: Source) -> None:
    """Refuse all that can be refused without reading the features."""
    if not store.has("features"):
        raise InputError(
            "This graph was made from edges or a matrix and holds no features, so it cannot place "
            "new samples. Build it with features."
        )
    ours = store.manifest["settings"].get("reading", {}).get("origin", {})
    theirs = source.reading.get("origin", {})
    mismatch = origin_mismatch(ours, theirs)
    if mismatch:
        raise InputError(
            f"{source.name} comes from another model than the graph's features: {mismatch}. "
            "Embed it in the same way."
        )
    if source.n_columns != (expected := store.manifest["model"]["offset"][0]):
        raise InputError(
            f"{source.name} has {source.n_columns} features, but the graph is expecting "
            f"{expected} features as input. Make new features in the same way as the graph's."
        )
    column_order(store, source)


def column_order(store: GraphStore, source: Source) -> list[int] | None:
    """Return where the graph's columns lie in the source, or None if they need no moving."""
    expected = store.manifest["settings"]["column_names"]
    positions = {name: position for position, name in enumerate(source.column_names)}
    if not expected or not positions or expected == source.column_names:
        return None
    if missing := [name for name in expected if name not in positions]:
        raise InputError(
            f"{source.name} has no column {missing[0]!r}, as the graph's features had. Give its "
            "columns the same names."
        )
    return [positions[name] for name in expected]


def n_built(store: GraphStore) -> int:
    """Return the number of rows that the graph was built from, before any were added."""
    return store.n_rows - sum(added["n_rows"] for added in store.manifest.get("additions", ()))


def check_lengths(rows: Any, reduction: Reduction, name: str) -> None:
    """Features that name no model may still show another: only one side has rows of length 1."""
    if not reduction.lengths.size:
        return
    lengths, (shortest, longest) = row_lengths(rows), reduction.lengths
    if not lengths.size:
        return
    low, high = _NEAR_UNIT
    if is_unit(reduction.lengths):
        differs = not low <= np.median(lengths) <= high
    else:
        differs = len(lengths) > 1 and is_unit(lengths) and (shortest > high or longest < low)
        differs = differs and (rows != 0).sum() > len(lengths)  # or they may be counts of 1
    if differs:
        usual = "1" if is_unit(reduction.lengths) else f"{shortest:.3g} to {longest:.3g}"
        raise InputError(
            f"The rows of {name} have a length of about {np.median(lengths):.3g}, and those of the "
            f"graph's features {usual}. So they come from another model, or only one side was "
            "normalised. Make new features in the same way as the graph's."
        )


class Unseen(NamedTuple):
    """Rows that rest on columns which the graph's reduction drops, as unseen words do."""

    is_foreign: np.ndarray  # much of the row lies in such columns that are common in the new rows
    is_lost: np.ndarray  # all of it lies in dropped columns

    @classmethod
    def among(cls, rows: Any, reduction: Reduction, n_built: int) -> Self:
        n_rows, dropped = rows.shape[0], reduction.dropped_columns()
        outside = sp.csr_array(rows[:, dropped])
        if not outside.nnz:
            return cls(*np.zeros((2, n_rows), bool))
        uses = np.bincount(outside.indices, minlength=len(dropped))
        rate = _EXPECTED_USES / min(n_built, _MOST_SAMPLED_ROWS)
        is_new = uses >= max(_LEAST_USES, rate * n_rows)
        scale = reduction.scale if reduction.columns.size else np.ones(reduction.n_columns)
        touched = np.flatnonzero(np.diff(outside.indptr))
        weights, kept_scale = abs(sp.csr_array(rows[touched]).astype(float)), scale.copy()
        kept_scale[dropped] = 0
        kept, new = weights @ kept_scale, weights[:, dropped] @ (scale[dropped] * is_new)
        unseen = cls(*np.zeros((2, n_rows), bool))
        has_several = (outside[touched] != 0) @ is_new.astype(int) >= _FOREIGN_COLUMNS
        unseen.is_foreign[touched] = has_several & (new > _FOREIGN_WEIGHT * (kept + new))
        unseen.is_lost[touched] = kept == 0
        return unseen

    def counts(self) -> np.ndarray:
        """Return the numbers of all rows, of foreign ones and of lost ones."""
        return np.array([len(self.is_lost), self.is_foreign.sum(), self.is_lost.sum()])


def check_unseen(counts: np.ndarray, name: str, fewest_lost: int = _FOREIGN_ROWS) -> None:
    """Refuse if the `Unseen.counts` are more than the stray rows that any collection has."""
    n_rows, n_foreign, n_lost = counts.tolist()
    is_new_subject = n_foreign >= max(_FOREIGN_ROWS, _FOREIGN_SHARE * n_rows)
    if is_new_subject or n_lost >= max(fewest_lost, n_rows / 2):
        raise RebuildNeeded(
            f"{max(n_foreign, n_lost):,} of {n_rows:,} rows of {name} rest on words, or other "
            f"columns, that the graph's features hardly used, so it cannot tell them apart. "
            + REBUILD
        )


def check_directions(rows: Any, reduction: Reduction, name: str) -> None:
    """Refuse dense rows that differ most in a direction which the graph's projection drops."""
    if sp.issparse(rows) or reduction.columns.size or not reduction.components.size:
        return
    most = min(_EXAMINED_ROWS, _EXAMINED_VALUES // rows.shape[1])
    scaled = reduction.scaled(rows[:: -(-len(rows) // most)]).astype(np.float64)
    n_rows, n_columns = scaled.shape
    n_free = n_rows - 1 - reduction.n_searched
    if n_free < reduction.n_searched // 2 + 1:
        return
    scaled -= scaled.mean(axis=0)
    variances, axes = np.linalg.eigh(scaled @ scaled.T)
    by_chance = variances.sum() * (n_rows**-0.5 + n_columns**-0.5) ** 2  # Marchenko and Pastur
    # A direction of a few outlying rows is no structure that labels could follow.
    is_widespread = np.sum(axes[:, -1] ** 4) < 1 / 10
    if variances[-1] <= _CLEAR_FACTOR * by_chance or not is_widespread:
        return
    searched = scaled @ reduction.components[:, : reduction.n_searched]
    rest = axes[:, -1] - searched @ np.linalg.lstsq(searched, axes[:, -1], rcond=1e-4)[0]
    if 1 - (rest @ rest) * (n_rows - 1) / n_free < _LEAST_EXPLAINED:  # the adjusted R²
        raise RebuildNeeded(
            f"The rows of {name} differ most in a way that the graph's features did not, so its "
            f"reduction cannot tell them apart. {REBUILD}"
        )
