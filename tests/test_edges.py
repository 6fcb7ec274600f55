"""Graphs of the user's own edges, against SciPy on the same list."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.neighbors import kneighbors_graph

from benchmarks.annotate import Tab
from emsl_dist import AutoLabeller, Graph, Predictor, Project
from emsl_dist.cli.main import main
from emsl_dist.errors import InputError
from emsl_dist.graph.edges import blocks, build, numbering
from emsl_dist.graph.partition import cut
from emsl_dist.store.ownership import foreign_files
from tests.page_tools import serve


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def expected(table, ids):
    row = {name: at for at, name in enumerate(ids)}
    W = np.zeros((len(ids), len(ids)))
    for source, target, weight in table.itertuples(index=False):
        W[row[source], row[target]] += weight * (source != target)
    return (W + W.T) / 2


def communities(n=240, seed=0):
    """Three communities, and features that tell them apart less well. The last six are alone."""
    rng = np.random.default_rng(seed)
    truth, ids = np.arange(n) % 3, np.array([f"{row:04}" for row in range(n)])
    sources = rng.integers(n - 6, size=5 * n)
    targets = (sources + 3 * rng.integers(1, 40, 5 * n) + (rng.random(5 * n) < 0.05)) % (n - 6)
    nodes = pd.DataFrame(rng.normal(size=(n, 3)) + 2 * np.eye(3)[truth], columns=list("xyz"))
    nodes.iloc[-6:] = 2 * np.eye(3)[truth[-6:]]
    names = np.array(list("abc"))[truth]
    nodes = nodes.assign(id=ids, label=np.where(np.arange(n) < 30, names, None))
    return pd.DataFrame({"source": ids[sources], "target": ids[targets]}), nodes, names


@pytest.mark.parametrize("seed", range(3))
def test_a_list_gives_its_symmetric_matrix_and_its_counts(seed, monkeypatch, request):
    monkeypatch.setattr(build, "ENTRIES_PER_TASK", 200)
    rng, names = np.random.default_rng(seed), ["007", "7", "7.5", "NA", "é,x", *"abcdefghijklmno"]
    table = pd.DataFrame(rng.choice(names, (300, 2)), columns=["source", "target"])
    table["weight"] = rng.choice([0, 0.5, 1, 3], 300)
    table.to_csv("edges.csv", index=False)
    ids = [*names, "alone"]
    client = request.getfixturevalue("client") if seed == 0 else None
    graph = Graph.from_edges("edges.csv", "graph.zarr", 3, ids=ids, client=client)

    assert graph.ids.tolist() == ids and graph.n_blocks == 3 and not graph.verify()
    np.testing.assert_array_equal(graph.to_scipy().toarray(), expected(table, ids))
    listed = [(s, t) for s, t, weight in table.itertuples(index=False) if weight and s != t]
    assert graph.edge_counts._asdict() == {
        "n_listed": 300,
        "n_edges": len(set(map(frozenset, listed))),
        "n_one_way": sum((t, s) not in listed for s, t in set(listed)),
        "n_repeated": len(listed) - len(set(listed)),
        "n_self_loops": ((table.source == table.target) & (table.weight > 0)).sum(),
        "n_zero_weights": (table.weight == 0).sum(),
        "n_isolated": 1,
    }
    assert not [name for name in foreign_files(graph.store.root, []) if "scratch" in name]


def test_ids_keep_their_rows_across_batches(monkeypatch):
    monkeypatch.setattr(numbering, "_LEAST_BATCH", 1)
    monkeypatch.setattr("emsl_dist.io.tables.delimited.BLOCK_CHARS", 300)
    ends = np.random.default_rng(0).integers(120, size=(600, 2)).astype(str)
    table = pd.DataFrame(ends, columns=["source", "target"]).assign(weight=2)
    table.to_csv("edges.csv", index=False)
    graph = Graph.from_edges("edges.csv")
    assert graph.ids.tolist() == sorted(set(ends.ravel()), key=int)
    np.testing.assert_array_equal(graph.to_scipy().toarray(), expected(table, graph.ids.tolist()))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Target;Type;Source;Weight\r\n2;Directed;1;1,5\r\n\r\n10;Directed;2;1\r\n"),
        ("a.csv", "Links\n\nfrom,to,weight\n1,2,1.5\n2,10,1\n"),
        ("a.txt", "# Nodes: 3 Edges: 2\n# Undirected\n1\t2\t1.5\n2\t10\t1\n"),
        ("a.csv", "source,target,weight\n1,2.0,1.5\n2,10.0,1\n"),
        ("a.txt", "1 2 1.5\n2 10 1\n"),
        ("a.csv.gz", ",source,target,weight\n0,1,2,1.5\n1,2,10,1\n"),
    ],
)
def test_forms_of_a_table(name, text):
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", newline="") as file:
        file.write(text)
    graph = Graph.from_edges(name)
    assert graph.ids.tolist() == ["1", "2", "10"]
    assert (2 * graph.to_scipy().toarray()).tolist() == [[0, 1.5, 0], [1.5, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target,weight\na,b,1\nb,c,-2\n", "line 3: the weight -2 is negative"),
        ("source,target,weight\na,b,1\nb,c,\n", "line 3.*missing value"),
        ("source,target\na,b\nb,\nb,c\n", "line 3: an edge needs both"),
        ("source,target\na,b\nb,d\n", "1 of its ids belongs to no sample, such as 'd'"),
        ("a,b\nb,c\n", "'source' and 'target'"),
        ("source,target\n", "holds no edge"),
    ],
)
def test_a_faulty_table_is_refused_and_leaves_nothing(tmp_path, text, message):
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Graph.from_edges("edges.csv", "graph.zarr", ids=list("abc"))
    assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


def test_a_stray_id_among_numbers_is_kept_and_pointed_out():
    edges = pd.DataFrame({"source": [1, 2, 3], "target": [2, 1200, "1,200"]})
    with pytest.warns(UserWarning, match="whole numbers but for 1, such as '1,200'"):
        assert len(Graph.from_edges(edges)) == 5


def test_a_graph_too_large_for_metis_is_cut_nearly_as_well(monkeypatch):
    W = sp.csr_array(kneighbors_graph(np.random.default_rng(0).random((12_000, 2)), 8))
    whole = cut(W.astype(np.int64), np.ones(12_000, int), 6, seed=0)
    monkeypatch.setattr(blocks, "METIS_ENTRIES", 20_000)
    monkeypatch.setattr(build, "ENTRIES_PER_TASK", 40_000)
    store, ours = Graph.from_scipy(W, n_blocks=6).store, np.empty(12_000, int)
    for block in range(6):
        ours[store.read("rows", block)] = block
    rows, columns = W.nonzero()
    assert np.sum(ours[rows] != ours[columns]) < 1.6 * np.sum(whole[rows] != whole[columns])
    assert np.bincount(ours).max() < 1.1 * 2000


def test_a_matrix_takes_ids_and_features():
    edges, nodes, _ = communities()
    W = sp.coo_array((np.ones(len(edges)), edges.astype(int).to_numpy().T), (240, 240))
    X = nodes[list("xyz")].to_numpy()
    graph = Graph.from_scipy(W, n_blocks=3, ids=nodes["id"], features=X)
    assert graph.ids.tolist() == nodes["id"].tolist()
    assert abs(graph.to_scipy() - Graph.from_scipy(W).to_scipy()).max() == 0
    y = np.where(np.arange(240) < 30, np.arange(240) % 3, -1)
    model = AutoLabeller(reject_novel=True).fit(graph, y)
    assert np.mean(model.transduction_[:-6] == np.arange(234) % 3) > 0.9
    assert model.transduction_[-6:].tolist() == [0, 1, 2] * 2  # by their features alone
    assert model.predict(3 * np.eye(3)).tolist() == [0, 1, 2]
    with pytest.raises(InputError, match="new rows would have none"):
        graph.append(X[:2], ids=["p", "q"])
    with pytest.raises(InputError, match="240 rows, and there are 239 samples"):
        Graph.from_scipy(W, features=X[1:])
    assert Graph.from_scipy(sp.csr_array((3, 3))).edge_counts.n_isolated == 3


def test_commands_on_files(capsys):
    edges, nodes, names = communities()
    edges.to_csv("edges.csv", index=False)
    nodes[["id", "label"]].dropna().to_csv("labels.csv", index=False)
    nodes.drop(columns="label").to_csv("features.csv", index=False)
    edges_option = ["--edges", "edges.csv"]
    for _ in range(2):  # the second run finds its graph
        assert main(["run", "labels.csv", "-o", "a.csv", "--store", "a.zarr", *edges_option]) == 0
    assert np.mean(pd.read_csv("a.csv")["label"] == names[:-6]) > 0.97
    assert main(["graph", "features.csv", *edges_option, "b.zarr"]) == 0
    assert main(["info", "b.zarr"]) == 0
    assert "6 nodes have no edge" in capsys.readouterr().out
    assert (
        main(
            ["run", "features.csv", "labels.csv", "-o", "b.csv", "--store", "a.zarr", *edges_option]
        )
        == 2
    )
    assert "already holds a graph" in capsys.readouterr().err


def test_a_project_of_edges_alone(capsys):
    edges, nodes, names = communities()
    edges.to_csv("edges.csv", index=False)
    nodes[["id", "label"]].iloc[[*range(30), 239]].to_csv("nodes.csv", index=False)
    assert main(["init", "p", "nodes.csv", "--edges", "edges.csv"]) == 0
    capsys.readouterr()
    assert main(["info", "p", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (figures["n_samples"], figures["n_labels"], figures["edges"]["n_isolated"]) == (
        235,
        30,
        1,
    )

    project, truth = Project.open("p"), pd.Series(names, nodes["id"])
    labels = project.predictions().set_index("id")["label"]
    assert np.mean(labels == truth[labels.index]) > 0.97 and pd.isna(labels["0239"])
    assert len(project.suggest(5)) == 5 and project.review()
    with serve(project) as address:
        assert Tab(address).question()["id"] in labels.index
    audit = project.audit(80)
    assert project.certify(audit.assign(label=truth[audit["id"]].to_numpy()), 0.8)["accepted"].any()
    for refused in (project.append, project.predict, lambda _: project.export("model")):
        with pytest.raises(InputError, match="no features"):
            refused(nodes)

    edges.iloc[:1].assign(target="new").to_csv("edges.csv", mode="a", header=False, index=False)
    with pytest.raises(InputError, match="has changed since"):
        project.predictions()
    with pytest.raises(InputError, match="--update"):
        Project.create("p", edges="edges.csv")
    n_answers = len(project.labels())
    labels = Project.create("p", update=True).predictions().set_index("id")["label"]
    assert labels["new"] == truth[edges["source"][0]] and len(project.labels()) == n_answers
    wide = Project.create("wide", nodes, edges=edges, feature_columns="none")
    assert wide.graph.n_features is None and "x" in wide.predictions()
    assert Project.create("q", edges=edges).graph.ids.tolist() == nodes["id"][:-6].tolist()


def test_a_project_of_edges_and_features():
    edges, nodes, names = communities()
    edges.to_csv("edges.csv", index=False)
    project = Project.create("p", nodes, edges="edges.csv")
    labels = project.predictions()["label"]
    assert np.mean(labels == names) > 0.97
    new = pd.DataFrame(3 * np.eye(3), columns=list("xyz")).assign(id=list("pqr"))
    project.export("model")
    assert project.predict(new)["label"].tolist() == list("abc")
    assert Predictor.load("model").predict(new).tolist() == list("abc")

    edges.iloc[:1].assign(target="p").to_csv("edges.csv", mode="a", header=False, index=False)
    assert project.append(new) == 3
    counts = project.graph.edge_counts
    assert (counts.n_listed, counts.n_isolated) == (len(edges) + 1, 8)
