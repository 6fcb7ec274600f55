"""What `emsl review` does with its arguments."""

import argparse
import dataclasses
import json
import logging
import warnings
from collections.abc import Callable, Sequence

from emsl_dist.checking.evaluation.summary import aligned
from emsl_dist.checking.review import Review, review_fit
from emsl_dist.checking.review.doubts import write_doubtful
from emsl_dist.cli.handlers.pictures import image_finder
from emsl_dist.cli.label_options import labels_from_args
from emsl_dist.cli.options import cluster
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import atomic_output, check_output, locate
from emsl_dist.io.lists import read_groups
from emsl_dist.io.tables import some
from emsl_dist.io.texts import read_texts, stream_texts
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.solve import check_seeds, fit

_LISTED = 5
logger = logging.getLogger("emsl_dist")


def review(args: argparse.Namespace) -> None:
    inputs = [*args.labels, *args.only, args.texts, *(args.images or [])]
    for output in filter(None, [args.output, args.doubtful]):
        check_output(output, inputs)
    if args.output and args.doubtful and locate(args.output) == locate(args.doubtful):
        raise InputError(f"{args.output} cannot be both the page and the table. Change one.")
    if (args.images or args.texts) and not args.output:
        raise InputError("--images and --texts are shown on the page: add -o review.html.")
    find_images = image_finder(args.images) if args.images else None
    find_texts = _text_finder(args.texts, args.text_column) if args.texts else None
    graph = Graph.open(args.store)
    seeds, classes = _read_seeds(args, graph)
    with cluster(args) as client, fit(graph.store, seeds, AutoSettings(), client) as result:
        figures = review_fit(result, seeds, classes)
    for warning in figures.warnings:
        if warning != result.report.caution:  # the fit has said that
            logger.warning("warning: %s", warning)
    if args.doubtful:
        write_doubtful(args.doubtful, figures.doubtful)
        logger.info("Wrote %s", args.doubtful)
    if args.output:
        from emsl_dist.checking.review.page import render_review

        page = render_review(args.store, figures, find_images, find_texts)
        with atomic_output(args.output) as file:
            file.write(page.encode(errors="replace"))
        logger.info("Wrote %s", args.output)
    print(json.dumps(dataclasses.asdict(figures), indent=1) if args.json else _as_text(figures))


def _read_seeds(args: argparse.Namespace, graph: Graph) -> tuple[Seeds, list[str]]:
    """The ids of all rows are let go before the fit begins."""
    ids, n_samples = graph.ids, graph.n_samples
    labels = labels_from_args(args, args.labels, ids, n_samples)
    columns = {"id_column": args.id_column, "group_column": args.group_column}
    groups = None if args.no_groups else read_groups(args.labels, ids, n_samples, **columns)
    seeds = Seeds.from_codes(labels.y, len(labels.classes), groups)
    check_seeds(seeds, ", ".join(args.labels))
    return seeds, labels.classes.tolist()


def _text_finder(path: str, column: str | None) -> Callable[[Sequence[str]], dict[str, str]]:
    next(stream_texts(path, column), None)  # a wrong table is refused before the fit

    def find(ids: Sequence[str]) -> dict[str, str]:
        texts = read_texts(path, ids, column).to_dict()
        if missing := sorted(set(ids) - set(texts)):
            warnings.warn(f"The page has no text of {some(missing)}.", stacklevel=1)
        return texts

    return find


def _as_text(figures: Review) -> str:
    lines = [
        f"{figures.n_samples:,} samples, {figures.n_labels:,} labels",
        *aligned([(name, str(estimate)) for name, estimate in figures.headline().items()]),
        figures.advice,
    ]
    if figures.doubtful:
        lines += ["", f"{len(figures.doubtful):,} doubtful labels; first:"]
        rows = [(d.id, d.given, d.likelier, f"{d.doubt:.3f}") for d in figures.doubtful[:_LISTED]]
        lines += aligned([("id", "given", "likelier", "doubt"), *rows])
    if figures.novel_groups:
        lines += ["", f"{len(figures.novel_groups)} groups with no labelled class; largest:"]
        groups = [(f"{g.size:,}", ", ".join(g.ids[:3])) for g in figures.novel_groups[:_LISTED]]
        lines += aligned([("samples", "typical"), *groups])
    return "\n".join(lines)
