"""pynndescent, in a process of its own.

It holds the GIL while it imports, compiles and searches, so in a worker it would stop the
heartbeats and look frozen. The helper serves one search at a time, and ends with its input.
No process pool can take its place: Dask's workers are daemons, which multiprocessing allows no
children, and a process for each search would spend ten seconds on the import.
"""

import logging
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from emsl_dist.errors import ClusterError
from emsl_dist.store.disk import locked

_ENDED = (EOFError, BrokenPipeError, pickle.UnpicklingError)  # the other process has gone
_lock = threading.Lock()
logger = logging.getLogger("emsl_dist")


def descend(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The positions of about each point's k nearest, itself among them; -1 for none."""
    with _lock:
        helper = _helper()
        assert helper.stdin and helper.stdout
        try:
            # Protocol 5 would keep an array read-only, for which pynndescent compiles anew.
            pickle.dump((points, k, seed), helper.stdin, protocol=4)
            helper.stdin.flush()
            return pickle.load(helper.stdout).astype(np.int64)
        except BaseException as error:
            _helper.cache_clear()
            helper.kill()
            helper.communicate()
            if isinstance(error, _ENDED):
                raise ClusterError(
                    f"pynndescent's process ended with status {helper.returncode}, perhaps for "
                    "lack of memory. Use more blocks, or knn='auto'."
                ) from error
            raise


@cache
def _helper() -> "subprocess.Popen[bytes]":
    logger.info("Loading pynndescent. The first time on a machine, it compiles for minutes.")
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
    )


def _serve() -> None:
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    # One process a host compiles, and the rest find its cache.
    with locked(Path(tempfile.gettempdir(), f"emsl-nndescent-{Path.home().name}.lock")):
        from pynndescent import NNDescent

        NNDescent(np.random.default_rng(0).random((200, 4), np.float32), n_neighbors=5, n_jobs=1)
    while True:
        points, k, seed = pickle.load(sys.stdin.buffer)
        # A seed holds for one number of jobs.
        index = NNDescent(points, n_neighbors=k, random_state=seed, n_jobs=1)
        pickle.dump(index.neighbor_graph[0], replies)
        replies.flush()


if __name__ == "__main__":
    with suppress(*_ENDED, KeyboardInterrupt):
        _serve()
