"""`emsl review`, which says how good a result is with no truth but the labels."""

import argparse
import dataclasses

from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options, add_json, print_result
from emsl_dist.cli.projects import add_project_or_store, connect, project_at, refuse_labels, require
from emsl_dist.cli.sample_options import SAMPLE_OPTIONS, add_sample_options, texts_from_args


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "review",
        help="estimate the accuracy, and find doubtful labels and unknown classes",
        description="Fit as `emsl propagate` does, and judge the result by labels that are held "
        "out. It needs no other truth, and changes nothing in the store.",
    )
    add_project_or_store(parser, with_labels=True)
    parser.add_argument("-o", "--output", metavar="FILE.html", help="write a self-contained page")
    add_json(parser)
    parser.add_argument(
        "--doubtful",
        metavar="TABLE",
        help="write the doubtful labels; correct them, delete the rows that you have not checked, "
        "and import the table or pass it back with --later-wins",
    )
    add_sample_options(parser)
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_review)


def _review(args: argparse.Namespace) -> None:
    from emsl_dist.checking.review.output import review_lines
    from emsl_dist.project.files.review import review_files

    if project := project_at(args.store, args, SAMPLE_OPTIONS):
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
            images=args.images,
            texts=texts_from_args(args),
        )
    print_result(args, dataclasses.asdict(figures), "\n".join(review_lines(figures)))
