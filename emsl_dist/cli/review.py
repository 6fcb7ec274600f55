"""`emsl review`, which says how good a result is with no truth but the labels."""

import argparse
import dataclasses
import json
import logging

from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.errors import InputError

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="estimate the accuracy, and find doubtful labels and unknown classes",
        description="Fit as `emsl propagate` does, and judge the result by labels that are held "
        "out. It needs no other truth, and changes nothing in the store.",
    )
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("labels", metavar="LABELS", nargs="+", help="tables of id,label")
    parser.add_argument("-o", "--output", metavar="FILE.html", help="write a self-contained page")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--doubtful",
        metavar="TABLE",
        help="write the doubtful labels, to correct and pass back with --later-wins",
    )
    parser.add_argument(
        "--images", nargs="+", metavar="IMAGES", help="the samples' images, to show on the page"
    )
    parser.add_argument("--texts", metavar="TABLE", help="the samples' texts, to show on the page")
    parser.add_argument("--text-column", metavar="NAME", help="their column (default: text)")
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_review)


def _review(args: argparse.Namespace) -> None:
    from emsl_dist.cli.handlers.pictures import image_finder
    from emsl_dist.io.files import check_output, locate
    from emsl_dist.project.review import (
        review,
        review_lines,
        text_finder,
        write_doubtful,
        write_review_page,
    )
    from emsl_dist.steps.labels import options_for_store, read_seeds
    from emsl_dist.store.graph_store import GraphStore, StoredIds

    for output in filter(None, [args.output, args.doubtful]):
        check_output(output, [*args.labels, *args.only, args.texts, *(args.images or [])])
    if args.output and args.doubtful and locate(args.output) == locate(args.doubtful):
        raise InputError(f"{args.output} cannot be both the page and the table. Change one.")
    if (args.images or args.texts) and not args.output:
        raise InputError("--images and --texts are shown on the page: add -o review.html.")
    store = GraphStore.open(args.store)
    find_images = image_finder(args.images) if args.images else None
    find_texts = text_finder(args.texts, store, args.text_column) if args.texts else None
    options = options_for_store(label_options_from_args(args), store)
    labels, seeds = read_seeds(args.labels, StoredIds.of(store), store.n_rows, options)
    with cluster(args) as client:
        figures = review(store, labels, seeds.groups, client, ", ".join(args.labels))
    if args.doubtful:
        write_doubtful(args.doubtful, figures.doubtful)
        logger.info("Wrote %s", args.doubtful)
    if args.output:
        write_review_page(args.output, args.store, figures, find_images, find_texts)
        logger.info("Wrote %s", args.output)
    as_json = json.dumps(dataclasses.asdict(figures), indent=1)
    print(as_json if args.json else "\n".join(review_lines(figures)))
