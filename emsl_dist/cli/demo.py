"""`emsl demo` and `emsl practice`: try the product with no data of your own."""

import argparse
import logging

from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.errors import counted

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    demo = commands.add_parser(
        "demo",
        help="go from 1,797 pictures of digits to a checked table, on two workers",
        description="Run a whole job on pictures of digits, in a temporary folder. With "
        "--scheduler, only label them in memory, so that the cluster needs no shared folder.",
    )
    add_cluster_options(demo)
    demo.set_defaults(handler=_demo)

    practice = commands.add_parser(
        "practice",
        help="write a small data set to follow the guides with",
        description="Write a practice set into the current folder, with its true classes in "
        "truth.csv. The tickets and the customers are generated, and the votes and the LLM's "
        "guesses are simulated. The digits are scikit-learn's.",
    )
    what = practice.add_mutually_exclusive_group(required=True)
    what.add_argument("--set", choices=("tickets", "digits", "customers"), help="the set to write")
    what.add_argument(
        "--answer",
        metavar="TABLE",
        help="fill in the empty labels of a .csv table of questions from truth.csv, in your place",
    )
    practice.set_defaults(handler=_practice)


def _demo(args: argparse.Namespace) -> None:
    from emsl_dist.practice.demo import whole_job, without_files

    if not args.scheduler:
        args.workers = args.workers or 2
    with cluster(args) as client:
        logger.setLevel(logging.WARNING)  # the demo tells its own story; `main` restores the level
        for line in (without_files if args.scheduler else whole_job)(client):
            print(line, flush=True)


def _practice(args: argparse.Namespace) -> None:
    from emsl_dist.practice.files import answer_file, write_set

    if args.answer:
        counts = answer_file(args.answer)
        classes = ", ".join(f"{count} {name}" for name, count in counts.items())
        logger.info("Answered the %s of %s: %s", counted(counts.sum(), "row"), args.answer, classes)
    else:
        logger.info("Wrote %s", ", ".join(write_set(args.set, ".")))
