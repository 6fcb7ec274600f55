"""`emsl graph`: features to a graph store."""

from __future__ import annotations

import argparse
import logging
from typing import TYPE_CHECKING

from emsl_dist.cli.feature_options import add_features_argument, features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int

if TYPE_CHECKING:
    from emsl_dist.graph.build import GraphSettings

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("graph", help="build the kNN graph of some features")
    add_features_argument(parser)
    parser.add_argument("store", metavar="STORE", help="where to put the graph: a path or URL")
    add_graph_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_graph)


def add_graph_options(parser: argparse.ArgumentParser, can_overwrite: bool = True) -> None:
    group = parser.add_argument_group("the graph")
    group.add_argument("-k", "--neighbors", type=positive_int, default=10, help="default: 10")
    group.add_argument("--metric", choices=("auto", "cosine", "euclidean"), default="auto")
    group.add_argument(
        "--components",
        type=_components,
        default="auto",
        metavar="N|auto|none",
        help="principal components to search on",
    )
    group.add_argument("--knn", choices=("auto", "nndescent", "exact"), default="auto")
    group.add_argument("--blocks", type=positive_int, help="default: what suits the workers")
    group.add_argument("--seed", type=int, default=0)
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
    check_target(args.store, args.overwrite)
    source, ids = features_from_args(args)
    with cluster(args) as client:
        store = build_store(source, args.store, settings, client, ids, args.overwrite)
    logger.info("Wrote %r to %s", Graph(store), args.store)
