"""Run an `emsl` command, and watch its time and memory from outside."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Usage(NamedTuple):
    seconds: float
    driver_peak: int
    child_peaks: list[int]  # bytes, for every process that the driver ever started


def watch(*arguments: object, folder: Path | None = None) -> Usage:
    """Memory is sampled ten times a second."""
    command = [sys.executable, "-m", "emsl_dist", *map(str, arguments)]
    start, peaks = time.perf_counter(), {}
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.Error):
                for process in (driver, *driver.children(recursive=True)):
                    peaks[process.pid] = max(peaks.get(process.pid, 0), process.memory_info().rss)
            time.sleep(0.1)
    if driver.returncode:
        raise subprocess.CalledProcessError(driver.returncode, command)
    return Usage(time.perf_counter() - start, peaks.pop(driver.pid), list(peaks.values()))
