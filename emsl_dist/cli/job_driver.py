"""The process that runs a submitted command. It lives as long as its standard input is open."""

import _thread
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress

from distributed import Client

from emsl_dist.cli.main import main
from emsl_dist.jobs.board import INTERRUPTED, JobBoard
from emsl_dist.jobs.supervisor import POLL_SECONDS, STOP_SECONDS
from emsl_dist.progress import current_stage


def _stop_when_input_ends() -> None:
    """Interrupt the command when stdin closes, because it was cancelled or its worker died."""
    os.read(sys.stdin.fileno(), 1)
    if hasattr(signal, "pthread_kill"):  # which also ends a system call that is waiting
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()
    time.sleep(STOP_SECONDS)
    os._exit(INTERRUPTED)


def _publish_stages(board: JobBoard, job_id: str) -> None:
    published = None
    with suppress(Exception):  # the client closes under this thread when the command ends
        while True:
            stage = current_stage()
            if stage and stage != published:
                board.save_stage(job_id, stage)
                published = stage
            time.sleep(POLL_SECONDS / 2)


if __name__ == "__main__":
    address, security, job_id, arguments = pickle.load(sys.stdin.buffer)
    # A worker that was started in the background passes on an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        with Client(address, security=security) as client:
            board = JobBoard(client)
            threading.Thread(target=_publish_stages, args=(board, job_id), daemon=True).start()
            sys.exit(main(arguments))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
