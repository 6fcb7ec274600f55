"""Run a command on processes of its own, strike it, run it again, and judge what is left."""

import json
import math
import multiprocessing
import multiprocessing.connection
import multiprocessing.forkserver
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from benchmarks.faults import processes
from benchmarks.faults.commands import COMMANDS, Damaged, answers, files, make_projects, prepare
from benchmarks.faults.processes import KINDS, Moment, Steps

WORKER_FAULTS = {
    "worker killed": signal.SIGKILL,
    "worker frozen": signal.SIGSTOP,
    "worker paused": processes.PAUSE,
    "worker retired": processes.RETIRE,
}
DRIVER_FAULTS = {"driver killed": signal.SIGKILL, "SIGTERM": signal.SIGTERM}
CLUSTER_FAULTS = (*WORKER_FAULTS, "scheduler killed")
S3_FAULTS = ("S3 errors", "lost S3 replies", "lost reply and rival")
FAULTS = (*CLUSTER_FAULTS, *DRIVER_FAULTS, "full disk", *S3_FAULTS, "racing writer")
HANG_SECONDS = 240
_N_WORKERS = 3
_WAITING = "Waiting for another command"
_RECOVERY = re.compile("Lost a worker|Going on without|Resuming|Using the graph|done already")
_SETTINGS = {
    "DASK_EMSL__WORKER_TIMEOUT": "4s",
    "DASK_EMSL__CHECKPOINT_SHARE": "1",  # so that a job this short has some to resume from
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "8s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_FORKS = multiprocessing.get_context("forkserver")
_bookkeeping = threading.Lock()  # multiprocessing's own is not safe from several threads


class Strike(NamedTuple):
    command: str
    fault: str
    on_cluster: bool
    kind: str  # of step
    share: float  # of the undisturbed run's steps
    seed: int = 0

    @property
    def setting(self) -> "Setting":
        command = COMMANDS[self.command]
        is_race = self.fault == "racing writer" and command.commutes
        with_rival = bool(command.rival) and (is_race or self.fault == "lost reply and rival")
        return Setting(self.command, self.on_cluster, self.fault in S3_FAULTS, with_rival)


class Setting(NamedTuple):
    """What an undisturbed run has in common with a struck one."""

    command: str
    on_cluster: bool
    on_s3: bool = False
    with_rival: bool = False  # the command's rival does its own work too


class Outcome(NamedTuple):
    struck: bool  # the command came to the chosen step
    exit_statuses: list[int]  # the struck command's, any rival's, and any rerun's
    flaws: list[str]  # each starts with hang, damaged, changed, leftover or exit
    log: str

    @property
    def logged_recovery(self) -> bool:
        return bool(_RECOVERY.search(self.log))


class _Reference(NamedTuple):
    before: dict[str, str]
    halfway: list[dict[str, str]]  # after the command alone, or its rival alone
    after: dict[str, str]
    files: Counter[str]
    steps: dict[str, int]


class Rig:
    """A process can have only one, since the server that forks all the others is warmed for it."""

    def __init__(self, folder: Path, commands: list[str], with_s3: bool = False) -> None:
        self.folder = folder
        self.inputs = folder / "inputs"
        self.inputs.mkdir()
        self._references: dict[Setting, _Reference] = {}
        settings = {"FAULTS_INPUTS": str(self.inputs), "FAULTS_COMMANDS": ",".join(commands)}
        settings |= {"PYTHONPATH": str(Path(__file__).parents[2])} | _SETTINGS
        _FORKS.set_forkserver_preload(["benchmarks.faults.warm"])
        with mock.patch.dict(os.environ, settings | ({"FAULTS_S3": "1"} if with_s3 else {})):
            multiprocessing.forkserver.ensure_running()
        (first := _FORKS.Process()).start()  # which waits for the inputs to be made
        first.join()
        if with_s3 and any(COMMANDS[command].is_of_project for command in commands):
            with _Run(self, Setting("init", False, True), None) as run:
                run.make_projects()

    def reference(self, *fields: Any) -> _Reference:
        """What comes of an undisturbed run. `fields` are those of a `Setting`."""
        if (setting := Setting(*fields)) in self._references:
            return self._references[setting]
        halfway = []
        if setting.with_rival and COMMANDS[setting.command].commutes:
            with _Run(self, setting, None) as run:
                assert run.finish(run.launch(is_rival=True)) == 0, run.log()
                halfway.append(answers(run.results()))
        with _Run(self, setting, None) as run:
            before = answers(run.results())
            assert run.finish(run.launch()) == 0, run.log()
            steps = {kind: run.steps.taken(kind) for kind in KINDS}
            if setting.with_rival:
                halfway.append(answers(run.results()))
                assert run.finish(run.launch(is_rival=True)) == 0, run.log()
            results = run.results()
            reference = _Reference(before, halfway, answers(results), files(results), steps)
        return self._references.setdefault(setting, reference)

    def strike(self, strike: Strike) -> Outcome:
        expected = self.reference(*strike.setting)
        others = ("write", "request") if strike.setting.on_s3 else KINDS
        kind = next(filter(expected.steps.get, [strike.kind, *others]))
        moment = Moment(kind, 1 + int(strike.share * expected.steps[kind]))
        statuses: list[int] = []
        with _Run(self, strike.setting, moment, strike.fault == "full disk") as run:
            try:
                if not run.disturb(strike.fault, random.Random(strike.seed), statuses):
                    return Outcome(False, statuses, [], run.log())
                flaws = self._judge(run, strike.fault, expected, statuses)
            except TimeoutError:
                flaws = ["hang"]
            except Damaged as error:
                flaws = [f"damaged: {error}"]
            return Outcome(True, statuses, flaws, run.log())

    def _judge(self, run: "_Run", fault: str, expected: _Reference, statuses: list[int]) -> list:
        flaws = []
        if fault in WORKER_FAULTS and statuses != [0]:
            flaws.append(f"exit {statuses[0]}, though other workers were left")
        if run.setting.with_rival and statuses != [0, 0]:
            flaws.append(f"exit {statuses}, though both writers' work can be kept")
        found = answers(results := run.results())
        for name in {*found, *expected.before}:
            stages = expected.before, *expected.halfway, expected.after
            if found.get(name) not in [stage.get(name) for stage in stages]:
                flaws.append(f"changed: {name}, before any rerun")
        if 0 in statuses and found != expected.after:
            flaws.append("changed: a command succeeded without its answer")
        if 0 not in statuses or files(results) - expected.files:
            statuses.append(run.finish(run.launch()))
            # A command may refuse to do again what is done.
            if statuses[-1] != 0 and (statuses[-1], found) != (2, expected.after):
                flaws.append(f"exit {statuses[-1]} from the rerun")
            if answers(results := run.results()) != expected.after:
                flaws.append("changed: after the rerun")
        if extra := files(results) - expected.files:
            flaws.append(f"leftover: {min(extra)}")
        if missing := expected.files - files(results):
            flaws.append(f"changed: {min(missing)} is missing")
        if "Traceback" in run.log():
            flaws.append("exit with a traceback")
        return flaws


class _Run(ExitStack):
    """The folders and processes of one run, all gone afterwards."""

    def __init__(
        self,
        rig: Rig,
        setting: Setting,
        moment: Moment | None,
        on_small_disk: bool = False,
    ) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(dir=rig.folder)))
        self.outputs = self.folder / "disk/outputs"
        self.steps = Steps(self.folder, rig.inputs, self.outputs, moment)
        self.setting, self.command, self.inputs = setting, COMMANDS[setting.command], rig.inputs
        self.cluster: list[Any] = []  # the scheduler, then the workers
        if on_small_disk:
            (disk := self.outputs.parent).mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], check=True)
            self.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
        self.s3 = None
        if not setting.on_s3:
            prepare(self.command, self.inputs, self.outputs)
            return
        from benchmarks.faults.object_store import BUCKET, ObjectStore

        self.bucket = f"s3://{BUCKET}"
        is_of_project = self.command.is_of_project
        prepare(self.command, self.inputs / "on-s3" if is_of_project else self.inputs, self.outputs)
        has_storage = is_of_project and self.command.starts_with
        objects = self.inputs / "on-s3/storage" if has_storage else self.outputs
        self.s3 = ObjectStore(objects, self.steps.take)
        self.callback(self.s3.close)

    def make_projects(self) -> None:
        """Add to the inputs the projects whose storage is on S3, and a copy of that."""
        arguments = [self.inputs, self.inputs / "on-s3", self.bucket]
        assert self.finish(self._start(make_projects, arguments, "driver.log", False)) == 0, (
            self.log()
        )
        self.s3.copy_to(self.inputs / "on-s3/storage")

    def launch(self, is_rival: bool = False) -> Any:
        is_remote = self.s3 and not self.command.is_of_project
        place = self.bucket if is_remote else self.outputs
        words = self.command.words(self.inputs, place, is_rival and self.setting.with_rival)
        if self.s3 and words[0] == "init":
            words += ["--storage", self.bucket]
        if self.setting.on_cluster:
            if not self.cluster or _status(self.cluster[0]) is not None:
                self._start_cluster()
            words += ["--scheduler", self.address]
        return self._start(processes.driver, [words], "driver.log", not is_rival)

    def finish(self, driver: Any) -> int:
        if not multiprocessing.connection.wait([driver.sentinel], HANG_SECONDS):
            _send(driver, signal.SIGABRT)
            time.sleep(1)
            raise TimeoutError
        return _status(driver)

    def disturb(self, fault: str, rng: random.Random, statuses: list[int]) -> bool:
        drivers, due = [self.launch()], self.folder / "due"
        _wait_for(lambda: due.is_symlink() or _status(drivers[0]) is not None)
        if not due.is_symlink():
            return False
        with ExitStack() as mending:
            if fault in WORKER_FAULTS:
                busy = [each for each in self.cluster if each.pid == int(os.readlink(due))]
                is_in_task = busy and self.steps.moment.kind == "task"
                victim = busy[0] if is_in_task else rng.choice(self.cluster[1:])
                _send(victim, WORKER_FAULTS[fault])
                if fault in ("worker killed", "worker retired"):
                    multiprocessing.connection.wait([victim.sentinel], 3)
                if fault == "worker frozen":  # it wakes with stale work, and must do no harm
                    mending.callback(time.sleep, 1.5)
                    mending.callback(_send, victim, signal.SIGCONT)
            elif fault in DRIVER_FAULTS:
                _send(drivers[0], DRIVER_FAULTS[fault])
            elif fault == "scheduler killed":
                _send(self.cluster[0], signal.SIGKILL)
            elif fault == "full disk":
                mending.callback((ballast := self.outputs.parent / "ballast").unlink)
                with suppress(OSError):
                    ballast.write_bytes(bytes(2**24))
            elif fault == "S3 errors":
                from benchmarks.faults.object_store import ERRORS

                self.s3.status = rng.choice(sorted(ERRORS))
                self.s3.n_to_fail = rng.choice([1, 3, math.inf])
                mending.callback(setattr, self.s3, "n_to_fail", 0)
            elif fault in S3_FAULTS:
                from benchmarks.faults.object_store import CUT

                self.s3.status = rng.choice([CUT, "500 Internal Server Error"])
                if fault == "lost S3 replies":
                    self.s3.n_to_lose = rng.choice([0, 1, 4])
                else:
                    drivers.append(self.launch(is_rival=True))
                    _wait_for(lambda: _status(drivers[1]) is not None or _WAITING in self.log())
                mending.callback(setattr, self.s3, "n_to_lose", 0)
            else:
                drivers.append(self.launch(is_rival=True))
                multiprocessing.connection.wait([drivers[1].sentinel], 3 * rng.random() ** 2)
            time.sleep(0.05)
            (self.folder / "dealt").touch()
            statuses += map(self.finish, drivers)
        return True

    def results(self) -> Path:
        """A folder with all that the run has written, in which reading changes nothing of it."""
        if not (self.s3 or self.command.is_of_project):
            return self.outputs
        copy = Path(tempfile.mkdtemp(dir=self.folder))
        if self.command.is_of_project:  # to open its log would undo a killed writer's work
            shutil.copytree(self.outputs, copy, dirs_exist_ok=True)
        if self.s3:
            self.s3.copy_to(copy / "storage" if self.command.is_of_project else copy)
        return copy

    def log(self) -> str:
        return (self.folder / "driver.log").read_text(errors="replace")

    def _start_cluster(self) -> None:
        for process in self.cluster:
            _send(process, signal.SIGKILL)
        home = Path(tempfile.mkdtemp(dir=self.folder))
        self.cluster = [self._start(processes.scheduler, [home], "cluster.log", False)]
        _wait_for(lambda: (home / "s.json").exists() and "}" in (home / "s.json").read_text()[-2:])
        self.address = json.loads((home / "s.json").read_text())["address"]
        for number in range(_N_WORKERS):
            arguments = [self.address, home, number]
            self.cluster.append(self._start(processes.worker, arguments, "cluster.log", True))
        _wait_for(lambda: len(list(home.glob("ready.*"))) == _N_WORKERS)

    def _start(self, role: Callable[..., None], args: list, log: str, is_watched: bool) -> Any:
        env, steps = self.s3.settings if self.s3 else {}, self.steps if is_watched else None
        process = _FORKS.Process(
            target=processes.enter, args=(role, args, self.folder / log, env, steps)
        )
        with _bookkeeping:
            process.start()
        self.callback(multiprocessing.connection.wait, [process.sentinel])
        self.callback(_send, process, signal.SIGKILL)
        return process


def _status(process: Any) -> int | None:
    with _bookkeeping:
        return process.exitcode


def _send(process: Any, number: int) -> None:
    if _status(process) is None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


def _wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.03)
