"""The rows of a project's fit that teach its model: a bounded sample, however large the project."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.features.encoder import Encoder
from emsl_dist.io.words import Vocabulary, joined_texts, stacked, terms_of
from emsl_dist.portable.prototypes import FEWEST_MEMBERS
from emsl_dist.portable.sides import SideRows, Sides
from emsl_dist.portable.teaching import Lesson
from emsl_dist.prediction import StoredFit
from emsl_dist.prediction.fitted import RowResults
from emsl_dist.project.views import ProjectView
from emsl_dist.solvers.stacking.sources.side_columns import telling_columns
from emsl_dist.solvers.views import WORDS
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution

_RANDOM_ROWS, _RANDOM_VALUES = 30_000, 2**25
_ROWS_OF_A_CLASS = 10, 200  # the fewest and the most that are added to the random ones
_ROWS_PER_COMPONENT = 8
_WORD_VALUES, _TEXTS_AT_ONCE = 2**19, 4096  # the first is terms × classes


def shortened(reduction: Reduction, n_rows: int) -> Reduction:
    """Return the reduction without the components that mostly fit the noise of so few rows.

    The project's own rows vary in those and new rows hardly do, which would distort the model.
    """
    n_kept = max(n_rows // _ROWS_PER_COMPONENT, reduction.n_searched)
    if not reduction.components.size:
        return reduction
    components = np.ascontiguousarray(reduction.components[:, :n_kept])
    return replace(reduction, components=components, shift=reduction.shift[:n_kept])


def lesson_of(
    store: GraphStore,
    solution: Solution,
    n_kept: int,
    given: np.ndarray,
    left_out: np.ndarray,
    views: Sequence[ProjectView],
) -> tuple[Lesson, Sides]:
    """Return random rows and some more of each class, but none of the rows `left_out`.

    The `Sides` are fitted on those rows, and read the `views` of any others in the same way.
    """
    order = np.random.default_rng(0).permutation(solution.n_rows)
    order = order[~np.isin(order, left_out)]
    random = order[: max(1000, min(_RANDOM_ROWS, _RANDOM_VALUES // n_kept))]
    rows = np.sort(random)
    if len(random) < len(order):
        rows = np.union1d(random, _some_of_each_class(solution, order))
    results = StoredFit(solution).take(rows)
    labels, is_known = _labels(results)
    if results.novelty is not None and "novelty_threshold" in solution.model:
        is_known &= results.novelty <= solution.model["novelty_threshold"]
    sides, (words, columns) = _fit_sides(views, rows, labels, len(solution.classes))
    lesson = Lesson(
        features=np.ascontiguousarray(store.read_rows("features", rows)[:, :n_kept]),
        scores=sp.csr_array(results.scores),
        labels=labels,
        is_known=is_known,
        is_given=np.isin(rows, given),
        is_random=np.isin(rows, random),
        originals=_leaders(store, rows),
        words=words,
        columns=columns,
    )
    return lesson, sides


def _fit_sides(
    views: Sequence[ProjectView], rows: np.ndarray, labels: np.ndarray, n_classes: int
) -> tuple[Sides, SideRows]:
    sides, encoded = Sides(), SideRows.none(len(rows))
    for view in views:
        if view.name == WORDS:
            batches = np.array_split(rows, len(rows) // _TEXTS_AT_ONCE + 1)
            terms = stacked([terms_of(joined_texts(view.cells(b).columns)) for b in batches])
            most = _WORD_VALUES // n_classes
            vocabulary = Vocabulary.fit(terms.indices, len(rows), FEWEST_MEMBERS, most)
            if len(vocabulary.hashes):
                sides = sides._replace(text_columns=view.columns, vocabulary=vocabulary)
                encoded = encoded._replace(words=vocabulary.rows(terms))
        else:
            cells = view.cells(rows)
            encoder = _of_telling_columns(cells, labels)
            if encoder.width:
                sides = sides._replace(encoder=encoder)
                encoded = encoded._replace(columns=encoder.transform(cells))
    return sides, encoded


def _of_telling_columns(cells: pa.Table, labels: np.ndarray) -> Encoder:
    """Return an encoder of the columns related to the labels, so that no other is asked for."""
    encoder = Encoder.fit([cells])
    if not encoder.width:
        return encoder
    widths = [code.width for code in encoder.codes]
    owners, features = np.repeat(np.arange(len(widths)), widths), encoder.transform(cells)
    kept = np.unique(owners[telling_columns(owners, features, labels)])
    return Encoder(tuple(encoder.codes[at] for at in kept))


def _some_of_each_class(solution: Solution, order: np.ndarray) -> np.ndarray:
    """Return each predicted class's first rows in `order`, so that rare classes are taught."""
    starts, fitted = range(0, solution.n_rows, solution.rows_per_part), StoredFit(solution)
    parts = (np.arange(a, min(a + solution.rows_per_part, solution.n_rows)) for a in starts)
    classes = np.concatenate([fitted.take(rows).scores.argmax(axis=1) for rows in parts])[order]
    by_class = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[by_class], classes[by_class])
    quota = np.clip(_RANDOM_ROWS // len(solution.classes), *_ROWS_OF_A_CLASS)
    return order[by_class[ranks < quota]]


def _labels(results: RowResults) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' labels, and whether each has any."""
    scores = results.scores
    if results.label is not None:
        return results.label, np.asarray((results.label >= 0).any(axis=1))
    favours_one = scores.max(axis=1).toarray() > 0 if sp.issparse(scores) else np.ptp(scores, 1) > 0
    return scores.argmax(axis=1), favours_one.ravel()


def _leaders(store: GraphStore, rows: np.ndarray) -> np.ndarray:
    """Return the row that stands for each row's set of exact or near copies."""
    leaders = rows.copy()
    for block in range(len(store.blocks)) if store.has("copies") else ():
        followers, _, heads = store.read("copies", block).T
        _, among_copies, slots = np.intersect1d(followers, rows, return_indices=True)
        leaders[slots] = heads[among_copies]
    return leaders
