"""The Dask task behind a job. Dask runs it again elsewhere if its worker dies.

The command gets a process of its own: it can then be interrupted like any other, it has its own
folder and log, and it competes with no worker for the GIL.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from distributed import Client, Reschedule, get_worker, secede

from emsl_dist.jobs.board import INTERRUPTED, Job, JobBoard
from emsl_dist.runtime.internals import is_closing, way_to_scheduler

POLL_SECONDS = 0.5
# How long an interrupted command may take to free the workers' memory.
STOP_SECONDS = 15
_TERMINATED = 128 + signal.SIGTERM
_SHUTDOWN_SECONDS = 3


def supervise(job_id: str, driver_module: str) -> None:
    worker = get_worker()
    secede()  # or the job would wait for the thread that it occupies
    address, security = way_to_scheduler(worker)
    with Client(address, security=security, set_as_default=False) as client:
        board = JobBoard(client)
        job = board.get(job_id)
        if job.has_ended:
            return
        job.state, job.worker, job.attempts = "running", worker.address, job.attempts + 1
        if job.attempts > 1:
            job.note(f"The job's worker was lost. Resuming on {worker.address}.")
        orders = pickle.dumps((address, security, job.id, job.arguments))
        exit_status = _drive(board, job, driver_module, orders)
        if (exit_status < 0 or exit_status == _TERMINATED) and not board.should_stop(job):
            # SLURM and Kubernetes signal the command along with its worker. The job then moves.
            time.sleep(_SHUTDOWN_SECONDS)
            if is_closing(worker):
                raise Reschedule
        board.end(job, exit_status if exit_status >= 0 else 1)


def _drive(board: JobBoard, job: Job, driver_module: str, orders: bytes) -> int:
    folder = job.folder if os.path.isdir(job.folder) else os.getcwd()
    if folder != job.folder:
        job.note(f"This worker has no {job.folder}, so relative paths start at its {folder}.")
    # Unlike a pipe, a file never blocks the command, even if this worker freezes.
    with _log_file() as (output, log):
        command = [sys.executable, "-P", "-u", "-m", driver_module]
        driver = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0
        )
        assert driver.stdin
        try:
            driver.stdin.write(orders)
            while driver.returncode is None and not board.should_stop(job):
                _copy_log(log, job)
                board.save(job)
                with suppress(subprocess.TimeoutExpired):
                    driver.wait(POLL_SECONDS)
        finally:
            was_running = driver.poll() is None
            driver.stdin.close()
            driver.wait()
        _copy_log(log, job)
    if was_running and driver.returncode:
        return INTERRUPTED
    if driver.returncode < 0:
        job.note(f"The command was ended by signal {-driver.returncode}.")
    return driver.returncode


@contextmanager
def _log_file() -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield one temporary file, opened once to write and once to read.

    Windows does not allow that for a NamedTemporaryFile.
    """
    scratch = get_worker().local_directory  # which Dask clears after a worker's death
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "log")
        with open(path, "ab") as output, open(path, "rb") as log:
            yield output, log


def _copy_log(log: IO[bytes], job: Job) -> None:
    """Add the file's new lines to the job's log, keeping only a progress bar's last state."""
    *lines, job.progress = (
        line.removesuffix("\r").rpartition("\r")[2]
        for line in (job.progress + log.read().decode(errors="replace")).split("\n")
    )
    for line in lines:
        job.note(line)
