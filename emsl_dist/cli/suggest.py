"""`emsl suggest`: which samples to label next."""

import argparse
import logging

from emsl_dist.cli.label_options import add_label_options, labels_from_args
from emsl_dist.cli.options import Commands, add_cluster_options, add_output, cluster, positive_int
from emsl_dist.errors import InputError

logger = logging.getLogger("emsl_dist")


def register(commands: Commands) -> None:
    parser = commands.add_parser("suggest", help="write a table of the samples to label next")
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("labels", metavar="LABELS", nargs="*", help="the labels so far, if any")
    parser.add_argument("-n", type=positive_int, default=20, help="how many (default: 20)")
    add_output(parser)
    parser.add_argument(
        "--strategy", choices=("megu", "risk", "entropy", "bvsb", "random"), default="megu"
    )
    parser.add_argument(
        "--candidates",
        type=lambda text: None if text == "all" else positive_int(text),
        default=0,
        metavar="M|all",
        help="how many unlabelled samples to score (default: 50 for each suggested, at least 5000)",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_suggest)


def _suggest(args: argparse.Namespace) -> None:
    import numpy as np

    from emsl_dist.active.candidates import enough_candidates
    from emsl_dist.estimators.learner import ActiveLearner
    from emsl_dist.graph.graph import Graph
    from emsl_dist.io.files import check_output
    from emsl_dist.io.output import write_table
    from emsl_dist.io.predictions import label_text
    from emsl_dist.limits import check_count
    from emsl_dist.solvers.outcome import confidence
    from emsl_dist.store.location import Location

    check_count("--seed", args.seed, 0)
    graph = Graph.open(args.store)
    check_output(args.output, args.labels)
    if Location.of(args.output).exists():
        raise InputError(
            f"{args.output} exists, and may hold labels that you typed. Choose another output."
        )
    ids = graph.ids
    labels = labels_from_args(args, args.labels, ids, graph.n_samples)
    # The same labels give the same suggestions, and more labels draw other candidates.
    seed = args.seed + int(np.count_nonzero(labels.y != -1))
    n_candidates = enough_candidates(args.n, 5000) if args.candidates == 0 else args.candidates
    with (
        cluster(args) as client,
        ActiveLearner(graph, labels.y, args.strategy, n_candidates, client, seed) as learner,
    ):
        rows = learner.query(args.n)
        guesses, scores = learner.guess(rows)
    sure = confidence(scores, labels.multilabel) if scores.shape[1] else np.zeros(len(rows))
    columns = {
        "id": [str(name) for name in (rows if ids is None else ids[rows]).tolist()],
        "guess": label_text(labels.classes.tolist(), guesses.astype(np.int64)),
        "confidence": sure.round(3),
        "label": [""] * len(rows),
    }
    write_table(args.output, columns)
    logger.info("Fill in the label column of the %d rows in %s", len(rows), args.output)
