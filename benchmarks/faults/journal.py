"""What lets a long run of strikes be stopped, suspended and resumed."""

import json
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from benchmarks.faults.rig import Outcome, Strike

T = TypeVar("T")
_STALL_SECONDS = 3.0


class Journal:
    """A line of JSON for each strike that has been judged."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        lines = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        self.outcomes = {Strike(*strike): Outcome(*outcome) for strike, outcome in lines}

    def add(self, strike: Strike, outcome: Outcome) -> None:
        with self._lock, self._path.open("a") as file:
            file.write(json.dumps([strike, outcome]) + "\n")
            self.outcomes[strike] = outcome
            log = f"\n{outcome.log}" if outcome.flaws else ""
            print(f"{strike} {outcome.exit_statuses} {outcome.flaws}{log}", file=sys.stderr)


class Stalls:
    """Notices when the whole benchmark has been suspended, as by Ctrl-Z or a sleeping laptop.

    Every timeout under way then runs out at once, which is not the fault that was planned.
    """

    def __init__(self) -> None:
        self._count, self._awake_at, self._lock = 0, time.time(), threading.Lock()
        threading.Thread(target=self._watch, daemon=True).start()

    def avoid(self, work: Callable[..., T], *args: Any) -> T:
        """Repeat work that met a suspension, whether it ended well or not."""
        while True:
            before = self._look()
            try:
                result = work(*args)
            except Exception:
                if self._look() == before:
                    raise
            else:
                if self._look() == before:
                    return result

    def _look(self) -> int:
        with self._lock:
            self._count += time.time() - self._awake_at > _STALL_SECONDS
            self._awake_at = time.time()
            return self._count

    def _watch(self) -> None:
        while True:
            time.sleep(_STALL_SECONDS / 10)
            self._look()
