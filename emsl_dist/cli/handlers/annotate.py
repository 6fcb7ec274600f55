"""What `emsl annotate` does with its arguments."""

import argparse
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from emsl_dist.annotate.app import open_page
from emsl_dist.annotate.file_job import Files, open_files
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.project_job import ProjectJob
from emsl_dist.annotate.server import listen
from emsl_dist.cli.label_options import label_options_from_args
from emsl_dist.cli.options import cluster
from emsl_dist.errors import InputError
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.limits import check_count
from emsl_dist.progress import hushed
from emsl_dist.project.manifest import is_project
from emsl_dist.project.project import Project

logger = logging.getLogger("emsl_dist")


def annotate(args: argparse.Namespace) -> None:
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
    check_count("--seed", args.seed, 0)
    with ExitStack() as stack:
        sockets = stack.enter_context(listen(args.host, args.port))
        job: Job
        if is_project(args.store):
            _refuse_options_for_files(args)
            client = stack.enter_context(cluster(args, hold=False))
            project = Project.open(args.store, client)
            job = ProjectJob(project, args.annotator, args.classes, args.output)
        else:
            job = stack.enter_context(open_files(_files(args)))
            client = stack.enter_context(cluster(args, hold=False))
        yield stack.enter_context(open_page(job, client, args.host, sockets, args.seed))


def _files(args: argparse.Namespace) -> Files:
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


def _refuse_options_for_files(args: argparse.Namespace) -> None:
    names_files = args.labels or args.given or args.images or args.texts or args.text_column
    if names_files or label_options_from_args(args) != LabelOptions():
        raise InputError(
            f"{args.store} is a project, which has its own samples and answers. Leave out the "
            "files and the options for reading them. `emsl import` adds a table of labels, and "
            "`emsl init --multilabel` allows several a sample."
        )
