"""Options that say how to read features."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from emsl_dist.graph.source import Source
    from emsl_dist.store.graph_store import GraphStore


def add_features_argument(parser: argparse.ArgumentParser, metavar: str = "FEATURES") -> None:
    parser.add_argument("features", metavar=metavar, help=".npy, a zarr array, Parquet or CSV")
    parser.add_argument(
        "--feature-id-column", metavar="NAME", help="the features' column of ids (default: id)"
    )


def features_from_args(
    args: argparse.Namespace, like: GraphStore | None = None
) -> tuple[Source, np.ndarray | None]:
    from emsl_dist.building import open_source

    return open_source(args.features, args.feature_id_column)
