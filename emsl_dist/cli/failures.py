"""The ways in which a command may fail with a message and no traceback."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from emsl_dist.errors import ClusterError, InputError, MissingExtraError

# Libraries that reach object stores raise errors of their own where a disk gives an OSError.
_NETWORK_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")
# Messages that mean the address space ran out, although no MemoryError is raised.
_NO_MEMORY = ("can't start new thread", "failed to map segment", "can't allocate memory")


class Failure(NamedTuple):
    message: str
    exit_status: int


class _Signalled(KeyboardInterrupt):
    """An interruption by a signal, whose number is the exception's argument."""


@contextmanager
def signals_interrupt() -> Iterator[None]:
    """Treat SIGTERM, which SLURM and Kubernetes send, and a closed terminal as Ctrl-C."""

    def interrupt(number: int, _: object) -> None:
        raise _Signalled(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    # Keep any handler that nohup, or a program that calls `main`, has set.
    ours = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)


def explain(error: BaseException) -> Failure | None:
    """Return the message and exit status for an error, or None if it needs its traceback."""
    if isinstance(error, KeyboardInterrupt):
        number = error.args[0] if isinstance(error, _Signalled) else signal.SIGINT
        return Failure("interrupted", 128 + number)
    if isinstance(error, InputError | MissingExtraError):
        return Failure(str(error), 2)
    if isinstance(error, MemoryError) or any(text in str(error) for text in _NO_MEMORY):
        return Failure(_memory_advice(error), 1)
    library = type(error).__module__.partition(".")[0]
    if isinstance(error, ClusterError | OSError) or library in _NETWORK_LIBRARIES:
        return Failure(str(error), 1)
    return None


def _memory_advice(error: BaseException) -> str:
    need = f" {str(error).rstrip('.')}." if str(error) else ""
    if any(note.startswith("On a worker") for note in getattr(error, "__notes__", ())):
        return f"a worker ran out of memory.{need} Give it more, or add workers."
    try:
        import psutil

        held = f" This process already held {psutil.Process().memory_info().rss / 2**30:.2f} GiB."
    except (ImportError, MemoryError):
        held = ""
    return (
        f"out of memory.{need}{held} It needs more than that: raise its limit or use a larger "
        "machine, and run the same command again."
    )
