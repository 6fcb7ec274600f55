"""Progress bars on stderr, shown when the `emsl_dist` logger is enabled for INFO."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

logger = logging.getLogger("emsl_dist")


def progress(description: str, total: int | None, unit: str = "it") -> tqdm:
    """A bar to use as a context manager. One with no description stays hidden."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        disable=not (description and logger.isEnabledFor(logging.INFO)),
        # A log file keeps every redraw.
        mininterval=0.1 if sys.stderr.isatty() else 10,
    )


@contextmanager
def hushed() -> Iterator[None]:
    """No bars and no messages below a warning."""
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)


class StageBars:
    """One bar at a time, for work that reports the stage that it is in."""

    def __init__(self) -> None:
        self._stage = ""
        self._bar: tqdm | None = None

    def __enter__(self) -> "StageBars":
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def update(self, stage: str, done: int, total: int | None) -> None:
        if self._bar is None or stage != self._stage:
            self._close()
            self._stage, self._bar = stage, progress(stage, total)
        self._bar.update(done - self._bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.leave = False  # the last report that arrived is seldom the last one made
            self._bar.close()
