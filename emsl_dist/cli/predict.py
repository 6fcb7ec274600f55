"""`emsl predict`: label samples that are not in the graph."""

import argparse

from emsl_dist.cli.feature_options import add_features_argument, features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, add_solution, cluster
from emsl_dist.cli.prediction_options import add_prediction_options, layout_from_args


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="label new samples from a propagated store")
    parser.add_argument("store", metavar="STORE")
    add_features_argument(parser, "NEW_FEATURES")
    add_output(parser)
    add_solution(parser)
    add_prediction_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_predict)


def _predict(args: argparse.Namespace) -> None:
    from emsl_dist.graph.compatibility import check_compatible
    from emsl_dist.io.files import check_output
    from emsl_dist.io.output import write_table
    from emsl_dist.prediction import predict_columns
    from emsl_dist.runtime.preflight import preflight
    from emsl_dist.steps.write import _layout_for
    from emsl_dist.store.graph_store import GraphStore
    from emsl_dist.store.solution import Solution

    store = GraphStore.open(args.store)
    source, ids = features_from_args(args, like=store)
    check_compatible(store, source)
    solution = Solution.open(store, args.solution)
    check_output(args.output, [args.features])
    with cluster(args) as client:
        if client:
            preflight(client, [solution.manifest])
        layout = _layout_for(layout_from_args(args, ids), solution.top)
        write_table(args.output, predict_columns(store, solution, source, ids, client, layout))
