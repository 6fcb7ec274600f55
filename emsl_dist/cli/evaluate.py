"""`emsl evaluate`: predictions against the truth."""

from __future__ import annotations

import argparse
import dataclasses
import json
import logging
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.label_options import add_label_options, labels_from_args
from emsl_dist.cli.options import Commands
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from emsl_dist.evaluation.comparison import Comparison
    from emsl_dist.evaluation.metrics import Metrics
    from emsl_dist.evaluation.report import FindImages
    from emsl_dist.io.predictions import Predictions

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="compare predictions with the truth",
        description="Print error, F1, AUC and average precision with 95 % intervals. Samples "
        "whose labels were given to the run are left out.",
    )
    parser.add_argument("predictions", metavar="PREDICTIONS", help="a table of predictions")
    parser.add_argument("truth", nargs="+", metavar="TRUTH", help="tables of id,label")
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="LABELS",
        help="also leave out the samples labelled in this table (default: those that "
        "PREDICTIONS.run.json lists)",
    )
    parser.add_argument(
        "--group-column",
        metavar="NAME",
        help="the truth's column of patients, who are resampled whole (default: Patient ID)",
    )
    parser.add_argument(
        "--bootstrap",
        type=int,
        metavar="N",
        help="resamples for the intervals, 0 for none (default: 1000, fewer for large tables)",
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the resamples")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--report", metavar="FILE.html", help="also write a self-contained page")
    parser.add_argument(
        "--images", nargs="+", metavar="IMAGES", help="the samples' images, to show in the report"
    )
    parser.add_argument("--store", help="the graph to map in the report (default: the run's)")
    add_label_options(parser)
    parser.set_defaults(handler=evaluate)


def evaluate(args: argparse.Namespace) -> None:
    from emsl_dist.evaluation.metrics import MAX_RESAMPLES, measure
    from emsl_dist.io.files import atomic_output, check_output
    from emsl_dist.io.predictions import read_predictions

    if not 0 <= (args.bootstrap or 0) <= MAX_RESAMPLES or args.seed < 0:
        raise InputError(f"--bootstrap takes 0 to {MAX_RESAMPLES:,}, and --seed 0 or more.")
    record_path = f"{args.predictions}.run.json"
    if args.report:
        inputs = [args.predictions, record_path, *args.truth, *args.given, *args.only]
        check_output(args.report, [*inputs, *(args.images or [])])
    find_images = _image_finder(args.images) if args.report and args.images else None
    predictions, record = read_predictions(args.predictions), _read_record(record_path)
    comparison, n_given = _compare(args, predictions, record)
    metrics = measure(comparison, args.bootstrap, args.seed)
    scope = _scope(comparison, metrics, n_given)
    if args.report:
        from emsl_dist.evaluation.report import render_report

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
        print("\n".join([*scope, "", *_as_text(metrics)]))


def _read_record(path: str) -> dict[str, Any]:
    from emsl_dist.io.files import filesystem, open_input
    from emsl_dist.io.tables import reading

    fs, inner = filesystem(path)
    if not fs.exists(inner):
        return {}
    with reading(path, TypeError), open_input(path) as file:
        return dict(json.load(file))


def _compare(
    args: argparse.Namespace, predictions: Predictions, record: dict[str, Any]
) -> tuple[Comparison, int]:
    """The rows to evaluate, and how many were left out because their labels were given."""
    import numpy as np

    from emsl_dist.evaluation.comparison import compare, is_labelled
    from emsl_dist.io.ids import find_rows
    from emsl_dist.io.labels import SEPARATOR, class_key, encode_labels, read_labels
    from emsl_dist.io.lists import read_groups

    ids, n_samples = predictions.ids, len(predictions.ids)
    if args.multilabel is None:
        has_several = predictions.labels.str.contains(SEPARATOR, regex=False).any()
        args.multilabel = record.get("multilabel", True if has_several else None)
    args.case_sensitive |= len(set(map(class_key, predictions.classes))) < len(predictions.classes)
    truth = labels_from_args(args, args.truth, ids, n_samples)

    is_given = np.zeros(n_samples, bool)
    rows = find_rows(map(str, record.get("given_ids") or []), ids, n_samples)
    is_given[rows[rows >= 0]] = True
    if args.given:
        columns = {"id_column": args.id_column, "label_column": args.label_column}
        is_given |= is_labelled(
            read_labels(args.given, ids, n_samples, skip_unknown=True, later_wins=True, **columns)
        )
    elif not record:
        warnings.warn(
            f"{args.predictions}.run.json is not there, so samples whose labels were given are "
            "counted too. Pass --given LABELS to leave them out.",
            stacklevel=1,
        )

    predicted = encode_labels(
        predictions.labels, args.predictions, truth.multilabel, args.case_sensitive
    )
    groups = read_groups(
        args.truth, ids, n_samples, id_column=args.id_column, group_column=args.group_column
    )
    comparison = compare(predictions, predicted, truth, is_given, groups, args.case_sensitive)
    n_given = int((is_given & is_labelled(truth)).sum())
    if not len(comparison.rows):
        raise InputError(
            f"{args.truth[0]}: nothing to evaluate: it labels {n_given:,} samples whose labels "
            "were given to the run, and no others. Give the truth of samples that were held out."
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
    return lines


def _as_text(metrics: Metrics) -> list[str]:
    rows = [("class", "positives", "F1", "AUC", "average precision")] + [
        (c.name, f"{c.n_positive:,}", str(c.f1), str(c.auc), str(c.average_precision))
        for c in metrics.classes
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        *(f"{name:<24}{estimate}" for name, estimate in metrics.headline().items()),
        "",
        *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows),
    ]


def _graph_sample(
    store: str | None, predictions: Predictions
) -> tuple[np.ndarray, np.ndarray] | None:
    """Some rows of the predictions, and their features in the graph."""
    from emsl_dist import Graph
    from emsl_dist.evaluation.report import MAP_POINTS
    from emsl_dist.io.ids import find_rows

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


def _image_finder(locations: Sequence[str]) -> FindImages:
    from emsl_dist.io.ids import find_rows
    from emsl_dist.vision.images import Unreadable, open_images

    source = open_images(locations)

    def find(ids: Sequence[str]) -> dict[str, Any]:
        rows = find_rows(ids, source.ids, len(source)).tolist()
        found = sorted((row, name) for row, name in zip(rows, ids, strict=True) if row >= 0)
        read = zip(found, source.select(row for row, _ in found).read(), strict=True)
        images = {name: image for (_, name), image in read if not isinstance(image, Unreadable)}
        if missing := sorted(set(ids) - set(images)):
            warnings.warn(f"The report has no image of {', '.join(missing[:5])}.", stacklevel=1)
        return images

    return find
