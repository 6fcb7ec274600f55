"""Options that say how to read features."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np

    from emsl_dist.graph.source import Source
    from emsl_dist.store.graph_store import GraphStore


def add_features_argument(
    parser: argparse.ArgumentParser,
    metavar: str = "FEATURES",
    preface: str = "",
    nargs: str | None = None,
) -> None:
    parser.add_argument(
        "features",
        metavar=metavar,
        nargs=nargs,
        help=f"{preface}features, with a row for each sample: a table, .npy, sparse .npz or zarr",
    )
    group = parser.add_argument_group("reading features")
    group.add_argument(
        "--feature-id-column",
        metavar="NAME",
        help="the features' column of ids, or none for row numbers (default: id)",
    )
    group.add_argument(
        "--feature-columns",
        action="append",
        metavar="NAMES",
        help="use only these columns, such as embedding or 'age,pc_*' (may be repeated)",
    )
    add_impute_option(group)


def add_impute_option(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--impute",
        choices=("median", "mean", "zero"),
        help="fill empty and NaN cells with this value of their column (default: in a table with "
        "a header, the median; in an array or a vector they are refused)",
    )


def features_from_args(
    args: argparse.Namespace, like: GraphStore | None = None
) -> tuple[Source, np.ndarray | None]:
    """Return the features and their ids. New samples are read `like` those of a stored graph."""
    from emsl_dist.graph.reading import open_source

    return open_source(
        args.features,
        args.feature_id_column,
        columns=args.feature_columns,
        impute=args.impute,
        like=like,
        likely_id=getattr(args, "id_column", None),
        excluded=[getattr(args, name, None) for name in ("label_column", "group_column")],
    )
