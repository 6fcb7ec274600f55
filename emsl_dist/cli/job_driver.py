"""The process that runs a submitted command. It lives as long as its standard input is open."""

import os
import pickle
import signal
import sys
import threading
import time

from distributed import Client

from emsl_dist.cli.main import main
from emsl_dist.jobs.ledger import INTERRUPTED
from emsl_dist.jobs.supervisor import STOP_SECONDS


def _stop_when_input_ends() -> None:
    """The supervisor closes the pipe to cancel, and so does its worker's death."""
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    time.sleep(STOP_SECONDS)
    os._exit(INTERRUPTED)


if __name__ == "__main__":
    address, security, arguments = pickle.load(sys.stdin.buffer)
    # A worker that was started in the background passes on an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_when_input_ends, daemon=True).start()
    try:
        with Client(address, security=security):
            sys.exit(main(arguments))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
