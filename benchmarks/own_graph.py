"""Graphs of given edges: the accuracy on Cora, and the load of a large generated table.

python -m benchmarks.own_graph --data DIR cora
python -m benchmarks.own_graph load --edges 50000000
"""

import argparse
import resource
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from sklearn.semi_supervised import LabelSpreading

from benchmarks.datasets import draw_labels
from benchmarks.report import print_table, results
from benchmarks.watch import watch
from emsl_dist import EMS1L, AutoLabeller, Graph

_EDGES_A_NODE, _REACH, _FAR_SHARE = 10, 3.0, 0.01


def cora(data: Path, n_draws: int) -> None:
    graph = Graph.from_edges(data / "cora_edges.csv.gz")
    truth = pd.read_csv(data / "cora_labels.csv.gz", dtype={"id": str}).set_index("id")["label"]
    truth, W = (
        truth[graph.ids.tolist()].to_numpy(),
        sp.csr_matrix(graph.to_scipy() > 0, dtype=float),
    )

    def spreading(alpha: float, y: np.ndarray) -> np.ndarray:
        model = LabelSpreading(kernel=lambda *_: W, alpha=alpha, max_iter=1000)
        return model.fit(np.zeros((len(y), 1)), y).transduction_

    methods = {
        "Default": lambda y: AutoLabeller().fit(graph, y).transduction_,
        "`EMS1L`": lambda y: EMS1L().fit(graph, y).transduction_,
        **{f"`LabelSpreading`, α = {a}": lambda y, a=a: spreading(a, y) for a in (0.2, 0.9, 0.99)},
    }
    amounts = {"1 a class": 1, "5 a class": 5, "20 a class": 20, "10 %": 0.1, "30 %": 0.3}
    component, rows = connected_components(W)[1], []
    for name, label in methods.items():
        cells = []
        for amount in amounts.values():
            scores = []
            for y in (draw_labels(truth, amount, seed) for seed in range(n_draws)):
                is_right, has_path = label(y) == truth, np.isin(component, component[y >= 0])
                scores.append([is_right[has_path & (y < 0)].mean(), is_right[y < 0].mean()])
            cells.append("{:.1f} / {:.1f}".format(*100 * np.mean(scores, axis=0)))
        rows.append([name, *cells])
    print(f"Cora: {graph.edge_counts}.\n")
    print(
        "Per cent right of the unlabelled papers that have a path to a label / of all of them, "
        f"over {n_draws} draws. We give the others no label, which counts as wrong. "
        "`LabelSpreading` gives them its first class, which here is the commonest. Its default α "
        "is 0.2.\n"
    )
    print_table(["Method", *amounts], rows)


def write_edges(path: Path, n_edges: int) -> None:
    """Join the points of a grid on a torus, mostly to near ones, under random ids."""
    rng, side = np.random.default_rng(0), int(np.sqrt(n_edges / _EDGES_A_NODE))
    names = rng.permutation(side**2)
    schema = pa.schema({"source": pa.int64(), "target": pa.int64()})
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, n_edges, 2**20):
            sources = rng.integers(side, size=(2, min(2**20, n_edges - start)))
            reach = np.where(rng.random(sources.shape[1]) < _FAR_SHARE, side, _REACH)
            targets = (sources + np.rint(rng.normal(size=sources.shape) * reach).astype(int)) % side
            writer.write(
                pa.table([names[x * side + y] for x, y in (sources, targets)], schema=schema)
            )


def load(n_edges: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        table, project = Path(name) / "edges.csv", Path(name) / "project"
        write_edges(table, n_edges)
        usage = watch("init", project, "--edges", table, "--workers", 2, "--memory-limit", "3GB")
        spent = resource.getrusage(resource.RUSAGE_CHILDREN)
        graph, n_cut = Graph.open(project / "graph.zarr"), 0
        for index, block in enumerate(graph.store.blocks):
            n_cut += np.count_nonzero(graph.store.read("indices", index) >= block.n_rows) / 2
        size = table.stat().st_size
    # An edge of a normal length crosses the border of a square tile this often.
    in_tiles = _FAR_SHARE + 2 * _REACH * np.sqrt(2 / np.pi * graph.n_blocks / graph.n_samples)
    print(
        "`emsl init --edges` on two workers of 3 GB. The graph is generated: points of a grid "
        f"under random ids, with {_FAR_SHARE:.0%} of the edges between random points and the rest "
        "between near ones. The time is the processors', summed over all processes.\n"
    )
    figures = {
        "Rows of the table": f"{n_edges:,}, in {size / 1e6:,.0f} MB of CSV",
        "Nodes": f"{graph.n_samples:,}",
        "Processor seconds": f"{spent.ru_utime + spent.ru_stime:.0f}",
        "Peak of the driver": f"{usage.driver_peak / 1e9:.2f} GB",
        "Peak of a worker": f"{max(usage.child_peaks) / 1e9:.2f} GB",
        "Blocks": graph.n_blocks,
        "Edges between blocks": f"{n_cut / graph.n_edges:.1%}",
        "The same for square tiles of the hidden grid, by formula": f"{in_tiles:.1%}",
    }
    print_table(["Figure", "Value"], figures.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("cora", "load"))
    parser.add_argument("--data", type=Path, help="the folder with Cora's two tables")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--edges", type=int, default=50_000_000)
    args = parser.parse_args()
    with results(f"own_graph-{args.part}"):
        if args.part == "cora":
            cora(args.data, args.draws)
        else:
            load(args.edges)


if __name__ == "__main__":
    main()
