"""Submit, look at and cancel jobs from any client."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from distributed import Client

from emsl_dist.jobs.board import INTERRUPTED, Job, JobBoard
from emsl_dist.jobs.inputs import check_inputs
from emsl_dist.jobs.supervisor import POLL_SECONDS, STOP_SECONDS, supervise
from emsl_dist.runtime.preflight import preflight
from emsl_dist.runtime.roster import Roster


def submit(
    client: Client, arguments: Sequence[str], driver_module: str, inputs: Sequence[str] = ()
) -> Job:
    """Queue a command, and return its job. With no worker yet, the job waits for one."""
    if Roster(client).live():
        preflight(client, [])
    check_inputs(client, inputs)
    now = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    job = Job(f"{arguments[0]}-{uuid.uuid4().hex[:8]}", list(arguments), os.getcwd(), now)
    board = JobBoard(client)
    board.save(job)
    board.hold(job, client.submit(supervise, job.id, driver_module, key=f"emsl-job-{job.id}"))
    return job


def status(client: Client, job_id: str) -> Job:
    """Return the job as last reported, or as failed if its task died without reporting."""
    board = JobBoard(client)
    job = board.get(job_id)
    if not job.has_ended and (task := board.task(job)):
        error = None
        with suppress(TimeoutError):
            error = task.exception(POLL_SECONDS)
        job = board.get(job_id)
        if error and not job.has_ended:
            job.note(f"The cluster gave up on the job ({error}). Submit it again to resume.")
            board.end(job, 1)
    return job


def follow(client: Client, job_id: str) -> Iterator[Job]:
    """Yield the job's state at short intervals, until it has ended."""
    while True:
        job = status(client, job_id)
        yield job
        if job.has_ended:
            return
        time.sleep(POLL_SECONDS)


def cancel(client: Client, job_id: str) -> Job:
    """Stop a job, wait until it has released the workers, and return its final state."""
    board = JobBoard(client)
    board.ask_to_stop(board.get(job_id))
    deadline = time.monotonic() + STOP_SECONDS + 5
    for job in follow(client, job_id):
        if not job.has_ended and (job.state == "queued" or time.monotonic() > deadline):
            board.end(job, INTERRUPTED)
    return job
