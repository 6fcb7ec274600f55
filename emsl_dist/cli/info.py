"""`emsl info`: where a project stands or what a store holds, and whether it is whole."""

import argparse
import json
import sys

from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.cli.projects import project_at
from emsl_dist.errors import StoreError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "info", help="say where a project stands, or describe a graph store"
    )
    parser.add_argument("store", metavar="PROJECT|STORE", help="a project, or a graph store")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    parser.add_argument("--verify", action="store_true", help="check every shard's checksum")
    add_cluster_options(parser)
    parser.set_defaults(handler=_info)


def _info(args: argparse.Namespace) -> None:
    from emsl_dist.graph.graph import Graph

    if project := project_at(args.store, args):
        status = project.info()
        figures, text = status.figures, str(status)
    else:
        figures = Graph.open(args.store).summary()
        text = "\n".join(f"{name:<11}{value}" for name, value in figures.items())
    print(json.dumps(figures, indent=1) if args.json else text)
    if args.verify:
        with cluster(args):
            faults = (project.graph if project else Graph.open(args.store)).verify()
        if faults:
            raise StoreError("\n".join(faults))
        print(f"{'verified':<11}every shard is whole", file=sys.stderr if args.json else None)
