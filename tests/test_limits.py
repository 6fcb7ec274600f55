"""Every size, count and share is refused quickly if it is absurd, or else does no harm."""

import argparse

import numpy as np
import pytest

from emsl_dist import EMS1L, LGC, ActiveLearner, EMS1LClustering, Graph, InputError, build_graph
from emsl_dist.cli.main import build_parser, main
from emsl_dist.cli.options import positive_int

X = np.random.default_rng(0).normal(size=(90, 4)) + 5 * np.eye(4)[np.arange(90) % 3]
Y = np.where(np.arange(90) < 9, np.arange(90) % 3, -1)
BILLION = 10**9
pytestmark = pytest.mark.timeout(120)


def is_count(convert):
    try:
        return convert("7") == 7
    except (argparse.ArgumentTypeError, ValueError):
        return False


def test_no_count_on_the_command_line_takes_a_number_beyond_the_most_rows():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    types = {action.type for parser in commands.choices.values() for action in parser._actions}
    # Plain numbers are seeds, shares and the like, which the commands check.
    counts = [convert for convert in types - {None, int, float} if is_count(convert)]
    assert positive_int in counts
    for convert in counts:
        for text in str(2**31), "nan", "inf", "-1", "1e9":
            with pytest.raises((argparse.ArgumentTypeError, ValueError)):
                convert(text)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    np.save(folder / "x.npy", X)
    np.save(folder / "images.npy", np.zeros((90, 8, 8), np.uint8))
    (folder / "labels.csv").write_text("id,label\n" + "".join(f"{r},{r % 3}\n" for r in range(9)))
    inputs = [str(folder / name) for name in ("x.npy", "labels.csv")]
    assert main(["run", *inputs, "-o", f"{folder}/p.csv", "--store", f"{folder}/g"]) == 0
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "graph x.npy new --blocks 1000000000",
        "graph x.npy new --blocks 1000",
        "graph x.npy new --neighbors 1000000000",
        "graph x.npy new --components 1000000000",
        "graph x.npy new --workers 1000000000",
        "graph x.npy new --workers 1 --memory-limit 1e400GB",
        "graph x.npy new --workers 1 --memory-limit nan",
        "graph x.npy new --seed 99999999999999999999",
        "add g x.npy --keep 99999999999999999999",
        "propagate g labels.csv -o new.csv --sensitivity nan",
        "propagate g labels.csv -o new.csv --class-prior 0=inf --class-prior 1=1 --class-prior 2=1",
        "evaluate p.csv labels.csv --bootstrap 1000000000",
        "certify p.csv labels.csv --precision nan",
        "embed images.npy -o new.zarr --model pixels --size 1000000000",
        "deep images.npy labels.csv -o new.csv --size 1000000000",
        "deep images.npy labels.csv -o new.csv --steps 1000000000",
        "deep images.npy labels.csv -o new.csv --batch-size 1000000000",
        "deep images.npy labels.csv -o new.csv --learning-rate inf",
        "bench --classes 1000000000",
        "bench --counts 1000000000",
    ],
)
def test_an_absurd_option_is_refused_and_leaves_nothing(folder, monkeypatch, line):
    monkeypatch.chdir(folder)
    before = set(folder.iterdir())
    assert main(line.split()) == 2
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("line", "n_rows"),
    [
        ("run x.npy labels.csv --top 1000000000", 90),
        ("suggest g labels.csv -n 1000000000 --candidates 1000000000", 81),
        ("audit p.csv -n 1000000000", 81),
    ],
)
def test_a_count_that_means_at_most_gives_all_there_is(folder, tmp_path, monkeypatch, line, n_rows):
    monkeypatch.chdir(folder)
    assert main([*line.split(), "-o", f"{tmp_path}/out.csv"]) == 0
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + n_rows


CALLS = {
    "n_blocks": lambda graph, value: build_graph(X, n_blocks=value),
    "n_blocks of a matrix": lambda graph, value: Graph.from_scipy(np.ones((4, 4)), n_blocks=value),
    "n_neighbors": lambda graph, value: build_graph(X, n_neighbors=value),
    "inner_iter": lambda graph, value: EMS1L(inner_iter=value).fit(graph, Y),
    "alpha": lambda graph, value: LGC(alpha=value).fit(graph, Y),
    "n_clusters": lambda graph, value: EMS1LClustering(value).fit(graph),
    "hops": lambda graph, value: ActiveLearner(graph, Y, hops=value),
}
AT_MOST = {
    "n_components": lambda graph, value: build_graph(X, n_components=value),
    "keep": lambda graph, value: graph.append(X[:1] + 1, keep=value),
    "max_iter": lambda graph, value: EMS1L(max_iter=value).fit(graph, Y),
    "tol": lambda graph, value: LGC(tol=value).fit(graph, Y),
    "n_candidates": lambda graph, value: ActiveLearner(graph, Y, n_candidates=value),
    "query": lambda graph, value: ActiveLearner(graph, Y).query(value),
}


@pytest.mark.parametrize("name", CALLS | AT_MOST)
def test_an_absurd_parameter_is_refused(folder, name):
    graph = Graph.open(folder / "g")
    for value in np.nan, np.inf, -1, 10**400, *([BILLION] if name in CALLS else []):
        with pytest.raises(InputError, match=" must be "):
            (CALLS | AT_MOST)[name](graph, value)
