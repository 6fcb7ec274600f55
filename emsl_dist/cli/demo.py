"""`emsl demo`: the whole job on scikit-learn's Digits."""

import argparse
import tempfile

from emsl_dist.cli.options import Commands, add_cluster_options, cluster

_LABELS_PER_CLASS = 5


def register(commands: Commands) -> None:
    parser = commands.add_parser("demo", help="label 1,797 digits from 50, on two workers")
    add_cluster_options(parser)
    parser.set_defaults(handler=_demo)


def _demo(args: argparse.Namespace) -> None:
    import numpy as np
    from sklearn.datasets import load_digits

    from emsl_dist.estimators.ems1l import EMS1L
    from emsl_dist.steps.build import build_graph

    X, truth = load_digits(return_X_y=True)
    rng = np.random.default_rng(0)
    y = np.full(len(truth), -1)
    for digit in range(10):
        y[rng.choice(np.flatnonzero(truth == digit), _LABELS_PER_CLASS, replace=False)] = digit

    if not args.scheduler:
        args.workers = args.workers or 2
    with tempfile.TemporaryDirectory() as folder, cluster(args) as client:
        # Someone else's cluster cannot see this machine's folders.
        graph = build_graph(X, None if args.scheduler else f"{folder}/digits.zarr", client=client)
        guess = EMS1L(client=client).fit(graph, y).transduction_
    unlabelled = y == -1
    print(
        f"Digits: {np.sum(~unlabelled)} labels given, {np.sum(unlabelled):,} inferred, "
        f"accuracy {np.mean(guess[unlabelled] == truth[unlabelled]):.1%}"
    )
