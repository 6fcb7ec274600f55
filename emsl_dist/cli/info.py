"""`emsl info`: what a store holds, and whether it is whole."""

import argparse

from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.errors import StoreError


def register(commands: Commands) -> None:
    parser = commands.add_parser("info", help="describe a graph store")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--verify", action="store_true", help="check every shard's checksum")
    add_cluster_options(parser)
    parser.set_defaults(handler=_info)


def _info(args: argparse.Namespace) -> None:
    from emsl_dist.graph.graph import Graph

    graph = Graph.open(args.store)
    for name, value in graph.summary().items():
        print(f"{name:<11}{value}")
    if args.verify:
        with cluster(args):
            faults = graph.verify()
        if faults:
            raise StoreError("\n".join(faults))
        print(f"{'verified':<11}every shard is whole")
