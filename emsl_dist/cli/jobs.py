"""`emsl submit`, `emsl status` and `emsl cancel`."""

from __future__ import annotations

import argparse
import json
import logging
import shlex
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.options import Commands, add_json, print_result
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from emsl_dist.jobs.board import Job
    from emsl_dist.progress import Stage

# The arguments of any command that name something to read.
_INPUTS = (
    *("project", "data", "features", "edges", "images", "store", "predictions"),
    *("labels", "truth", "audit", "given", "only", "texts", "groups"),
)
_MADE_IF_MISSING = {("store", "graph"), ("store", "run"), ("project", "init")}
logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "submit",
        help="start a command on a cluster, and leave it running",
        description="Start a command on a cluster and print the job's id. The job goes on when "
        "this machine disconnects. Its paths are read and written by the workers.",
    )
    _add_scheduler(parser)
    parser.add_argument(
        "arguments",
        nargs=argparse.REMAINDER,
        metavar="COMMAND ...",
        help="the emsl command to run, such as: run FEATURES LABELS -o predictions.csv --store "
        "STORE",
    )
    parser.set_defaults(handler=_submit)

    parser = commands.add_parser("status", help="list the submitted jobs, or show one's log")
    parser.add_argument("job", nargs="?", metavar="JOB", help="the id that `emsl submit` printed")
    parser.add_argument(
        "--wait", action="store_true", help="follow the log, and exit with the job's exit status"
    )
    add_json(parser, "the state and the stage")
    _add_scheduler(parser)
    parser.set_defaults(handler=_status)

    parser = commands.add_parser("cancel", help="stop a submitted job")
    parser.add_argument("job", metavar="JOB", help="the id that `emsl submit` printed")
    _add_scheduler(parser)
    parser.set_defaults(handler=_cancel)


def _submit(args: argparse.Namespace) -> None:
    from emsl_dist.cli.main import build_parser
    from emsl_dist.jobs import control

    # --scheduler may also follow the command. The job itself uses its worker's address for it.
    address_parser = argparse.ArgumentParser("emsl submit", add_help=False, allow_abbrev=False)
    _add_scheduler(address_parser)
    words = args.arguments[1:] if args.arguments[:1] == ["--"] else args.arguments
    _, arguments = address_parser.parse_known_args(words, args)
    command = build_parser().parse_args(arguments)
    is_interactive = command.command in ("submit", "status", "cancel", "annotate")
    if is_interactive or getattr(command, "workers", None):
        raise InputError("Give a command that computes, such as `run`, and leave out --workers.")
    with _connect(args) as client:
        job = control.submit(client, arguments, "emsl_dist.cli.job_driver", _inputs(command))
        print(job.id)
        logger.info(
            "Follow it with: emsl status %s --wait --scheduler %s", job.id, client.scheduler.address
        )


def _inputs(command: argparse.Namespace) -> list[str]:
    """Return the files and folders that a command will read."""
    paths: list[str] = []
    # Other commands take the names of classes, where `init` takes a table of them.
    for name in (*_INPUTS, "classes") if command.command == "init" else _INPUTS:
        if (name, command.command) not in _MADE_IF_MISSING:
            value = getattr(command, name, None) or []
            paths += [value] if isinstance(value, str) else value
    return paths


def _status(args: argparse.Namespace) -> int | None:
    from emsl_dist.jobs import control
    from emsl_dist.jobs.board import JobBoard

    if args.wait and not args.job:
        raise InputError("--wait follows one job: give its id.")
    with _connect(args) as client:
        board = JobBoard(client)
        if not args.job:
            jobs = [control.status(client, known.id) for known in board.all()]
            _list_jobs([(job, board.stage(job)) for job in jobs], args.json)
            return None
        n_shown = 0
        for job in control.follow(client, args.job):
            n_new = job.n_lines - n_shown
            for line in job.log[max(0, len(job.log) - n_new) :]:
                logger.info("%s", line)
            n_shown = job.n_lines
            if not args.wait:
                break
        stage = board.stage(job)
    place = f" on {job.worker}" if job.state == "running" else ""
    text = f"{job.id} {job.state}{place}{_doing(job, stage)}"
    print_result(args, _as_json(job, stage) | {"log": job.log}, text)
    return job.exit_status if args.wait else None


def _list_jobs(jobs: list[tuple[Job, Stage | None]], as_json: bool) -> None:
    if as_json:
        print(json.dumps([_as_json(*pair) for pair in jobs], indent=1))
        return
    for job, stage in jobs:
        command = shlex.join(job.arguments)
        print(f"{job.id:<20}{job.state:<11}{job.submitted}  {command}{_doing(job, stage)}")
    if not jobs:
        logger.info("No job has been submitted to this scheduler.")


def _doing(job: Job, stage: Stage | None) -> str:
    return f"  [{stage}]" if stage and not job.has_ended else ""


def _as_json(job: Job, stage: Stage | None) -> dict[str, Any]:
    names = ("id", "state", "arguments", "folder", "submitted", "worker", "attempts", "exit_status")
    return {name: getattr(job, name) for name in names} | {
        "stage": stage and stage.name,
        "progress": stage and {"done": stage.done, "total": stage.total, "unit": stage.unit},
    }


def _cancel(args: argparse.Namespace) -> None:
    from emsl_dist.jobs import control

    with _connect(args) as client:
        job = control.cancel(client, args.job)
    print(f"{job.id} {job.state}")


def _add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="the address of the cluster's Dask scheduler (default: $DASK_SCHEDULER_ADDRESS)",
    )


def _connect(args: argparse.Namespace) -> AbstractContextManager[Client]:
    import dask

    from emsl_dist.runtime.cluster import join_cluster

    address = args.scheduler or dask.config.get("scheduler-address", None)
    if not address:
        raise InputError("Name the cluster with --scheduler ADDRESS.")
    return join_cluster(address)
