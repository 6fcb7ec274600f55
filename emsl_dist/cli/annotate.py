"""`emsl annotate`, which serves the labelling page."""

from __future__ import annotations

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.cli.projects import refuse_labels
from emsl_dist.errors import InputError
from emsl_dist.limits import check_count

if TYPE_CHECKING:
    from emsl_dist.annotate.file_job import Files
    from emsl_dist.annotate.job import Job

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("annotate", help="label the most useful samples in a browser")
    parser.add_argument("store", metavar="PROJECT|STORE")
    parser.add_argument(
        "labels",
        nargs="?",
        metavar="LABELS.csv",
        help="with a STORE, the table that gains the answers; it may be new",
    )
    parser.add_argument(
        "--annotator",
        metavar="NAME",
        help="who answers, for a project's log (default: nobody named)",
    )
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument(
        "--images",
        nargs="+",
        default=[],
        metavar="IMAGES",
        help="the samples' pictures, as for `emsl embed`",
    )
    shown.add_argument("--texts", metavar="TABLE", help="a table of the samples' texts")
    parser.add_argument("--text-column", metavar="NAME", help="its column (default: text)")
    parser.add_argument(
        "--classes",
        nargs="+",
        default=[],
        metavar="NAME",
        help="classes or findings to offer from the start, in the order of their keys",
    )
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="TABLE",
        help="more labels, which are only read (may be repeated)",
    )
    parser.add_argument(
        "-o",
        "--output",
        help="where the button writes predictions (default: predictions.csv in the project, or "
        "in LABELS.csv.annotate/)",
    )
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any free one")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="NAME",
        help="this machine's name or address, to let others connect; traffic is not encrypted",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_annotate)


def _annotate(args: argparse.Namespace) -> None:
    from emsl_dist.progress import hushed

    place = args.labels or args.store
    with running(args) as address:
        print(address, flush=True)
        logger.info("Open that address. Answers go to %s; Ctrl-C stops.", place)
        with hushed(), suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
    logger.info("Stopped. Every answer is in %s", place)


@contextmanager
def running(args: argparse.Namespace) -> Iterator[str]:
    """Serve the page, and give its address."""
    from emsl_dist.annotate.app import open_page
    from emsl_dist.annotate.file_job import open_files
    from emsl_dist.annotate.project_job import ProjectJob
    from emsl_dist.annotate.server import listen
    from emsl_dist.project.manifest import is_project
    from emsl_dist.project.project import Project

    check_count("--seed", args.seed, 0)
    with ExitStack() as stack:
        sockets = stack.enter_context(listen(args.host, args.port))
        job: Job
        if is_project(args.store):
            refuse_labels(args.store, args)
            if args.given or args.images or args.texts or args.text_column:
                raise InputError(
                    f"{args.store} is a project, which has its own samples and answers. Leave out "
                    "--images, --texts and --given; `emsl import` adds a table of labels."
                )
            client = stack.enter_context(cluster(args, hold=False))
            project = Project.open(args.store, client)
            job = ProjectJob(project, args.annotator, args.classes, args.output)
        else:
            job = stack.enter_context(open_files(_files(args)))
            client = stack.enter_context(cluster(args, hold=False))
        yield stack.enter_context(open_page(job, client, args.host, sockets, args.seed))


def _files(args: argparse.Namespace) -> Files:
    from emsl_dist.annotate.file_job import Files

    if args.labels is None:
        raise InputError(
            f"{args.store} is not a project. Make one with `emsl init` or, if it is a graph store, "
            "name a table for the answers after it."
        )
    if args.annotator:
        raise InputError("--annotator is for a project, whose log says who gave each answer.")
    names = "given", "classes", "output", "images", "texts", "text_column"
    options = {name: getattr(args, name) for name in names}
    return Files(args.store, args.labels, label_options_from_args(args), **options)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 65535, not {text!r}")
    return int(text)
