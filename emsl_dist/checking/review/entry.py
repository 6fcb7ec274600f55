"""Fit the default method and review it, from arrays or from labels that were read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from emsl_dist.checking.review.annotators import describe_annotators, unsettled_rows
from emsl_dist.checking.review.assembly import finished, review_fit
from emsl_dist.checking.review.figures import (
    Review,
)
from emsl_dist.checking.review.provenance import (
    Provenance,
)
from emsl_dist.errors import InputError
from emsl_dist.estimators.alignment import aligned, is_indexed
from emsl_dist.estimators.targets import with_gaps
from emsl_dist.graph.graph import Graph
from emsl_dist.io.labels import Labels
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.steps.solve import check_seeds, fit
from emsl_dist.steps.votes import settle
from emsl_dist.store.graph_store import GraphStore


def review(
    graph: Graph,
    y: Any,
    classes: Sequence[str] | None = None,
    *,
    groups: Any = None,
    client: Client | None = None,
    curve: bool = True,
    novelty: bool = True,
    chosen: bool = False,
) -> Review:
    """Fit the default method, and say how far its result can be trusted.

    Parameters
    ----------
    graph : Graph
        The graph of the samples.
    y : array of shape (n_samples,) or (n_samples, n_findings)
        Each row's class as a whole number, or -1 for none. With several labels a row, 1, 0 or -1
        for unknown. A Series is matched by its ids.
    classes : sequence of str, optional
        The names of those numbers or columns.
    groups : array of shape (n_samples,), optional
        Each row's patient or the like. A group's labels are held out together.
    client : distributed.Client, optional
        By default the current client, or else threads.
    curve, novelty : bool
        Whether to trace the learning curve, and to look for rows of no labelled class.
    chosen : bool
        Pass True if a model chose the labelled rows, as `ActiveLearner` does. Such labels cannot
        tell the accuracy, and the test for them misses some.

    Returns
    -------
    Review
        The estimated accuracy, the doubtful labels and the groups of no known class.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from emsl_dist import build_graph
    >>> from emsl_dist.review import review
    >>> X, truth = load_iris(return_X_y=True)
    >>> y = np.where(np.arange(150) % 3 == 0, truth, -1)
    >>> y[0] = 2  # a mistake
    >>> review(build_graph(X), y, curve=False).doubtful[0].row
    0
    """
    n_rows = graph.n_samples
    ids = graph.ids if is_indexed(y) or is_indexed(groups) else None
    y = _as_codes(aligned(y, ids, n_rows))
    if y.dtype.kind not in "iub" or y.ndim not in (1, 2) or len(y) != n_rows or y.min() < -1:
        raise InputError(
            f"y must hold whole numbers of -1 or more for each of the graph's {n_rows:,} rows; "
            f"got {y.dtype} of shape {y.shape}."
        )
    n_named = y.shape[1] if y.ndim == 2 else int(y.max()) + 1
    if classes is not None and len(classes) < n_named:
        raise InputError(f"classes must have {n_named:,} names; got {len(classes):,}.")
    if groups is not None:
        groups = np.asarray(aligned(groups, ids, n_rows, name="groups"))
        if groups.shape != (n_rows,):
            raise InputError(f"groups must have shape ({n_rows},); got {groups.shape}.")
        if pd.isna(groups).any():
            raise InputError(f"groups must have a value for each of the {n_rows:,} rows.")
        groups = np.unique(groups, return_inverse=True)[1]
    seeds, used = Seeds.from_codes(y, n_named, groups), np.arange(n_named)
    if not seeds.multilabel:
        used, codes = np.unique(seeds.values, return_inverse=True)
        seeds = Seeds(seeds.rows, codes.astype(np.int32), len(used), groups)
    names = [str(code if classes is None else classes[code]) for code in used]
    with fit(graph.store, seeds, AutoSettings(), client) as result:
        return review_fit(result, seeds, names, curve, novelty, Provenance(chosen))


def review_labels(
    store: GraphStore,
    labels: Labels,
    seeds: Seeds,
    client: Client | None = None,
    source: str = "the labels",
    provenance: Provenance | None = None,
) -> Review:
    """Return the review of a fit to `labels`, which a message calls `source`.

    `seeds` are those labels with their groups, hints and views. The store is not changed.
    """
    check_seeds(seeds, source)
    consensus, classes = settle(store, labels, seeds, client), labels.classes.tolist()
    with fit(store, consensus.seeds, AutoSettings(), client) as result:
        consensus.correct_estimate(result.report)
        figures = review_fit(
            result, consensus.seeds, classes, provenance=provenance, tally=consensus.tally
        )
    if labels.votes and consensus.tally:
        figures = replace(
            figures,
            annotators=describe_annotators(labels.votes, consensus.tally),
            unsettled=unsettled_rows(labels.votes, consensus.tally, store),
        )
    return finished(figures)


def _as_codes(y: Any) -> np.ndarray:
    """Return `y` with -1 for each way of leaving a label out, as integers if it holds only such."""
    values = np.asarray(with_gaps(y))
    if values.dtype.kind != "f":
        return values
    values = np.where(np.isnan(values), UNLABELLED, values)
    return values.astype(np.int64) if (values % 1 == 0).all() else values
