"""`emsl add`: put new samples into a project or a stored graph."""

import argparse
import logging

from emsl_dist.cli.feature_options import features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, cluster
from emsl_dist.cli.projects import FEATURE_OPTIONS, add_new_data, project_at
from emsl_dist.errors import counted

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("add", help="add new samples to a project or a graph store")
    add_new_data(parser)
    parser.add_argument(
        "--keep",
        type=int,
        metavar="N",
        help="how many earlier versions of a store to keep, for jobs that are still reading them "
        "(default: 2)",
    )
    add_cluster_options(parser)
    parser.set_defaults(handler=_add)


def _add(args: argparse.Namespace) -> None:
    project = project_at(args.store, args, ["keep", *FEATURE_OPTIONS])
    if project is None:
        _add_to_store(args)
    elif n_new := project.append(args.features):
        logger.info("Added %s. Next, run `emsl propagate`.", counted(n_new, "sample"))
    else:
        logger.info("The project has all these samples already.")


def _add_to_store(args: argparse.Namespace) -> None:
    from emsl_dist.graph.append import KEPT_VERSIONS, append_rows, check_appendable
    from emsl_dist.graph.graph import Graph
    from emsl_dist.store.graph_store import GraphStore

    store = GraphStore.open(args.store)
    source, ids = features_from_args(args, like=store)
    check_appendable(store, source, ids)
    keep = KEPT_VERSIONS if args.keep is None else args.keep
    with cluster(args) as client:
        grown = append_rows(store, source, ids, client, keep)
    logger.info(
        "Added %s as rows %d to %d of %r. Next, run `emsl propagate`.",
        counted(source.n_rows, "sample"),
        store.n_rows,
        grown.n_rows - 1,
        Graph(grown),
    )
