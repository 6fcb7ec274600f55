"""Real servers for tests, each a child process on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from distributed import Client, LocalCluster

ROOT = Path(__file__).parents[1]


def environment(**settings):
    """This environment's programs, without the user's own Dask and AWS settings."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "DASK_", "FSSPEC_"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "no_proxy": "127.0.0.1"} | settings


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, env, cwd=None):
    process = subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def in_process(n_workers, **options):
    """Real workers on real sockets, which start at once because they share this process."""
    settings = {"threads_per_worker": 1, "processes": False, "memory_limit": 0}
    addresses = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {"dashboard": False, **options}
    with (
        LocalCluster(
            n_workers=n_workers, scheduler_kwargs=options, **settings, **addresses
        ) as made,
        Client(made) as client,
    ):
        yield client


def emsl(*arguments, env, cwd=None, status=0):
    command = [sys.executable, "-m", "emsl_dist", *map(str, arguments)]
    result = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result


def save_digits(digits, folder, **options):
    """Write x.parquet and labels.csv to a folder or URL."""
    X, _, y = digits
    pd.DataFrame(X).rename(columns=str).to_parquet(f"{folder}/x.parquet", **options)
    labels = pd.Series(y, name="label").rename_axis("id")
    labels[y >= 0].to_csv(f"{folder}/labels.csv", **options)


def error_on_digits(digits, path, **options):
    return (pd.read_csv(path, **options)["label"] != digits[1]).mean()
