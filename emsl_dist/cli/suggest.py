"""`emsl suggest`: which samples to label next."""

import argparse

from emsl_dist.cli.label_options import add_label_options, label_options_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, positive_int
from emsl_dist.cli.projects import connect, project_at, refuse_labels


def register(commands: Commands) -> None:
    parser = commands.add_parser("suggest", help="write a table of the samples to label next")
    parser.add_argument("store", metavar="PROJECT|STORE", help="a project, or a graph's store")
    parser.add_argument(
        "labels", metavar="LABELS", nargs="*", help="for a store: the labels so far, if any"
    )
    parser.add_argument("-n", type=positive_int, default=20, help="how many (default: 20)")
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
        help="how to choose (default: auto, which spreads the questions over the doubtful samples)",
    )
    parser.add_argument(
        "--candidates",
        type=lambda text: None if text == "all" else positive_int(text),
        default=0,
        metavar="M|all",
        help="how many unlabelled samples to score (default: 50 for each suggested, at least 5000; "
        "the strategy auto looks at 15000 or more)",
    )
    parser.add_argument("--seed", type=int, default=0, help="for the random draws (default: 0)")
    tasks = parser.add_argument_group("Label Studio tasks, which -o NAME.json writes")
    shown = tasks.add_mutually_exclusive_group()
    shown.add_argument("--texts", metavar="TABLE", help="a table of the samples' texts")
    shown.add_argument(
        "--image-url",
        metavar="PREFIX",
        help="an image's address is this and its id (default: /data/local-files/?d=)",
    )
    tasks.add_argument("--text-column", metavar="NAME", help="the column of texts (default: text)")
    tasks.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="more classes to offer"
    )
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_suggest)


def _suggest(args: argparse.Namespace) -> None:
    from emsl_dist.project.files.suggest import suggest
    from emsl_dist.project.suggest import Asking, Tasks

    candidates = "auto" if args.candidates == 0 else args.candidates
    asking = {"n": args.n, "strategy": args.strategy, "candidates": candidates, "seed": args.seed}
    asking |= {"find": args.find, "like": args.like}
    if project := project_at(args.store, args, ["texts", "text_column"]):
        refuse_labels(args.store, args)
        project.write_suggestions(
            args.output, classes=args.classes, image_url=args.image_url, **asking
        )
        return
    reading, tasks = label_options_from_args(args), Tasks(args.classes, args.image_url)
    texts = (args.texts, args.text_column) if args.texts else None
    suggest(
        args.store, args.labels, reading, Asking(**asking), args.output, tasks, texts, connect(args)
    )
