"""What `emsl evaluate` does with its arguments."""

import argparse
import dataclasses
import json
import logging
import warnings
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation.comparison import Comparison
from emsl_dist.checking.evaluation.metrics import MAX_RESAMPLES, Metrics, measure
from emsl_dist.checking.evaluation.summary import as_text, cautions
from emsl_dist.cli.handlers.comparison import compare_with, given_to_run
from emsl_dist.cli.handlers.pictures import image_finder
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import atomic_output, check_output
from emsl_dist.io.ids import find_rows
from emsl_dist.io.lists import read_groups
from emsl_dist.io.predictions import Predictions, read_predictions
from emsl_dist.io.records import read_record, record_path

logger = logging.getLogger("emsl_dist")


def evaluate(args: argparse.Namespace) -> None:
    if not 0 <= (args.bootstrap or 0) <= MAX_RESAMPLES or args.seed < 0:
        raise InputError(f"--bootstrap takes 0 to {MAX_RESAMPLES:,}, and --seed 0 or more.")
    if args.report:
        tables = [args.predictions, *args.truth, *args.given, *args.only]
        check_output(args.report, [*tables, record_path(args.predictions), *(args.images or [])])
    find_images = image_finder(args.images) if args.report and args.images else None
    predictions, record = read_predictions(args.predictions), read_record(args.predictions)
    comparison, n_given = _compare(args, predictions, record)
    metrics = measure(comparison, args.bootstrap, args.seed)
    scope = _scope(comparison, metrics, n_given)
    if args.report:
        from emsl_dist.checking.evaluation.report import render_report

        sample = _graph_sample(args.store or record.get("store"), predictions)
        page = render_report(
            args.predictions, scope, predictions, comparison, metrics, record, sample, find_images
        )
        with atomic_output(args.report) as file:
            file.write(page.encode(errors="replace"))
        logger.info("Wrote %s", args.report)
    if args.json:
        print(json.dumps({"n_given": n_given, **dataclasses.asdict(metrics)}, indent=1))
    else:
        print("\n".join([*scope, "", *as_text(metrics)]))


def _compare(
    args: argparse.Namespace, predictions: Predictions, record: dict[str, Any]
) -> tuple[Comparison, int]:
    ids, columns = predictions.ids, {"id_column": args.id_column, "group_column": args.group_column}
    is_given = given_to_run(args, predictions, record)
    groups = read_groups(args.truth, ids, len(ids), **columns)
    comparison, n_given = compare_with(args, args.truth, predictions, record, is_given, groups)
    if not len(comparison.rows):
        raise InputError(
            f"{args.truth[0]}: nothing to evaluate: it labels {n_given:,} samples whose labels "
            "were given to the run, and no others. With no other truth, `emsl review STORE LABELS` "
            "estimates the accuracy from these labels, and `emsl audit PREDICTIONS` draws a "
            "sample for you to check."
        )
    return comparison, n_given


def _scope(comparison: Comparison, metrics: Metrics, n_given: int) -> list[str]:
    lines = [f"Evaluated {metrics.n_samples:,} samples; left out {n_given:,} with given labels."]
    if comparison.multilabel:
        lines.append("The error is the share of wrong findings among all known ones.")
    if metrics.n_resamples:
        by_sample = metrics.n_groups == metrics.n_samples
        units = "the samples" if by_sample else f"{metrics.n_groups:,} patients"
        lines.append(f"95 % intervals come from {metrics.n_resamples:,} resamples of {units}.")
    return lines + cautions(metrics)


def _graph_sample(
    store: str | None, predictions: Predictions
) -> tuple[np.ndarray, np.ndarray] | None:
    """Some rows of the predictions, and their features in the graph."""
    from emsl_dist.checking.evaluation.report import MAP_POINTS

    if not store:
        logger.info("The report has no map of the graph, as the run kept no store.")
        return None
    try:
        graph = Graph.open(store)
        rows, features = graph.sample(MAP_POINTS)
    except InputError as error:
        warnings.warn(f"The report has no map of the graph: {error}", stacklevel=1)
        return None
    ids = graph.ids
    if ids is None and len(graph) == len(predictions.ids):
        return rows, features
    names = map(str, rows if ids is None else ids[rows])
    found = find_rows(names, predictions.ids, len(predictions.ids))
    if (found < 0).all():
        warnings.warn(f"The report has no map: {store} holds other samples.", stacklevel=1)
    return found[found >= 0], features[found >= 0]
