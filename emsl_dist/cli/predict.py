"""`emsl predict`: label samples that are not in the graph."""

import argparse
import logging

from emsl_dist.cli.feature_options import features_from_args
from emsl_dist.cli.options import (
    Commands,
    add_cluster_options,
    add_json,
    add_output,
    add_solution,
    print_result,
)
from emsl_dist.cli.prediction_options import add_prediction_options, layout_from_args
from emsl_dist.cli.projects import (
    FEATURE_OPTIONS,
    add_new_data,
    connect,
    first_given,
    project_at,
    refuse_solution,
)
from emsl_dist.errors import InputError

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("predict", help="label new samples without adding them")
    add_new_data(parser, takes_model=True)
    add_output(parser)
    add_json(parser, "a model's or a project's report on drift in the new data")
    add_solution(parser)
    add_prediction_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_predict)


def _predict(args: argparse.Namespace) -> None:
    from emsl_dist.portable.folder import is_model
    from emsl_dist.project.files.predict import predict
    from emsl_dist.project.predict import predict_with_model
    from emsl_dist.store.graph_store import GraphStore

    layout, drift = layout_from_args(args), None
    if project := project_at(args.store, args, FEATURE_OPTIONS):
        refuse_solution(args, "A project")
        drift = project.write_predicted(
            args.features, args.output, top=args.top, keep_integers=args.keep_integers
        )
    elif is_model(args.store):
        refuse_solution(args, "A model")
        if option := first_given(args, FEATURE_OPTIONS):
            raise InputError(f"A model reads data as its project did. Leave {option} out.")
        paths = args.store, args.features, args.output
        drift = predict_with_model(*paths, layout, connect(args), args.device)
    else:
        store = GraphStore.open(args.store)
        if args.json:
            raise InputError("--json reports drift, which only a model or a project can tell.")
        features = features_from_args(args, like=store)
        predict(store, args.solution, features, args.output, layout, connect(args))
    logger.info("Wrote %s", args.output)
    if drift:
        print_result(args, drift.figures, drift)
