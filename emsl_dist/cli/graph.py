"""`emsl graph`: features to a graph store."""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING, Any

from emsl_dist.cli.feature_options import add_features_argument, features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, cluster, given, positive_int
from emsl_dist.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

    from emsl_dist.graph.build import GraphSettings
    from emsl_dist.store.graph_store import GraphStore

_SETTINGS = ("n_neighbors", "metric", "n_components", "knn", "n_blocks", "random_state")
logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "graph",
        help="build the graph of nearest neighbours of some features, or store a graph of your own",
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
    add_features_argument(parser, preface="optional with --edges; ", nargs="?")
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
        dest="n_neighbors",
        type=positive_int,
        metavar="K",
        help="how many nearest neighbours each sample is joined to (default: 10)",
    )
    group.add_argument(
        "--metric",
        choices=("auto", "cosine", "euclidean"),
        help="how to measure the distance between samples (default: auto, which scales the "
        "features to suit their kind)",
    )
    group.add_argument(
        "--components",
        dest="n_components",
        type=lambda text: text if text in ("auto", "none") else positive_int(text),
        metavar="N|auto|none",
        help="reduce the features to this many principal components before the search; none keeps "
        "them all (default: auto, which reduces wide features)",
    )
    group.add_argument(
        "--knn",
        choices=("auto", "nndescent", "exact"),
        help="how to search for neighbours (default: auto, which is exact up to 20,000 rows and "
        "approximate beyond)",
    )
    group.add_argument(
        "--blocks",
        dest="n_blocks",
        type=positive_int,
        metavar="N",
        help="how many parts to cut the graph into, for the workers to share (default: chosen from "
        "the data and the workers)",
    )
    group.add_argument(
        "--seed",
        dest="random_state",
        type=int,
        metavar="N",
        help="the seed of the random choices in the build (default: 0)",
    )
    if can_overwrite:
        group.add_argument("--overwrite", action="store_true", help="replace an existing store")


def given_graph_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the graph's options that the user gave, as keywords of `GraphSettings`."""
    options = given(args, _SETTINGS)
    if args.n_components == "none":
        options["n_components"] = None
    return options


def graph_settings(args: argparse.Namespace) -> GraphSettings:
    from emsl_dist.graph.build import GraphSettings

    return GraphSettings(**given_graph_options(args))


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
