"""`emsl graph`: features to a graph store."""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING

from emsl_dist.cli.feature_options import add_features_argument, features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from emsl_dist.graph.build import GraphSettings
    from emsl_dist.store.graph_store import GraphStore

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "graph", help="build the kNN graph of some features, or store a graph of your own"
    )
    add_features_or_edges(parser)
    parser.add_argument("store", metavar="STORE", help="where to put the graph: a path or URL")
    add_graph_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_graph)


def add_edges_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--edges",
        metavar="TABLE",
        help="use your own graph, in place of nearest neighbours: a table of source,target and "
        "perhaps weight, or a sparse .npz matrix",
    )


def add_features_or_edges(parser: argparse.ArgumentParser) -> None:
    add_features_argument(parser, preface="not needed with --edges: ", nargs="?")
    add_edges_option(parser)


def build_from_edges(
    args: argparse.Namespace, path: str, overwrite: bool, client: Client | None
) -> GraphStore:
    """Store the graph of --edges and any features, unless `path` holds that graph already."""
    from emsl_dist.graph.edges.build import open_given, store_edges

    edges, settings = open_given(args.edges), graph_settings(args)
    source, ids = features_from_args(args) if args.features else (None, None)
    return store_edges(edges, source, ids, path, settings, client, overwrite, may_reuse=True)


def add_graph_options(parser: argparse.ArgumentParser, can_overwrite: bool = True) -> None:
    group = parser.add_argument_group("the graph")
    group.add_argument(
        "-k",
        "--neighbors",
        type=positive_int,
        default=10,
        help="neighbours that each sample chooses (default: 10)",
    )
    group.add_argument(
        "--metric",
        choices=("auto", "cosine", "euclidean"),
        default="auto",
        help="the distance (default: auto, a scaling that suits the features)",
    )
    group.add_argument(
        "--components",
        type=_components,
        default="auto",
        metavar="N|auto|none",
        help="principal components to search on",
    )
    group.add_argument(
        "--knn",
        choices=("auto", "nndescent", "exact"),
        default="auto",
        help="the search (default: auto, exact up to 20,000 rows and then by cells)",
    )
    group.add_argument(
        "--blocks",
        type=positive_int,
        help="parts that workers share (default: what suits the workers)",
    )
    group.add_argument("--seed", type=int, default=0, help="of the random choices (default: 0)")
    if can_overwrite:
        group.add_argument("--overwrite", action="store_true", help="replace an existing store")


def graph_settings(args: argparse.Namespace) -> GraphSettings:
    from emsl_dist.graph.build import GraphSettings

    return GraphSettings(
        args.neighbors, args.metric, args.components, args.knn, args.blocks, args.seed
    )


def _components(text: str) -> int | str | None:
    return {"auto": "auto", "none": None}[text] if text in ("auto", "none") else positive_int(text)


def _graph(args: argparse.Namespace) -> None:
    from emsl_dist.graph.build import build_store
    from emsl_dist.graph.graph import Graph
    from emsl_dist.store.graph_store import check_target

    settings = graph_settings(args)
    if not (args.features or args.edges):
        raise InputError("Give FEATURES before STORE, or a table of edges with --edges.")
    check_target(args.store, args.overwrite)
    if args.edges:
        with cluster(args) as client:
            store = build_from_edges(args, args.store, args.overwrite, client)
    else:
        source, ids = features_from_args(args)
        with cluster(args) as client:
            store = build_store(source, args.store, settings, client, ids, args.overwrite)
    logger.info("Wrote %r to %s", Graph(store), args.store)
