import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from emsl_dist.cli.main import main
from emsl_dist.practice.demo import whole_job


@pytest.fixture(scope="module")
def files(digits, tmp_path_factory):
    """Digits as files, with text ids and classes, and their graph. The last 97 are new."""
    X, classes, y = digits
    folder = tmp_path_factory.mktemp("digits")
    ids = pd.Index([f"{row:05}" for row in range(len(X))], name="id")
    table = pd.DataFrame(X, ids).add_prefix("pixel")
    table[:1700].to_csv(folder / "x.csv")
    table[1700:].to_csv(folder / "new.csv")
    truth = pd.Series([f"digit {c}" for c in classes], ids, name="label")
    truth[:1700][y[:1700] >= 0].to_csv(folder / "labels.csv")
    assert main(["graph", str(folder / "x.csv"), str(folder / "g.zarr")]) == 0
    return folder, truth


@pytest.fixture
def truth(files, tmp_path, monkeypatch):
    """The true classes, with a copy of the files as the working folder."""
    folder, truth = files
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / "work"))
    return truth


def run(command):
    return main(command.split())


def read(path):
    return pd.read_csv(path, dtype={"id": str}, index_col="id")


def accuracy(path, truth):
    labels = read(path)["label"]
    return (labels == truth[labels.index]).mean()


def test_run_writes_predictions_and_a_record_and_nothing_else(truth, client):
    before = set(os.listdir())
    assert run(f"run x.csv labels.csv -o p.csv --scheduler {client.scheduler.address}") == 0
    assert set(os.listdir()) - before == {"p.csv", "p.csv.run.json"}
    table = read("p.csv")
    assert table.index.tolist() == truth.index[:1700].tolist()
    assert list(table) == ["label", "confidence", *(f"score_digit {c}" for c in range(10))]
    np.testing.assert_allclose(table.filter(like="score").max(axis=1), table["confidence"])
    assert accuracy("p.csv", truth) > 0.95
    with open("p.csv.run.json") as file:
        record = json.load(file)
    assert record["workers"] == 2 and record["versions"]["numba"] and record["seconds"]["solve"] > 0


def test_the_human_loop_and_a_later_prediction(truth):
    files = []
    for turn in range(3):
        assert run(f"suggest g.zarr {' '.join(files)} -n 12 -o ask{turn}.csv") == 0
        asked = read(f"ask{turn}.csv")
        assert list(asked) == ["guess", "confidence", "label"] and asked["label"].isna().all()
        assert not any(set(asked.index) & set(read(file).index) for file in files)
        asked.assign(label=truth).to_csv(f"ask{turn}.csv")
        files.append(f"ask{turn}.csv")
    assert run(f"propagate g.zarr {' '.join(files)} -o p.parquet") == 0
    assert np.mean(pd.read_parquet("p.parquet")["label"].to_numpy() == truth[:1700]) > 0.92
    assert run("predict g.zarr new.csv -o new_p.csv") == 0
    assert len(read("new_p.csv")) == 97 and accuracy("new_p.csv", truth) > 0.85


def test_new_features_are_matched_by_column_name(truth):
    read("new.csv").iloc[:, ::-1].rename(columns=str.upper).to_parquet("reversed.parquet")
    assert run("run x.csv labels.csv --store kept.zarr -o p.csv --method lgc") == 0
    assert run("predict kept.zarr new.csv -o a.csv") == 0
    assert run("predict kept.zarr reversed.parquet -o b.csv") == 0
    pd.testing.assert_frame_equal(read("a.csv"), read("b.csv"), atol=1e-5)


def test_named_solutions_do_not_cross(truth, client):
    read("labels.csv").map(str.upper).to_csv("upper.csv")
    assert run("propagate g.zarr labels.csv -o p.csv --method lgc") == 0
    assert run("propagate g.zarr upper.csv -o p.csv --method lgc --solution upper") == 0
    assert run("predict g.zarr new.csv -o a.csv") == 0
    assert run("predict g.zarr new.csv -o b.csv --solution upper") == 0
    assert read("a.csv")["label"].str.upper().equals(read("b.csv")["label"])
    assert accuracy("a.csv", truth) > 0.85


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run nothing.csv labels.csv -o p.csv", "nothing.csv: no such file"),
        ("run x.csv labels.csv -o labels.csv", "also the input"),
        ("run x.csv one.csv -o p.csv", "one.csv has labels of only one class"),
        ("run x.csv labels.csv -o p.csv --class-prior a=1", "must name each"),
        ("run x.csv labels.csv -o p.csv -k 999", "n_neighbors"),
        ("run x.csv labels.csv -o p.csv --store g.zarr -k 5", "--overwrite"),
        ("graph x.csv g.zarr", "--overwrite"),
        ("propagate typo labels.csv -o p.csv", "does not exist"),
        ("propagate g.zarr labels.csv -o p.csv --solution ../x", "name"),
        ("suggest g.zarr -o labels.csv", "untouched output"),
        ("predict g.zarr new.csv -o p.csv", "emsl propagate"),
        ("predict g.zarr narrow.npy -o p.csv", "has 3 features"),
    ],
)
def test_a_mistake_is_named_before_any_cluster_is_sought(truth, capsys, command, message):
    read("labels.csv")[:1].to_csv("one.csv")
    np.save("narrow.npy", np.zeros((2, 3)))
    before = sorted(os.listdir())
    assert run(f"{command} --scheduler nonsense://") == 2
    assert message in capsys.readouterr().err
    assert sorted(os.listdir()) == before


def test_a_full_disk_leaves_earlier_results_whole(truth, monkeypatch, capsys):
    assert run("propagate g.zarr labels.csv -o p.csv --method lgc") == 0
    earlier = read("p.csv")

    def no_space(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert run("propagate g.zarr labels.csv -o p.csv --method lgc") == 1
    assert "No space left" in capsys.readouterr().err
    assert read("p.csv").equals(earlier)
    assert run("info g.zarr --verify") == run("predict g.zarr new.csv -o q.csv") == 0


def test_a_damaged_temporary_graph_is_built_again(truth):
    os.rename("g.zarr", "p.csv.temporary-graph")
    next(Path("p.csv.temporary-graph").glob("graph-*/rows/c/0/0")).unlink()
    assert run("run x.csv labels.csv -o p.csv --method lgc") == 0
    assert not Path("p.csv.temporary-graph").exists()


def test_the_demo_goes_from_pictures_to_a_checked_table():
    printed = "\n".join(whole_job(None))  # CI runs `make demo`, which adds two workers
    assert (
        int(re.search(r"([\d,]+) of 1,797 rows are accepted", printed)[1].replace(",", "")) > 1500
    )
    assert float(re.search(r"accuracy ([\d.]+)%", printed)[1]) > 95


def test_the_demo_needs_no_shared_folder_on_a_cluster(client, capsys):
    assert run(f"demo --scheduler {client.scheduler.address}") == 0
    assert float(re.search(r"accuracy ([\d.]+)%", capsys.readouterr().out)[1]) > 90


def test_help_imports_no_numerical_library():
    code = "import sys, emsl_dist.cli.main as m; m.build_parser(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "argparse" in modules
    assert not {"numpy", "dask", "pandas", "torch"} & set(modules.split())


@pytest.fixture
def blobs(tmp_path, monkeypatch):
    """Three clear classes as `x.csv`, with a gap and ids from 100, and their graph."""
    monkeypatch.chdir(tmp_path)
    truth = pd.Series(np.arange(90) % 3, pd.RangeIndex(100, 190, name="id"), name="label")
    X = np.random.default_rng(0).normal(size=(90, 3)) + 8 * np.eye(3)[truth]
    table = pd.DataFrame(X, truth.index, list("abc")).assign(junk=1e6 * (truth.index % 2))
    table.loc[101, "a"] = np.nan
    table.to_csv("x.csv")
    assert run("graph x.csv g.zarr --impute median --feature-columns a,b,c") == 0
    return truth


def test_the_best_classes_as_integers_and_new_rows_read_alike(blobs, capsys):
    blobs.where(blobs.index < 109, -1).to_csv("l.csv")
    blobs.to_csv("truth.csv")
    options = "--top 2 --keep-integers -o p.parquet"
    for command in "propagate g.zarr l.csv --unlabelled -1 --method lgc", "predict g.zarr x.csv":
        assert run(f"{command} {options}") == 0
        table = pd.read_parquet("p.parquet").set_index("id")
        assert list(table)[2:] == ["top1_class", "top1_score", "top2_class", "top2_score"]
        assert table["label"].to_dict() == table["top1_class"].to_dict() == blobs.to_dict()
    capsys.readouterr()
    assert run("evaluate p.parquet truth.csv --json --bootstrap 0") == 0
    assert json.loads(capsys.readouterr().out)["error"]["value"] == 0


def test_a_project_keeps_its_options_and_refuses_those_of_a_store(blobs, capsys):
    labels = blobs.map({0: "cat", 1: "Cat", 2: "Unknown"}).where(blobs.index < 109, "todo")
    read("x.csv").assign(label=labels.to_numpy()).to_csv("data.csv")
    reading = "--case-sensitive --unlabelled todo --keep-label *"
    assert run(f"init job data.csv --feature-columns a,b,c -k 4 --components none {reading}") == 0
    capsys.readouterr()
    assert run("init job --update") == 0
    printed = capsys.readouterr().out
    assert "4 neighbours" in printed and "9 samples in 3 classes" in printed

    assert run("predict job x.csv -o p.csv --solution other") == 2
    assert "Leave --solution out" in capsys.readouterr().err
    pd.DataFrame({"id": [7], "a": 8, "b": 0, "c": 0}).to_csv("one.csv", index=False)
    assert run("add job one.csv") == 0
    assert "Added 1 sample." in capsys.readouterr().err
