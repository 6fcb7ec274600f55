"""Predictions that the workers make a part at a time, and what the driver holds meanwhile."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.graph.induction import attach
from emsl_dist.graph.source import Source
from emsl_dist.io import ids as id_module
from emsl_dist.io.labels import Labels, read_labels
from emsl_dist.io.rows import is_table
from emsl_dist.runtime.session import Session
from emsl_dist.solvers.outcome import Report
from emsl_dist.steps import write
from emsl_dist.steps.solve import Fit
from emsl_dist.store import graph_store, writer
from emsl_dist.store.graph_store import StoredIds
from emsl_dist.store.solution import Solution
from tests.test_graph import noise

X, IDS = noise(500, 3), [f"scans/{row}.png" for row in range(500)]
RNG = np.random.default_rng(0)
SCORES = -np.sort(-RNG.random((500, 8), np.float32))
CLASSES = np.stack([RNG.choice(40, 8, replace=False) for _ in X]).astype(np.int32)
CLASSES[::3, 2:], SCORES[::3, 2:] = -1, 0


def written(path, store, client, n_classes, **results):
    def pretend(team):
        for name, values in results.items():
            team.results[name] = team.map(lambda block, values=values: values[block.rows])

    labels = Labels.among(np.arange(2), np.arange(2), 500, [f"c{c}" for c in range(n_classes)])
    with Session(store, 8, client) as session:
        session.run(pretend)
        write.write_fit(Fit(session, Report("lgc")), labels, str(path), "latest")
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "_SCORES_PER_PART", 8 * 110)
    return build_graph(X, tmp_path / "g", ids=IDS, n_blocks=3).store


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.parquet"])
def test_the_workers_parts_make_one_table_and_one_solution(store, client, tmp_path, name):
    table = written(tmp_path / name, store, client, 8, label=np.arange(500) % 8, scores=SCORES)
    assert table["id"].tolist() == IDS
    assert table["label"].tolist() == [f"c{row % 8}" for row in range(500)]
    np.testing.assert_allclose(table.filter(like="score_"), SCORES, 1e-6)
    solution = Solution.open(store, "latest")
    assert len(solution.receipts) == 5
    np.testing.assert_array_equal(solution.take(np.arange(500)), SCORES)


def test_shortlists_are_written_kept_and_carried_to_new_samples(store, tmp_path):
    results = {"label": CLASSES[:, 0], "scores": SCORES, "classes": CLASSES}
    table = written(tmp_path / "p.csv", store, None, 40, **results)
    names = [[f"c{c}" if c >= 0 else "" for c in row] for row in CLASSES[:, :5]]
    assert table.filter(like="_class").fillna("").values.tolist() == names
    dense = np.zeros((500, 40), np.float32)
    dense[np.nonzero(CLASSES >= 0)[0], CLASSES[CLASSES >= 0]] = SCORES[CLASSES >= 0]
    np.testing.assert_array_equal(Solution.open(store, "latest").take(np.arange(500)), dense)

    np.save(tmp_path / "new.npy", new := noise(50, 3, seed=1))
    command = f"predict {store.root} {tmp_path}/new.npy -o {tmp_path}/new.csv --top 3"
    assert main(command.split()) == 0
    table, (rows, weights) = (
        pd.read_csv(tmp_path / "new.csv"),
        next(attach(store, Source(new), None)),
    )
    expected = np.einsum("nk,nkc->nc", weights, dense[rows])
    assert table["label"].tolist() == [f"c{c}" for c in expected.argmax(axis=1)]
    np.testing.assert_allclose(table.filter(like="_score"), -np.sort(-expected)[:, :3], 1e-5)


def test_labels_find_their_rows_among_ids_that_stay_in_the_store(tmp_path, monkeypatch):
    for module in graph_store, writer:
        monkeypatch.setattr(module, "IDS_PER_PART", 64)
    monkeypatch.setattr(id_module, "BATCH_IDS", 100)
    ids = StoredIds(build_graph(X, ids=[*IDS[:-1], "other/7.png"]).store)
    (path := tmp_path / "labels.csv").write_text("id,label\nscans/450.png,a\n64,b\n3.jpg,a\n")
    labels = read_labels(path, ids, 500)
    assert labels.rows.tolist() == [3, 64, 450] and labels.values.tolist() == [0, 1, 0]
    assert ids[labels.rows].tolist() == [IDS[3], IDS[64], IDS[450]]
    path.write_text("id,label\n7,a\n")
    with pytest.raises(InputError, match=r"'scans/7\.png' or 'other/7\.png'"):
        read_labels(path, ids, 500)


@pytest.mark.parametrize("extension", ["png", "pgm", "jfif", "jp2", "ima"])
def test_any_picture_is_found_without_its_extension_and_is_no_table(extension):
    assert id_module.find_rows(["b"], [f"a.{extension}", f"b.{extension}"], 2).tolist() == [1]
    assert not is_table(f"a.{extension}")


@pytest.mark.parametrize("n_distinct", [1, 5000])
def test_a_repeated_id_is_named_however_many_there_are(n_distinct):
    ids = (np.arange(10_000) % n_distinct).astype(id_module.TEXT)
    with pytest.raises(InputError) as caught:
        id_module.check_ids(ids, "x.csv")
    first, second, name = re.search(r"(\d+) and (\d+) .* id '(\d+)'", str(caught.value)).groups()
    assert first != second and ids[int(first) - 1] == ids[int(second) - 1] == name


def test_labels_take_no_memory_for_unlabelled_rows(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,label\n1999999999,a|b\n5,c\n")
    tracemalloc.start()
    labels = read_labels(path, None, 2 * 10**9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert labels.rows.tolist() == [5, 1999999999] and peak < 100e6
    assert labels.values.tolist() == [[0, 0, 1], [1, 1, 0]]
