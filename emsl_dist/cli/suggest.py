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
    tasks = parser.add_argument_group("Label Studio tasks, which -o NAME.json writes")
    shown = tasks.add_mutually_exclusive_group()
    shown.add_argument("--texts", metavar="TABLE", help="a table of the samples' texts")
    shown.add_argument(
        "--image-url",
        metavar="PREFIX",
        help="an image's address is this and its id (default: /data/local-files/?d=)",
    )
    tasks.add_argument("--text-column", metavar="NAME", help="the column of texts (default: text)")
    tasks.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="more classes to offer"
    )
    add_label_options(parser)
    add_cluster_options(parser)
    parser.set_defaults(handler=_suggest)


def _suggest(args: argparse.Namespace) -> None:
    import numpy as np

    from emsl_dist.active.candidates import enough_candidates
    from emsl_dist.estimators.learner import ActiveLearner
    from emsl_dist.graph.graph import Graph
    from emsl_dist.io.files import check_output
    from emsl_dist.io.label_studio import setup_path, write_tasks
    from emsl_dist.io.output import write_table
    from emsl_dist.io.predictions import label_text
    from emsl_dist.io.texts import read_texts
    from emsl_dist.limits import check_count
    from emsl_dist.solvers.outcome import confidence
    from emsl_dist.solvers.seeds import Seeds
    from emsl_dist.store.location import Location

    check_count("--seed", args.seed, 0)
    graph = Graph.open(args.store)
    check_output(args.output, args.labels)
    as_tasks = args.output.lower().endswith(".json")
    if not as_tasks and (args.texts or args.image_url or args.classes):
        raise InputError(
            "--texts, --image-url and --classes are for Label Studio tasks: write -o NAME.json."
        )
    if args.texts:
        read_texts(args.texts, [], args.text_column)  # a mistake shows before the work
    if Location.of(args.output).exists():
        raise InputError(
            f"{args.output} exists, and may hold labels that you typed. Choose another output."
        )
    ids = graph.ids
    labels = labels_from_args(args, args.labels, ids, graph.n_samples)
    if args.labels and labels.multilabel and not len(labels.classes):
        # With no finding so far, only the class "No Finding" shows which rows are labelled.
        as_classes = argparse.Namespace(**vars(args) | {"multilabel": False})
        labels = labels_from_args(as_classes, args.labels, ids, graph.n_samples)
    seeds = Seeds.from_codes(labels.y, len(labels.classes))
    # The same labels give the same suggestions, and more labels draw other candidates.
    seed = args.seed + int(np.count_nonzero(labels.y != -1))
    n_candidates = enough_candidates(args.n, 5000) if args.candidates == 0 else args.candidates
    with (
        cluster(args) as client,
        ActiveLearner(graph, seeds, args.strategy, n_candidates, client, seed) as learner,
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
    if as_tasks:
        names, texts = columns["id"], None
        if args.texts:
            found = read_texts(args.texts, names, args.text_column)
            texts = [found.get(name) or name for name in names]
        classes = list(dict.fromkeys([*labels.classes.tolist(), *args.classes]))
        if not classes:
            logger.warning("warning: No class is known yet. Give --classes, or edit the setup.")
        write_tasks(
            args.output,
            names,
            columns["guess"].to_pylist(),
            sure,
            classes,
            labels.multilabel,
            texts,
            args.image_url,
        )
        logger.info(
            "In Label Studio, paste %s as the labelling setup, and import %s",
            setup_path(args.output),
            args.output,
        )
        return
    write_table(args.output, columns)
    logger.info("Fill in the label column of the %d rows in %s", len(rows), args.output)
