"""From tables of labels to the seeds of a fit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from emsl_dist.errors import InputError, StoreError
from emsl_dist.io.answers import read_votes
from emsl_dist.io.files import PathLike
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_groups
from emsl_dist.io.tables import Header
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.store.graph_store import GraphStore
from emsl_dist.store.solution import Solution, solution_names


def options_for_store(
    options: LabelOptions, store: GraphStore | PathLike, solution: str = "latest"
) -> LabelOptions:
    """Return `options` with the store's feature names and the classes of its earlier fits.

    The fit named `solution` comes first.
    """
    earlier, feature_names = [], options.feature_names
    with suppress(StoreError):  # it may not be built yet, and its users say if it is damaged
        store = store if isinstance(store, GraphStore) else GraphStore.open(store)
        check_not_features(store.manifest["settings"] or {}, options)
        feature_names = column_names_of(store.manifest["settings"] or {}) or feature_names
        for name in sorted(solution_names(store), key=lambda name: name != solution):
            fit = Solution.open(store, name)
            earlier.append((fit.classes, fit.multilabel))
    return replace(options, earlier=earlier, feature_names=feature_names)


def column_names_of(settings: Mapping[str, Any]) -> list[str]:
    """Return the columns of the table that a graph's features came from, used or not."""
    return [*feature_columns(settings), *settings.get("reading", {}).get("other_columns", ())]


def feature_columns(settings: Mapping[str, Any]) -> list[str]:
    """Return the columns of a table that a graph's features came from."""
    return list(settings.get("reading", {}).get("columns") or settings.get("column_names", ()))


def check_not_features(settings: Mapping[str, Any], options: LabelOptions) -> None:
    """Refuse labels from a column that the graph was built on, as it gives the answer away."""
    column = options.label_column
    if column and Header(0, feature_columns(settings)).find(column) is not None:
        raise InputError(
            f"The labels' column {column!r} is one of the graph's features, which gives the answer "
            "away. Build the graph again, and name the other columns with --feature-columns."
        )


def read_seeds(
    sources: Sequence[Any], ids: Any, n_samples: int, options: LabelOptions
) -> tuple[Labels, Seeds]:
    """Return the tables' labels, and the same as seeds with the samples' groups."""
    labels = read_votes(sources, ids, n_samples, options)
    groups = read_groups(sources, ids, n_samples, options)
    return labels, Seeds(labels.rows, labels.values, len(labels.classes), groups)
