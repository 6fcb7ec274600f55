"""Check the simulation of `emsl bench` against real workers in network namespaces, with delay.

    sudo python -m benchmarks.namespaces

Needs Debian's iproute2, vde-switch and vde-wirefilter. For each delay, the job is run on real
workers and then simulated, with the round trip and the bandwidth that were measured between them.
The delay is one way. The relay that adds it takes processor time, which the simulation lacks.
"""

import argparse
import json
import os
import sys
import tempfile
from contextlib import nullcontext
from typing import Any

from distributed import Client

from benchmarks.network import Network
from benchmarks.report import print_table, results
from emsl_dist.runtime.cluster import local_threads
from emsl_dist.scaling import turns
from emsl_dist.scaling.job import STEPS, generated_features
from emsl_dist.scaling.measure import measure, overheads
from emsl_dist.scaling.simulation import Overheads
from emsl_dist.scaling.sweep import simulate
from emsl_dist.store.location import Location

N_CLASSES, WARM_UP_ROWS = 10, 5000


def start_cluster(network: Network, workers: list[str]) -> str:
    """Start the scheduler and the workers, and return the scheduler's address."""
    dask, at = (sys.executable, "-m", "dask"), network.addresses
    scheduler = f"tcp://{at['scheduler']}:8786"
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    network.start("scheduler", *dask, "scheduler", "--host", at["scheduler"], *quiet)
    for host in workers:
        options = f"--host {at[host]} --nthreads 1 --no-nanny --memory-limit 4GB"
        network.start(host, *dask, "worker", scheduler, *options.split(), *quiet)
    return scheduler


def drive(scheduler: str, folder: str, n_workers: int, n_rows: int) -> dict[str, Any]:
    """Run the job from within the network."""
    scratch = Location.of(folder) / "g"
    with Client(scheduler, timeout=120) as client:
        client.wait_for_workers(n_workers, 300)
        measure(client, n_workers, generated_features(WARM_UP_ROWS), N_CLASSES, scratch)
        run = measure(client, n_workers, generated_features(n_rows), N_CLASSES, scratch)
        return run | {"overheads": vars(overheads(client, scratch))}


def compare(args: argparse.Namespace, folder: str) -> list[list[str]]:
    """A row of the table for each delay."""
    workers, rows = [f"worker{number}" for number in range(args.workers)], []
    environment = {k: v for k, v in os.environ.items() if not k.startswith("DASK_")} | {
        "MALLOC_TRIM_THRESHOLD_": str(2**26),
        "MALLOC_MMAP_THRESHOLD_": str(2**24),
        "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    }
    scratch, features = Location.of(folder) / "g", generated_features(args.rows)
    with Network(["scheduler", "driver", *workers], environment) as network:
        scheduler = start_cluster(network, workers)
        network.listen(workers[1])
        free = Overheads(0, 0, 0, 0)
        simulate(args.workers, features[:WARM_UP_ROWS], N_CLASSES, turns.Network(), free, scratch)
        for delay in None, *args.delays:
            with nullcontext() if delay is None else network.delayed(workers, delay):
                round_trip, bandwidth = network.probe(*workers[:2])
                if 1e3 * round_trip < 2 * (delay or 0):
                    raise SystemExit(f"The relay did not add {delay} ms each way.")
                command = sys.executable, "-m", "benchmarks.namespaces", *sys.argv[1:]
                real = json.loads(network.run("driver", *command, "--drive", scheduler, folder))
            links = turns.Network(bandwidth, round_trip / 2, holds_store=False)
            costs = Overheads(**real["overheads"])
            imagined = simulate(args.workers, features, N_CLASSES, links, costs, scratch)
            pairs = ((real[f"{step}_seconds"], imagined[f"{step}_seconds"]) for step in STEPS)
            rows.append(
                [
                    "none" if delay is None else f"{delay} ms",
                    f"{1e3 * round_trip:.2f}",
                    f"{8e-9 * bandwidth:.2f}",
                    *(f"{a:.2f} / {b:.2f} ({b / a:.2f})" for a, b in pairs),
                    f"{real['fit_messages']:,} / {imagined['fit_messages']:,}",
                ]
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--workers", type=int, default=max(2, min(local_threads(), 8)))
    parser.add_argument("--delays", type=int, nargs="*", default=[1, 5], metavar="MS")
    parser.add_argument("--drive", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.drive:
        print(json.dumps(drive(*args.drive, args.workers, args.rows)))
        return
    with tempfile.TemporaryDirectory() as folder:
        rows = compare(args, folder)
    with results("namespaces"):
        print(
            f"{args.rows:,} generated rows on {args.workers} workers and {local_threads()} cores."
        )
        print("Each step has its measured seconds, its simulated seconds, and their ratio.\n")
        links = "Added delay", "Round trip (ms)", "Gbit/s"
        print_table([*links, "Build", "Default fit", "MEGU's query", "The fit's messages"], rows)


if __name__ == "__main__":
    main()
