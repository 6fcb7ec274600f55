"""Run one emsl command on Dask workers in SLURM jobs, which end when the command does."""

import argparse
import os
import sys

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

from emsl_dist.cli.main import build_parser, main


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2, help="the most SLURM jobs, a worker each")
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
    # A new certificate keeps the cluster's other users out. It reaches the jobs through
    # private files on the shared disk. TLS does not cover HTTP, so that stays on loopback.
    with (
        dask.config.set({"emsl.cluster-timeout": "24h"}),
        SLURMCluster(
            cores=args.cores,
            processes=1,
            memory=args.memory,
            walltime=args.walltime,
            queue=args.partition,
            account=args.account,
            interface=args.interface,
            job_name="emsl",
            security=True,
            shared_temp_directory=os.getcwd(),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster),
    ):
        cluster.adapt(minimum=0, maximum_jobs=args.jobs)
        return main(args.command)


if __name__ == "__main__":
    sys.exit(run(parse_arguments()))
