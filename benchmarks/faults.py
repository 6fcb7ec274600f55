"""Break `emsl embed`, `run` and `suggest` at random moments, and compare with undisturbed runs.

python -m benchmarks.faults [--runs 50] [--seed 0]

The scheduler, the workers and the driver are real processes on loopback. The data are generated.
"""

import argparse
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import zarr
from distributed import Client

from benchmarks.report import print_table
from emsl_dist import Graph

FAULTS = ("kill worker", "freeze worker", "kill driver", "kill scheduler")
# What the driver prints as each stage begins and, if it is not the last, as the next one does.
STAGES = {
    "embed": ("Embedding", "holds"),
    "graph": ("Reading", "Writing blocks: 100"),
    "solve": ("Writing blocks: 100", "Writing predictions"),
    "score": ("Choosing", None),
}
HANG_SECONDS = 240
ENVIRONMENT = {
    "DASK_EMSL__WORKER_TIMEOUT": "4s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
    "DASK_EMSL__CHECKPOINT_SHARE": "0.5",  # so that a job this short has some to resume from
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Outcome(NamedTuple):
    struck: bool  # the command was still running when the fault came
    agreement: float
    store_is_whole: bool
    seconds: float
    log: str


class Rig:
    """A cluster whose processes can be killed one by one, and a job to run on it."""

    def __init__(self, folder: Path, n_rows: int, n_workers: int = 3) -> None:
        self.folder = folder
        self.n_workers = n_workers
        self.workers: list[subprocess.Popen] = []
        self.scheduler: subprocess.Popen | None = None
        self.durations: dict[str, float] = {}
        rng = np.random.default_rng(0)
        truth = rng.integers(6, size=n_rows)
        features = 1.2 * rng.normal(size=(6, 12))[truth] + rng.normal(size=(n_rows, 12))
        np.save(folder / "x.npy", features.astype(np.float32))
        np.save(folder / "images.npy", rng.integers(256, size=(n_rows, 16, 16), dtype=np.uint8))
        labels = pd.Series(truth[:60], name="label").rename_axis("id")
        labels.to_csv(folder / "labels.csv")

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop(self.scheduler, *self.workers)

    def rehearse(self) -> None:
        """Run undisturbed, for the reference results and the length of each stage."""
        self._time("reference", "graph")  # which also warms up
        self._time("reference", "embed")
        self._time("reference", "score")
        self._time("disturbed", "graph", "solve")

    def _time(self, run: str, *stages: str) -> None:
        driver = self._launch(stages[0], run)
        for stage in stages:
            begin, end = STAGES[stage]
            self._await(driver, begin)
            start = time.monotonic()
            self._await(driver, end)
            self.durations[stage] = time.monotonic() - start
        assert driver.wait(HANG_SECONDS) == 0, self._log()

    def disturb(self, stage: str, fault: str, moment: float, victim: int = 0) -> Outcome:
        """Strike at a share `moment` of the stage. A hang raises TimeoutExpired."""
        driver = self._launch(stage, "disturbed")
        start = time.monotonic()
        try:
            self._await(driver, STAGES[stage][0])
            time.sleep(moment * self.durations[stage])
            struck = driver.poll() is None
            worker = self.workers[victim]
            if fault == "freeze worker":
                worker.send_signal(signal.SIGSTOP)
            else:
                targets = {"kill worker": worker, "kill driver": driver}
                self._stop(targets.get(fault, self.scheduler))
            if driver.wait(HANG_SECONDS) != 0:
                assert fault in ("kill driver", "kill scheduler"), self._log()
                assert "Traceback" not in self._log(), self._log()
                if not (self.folder / "disturbed/ask.csv").exists():
                    driver = self._launch(stage, "disturbed", resume=True)
                    assert driver.wait(HANG_SECONDS) == 0, self._log()
            if fault == "freeze worker":
                worker.send_signal(signal.SIGCONT)  # it wakes with stale work, and must do no harm
        finally:
            self._stop(driver)
        seconds = time.monotonic() - start
        return Outcome(struck, *self._judge(stage), seconds, self._log())

    def _judge(self, stage: str) -> tuple[float, bool]:
        """The share of rows that equal the undisturbed ones, and whether the store is whole."""
        runs = self.folder / "disturbed", self.folder / "reference"
        if stage == "embed":
            got, expected = (zarr.open_array(run / "x.zarr", mode="r")[:] for run in runs)
            return float(np.mean((got == expected).all(axis=1))), bool(np.isfinite(got).all())
        name, column = ("ask.csv", "id") if stage == "score" else ("p.csv", "label")
        got, expected = (pd.read_csv(run / name)[column] for run in runs)
        store = runs[stage == "score"] / "g.zarr"
        return float(np.mean(got == expected)), not Graph.open(store).verify()

    def _launch(self, stage: str, run: str, resume: bool = False) -> subprocess.Popen:
        self._repair()
        if stage == "embed":
            command = f"embed images.npy --model pixels -o {run}/x.zarr"
        elif stage == "score":
            command = f"suggest reference/g.zarr labels.csv -n 40 -o {run}/ask.csv"
        else:
            command = f"run x.npy labels.csv --blocks 6 --store {run}/g.zarr -o {run}/p.csv"
        if run == "disturbed" and not resume:
            shutil.rmtree(self.folder / run, ignore_errors=True)
        with open(self.folder / "driver.log", "a" if resume else "w") as log:
            return self._start(f"emsl_dist {command} --scheduler {self.address}", log)

    def _repair(self) -> None:
        if self.scheduler is None or self.scheduler.poll() is not None:
            self._stop(*self.workers)
            with socket.create_server(("127.0.0.1", 0)) as listener:
                port = listener.getsockname()[1]
            self.address = f"tcp://127.0.0.1:{port}"
            self.scheduler = self._start(f"dask scheduler --host 127.0.0.1 --port {port} {_QUIET}")
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < self.n_workers:
            options = f"--host 127.0.0.1 --nthreads 1 --no-nanny {_QUIET}"
            self.workers.append(self._start(f"dask worker {self.address} {options}"))
        with Client(self.address, set_as_default=False, timeout=60) as client:
            client.wait_for_workers(self.n_workers, HANG_SECONDS)

    def _start(self, command: str, log: object = subprocess.DEVNULL) -> subprocess.Popen:
        arguments = [sys.executable, "-m", *command.split()]
        environment = os.environ | ENVIRONMENT | {"DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        return subprocess.Popen(arguments, cwd=self.folder, env=environment, stderr=log, stdout=log)

    def _await(self, driver: subprocess.Popen, text: str | None) -> None:
        deadline = time.monotonic() + HANG_SECONDS
        while driver.poll() is None and not (text and text in self._log()):
            assert time.monotonic() < deadline, self._log()
            time.sleep(0.02)

    def _log(self) -> str:
        return (self.folder / "driver.log").read_text(errors="replace")

    @staticmethod
    def _stop(*processes: subprocess.Popen | None) -> None:
        for process in filter(None, processes):
            with suppress(ProcessLookupError):
                process.kill()
            process.wait()


_QUIET = "--no-dashboard --dashboard-address 127.0.0.1:0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="runs that a fault must strike")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    cases = [(stage, fault) for fault in FAULTS for stage in STAGES]
    outcomes: list[tuple[str, Outcome]] = []
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), args.rows) as rig:
        rig.rehearse()
        while len(outcomes) < args.runs:
            stage, fault = cases[len(outcomes) % len(cases)]
            outcome = rig.disturb(stage, fault, rng.random(), rng.integers(rig.n_workers))
            print(stage, fault, outcome[:4], file=sys.stderr, flush=True)
            if outcome.struck:
                outcomes.append((fault, outcome))
    counts = Counter(fault for fault, _ in outcomes)
    rows = []
    for fault, count in counts.items():
        runs = [outcome for name, outcome in outcomes if name == fault]
        rows.append(
            [
                fault,
                count,
                sum(
                    bool(re.search("Lost a worker|Going on|Resuming|Using the|done already", r.log))
                    for r in runs
                ),
                sum(not run.store_is_whole for run in runs),
                f"{min(run.agreement for run in runs):.2%}",
                f"{np.median([run.seconds for run in runs]):.0f}",
            ]
        )
    header = ["Fault", "Runs", "Logged a recovery", "Damaged stores", "Least agreement", "Median s"]
    print_table(header, rows)


if __name__ == "__main__":
    main()
