"""Written tables: their content, their safety in a spreadsheet, and failures on the way."""

import csv
import datetime
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.files import atomic_output, check_output
from emsl_dist.io.labels import read_labels
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import PredictionTable, is_reserved
from emsl_dist.io.predictions import Layout, write_predictions
from emsl_dist.io.receipts import RECEIPTS
from emsl_dist.store.location import Location

AWKWARD = ["=1+1", "'=quoted", "@x", "-2+3", "-1", "<script>", 'a,"b"', "a;=1", "007", "NA", "'tis"]


def read_predictions(path, scores=True):
    table = PredictionTable(path)
    return table.take(np.arange(table.n_rows), scores)


def test_predictions_are_a_plain_table(tmp_path):
    chunks = [
        (np.arange(2), np.array([1, -1]), [0.75, 0.5], [[0.25, 0.75], [0.5, 0.5]]),
        (np.arange(2, 3), np.array([0]), [0.9], [[0.9, 0.1]]),
    ]
    write_predictions(tmp_path / "p.csv", [3, 100], chunks)
    assert (tmp_path / "p.csv").read_text() == (
        "id,label,confidence,score_3,score_100\n0,100,0.75,0.25,0.75\n1,,0.5,0.5,0.5\n"
        "2,3,0.9,0.9,0.1\n"
    )


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
@pytest.mark.parametrize("top", [1, 3, 50])
def test_only_the_best_classes_are_written_and_read_back(tmp_path, name, top):
    scores = np.random.default_rng(0).dirichlet(np.ones(12), 200).astype(np.float32)
    chunk = (range(200), scores.argmax(axis=1), scores.max(axis=1), scores)
    write_predictions(tmp_path / name, range(12), [chunk], Layout(top))
    predictions, kept = read_predictions(tmp_path / name), min(top, 12)
    assert predictions.top == kept
    assert predictions.classes == [str(code) for code in range(12)]
    least = np.sort(scores, axis=1)[:, [-kept]]
    np.testing.assert_array_equal(predictions.scores, np.where(scores >= least, scores, 0))
    light = read_predictions(tmp_path / name, scores=False)
    assert light.scores.shape == (200, 0)
    np.testing.assert_array_equal(light.confidence, scores.max(axis=1))


def test_a_few_classes_a_row_fill_either_layout(tmp_path):
    few = np.array([[0, 2], [-1, 1]]), np.array([[0.25, 0.75], [0, 1]])
    chunk = (["x", "y"], np.array([2, 1]), [0.75, 1], few)
    write_predictions(tmp_path / "p.csv", "abc", [chunk], Layout(top=2))
    assert (tmp_path / "p.csv").read_text() == (
        "id,label,confidence,top1_class,top1_score,top2_class,top2_score\n"
        "x,c,0.75,c,0.75,a,0.25\ny,b,1,b,1,,0\n"
    )
    write_predictions(tmp_path / "all.csv", "abc", [chunk])
    for name in "p.csv", "all.csv":
        assert read_predictions(tmp_path / name).scores.tolist() == [[0.25, 0, 0.75], [0, 1, 0]]


@pytest.mark.parametrize(
    ("classes", "expected"), [([3, -10], [-10, None]), (["3", "07"], ["07", None])]
)
def test_whole_numbers_may_stay_integers(tmp_path, classes, expected):
    chunk = (["5", "60"], np.array([1, -1]), np.ones(2), np.ones((2, 2)))
    write_predictions(tmp_path / "p.parquet", classes, [chunk], Layout(None, True, True))
    table = pq.read_table(tmp_path / "p.parquet").to_pydict()
    assert (table["id"], table["label"]) == ([5, 60], expected)


def test_totals_that_a_spreadsheet_added_are_no_prediction(tmp_path):
    (tmp_path / "p.csv").write_text("id,label,confidence\na,x,0.5\nb,,0.25\nTotal,,0.75\n")
    assert read_predictions(tmp_path / "p.csv").confidence.tolist() == [0.5, 0.25]


def test_findings_are_joined(tmp_path):
    present = np.array([[1, 1], [0, 0], [-1, -1], [0, 1]], np.int8)
    chunk = (list("wxyz"), present, np.ones(4), np.ones((4, 2)))
    write_predictions(tmp_path / "p.parquet", ["A", "B"], [chunk])
    labels = pd.read_parquet(tmp_path / "p.parquet")["label"]
    assert labels.fillna("none").tolist() == ["A|B", "No Finding", "none", "B"]
    np.testing.assert_array_equal(read_labels(tmp_path / "p.parquet", list("wxyz"), 4).y, present)


@pytest.mark.parametrize("name", ["p.csv", "p.tsv", "p.csv.gz", "p.parquet", "p.xlsx"])
def test_awkward_text_reads_back_unchanged(tmp_path, name):
    n = len(AWKWARD)
    scores = np.random.default_rng(0).random((n, n), np.float32)
    chunk = AWKWARD, np.arange(n), scores[0], scores
    written = write_predictions(tmp_path / name, AWKWARD, [chunk])
    assert PredictionTable(tmp_path / name).fingerprint == written
    predictions = read_predictions(tmp_path / name)
    assert predictions.ids.tolist() == predictions.labels.tolist() == predictions.classes == AWKWARD
    np.testing.assert_array_equal(predictions.scores, scores)
    labels = read_labels(tmp_path / name, AWKWARD, n, keep_labels="*")
    assert labels.classes[labels.y].tolist() == AWKWARD


def test_no_cell_is_a_formula(tmp_path):
    for name in "t.csv", "t.xlsx":
        write_table(tmp_path / name, {"=name": AWKWARD})
    with open(tmp_path / "t.csv") as file:
        assert [cell for (cell,) in csv.reader(file) if cell[0] in "=+-@"] == ["-1"]
    assert {cell.data_type for cell in openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]} == {
        "s"
    }


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failure_keeps_the_earlier_file(tmp_path, name):
    def batches():
        yield {"id": ["new"]}
        raise OSError("disk full")

    with atomic_output(tmp_path / name) as file:
        file.write(b"earlier")
    with pytest.raises(OSError, match="disk full"):
        write_table(tmp_path / name, batches())
    assert [path.read_text() for path in tmp_path.iterdir() if path.is_file()] == ["earlier"]


def test_what_a_killed_writer_left_is_removed(tmp_path):
    killed, other = atomic_output(tmp_path / "t.csv"), atomic_output(tmp_path / "other.csv")
    killed.__enter__(), other.__enter__()
    write_table(tmp_path / "t.csv", {"id": ["new"]})
    other.__exit__(None, None, None)
    assert {path.name for path in tmp_path.iterdir()} == {"t.csv", "other.csv", RECEIPTS}
    with pytest.raises(OSError, match="at the same time"):
        killed.__exit__(None, None, None)
    assert (tmp_path / "t.csv").read_text() == "id\nnew\n"


def test_unusable_outputs_are_refused(tmp_path):
    labels = tmp_path / "labels.csv"
    labels.write_text("id,label\n")
    (tmp_path / "link.csv").symlink_to(labels)
    for output, message in [
        (tmp_path / "link.csv", "also the input"),
        (tmp_path, "folder"),
        (labels / "p.csv", "cannot be written"),
        ("nosuch://bucket/p.csv", "kind of URL"),
    ]:
        with pytest.raises(InputError, match=message):
            check_output(output, [None, labels])
    check_output(tmp_path / "p.csv", [labels])
    assert {path.name for path in tmp_path.iterdir()} == {"labels.csv", "link.csv"}


def test_a_rerun_removes_the_probe_that_a_failing_object_store_kept(monkeypatch, tmp_path):
    folder = Location(f"memory://{tmp_path.name}")

    def refuse(*_):
        raise PermissionError("AccessDenied")

    with monkeypatch.context() as failing, pytest.raises(InputError, match="AccessDenied"):
        failing.setattr(type(folder.filesystem), "rm_file", refuse)
        check_output(f"{folder}/p.csv")
    assert len(folder.names()) == 1
    check_output(f"{folder}/p.csv")
    assert folder.names() == []


NOON = datetime.datetime(2020, 2, 29, 12)
CARRIED = {
    "count": (pa.array([-3, None], pa.int8()), "-3"),
    "long": (pa.array([2**60 + 1, None]), "1152921504606846977"),
    "price": (pa.array([decimal.Decimal("-1.50"), None]), "-1.50"),
    "day": (pa.array([NOON.date(), None]), "2020-02-29"),
    "moment": (pa.array([NOON, None], pa.timestamp("s", "UTC")), "2020-02-29 12:00:00Z"),
    "wait": (pa.array([datetime.timedelta(minutes=2), None]), "0:02:00"),
    "raw": (pa.array([b"\xff\x00", None]), "ff00"),
    "kind": (pa.array(["=a", None]).dictionary_encode(), "'=a"),
    "view": (pa.array(['two\n"lines"', None], pa.string_view()), 'two\n"lines"'),
    "tags": (pa.array([["é", "b"], None]), '["é", "b"]'),
    "pair": (pa.array([{"x": 1}, None]), '{"x": 1}'),
}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx", "t.parquet"])
def test_columns_of_any_type_are_written(tmp_path, name):
    columns = {"id": pa.array(["a", "b"])} | {key: values for key, (values, _) in CARRIED.items()}
    write_table(path := tmp_path / name, columns)
    expected = {"id": "a"} | {key: text for key, (_, text) in CARRIED.items()}
    if name == "t.parquet":
        assert pq.read_table(path).to_pylist() == pa.table(columns).to_pylist()
    elif name == "t.xlsx":
        header, first, second = openpyxl.load_workbook(path).active.values
        native = {"count": -3, "day": NOON.replace(hour=0), "kind": "=a"}
        assert dict(zip(header, first, strict=True)) == expected | native
        assert set(second) == {"b", None}
    else:
        with open(path, encoding="utf-8", newline="") as file:
            first, second = csv.DictReader(file, delimiter="," if name == "t.csv" else "\t")
        assert first == expected and set(second.values()) == {"b", ""}


def test_the_users_own_columns_are_not_taken_for_ours(tmp_path):
    (tmp_path / "p.csv").write_text(
        "id,label,confidence,score_a,score_z,note,score_b,Label,score_total,Confidence\n"
        "x,a,0.5,0.5,0.25,hello,0.25,other,many,high\ny,b,1,0,0,,1,other,few,low\n"
    )
    found = read_predictions(tmp_path / "p.csv")
    assert (found.classes, found.labels.tolist()) == (["a", "z", "b"], ["a", "b"])
    assert found.confidence.tolist() == [0.5, 1]
    names = [
        "ID",
        "Label",
        "score_total",
        "Top 2 score",
        "tuned_label",
        "score",
        "labelled",
        "text",
    ]
    assert list(map(is_reserved, names)) == [True] * 5 + [False] * 3


def test_rows_are_taken_from_many_batches_in_the_order_asked_for(tmp_path):
    scores = np.random.default_rng(0).random((70_000, 2), np.float32)
    chunk = range(70_000), scores.argmax(axis=1), scores.max(axis=1), scores
    written = write_predictions(tmp_path / "p.parquet", "ab", [chunk])
    table, rows = PredictionTable(tmp_path / "p.parquet"), np.array([69_999, 3, 65_536, 65_535])
    taken = table.take(rows)
    assert table.fingerprint == written and taken.ids.tolist() == list(map(str, rows))
    np.testing.assert_array_equal(taken.scores, scores[rows])
    assert table.ids[65_535:65_537].tolist() == ["65535", "65536"]


def test_a_repeated_id_is_named(tmp_path):
    (tmp_path / "p.csv").write_text("id,label\na,x\nb,x\na,y\n")
    with pytest.raises(InputError, match=r"samples 1 and 3 .* 'a'"):
        PredictionTable(tmp_path / "p.csv")
