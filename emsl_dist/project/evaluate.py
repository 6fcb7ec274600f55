"""Compare predictions with a truth, on the rows whose labels the run was not given."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from emsl_dist.checking.evaluation.comparison import Comparison, compare
from emsl_dist.checking.evaluation.metrics import MAX_RESAMPLES, Metrics, measure
from emsl_dist.checking.evaluation.summary import as_text, cautions, summarise
from emsl_dist.checking.ids import ids_of
from emsl_dist.checking.origin import Origin
from emsl_dist.errors import InputError, counted
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import PathLike, atomic_output
from emsl_dist.io.ids import find_rows
from emsl_dist.io.lists import read_groups
from emsl_dist.io.prediction_table import Predictions
from emsl_dist.project.folder import Rows
from emsl_dist.project.samples import image_finder, text_finder

if TYPE_CHECKING:
    from emsl_dist.checking.evaluation.pages import FindImages, FindTexts

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Evaluation:
    """Predictions beside their truth.

    Attributes
    ----------
    metrics : Metrics
        The error, F1, AUC and average precision with their intervals, in all and for each class.
    n_given : int
        The rows of the truth that were left out, as the run had their labels.
    """

    origin: Origin
    predictions: Predictions
    comparison: Comparison
    metrics: Metrics
    n_given: int

    def figures(self) -> dict[str, Any]:
        """Return the figures as plain JSON."""
        return {
            "summary": self.summary(),
            "n_given": self.n_given,
            **asdict(self.metrics),
            "confusions": list(map(asdict, self.comparison.mistakes())),
        }

    def lines(self) -> list[str]:
        """Return the figures as lines of text."""
        return [*self.summary(), "", *self.scope(), "", *as_text(self.metrics)]

    def summary(self) -> list[str]:
        """Return plain sentences on how good the result is, what is weak, and what to do next."""
        return summarise(self.metrics, self.comparison.mistakes())

    def scope(self) -> list[str]:
        """Return sentences on what the figures cover."""
        metrics, n_given = self.metrics, self.n_given
        lines = [
            f"Evaluated {counted(metrics.n_samples, 'sample')}; "
            f"left out {n_given:,} with given labels."
        ]
        if metrics.multilabel:
            lines.append("The error is the share of wrong findings among all known ones.")
        if self.predictions.top and self.comparison.scores:
            lines.append(
                f"AUC and average precision are those of each row's best {self.predictions.top} "
                "scores, with 0 for the other classes."
            )
        if metrics.n_resamples:
            by_sample = metrics.n_groups == metrics.n_samples
            units = "the samples" if by_sample else f"{metrics.n_groups:,} patients"
            lines.append(f"95 % intervals come from {metrics.n_resamples:,} resamples of {units}.")
        return lines + cautions(metrics)


def evaluate(
    origin: Origin, truth: Sequence[PathLike], n_resamples: int | None = None, seed: int = 0
) -> Evaluation:
    """Return the figures of the predictions against the tables `truth`, with intervals."""
    if not 0 <= (n_resamples or 0) <= MAX_RESAMPLES or seed < 0:
        raise InputError(f"--bootstrap takes 0 to {MAX_RESAMPLES:,}, and --seed 0 or more.")
    table, options = origin.table, origin.options
    groups = read_groups(truth, table.ids, table.n_rows, options)
    labels = origin.read_labels(truth)
    rows = np.setdiff1d(labels.rows, origin.given, assume_unique=True)
    n_given = len(labels.rows) - len(rows)
    if not len(rows):
        raise InputError(
            f"{truth[0]}: nothing to evaluate: all its labels ({n_given:,}) were given to the run. "
            "With no other truth, `emsl review STORE LABELS` "
            "estimates the accuracy from these labels, and `emsl audit PREDICTIONS` draws a "
            "sample for you to check."
        )
    predictions = table.take(np.arange(table.n_rows))
    comparison = compare(predictions, labels, rows, groups, options.case_sensitive)
    metrics = measure(comparison, n_resamples, seed)
    return Evaluation(origin, predictions, comparison, metrics, n_given)


def write_project_report(path: PathLike, evaluation: Evaluation, rows: Rows) -> None:
    """Write the page of a project's evaluation, with its samples' pictures or texts."""
    finders = image_finder(rows), text_finder(rows)
    write_report(path, evaluation, rows.store.root.url, *finders, title=rows.folder.path.name)


def write_report(
    path: PathLike,
    evaluation: Evaluation,
    store: str | None = None,
    find_images: "FindImages | None" = None,
    find_texts: "FindTexts | None" = None,
    title: str | None = None,
) -> None:
    """Write a self-contained page. It maps the graph in `store`, or the run's if that is there."""
    from emsl_dist.checking.evaluation.report import MAP_POINTS, render_report

    origin, sample = evaluation.origin, None
    if store:
        sample = _graph_sample(store, origin, MAP_POINTS)
    elif not origin.record.get("store"):
        logger.info("The report has no map of the graph, as the run kept no store.")
    else:
        try:
            sample = _graph_sample(origin.record["store"], origin, MAP_POINTS)
        except InputError as error:
            logger.info("The report has no map of the graph: %s", error)
    page = render_report(
        title or str(origin.table.path),
        evaluation.summary(),
        evaluation.scope(),
        evaluation.predictions,
        evaluation.comparison,
        evaluation.metrics,
        origin.record,
        sample,
        find_images,
        find_texts,
    )
    with atomic_output(path) as file:
        file.write(page.encode(errors="replace"))


def _graph_sample(store: str, origin: Origin, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return some rows of the predictions, and their features in the graph."""
    graph, table = Graph.open(store), origin.table
    rows, features = graph.sample(size)
    found = find_rows(ids_of(graph.store, rows), table.ids, table.n_rows)
    if (found < 0).all():
        raise InputError(f"{store} holds other samples than {table.path}. Correct --store.")
    return found[found >= 0], features[found >= 0]
