"""`emsl predict`: label samples that are not in the graph."""

import argparse
import logging

from emsl_dist.cli.feature_options import features_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, add_solution
from emsl_dist.cli.prediction_options import add_prediction_options, layout_from_args
from emsl_dist.cli.projects import FEATURE_OPTIONS, add_new_data, connect, project_at

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="label new samples without adding them")
    add_new_data(parser)
    add_output(parser)
    add_solution(parser)
    add_prediction_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_predict)


def _predict(args: argparse.Namespace) -> None:
    from emsl_dist.project.predict import predict
    from emsl_dist.store.graph_store import GraphStore

    if project := project_at(args.store, args, FEATURE_OPTIONS):
        project.write_predicted(
            args.features, args.output, top=args.top, keep_integers=args.keep_integers
        )
    else:
        store, layout = GraphStore.open(args.store), layout_from_args(args)
        features = features_from_args(args, like=store)
        predict(store, args.solution, features, args.output, layout, connect(args))
    logger.info("Wrote %s", args.output)
