"""The map from a user's features to the space where neighbours are sought."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.columns import log_knees, take_logs, tame, usual_ranges, wild_cells
from emsl_dist.graph.copies import distinct, row_digests
from emsl_dist.limits import MAX_ROWS

METRICS = ("auto", "cosine", "euclidean")
NARROW_COLUMNS = 50  # so many are searched as they are, and wider data on as many components
# A wide embedding gains from more. They cost little until the search is most of a build's time.
_COLUMNS_PER_COMPONENT, _MOST_COMPONENTS, _MOST_ROWS_FOR_MORE = 10, 112, 50_000
# With categories, so are these: an indicator varies little, and a projection would lose rare ones.
_MOST_TABLE_COLUMNS = 512
_ENCODED_SCALE = 0.5  # two categories lie 0.7 apart, where the range of a column of numbers is 1
# Linear models in the solvers gain from components that would only add noise to a search.
KEPT_COMPONENTS = 256
_SEARCHED_SPARSE_COMPONENTS = 100
_MOST_SPARSE_COLUMNS = 2**17
_MOST_COMPONENT_VALUES = 2**24
_DENSE_VALUES = 2**23
_MOST_EXACT_COLUMNS = 1200  # whose covariance is quicker to decompose than a randomized SVD


def _unused() -> np.ndarray:
    return np.zeros(0)


@dataclass(frozen=True)
class Reduction:
    """The steps, which docs/format.md lists in order. An empty array is a step left out."""

    take_root: bool
    unit_input: bool
    offset: np.ndarray
    scale: np.ndarray
    components: np.ndarray  # (columns, kept), or empty for no projection
    n_searched: int  # the leading columns of the result that distances are measured on
    unit_output: bool
    medians: np.ndarray = field(default_factory=_unused)
    reach: np.ndarray = field(default_factory=_unused)  # of usual values from the median
    knees: np.ndarray = field(default_factory=_unused)  # positive where the logarithm is taken
    columns: np.ndarray = field(default_factory=_unused)  # the sparse columns that are projected
    shift: np.ndarray = field(default_factory=_unused)  # their mean, once they are projected
    lengths: np.ndarray = field(default_factory=_unused)  # of the shortest and longest sampled row

    @property
    def n_columns(self) -> int:
        return len(self.offset)

    @property
    def n_kept(self) -> int:
        return self.components.shape[1] if self.components.size else self.n_columns

    @property
    def searched_space(self) -> str:
        """Where distances, and so the search's recall, are measured, in words."""
        if not self.components.size:
            return f"all {self.n_columns:,} features"
        return f"{self.n_searched:,} principal components of the {self.n_columns:,} features"

    def transform(self, rows: Any) -> np.ndarray:
        """`rows` may be dense or sparse, whichever the reduction was fitted to."""
        if self.columns.size:
            reduced = self._weighted(rows) @ self.components - self.shift
        elif sp.issparse(rows):
            reduced = np.concatenate([self._project(piece) for piece in _dense_pieces(rows)])
        else:
            reduced = self._project(rows)
        if self.unit_output:
            reduced /= _lengths(reduced[:, : self.n_searched])
        return reduced

    def wild_rows(self, rows: Any) -> np.ndarray:
        """The rows that hold a value far beyond the usual ones, such as a fill value."""
        if not self.reach.size or sp.issparse(rows):
            return np.empty(0, int)
        return np.unique(wild_cells(rows, self.medians, self.reach)[0])

    def dropped_columns(self) -> np.ndarray:
        """Return the columns that the sample hardly used, and that no distance depends on."""
        if self.columns.size:
            return np.setdiff1d(np.arange(self.n_columns), self.columns, assume_unique=True)
        if not self.components.size:
            return np.empty(0, int)
        loadings = np.abs(self.components[:, : self.n_searched]).max(axis=1)
        return np.flatnonzero((self.offset == 0) & (loadings < 1e-4 * loadings.max()))

    def _weighted(self, rows: Any) -> sp.csr_array:
        """Sparse rows, still sparse, up to the projection."""
        rows = sp.csr_array(rows).astype(np.float64)
        if self.take_root:
            rows.data = np.copysign(np.sqrt(np.abs(rows.data)), rows.data)
        rows.data *= self.scale[rows.indices]
        if self.unit_input:
            lengths = np.sqrt(rows.power(2).sum(axis=1))
            rows.data /= np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
        np.clip(rows.data, -1e12, 1e12, out=rows.data)
        return rows[:, self.columns].astype(np.float32)

    def _project(self, rows: np.ndarray) -> np.ndarray:
        scaled = self.scaled(rows)
        return scaled @ self.components if self.components.size else scaled

    def scaled(self, rows: np.ndarray) -> np.ndarray:
        """Return dense rows as they are just before the projection."""
        ranges = self.medians, self.reach
        rows = _prepared(rows, self.take_root, self.unit_input, ranges, self.knees)
        rows -= self.offset.astype(rows.dtype)
        rows *= self.scale.astype(rows.dtype)
        # An outlier that the sample missed must not overflow a squared distance.
        return np.clip(rows, -1e12, 1e12, out=rows).astype(np.float32, copy=False)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {name: np.atleast_1d(value) for name, value in vars(self).items()}
        return {name: a for name, a in arrays.items() if a.size or name == "components"}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        values: dict[str, Any] = {
            step.name: arrays[step.name] if step.type is np.ndarray else arrays[step.name].item()
            for step in fields(cls)
            if step.name in arrays
        }
        return cls(**values)


def fit_reduction(
    sample: Any,
    metric: str,
    n_components: int | str | None,
    seed: int,
    n_encoded: int = 0,
    n_rows: int = MAX_ROWS,
) -> Reduction:
    """Return the reduction for a sample of `n_rows` rows.

    The last `n_encoded` columns stand for categories and dates. Copies and wild rows in the sample
    are left out, so that neither sways the result.
    """
    if len(kept := distinct(row_digests(sample))) in range(2, sample.shape[0]):
        sample = sample[kept]
    if sp.issparse(sample):
        if not sample.nnz:
            raise InputError("The sparse features hold nothing but zeros.")
        if n_components is not None:
            return _fit_sparse(sample, metric, n_components, seed)
        sample = sample[: _DENSE_VALUES // sample.shape[1]].toarray()
    most = NARROW_COLUMNS
    if n_rows <= _MOST_ROWS_FOR_MORE and _is_normalised(sample):
        most = int(np.clip(sample.shape[1] // _COLUMNS_PER_COMPONENT, most, _MOST_COMPONENTS))
    if metric == "cosine":  # which no row's size can sway
        return _fit_dense(sample, metric, n_components, most, seed, 0)
    n_plain = sample.shape[1] - n_encoded
    medians, reach = np.zeros(sample.shape[1]), np.full(sample.shape[1], np.inf)
    if n_plain:
        medians[:n_plain], reach[:n_plain] = usual_ranges(sample[:, :n_plain])
    rows, columns = wild_cells(sample, medians, reach)
    if len(np.unique(rows)) > len(sample) // 2:
        sample = sample.copy()
        sample[rows, columns] = medians[columns]
    elif len(rows):
        sample = np.delete(sample, rows, axis=0)
    lengths = _unused() if n_encoded else row_lengths(sample)
    extremes = np.array([lengths.min(), lengths.max()]) if lengths.size else _unused()
    reduction = _fit_dense(sample, metric, n_components, most, seed, n_encoded)
    return replace(reduction, medians=medians, reach=reach, lengths=extremes)


def _fit_dense(
    sample: np.ndarray,
    metric: str,
    n_components: int | str | None,
    most: int,
    seed: int,
    n_encoded: int,
) -> Reduction:
    """`most` limits the components that "auto" searches."""
    n_columns = sample.shape[1]
    auto = metric == "auto"
    # Pixels and counts: the root keeps a few large values from ruling the distance.
    are_counts = not n_encoded and n_columns > 100 and sample.min() >= 0
    take_root = bool(auto and are_counts and np.mean(sample == 0) > 0.1)
    has_units = auto and (n_encoded > 0 or not _is_normalised(sample))
    knees = log_knees(sample) if has_units and not take_root else np.zeros(0)
    knees[n_columns - n_encoded :] = 0
    knees = knees if knees.any() else np.zeros(0)
    rows = _prepared(sample, take_root, metric == "cosine", knees=knees)
    offset = rows.mean(axis=0, dtype=np.float64)
    rows -= offset.astype(rows.dtype)
    spans = np.ptp(rows, axis=0).astype(np.float64)
    scale = _column_scale(rows, spans, n_encoded) if has_units else None
    if scale is None:  # a power of two keeps ties exact
        scale = np.full(n_columns, 2.0 ** -np.frexp(spans.max())[1])

    most_unreduced = _MOST_TABLE_COLUMNS if n_encoded else NARROW_COLUMNS
    if n_components is None or (n_components == "auto" and n_columns <= most_unreduced):
        no_projection = np.zeros((0, 1), np.float32)
        return Reduction(
            take_root,
            metric == "cosine",
            offset,
            scale,
            no_projection,
            n_columns,
            False,
            knees=knees,
        )

    rows = (rows * scale.astype(rows.dtype)).astype(np.float32, copy=False)
    wanted = most if isinstance(n_components, str) else n_components
    axes, variances = _principal_axes(rows, max(wanted, KEPT_COMPONENTS), seed)
    if n_components == "auto":
        total = rows.var(axis=0, ddof=1, dtype=np.float64).sum()
        wanted = int(np.clip(np.searchsorted(np.cumsum(variances), 0.99 * total) + 1, 32, wanted))
    components = np.ascontiguousarray(_evened(axes, variances) if auto else axes, np.float32)
    n_searched = min(wanted, len(variances))
    return Reduction(
        take_root, metric == "cosine", offset, scale, components, n_searched, auto, knees=knees
    )


def _fit_sparse(sample: sp.csr_array, metric: str, n_components: int | str, seed: int) -> Reduction:
    """Latent semantic analysis on the commonest columns, in memory that follows the non-zeros."""
    from sklearn.utils.extmath import randomized_svd

    (n_rows, n_columns), auto = sample.shape, metric == "auto"
    uses = np.bincount(sample.indices, minlength=n_columns)
    commonest = np.argsort(-uses, kind="stable")[:_MOST_SPARSE_COLUMNS]
    # A column that one row uses says nothing of which rows are alike.
    columns = np.sort(commonest[uses[commonest] >= min(2, uses.max())]).astype(np.int32)
    take_root = bool(auto and sample.data.min() >= 0)
    scale = np.full(n_columns, 2.0 ** -np.frexp(float(np.median(np.abs(sample.data))))[1])
    if take_root and np.all(sample.data == np.round(sample.data)):
        scale = _rarity(uses, n_rows)
    offset = np.zeros(n_columns, np.float32)
    weighting = Reduction(
        take_root, metric != "euclidean", offset, scale, np.zeros(0), 0, auto, columns=columns
    )

    rows = weighting._weighted(sample)
    wanted = _SEARCHED_SPARSE_COMPONENTS if isinstance(n_components, str) else n_components
    n_axes = max(wanted, min(KEPT_COMPONENTS, _MOST_COMPONENT_VALUES // len(columns)))
    basis = randomized_svd(rows, min(n_axes, *rows.shape), n_iter=3, random_state=seed)[2].T
    projected = rows @ basis
    mean = projected.mean(axis=0)
    projected -= mean
    variances, axes = np.linalg.eigh((projected.T @ projected).astype(np.float64) / n_rows)
    variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
    axes = (_evened(axes, variances) if auto else axes).astype(np.float32)
    return replace(
        weighting, components=basis @ axes, shift=mean @ axes, n_searched=min(wanted, len(axes))
    )


def _rarity(uses: np.ndarray, n_rows: int) -> np.ndarray:
    """Raw counts are weighted as TF-IDF would, or the commonest words would rule the distance."""
    return 1 + np.log((1 + n_rows) / (1 + uses))


def _evened(axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return axes / (variances + 0.003 * variances[0] + 1e-30) ** 0.2


def _dense_pieces(rows: sp.csr_array) -> Iterator[np.ndarray]:
    step = max(1, _DENSE_VALUES // rows.shape[1])
    return (rows[start : start + step].toarray() for start in range(0, rows.shape[0], step))


def _prepared(
    rows: np.ndarray,
    take_root: bool,
    unit_length: bool,
    ranges: tuple[np.ndarray, np.ndarray] | None = None,
    knees: np.ndarray | None = None,
) -> np.ndarray:
    """A copy, in a precision that keeps small differences between large values."""
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    if ranges and ranges[1].size:
        tame(rows, *ranges)
    if knees is not None and knees.size:
        take_logs(rows, knees)
    if take_root:
        rows = np.copysign(np.sqrt(np.abs(rows)), rows) if rows.min() < 0 else np.sqrt(rows, rows)
    if unit_length:
        rows /= _lengths(rows)
    return rows


def _lengths(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return np.where(lengths > 0, lengths, 1).astype(rows.dtype)[:, None]


def row_lengths(rows: Any) -> np.ndarray:
    """Return the length of each row that is not blank."""
    if sp.issparse(rows):
        squares = rows.astype(np.float64).power(2).sum(axis=1)
    else:
        squares = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return np.sqrt(squares[squares > 0])


def is_unit(lengths: np.ndarray) -> bool:
    return bool(np.allclose(lengths, 1, atol=2e-3))


def _is_normalised(rows: np.ndarray) -> bool:
    """Rows of length 1, such as most embeddings, have their columns in one unit."""
    return is_unit(row_lengths(rows))


def _column_scale(rows: np.ndarray, spans: np.ndarray, n_encoded: int) -> np.ndarray | None:
    """One factor a column if they seem to be in different units, else None."""
    varying = spans[spans > 0]
    if not len(varying):
        return None
    # Pixels and embeddings are in one unit, though a few of their many columns may range widely.
    wide = rows.shape[1] > NARROW_COLUMNS
    are_alike = varying.max() <= (20 * np.quantile(varying, 0.25) if wide else 4 * varying.min())
    if are_alike and not n_encoded:
        return None
    bulk = np.ptp(np.quantile(rows, [0.01, 0.99], axis=0), axis=0)
    scale = 1 / np.where(bulk > 0, bulk, np.where(spans > 0, spans, 1))
    scale[len(scale) - n_encoded :] = _ENCODED_SCALE
    return scale


def _principal_axes(rows: np.ndarray, n_axes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The (columns, axes) directions of centred rows, and the variance along each."""
    n_axes = min(n_axes, *rows.shape)
    if rows.shape[1] <= _MOST_EXACT_COLUMNS:
        variances, axes = np.linalg.eigh((rows.T @ rows).astype(np.float64) / max(len(rows) - 1, 1))
        return axes[:, : -n_axes - 1 : -1], np.maximum(variances[: -n_axes - 1 : -1], 0)

    import dask  # which an exported model does without
    import dask.array as da
    from dask_ml.decomposition import PCA  # slow to import, and narrow data has no use for it

    # "auto" is randomized on a large sample. Two power iterations settle the searched
    # components, because several times as many are computed.
    pca = PCA(n_axes, svd_solver="auto", iterated_power=2, random_state=seed)
    with dask.config.set(scheduler="synchronous"), np.errstate(divide="ignore", invalid="ignore"):
        pca.fit(da.from_array(rows, chunks=-1, name=False))
    return pca.components_.T, np.nan_to_num(pca.explained_variance_.astype(np.float64))
