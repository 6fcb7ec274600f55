"""`emsl info`: where a project stands or what a store holds, and whether it is whole."""

import argparse
import sys

from emsl_dist.cli.options import Commands, add_cluster_options, add_json, cluster, print_result
from emsl_dist.cli.projects import add_project_or_store, project_at
from emsl_dist.errors import StoreError


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "info", help="say where a project stands, or describe a graph store"
    )
    add_project_or_store(parser)
    add_json(parser)
    parser.add_argument("--verify", action="store_true", help="check the graph's files for damage")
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
    print_result(args, figures, text)
    if args.verify:
        with cluster(args):
            faults = (project.graph if project else Graph.open(args.store)).verify()
        if faults:
            raise StoreError("\n".join(faults))
        print(f"{'verified':<11}every shard is whole", file=sys.stderr if args.json else None)
