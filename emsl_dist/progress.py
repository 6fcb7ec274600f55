"""Progress on stderr, shown when the `emsl_dist` logger is enabled for INFO.

A terminal or a notebook gets bars. A log file would keep every redraw, so it gets a few lines.
"""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from tqdm.auto import tqdm

logger = logging.getLogger("emsl_dist")
_FIRST_LINE_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 300.0


class Stage(NamedTuple):
    name: str
    done: int
    total: int | None
    unit: str

    def __str__(self) -> str:
        if not self.total:
            return f"{self.name}: {self.done:,}"
        return f"{self.name}: {self.done:,} of {self.total:,} ({self.done / self.total:.0%})"


_under_way: dict[int, "_Bar"] = {}


def current_stage() -> Stage | None:
    """The latest stage that this process has begun and not finished."""
    return next((bar.stage for bar in list(_under_way.values())[-1:]), None)


def progress(description: str, total: int | None, unit: str = "it") -> tqdm:
    """A bar to use as a context manager. One with no description stays hidden."""
    if not (description and logger.isEnabledFor(logging.INFO)):
        return tqdm(total=total, disable=True)
    return _Bar(description, total, unit) if _can_redraw() else _Lines(description, total, unit)


def _can_redraw() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


class _Bar(tqdm):
    def __init__(self, name: str, total: int | None, unit: str, **options: Any) -> None:
        super().__init__(desc=name, total=total, unit=unit, **options)
        self.name, self.unit = name, unit
        _under_way[id(self)] = self

    @property
    def stage(self) -> Stage:
        return Stage(self.name, int(self.n), self.total, self.unit)

    def close(self) -> None:
        _under_way.pop(id(self), None)
        super().close()


class _Lines(_Bar):
    """A line after a moment, and then at growing intervals. A quick stage passes in silence."""

    def __init__(self, name: str, total: int | None, unit: str) -> None:
        super().__init__(name, total, unit, disable=True)
        self._ended = threading.Event()
        self._shown: Stage | None = None
        threading.Thread(target=self._report, daemon=True).start()

    def update(self, n: float = 1) -> None:
        self.n += n

    def close(self) -> None:
        if self.leave and self._shown not in (None, self.stage):
            self._show()
        self._ended.set()
        super().close()

    def _report(self) -> None:
        pause = _FIRST_LINE_SECONDS
        while not self._ended.wait(pause):
            self._show()
            pause = min(4 * pause, _LONGEST_PAUSE_SECONDS)

    def _show(self) -> None:
        self._shown = self.stage
        sys.stderr.write(f"{self._shown}\n")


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
        if isinstance(self._bar, _Lines):  # stages may take turns, and must not each start afresh
            if not stage:
                return
            self._bar.name, self._bar.total = stage, total
        elif self._bar is None or stage != self._stage:
            self._close()
            self._stage, self._bar = stage, progress(stage, total)
        self._bar.update(done - self._bar.n)

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.leave = False  # the last report that arrived is seldom the last one made
            self._bar.close()
