"""The map from a user's features to the space where neighbours are sought."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

import dask
import dask.array as da
import numpy as np

METRICS = ("auto", "cosine", "euclidean")
SEARCHED_COMPONENTS = 50
# Linear models in the solvers gain from components that would only add noise to a search.
KEPT_COMPONENTS = 256


@dataclass(frozen=True)
class Reduction:
    """The steps, in the order of the fields."""

    take_root: bool
    unit_input: bool
    offset: np.ndarray
    scale: np.ndarray
    components: np.ndarray  # (columns, kept), or empty for no projection
    n_searched: int  # the leading columns of the result that distances are measured on
    unit_output: bool

    @property
    def n_columns(self) -> int:
        return len(self.offset)

    @property
    def n_kept(self) -> int:
        return self.components.shape[1] if self.components.size else self.n_columns

    def transform(self, rows: np.ndarray) -> np.ndarray:
        rows = _prepared(rows, self.take_root, self.unit_input)
        rows -= self.offset.astype(rows.dtype)
        rows *= self.scale.astype(rows.dtype)
        # An outlier that the sample missed must not overflow a squared distance.
        reduced = np.clip(rows, -1e12, 1e12, out=rows).astype(np.float32, copy=False)
        if self.components.size:
            reduced = reduced @ self.components
        if self.unit_output:
            reduced /= _lengths(reduced[:, : self.n_searched])
        return reduced

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.atleast_1d(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        values: list[Any] = [
            arrays[field.name] if field.type is np.ndarray else arrays[field.name].item()
            for field in fields(cls)
        ]
        return cls(*values)


def fit_reduction(
    sample: np.ndarray, metric: str, n_components: int | str | None, seed: int
) -> Reduction:
    n_columns = sample.shape[1]
    auto = metric == "auto"
    # Pixels and counts: the root keeps a few large values from ruling the distance.
    take_root = bool(auto and n_columns > 100 and sample.min() >= 0 and np.mean(sample == 0) > 0.1)
    rows = _prepared(sample, take_root, metric == "cosine")
    offset = rows.mean(axis=0, dtype=np.float64)
    rows -= offset.astype(rows.dtype)
    spans = np.ptp(rows, axis=0).astype(np.float64)
    scale = _column_scale(rows, spans) if auto and not _is_normalised(sample) else None
    if scale is None:  # a power of two keeps ties exact
        scale = np.full(n_columns, 2.0 ** -np.frexp(spans.max())[1])

    if n_components is None or (n_components == "auto" and n_columns <= SEARCHED_COMPONENTS):
        no_projection = np.zeros((0, 1), np.float32)
        return Reduction(
            take_root, metric == "cosine", offset, scale, no_projection, n_columns, False
        )

    rows = (rows * scale.astype(rows.dtype)).astype(np.float32, copy=False)
    wanted = SEARCHED_COMPONENTS if isinstance(n_components, str) else n_components
    axes, variances = _principal_axes(rows, max(wanted, KEPT_COMPONENTS), seed)
    if n_components == "auto":
        total = rows.var(axis=0, ddof=1, dtype=np.float64).sum()
        wanted = int(np.clip(np.searchsorted(np.cumsum(variances), 0.99 * total) + 1, 32, wanted))
    if auto:
        axes = axes / (variances + 0.003 * variances[0] + 1e-30) ** 0.2
    n_searched = min(wanted, len(variances))
    return Reduction(
        take_root, metric == "cosine", offset, scale, axes.astype(np.float32), n_searched, auto
    )


def _prepared(rows: np.ndarray, take_root: bool, unit_length: bool) -> np.ndarray:
    """A copy, in a precision that keeps small differences between large values."""
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if take_root:
        rows = np.copysign(np.sqrt(np.abs(rows)), rows) if rows.min() < 0 else np.sqrt(rows, rows)
    if unit_length:
        rows /= _lengths(rows)
    return rows


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1).astype(rows.dtype)[:, None]


def _is_normalised(rows: np.ndarray) -> bool:
    """Rows of length 1, such as most embeddings, have their columns in one unit."""
    return bool(np.allclose(_lengths(_prepared(rows, False, False)), 1, atol=2e-3))


def _column_scale(rows: np.ndarray, spans: np.ndarray) -> np.ndarray | None:
    """One factor a column if they seem to be in different units, else None."""
    varying = spans[spans > 0]
    if not len(varying):
        return None
    # Pixels and embeddings are in one unit, though a few of their many columns may range widely.
    wide = rows.shape[1] > SEARCHED_COMPONENTS
    if varying.max() <= (20 * np.quantile(varying, 0.25) if wide else 4 * varying.min()):
        return None
    bulk = np.ptp(np.quantile(rows, [0.01, 0.99], axis=0), axis=0)
    return 1 / np.where(bulk > 0, bulk, np.where(spans > 0, spans, 1))


def _principal_axes(rows: np.ndarray, n_axes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from dask_ml.decomposition import PCA  # slow to import, and narrow data has no use for it

    # "auto" is randomized on a large sample. Two power iterations settle the searched
    # components, because several times as many are computed.
    pca = PCA(min(n_axes, *rows.shape), svd_solver="auto", iterated_power=2, random_state=seed)
    with dask.config.set(scheduler="synchronous"), np.errstate(divide="ignore", invalid="ignore"):
        pca.fit(da.from_array(rows, chunks=-1, name=False))
    return pca.components_.T, np.nan_to_num(pca.explained_variance_.astype(np.float64))
