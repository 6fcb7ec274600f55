"""`emsl bench`: throughput against the number of workers."""

import argparse
import hashlib
import json

from emsl_dist.cli.options import Commands, add_cluster_options, cluster, positive_int


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bench", help="time the build, the default fit and MEGU against the number of workers"
    )
    parser.add_argument(
        "-o", "--output", default="bench.json", help="the results, as JSON; the plot goes beside it"
    )
    parser.add_argument("--features", help="measure on these (default: generated clusters)")
    parser.add_argument(
        "--rows",
        type=positive_int,
        help="how many rows to measure on (default: 200,000, or all the features); the cost "
        "model is checked on up to ten times as many",
    )
    parser.add_argument(
        "--classes", type=positive_int, default=10, help="of the made-up labels (default: 10)"
    )
    parser.add_argument(
        "--counts",
        type=positive_int,
        nargs="+",
        default=[],
        help="numbers of real workers to measure (default: 1 2 4 …)",
    )
    parser.add_argument(
        "--simulate",
        type=positive_int,
        nargs="+",
        metavar="COUNT",
        help="numbers of workers to simulate, beside 1 (default: 4 16 64, and the most measured)",
    )
    parser.add_argument(
        "--scratch", help="a folder or URL that workers can reach (default: the output's)"
    )
    add_cluster_options(parser)
    parser.set_defaults(handler=_bench)


def _bench(args: argparse.Namespace) -> None:
    from dask.system import CPU_COUNT

    from emsl_dist.io.files import atomic_output, check_output
    from emsl_dist.limits import MAX_DENSE_CLASSES, MAX_ROWS, check_count
    from emsl_dist.runtime.cluster import resolve_client
    from emsl_dist.scaling.display import lines, plot
    from emsl_dist.scaling.job import generated_features
    from emsl_dist.scaling.simulation import MOST_WORKERS, Overheads
    from emsl_dist.scaling.sweep import (
        LEAST_ROWS_PER_WORKER,
        MOST_CHECKED_ROWS,
        SIMULATED_COUNTS,
        measured_sweep,
        simulated_sweep,
    )
    from emsl_dist.steps.build import open_source
    from emsl_dist.store.graph_store import remove_store
    from emsl_dist.store.location import Location

    picture = args.output.removesuffix(".json") + ".png"
    for path in (args.output, picture):
        check_output(path, [args.features])
    if not (args.scheduler or args.workers or resolve_client(None)):
        args.workers = max(args.counts, default=CPU_COUNT)
    check_count("--classes", args.classes, 2, MAX_DENSE_CLASSES)
    check_count("--rows", args.rows or 1, most=MAX_ROWS)
    check_count("--simulate", max(args.simulate or [1]), most=4 * MOST_WORKERS)
    if args.features:
        features = open_source(args.features)[0].array
        n_rows = min(args.rows or len(features), len(features))
    else:
        n_rows = args.rows or 200_000
        features = generated_features(max(n_rows, MOST_CHECKED_ROWS))
    least = LEAST_ROWS_PER_WORKER * max(4, args.workers or 0, *args.counts)
    check_count("The number of rows", n_rows, least)
    folder = Location.of(args.scratch or Location.of(args.output).url.rpartition("/")[0] or "/")
    # Named after the output, so that a rerun removes what a killed run left.
    digest = hashlib.sha256(Location.of(args.output).url.encode()).hexdigest()
    scratch = folder / f"emsl-bench-{digest[:16]}"
    remove_store(scratch)
    with cluster(args) as client:
        assert client is not None
        result = measured_sweep(client, features, n_rows, args.counts, args.classes, scratch)
    counts = args.simulate or [*SIMULATED_COUNTS, result["strong"][-1]["workers"]]
    costs = Overheads(**result["overheads"])
    result["simulation"] = simulated_sweep(features[:n_rows], counts, args.classes, costs, scratch)
    result["data"] = args.features or "generated clusters"
    with atomic_output(args.output) as file:
        file.write(json.dumps(result, indent=1).encode())
    with atomic_output(picture) as file:
        plot(result, file)
    print("\n".join(lines(result)))
