"""`emsl annotate`, which serves the labelling page."""

from __future__ import annotations

import argparse
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING

from emsl_dist.cli.label_options import (
    add_group_options,
    add_label_options,
    label_options_from_args,
)
from emsl_dist.cli.options import Commands, add_cluster_options, add_seed, cluster
from emsl_dist.cli.projects import add_project_or_store, refuse_labels
from emsl_dist.cli.sample_options import add_sample_options
from emsl_dist.errors import InputError
from emsl_dist.limits import check_count

if TYPE_CHECKING:
    from emsl_dist.annotate.files.job import Files

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("annotate", help="label the most useful samples in a browser")
    add_project_or_store(parser)
    parser.add_argument(
        "labels",
        nargs="?",
        metavar="LABELS.csv",
        help="for a store: the table in which to save the answers; it may be new",
    )
    parser.add_argument(
        "--annotator",
        metavar="NAME",
        help="who answers (default: the page asks each browser once)",
    )
    parser.add_argument(
        "--classes",
        nargs="+",
        default=[],
        metavar="NAME",
        help="classes or findings to offer from the start, in the order of their keyboard keys",
    )
    parser.add_argument(
        "--given",
        action="append",
        default=[],
        metavar="TABLE",
        help="for a store: a table of more labels, which is never changed (may be repeated)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="TABLE",
        help="where the page writes predictions (default: predictions.csv in the project, or "
        "in LABELS.csv.annotate/)",
    )
    parser.add_argument(
        "--port",
        type=_port,
        default=0,
        metavar="N",
        help="the port to listen on (default: the one used last time, or any free one)",
    )
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        metavar="NAME",
        help="this machine's name or address, to let others connect; traffic is not encrypted",
    )
    parser.add_argument(
        "--proxy-host",
        action="append",
        default=[],
        metavar="NAME",
        help="the host name of a proxy that sends no X-Forwarded headers (may be repeated)",
    )
    add_seed(parser, "the choice of questions")
    add_sample_options(parser, one_kind=True)
    add_group_options(parser)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_annotate)


def _annotate(args: argparse.Namespace) -> None:
    from emsl_dist.progress import hushed

    # A fit on another thread would keep each step of a request waiting for 5 ms.
    sys.setswitchinterval(0.0005)
    place = args.labels or args.store
    with running(args) as address:
        print(address, flush=True)
        logger.info("Open that address. Answers go to %s; Ctrl-C stops.", place)
        if prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
            path = f"{prefix}proxy/{address.rpartition(':')[2]}"
            logger.info("On JupyterHub, open %s under the hub's own address.", path)
        with hushed(), suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
    logger.info("Stopped. Every answer is in %s", place)


@contextmanager
def running(args: argparse.Namespace) -> Iterator[str]:
    """Serve the page, and give its address."""
    from emsl_dist.annotate.app import Serving, open_page
    from emsl_dist.annotate.files.job import open_files
    from emsl_dist.annotate.job import Job
    from emsl_dist.annotate.samples import Samples
    from emsl_dist.io.records import check_predictions_output
    from emsl_dist.project.manifest import is_project
    from emsl_dist.project.project import Project

    check_count("--seed", args.seed, 0)
    files = None if is_project(args.store) else _files(args)
    if files is None:
        refuse_labels(args.store, args)
        if args.given or args.images or args.texts or args.text_column:
            raise InputError(
                f"{args.store} is a project, which has its own samples and answers. Leave out "
                "--images, --texts and --given; `emsl import` adds a table of labels."
            )
        if args.output:
            check_predictions_output(args.output)
    with ExitStack() as stack:
        client = stack.enter_context(cluster(args, hold=False))
        job: Job
        if files is None:
            project = Project.open(args.store, client)
            job = Job(project, Samples.of_project(project.rows()), args.output)
            job.offer(args.classes)
        else:
            job = stack.enter_context(open_files(files, partial(nullcontext, client)))
        serving = Serving(args.host, args.port, args.proxy_host, args.annotator, args.seed)
        yield stack.enter_context(open_page(job, client, serving))


def _files(args: argparse.Namespace) -> Files:
    from emsl_dist.annotate.files.job import Files

    if args.labels is None:
        raise InputError(
            f"{args.store} is not a project. Make one with `emsl init` or, if it is a graph store, "
            "name a table for the answers after it."
        )
    names = "given", "classes", "output", "images", "texts", "text_column"
    options = {name: getattr(args, name) for name in names}
    return Files(args.store, args.labels, label_options_from_args(args), **options)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"must be a number from 0 to 65535, not {text!r}")
    return int(text)
