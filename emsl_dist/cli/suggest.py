"""`emsl suggest`: which samples to label next."""

import argparse

from emsl_dist.cli.label_options import add_label_options, label_options_from_args
from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_output,
    add_seed,
    given,
    positive_int,
)
from emsl_dist.cli.projects import add_project_or_store, connect, project_at, refuse_labels
from emsl_dist.cli.sample_options import SAMPLE_OPTIONS, add_text_options, texts_from_args


def register(commands: Commands) -> None:
    parser = commands.add_parser("suggest", help="write a table of the samples to label next")
    add_project_or_store(parser, with_labels=True)
    parser.add_argument(
        "-n", type=positive_int, default=20, help="how many samples to suggest (default: 20)"
    )
    add_output(parser)
    parser.add_argument(
        "--find",
        metavar="CLASS",
        help="ask about the samples likeliest to be of this class, by its examples or description",
    )
    parser.add_argument(
        "--like",
        metavar="TEXT",
        help="ask about a project's samples that are nearest to this text in meaning; with --find, "
        "the text describes that class",
    )
    parser.add_argument(
        "--strategy",
        choices=("auto", "megu", "risk", "entropy", "bvsb", "random"),
        default="auto",
        help="how to choose: megu and risk take the samples that would settle the most others, "
        "entropy and bvsb the least certain ones (default: auto, which spreads the questions over "
        "the doubtful samples)",
    )
    parser.add_argument(
        "--candidates",
        type=lambda text: None if text == "all" else positive_int(text),
        default=argparse.SUPPRESS,
        metavar="M|all",
        help="how many unlabelled samples to choose among (default: 50 for each suggestion, and at "
        "least 5,000, or 15,000 with the strategy auto)",
    )
    add_seed(parser, "the random draws")
    tasks = parser.add_argument_group("Label Studio tasks, which -o NAME.json writes")
    shown = tasks.add_mutually_exclusive_group()
    shown.add_argument(
        "--image-url",
        metavar="PREFIX",
        help="each image's address is this prefix and its id (default: /data/local-files/?d=)",
    )
    add_text_options(tasks, shown)
    tasks.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="more classes to offer"
    )
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_suggest)


def _suggest(args: argparse.Namespace) -> None:
    from emsl_dist.project.files.suggest import suggest
    from emsl_dist.project.suggest import Asking, Tasks

    asking = given(args, ["n", "strategy", "seed", "find", "like"])
    asking["candidates"] = getattr(args, "candidates", "auto")
    if project := project_at(args.store, args, SAMPLE_OPTIONS):
        refuse_labels(args.store, args)
        project.write_suggestions(
            args.output, classes=args.classes, image_url=args.image_url, **asking
        )
        return
    reading, tasks = label_options_from_args(args), Tasks(args.classes, args.image_url)
    texts = texts_from_args(args)
    suggest(
        args.store, args.labels, reading, Asking(**asking), args.output, tasks, texts, connect(args)
    )
