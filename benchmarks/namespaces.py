"""MNIST on a scheduler and three workers in network namespaces, with the data only in S3.

    sudo python -m benchmarks.namespaces --data DIR

Needs the `test` extra and Debian's iproute2, vde-switch and vde-wirefilter. Each row of the output
is one `emsl propagate` on the same graph. The delay is one way, between any two workers. The row
with 0 ms shows what the relay that adds the delay costs by itself.
"""

import argparse
import io
import json
import os
import sys
import tempfile
from contextlib import nullcontext

import numpy as np
import pandas as pd

from benchmarks.datasets import draw_labels, load
from benchmarks.network import Network

WORKERS = ("worker1", "worker2", "worker3")
WORKER_PORT = 9000
STORE = "s3://mnist/g.zarr"
UPLOAD = """
import sys, s3fs
files = s3fs.S3FileSystem(config_kwargs={"retries": {"max_attempts": 12}})
files.mkdir("mnist")
files.put(sys.argv[1:], "mnist/")
"""
DOWNLOAD = "import sys, s3fs; print(s3fs.S3FileSystem().read_text(sys.argv[1]))"
WAIT = "import sys, distributed; distributed.Client(sys.argv[1]).wait_for_workers(3, 120)"


def start_cluster(network: Network) -> str:
    """Start the object store, the scheduler and the workers; return the scheduler's address."""
    python, at = (sys.executable, "-m"), network.addresses
    network.environment["AWS_ENDPOINT_URL"] = f"http://{at['store']}:5000"
    network.start("store", *python, "moto.server", "-H", at["store"], "-p", "5000")
    scheduler = f"tcp://{at['scheduler']}:8786"
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    network.start("scheduler", *python, "dask", "scheduler", "--host", at["scheduler"], *quiet)
    for host in WORKERS:
        options = f"--host {at[host]} --worker-port {WORKER_PORT} --nthreads 1 --memory-limit 4GB"
        network.start(host, *python, "dask", "worker", scheduler, *options.split(), *quiet)
    network.run("client", sys.executable, "-c", WAIT, scheduler)
    return scheduler


def upload(network: Network, X: np.ndarray, y: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", X.astype(np.uint8))
        pd.Series(y, name="label").rename_axis("id")[y >= 0].to_csv(f"{folder}/labels.csv")
        files = f"{folder}/x.npy", f"{folder}/labels.csv"
        network.run("client", sys.executable, "-c", UPLOAD, *files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="the folder that holds mnist.npz")
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--delays", type=int, nargs="*", default=[0, 1, 5], metavar="MS")
    args = parser.parse_args()
    X, truth = (values[: args.rows] for values in load("mnist", args.data))
    y = draw_labels(truth, 0.01, seed=0)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "DASK_"))} | {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "*",
    }
    with Network(["store", "scheduler", "client", *WORKERS], environment) as network:
        scheduler = start_cluster(network)
        upload(network, X, y)

        def emsl(command: str) -> None:
            words = *command.split(), "--scheduler", scheduler
            network.run("client", sys.executable, "-m", "emsl_dist", *words)

        def download(name: str) -> str:
            return network.run("client", sys.executable, "-c", DOWNLOAD, f"mnist/{name}")

        emsl(f"graph s3://mnist/x.npy {STORE} --blocks 3")
        print("| Added delay | Round trip, ms | ms an iteration | Iterations | Solve, s | Error |")
        print("| --- | --- | --- | --- | --- | --- |")
        for delay in None, *args.delays:
            with nullcontext() if delay is None else network.delayed(WORKERS, delay):
                round_trip = network.round_trip(WORKERS[0], WORKERS[1], WORKER_PORT)
                if 1e3 * round_trip < 2 * (delay or 0):
                    raise SystemExit(f"The relay did not add {delay} ms each way.")
                emsl(f"propagate {STORE} s3://mnist/labels.csv -o s3://mnist/p.csv --method ems1l")
            record = json.loads(download("p.csv.run.json"))
            is_wrong = pd.read_csv(io.StringIO(download("p.csv")))["label"] != truth
            if record["workers"] != len(WORKERS) or record["recoveries"]:
                raise SystemExit("A worker was lost, so this run's times mean nothing.")
            print(
                f"| {'none' if delay is None else f'{delay} ms'} | {1e3 * round_trip:.2f} "
                f"| {1e3 * record['seconds']['iteration']:.1f} | {record['n_inner_iter']} "
                f"| {record['seconds']['solve']:.1f} | {100 * is_wrong[y < 0].mean():.2f} % |",
                flush=True,
            )


if __name__ == "__main__":
    main()
