"""Run one emsl command on Dask workers in SLURM jobs, which end when the command does."""

import argparse
import sys
import tempfile

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

from emsl_dist.cli.main import build_parser, main


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2, help="SLURM jobs, with one worker each")
    parser.add_argument("--cores", type=int, default=4, help="cores of each job")
    parser.add_argument("--memory", default="8GB", help="memory of each job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network interface to use, such as ib0")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: run FEATURES ...")
    args = parser.parse_args()
    build_parser().parse_args(args.command)  # a typing mistake should not wait in the queue
    return args


def run(args: argparse.Namespace) -> int:
    # A new certificate keeps the cluster's other users out. It reaches the jobs through a
    # private folder on the shared disk. TLS does not cover HTTP, so that stays on loopback.
    with (
        tempfile.TemporaryDirectory(prefix=".emsl-tls-", dir=".") as certificates,
        dask.config.set({"emsl.cluster-timeout": "24h"}),
        SLURMCluster(
            n_workers=args.jobs,
            cores=args.cores,
            processes=1,
            memory=args.memory,
            walltime=args.walltime,
            queue=args.partition,
            account=args.account,
            interface=args.interface,
            job_name="emsl",
            security=True,
            shared_temp_directory=certificates,
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster) as client,
    ):
        print(f"Waiting for {args.jobs} SLURM jobs to start", file=sys.stderr)
        client.wait_for_workers(args.jobs)
        return main(args.command)


if __name__ == "__main__":
    sys.exit(run(parse_arguments()))
