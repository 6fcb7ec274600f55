"""What a command had to recover from, for its log and its record."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("emsl_dist")
_noted: ContextVar[list[str] | None] = ContextVar("recoveries", default=None)


@contextmanager
def recording_recoveries() -> Iterator[None]:
    token = _noted.set([])
    try:
        yield
    finally:
        _noted.reset(token)


def note_recovery(message: str) -> None:
    logger.warning("%s", message)
    if (noted := _noted.get()) is not None:
        noted.append(message)


def recoveries() -> list[str]:
    """What has been noted since the recording began, at any stage."""
    return list(_noted.get() or ())
