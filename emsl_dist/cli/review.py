"""`emsl review`, which says how good a result is with no truth but the labels."""

import argparse
import dataclasses
import json

from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options
from emsl_dist.cli.projects import connect, project_at, refuse_labels, require


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="estimate the accuracy, and find doubtful labels and unknown classes",
        description="Fit as `emsl propagate` does, and judge the result by labels that are held "
        "out. It needs no other truth, and changes nothing in the store.",
    )
    parser.add_argument("store", metavar="PROJECT|STORE", help="a project, or a graph store")
    parser.add_argument(
        "labels", metavar="LABELS", nargs="*", help="for a store: tables of id,label"
    )
    parser.add_argument("-o", "--output", metavar="FILE.html", help="write a self-contained page")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument(
        "--doubtful",
        metavar="TABLE",
        help="write the doubtful labels; correct them, delete the rows that you have not checked, "
        "and import the table or pass it back with --later-wins",
    )
    parser.add_argument(
        "--images", nargs="+", metavar="IMAGES", help="the samples' images, to show on the page"
    )
    parser.add_argument("--texts", metavar="TABLE", help="the samples' texts, to show on the page")
    parser.add_argument(
        "--text-column", metavar="NAME", help="the column of --texts to show (default: text)"
    )
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_review)


def _review(args: argparse.Namespace) -> None:
    from emsl_dist.checking.review.output import review_lines
    from emsl_dist.project.files.review import review_files

    if project := project_at(args.store, args, ["images", "texts", "text_column"]):
        refuse_labels(args.store, args)
        figures = project.write_review(args.output, args.doubtful)
    else:
        require(args.labels, "LABELS", args.store)
        figures = review_files(
            args.store,
            args.labels,
            label_options_from_args(args),
            connect(args),
            page=args.output,
            doubtful=args.doubtful,
            images=args.images or (),
            texts=(args.texts, args.text_column) if args.texts else None,
        )
    as_json = json.dumps(dataclasses.asdict(figures), indent=1)
    print(as_json if args.json else "\n".join(review_lines(figures)))
