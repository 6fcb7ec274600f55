"""What `emsl annotate` does with its arguments."""

import argparse
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from emsl_dist.annotate.answers import answers_of
from emsl_dist.annotate.app import open_page
from emsl_dist.annotate.assignment import Assignment, work_folder
from emsl_dist.annotate.exhibits import Exhibits
from emsl_dist.annotate.label_file import Reader
from emsl_dist.annotate.server import listen
from emsl_dist.cli import label
from emsl_dist.cli.handlers.label import propagate
from emsl_dist.cli.label_options import labels_from_args
from emsl_dist.cli.options import cluster
from emsl_dist.errors import InputError
from emsl_dist.graph.graph import Graph
from emsl_dist.io.files import check_output, check_writable
from emsl_dist.io.labels import Labels
from emsl_dist.io.lists import read_groups
from emsl_dist.limits import check_count
from emsl_dist.progress import hushed

logger = logging.getLogger("emsl_dist")


def annotate(args: argparse.Namespace) -> None:
    with running(args) as address:
        print(address, flush=True)
        logger.info("Open that address. Answers go to %s; Ctrl-C stops.", args.labels)
        with hushed(), suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
    logger.info("Stopped. Every answer is in %s", args.labels)


@contextmanager
def running(args: argparse.Namespace) -> Iterator[str]:
    """Serve the page, and give its address."""
    check_count("--seed", args.seed, 0)
    if "://" in args.labels:
        raise InputError("Answers need a local file. Name one, and pass this one as --given.")
    if args.only:
        raise InputError("--only would hide new answers. Leave it out.")
    graph, path = Graph.open(args.store), Path(args.labels).expanduser()
    ids, folder = graph.ids, work_folder(path.resolve())
    check_writable(path, [*args.given, args.texts])
    if args.output:
        check_output(args.output, [path, *args.given, args.texts, folder / "audit.csv"])
    output = args.output or str(folder / "predictions.csv")
    samples = Exhibits(ids, graph.n_samples, args.images, args.texts, args.text_column)

    with ExitStack() as stack:
        sockets = stack.enter_context(listen(args.host, args.port))
        job = stack.enter_context(_open_job(args, path, ids, graph.n_samples))
        client = stack.enter_context(cluster(args, hold=False))

        def write_predictions() -> str:
            _propagate(args, job, output)
            job.tie_audit_to(output)
            return f"Wrote {output}"

        yield stack.enter_context(
            open_page(graph, job, samples, client, write_predictions, args.host, sockets, args.seed)
        )


def _open_job(args: argparse.Namespace, path: Path, ids: Any, n_samples: int) -> Assignment:
    def read(paths: list[Any], multilabel: bool | None) -> Labels:
        return labels_from_args(_changed(args, multilabel=multilabel), paths, ids, n_samples)

    own = [path] if path.exists() and path.stat().st_size else []
    # With no table yet, reading none tells the kind of the store's last fit.
    tables = [paths for paths in (args.given, own) if paths]
    with nullcontext() if tables else warnings.catch_warnings(action="ignore"):
        multilabel = any(read(paths, args.multilabel).multilabel for paths in tables or [[]])
    kind = multilabel or args.multilabel  # None reads it as `emsl propagate` does with no option
    reader = Reader(
        lambda file: read([file], kind),
        ids,
        n_samples,
        multilabel,
        args.id_column,
        args.label_column,
        args.case_sensitive,
    )
    columns = {"id_column": args.id_column, "group_column": args.group_column}
    groups = read_groups([] if args.no_groups else [*args.given, *own], ids, n_samples, **columns)
    return Assignment(path, reader, answers_of(read(args.given, multilabel)), args.classes, groups)


def _propagate(args: argparse.Namespace, job: Assignment, output: str) -> None:
    """`emsl propagate`, with this command's options and that one's defaults for the rest."""
    label.register((parser := argparse.ArgumentParser()).add_subparsers())
    defaults = parser.parse_args(["propagate", "STORE", "LABELS", "--output", "OUTPUT"])
    options = _changed(
        _changed(defaults, **vars(args)),
        labels=[*args.given, str(job.labels.path)],
        output=output,
        multilabel=job.multilabel,
        later_wins=True,
        restart=True,
        # It finds this command's cluster as the current client.
        scheduler=None,
        workers=None,
        memory_limit=None,
        dashboard=False,
    )
    propagate(options)


def _changed(args: argparse.Namespace, /, **changes: Any) -> argparse.Namespace:
    return argparse.Namespace(**vars(args) | changes)
