"""Labels that something else in their table qualifies, and ids that nearly match."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emsl_dist import InputError, build_graph
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_id_list
from emsl_dist.steps.labels import options_for_store, read_seeds

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(*contents, name="l.csv", **options):
        paths = [tmp_path / f"{at}{name}" for at in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        labels = read_labels(paths, None, 4, **options)
        return labels.classes.tolist(), labels.y.tolist()

    return read


def column(*cells):
    return pd.DataFrame({"label": cells}).to_csv(index_label="id")


def test_prodigy_gives_only_its_accepted_labels(read):
    asked = [(0, "A", "accept"), (0, "B", "reject"), (1, "A", "reject"), (2, "B", "accept")]
    table = pd.DataFrame([*asked, (3, "A", "ignore")], columns=["id", "label", "answer"])
    lines = table.to_json(orient="records", lines=True)
    assert read(lines, name=".jsonl") == (["A", "B"], [0, -1, 1, -1])
    by_finding = [[1, 0], [0, -1], [-1, 1], [-1, -1]]
    assert read(lines, name=".jsonl", multilabel=True) == (["A", "B"], by_finding)
    chosen = [
        {"id": 0, "accept": ["A", "B"], "answer": "accept"},
        {"id": 1, "accept": ["A"], "answer": "reject"},
    ]
    assert read(chosen, name=".json", label_column="accept")[1][:2] == [[1, 1], [-1, -1]]


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("is_correct", "True", "False"),
        ("Review Status", "Approved", "Rejected"),
        ("accepted", "1", "0"),
        ("skipped", "", "x"),
        ("Confidence", "1", "0"),
        ("second look", "ok", "wrong"),
    ],
)
def test_another_column_of_verdicts_is_refused_until_settled(read, name, yes, no):
    table = f"id,label,{name}\n0,a,{yes}\n1,a,{no}\n2,b,{yes}\n"
    with pytest.raises(InputError, match=f"--verdict-column '{name}'"):
        read(table)
    assert read(table, verdict_column=name)[1] == [0, -1, 1, -1]
    assert read(table, verdict_column="")[1] == [0, 0, 1, -1]
    assert read(table.replace(f",{no}\n", f",{yes}\n"))[1] == [0, 0, 1, -1]


def test_a_column_that_is_only_named_like_a_verdict(read):
    assert read("id,label,answer,status\n0,a,Paris,open\n1,b,no,closed\n")[1][:2] == [0, 1]
    assert read("id,label,status\n0,a,done\n1,,pending\n")[1][:2] == [0, -1]
    with pytest.raises(InputError, match="no column is named 'typo'"):
        read("id,label\n0,a\n", verdict_column="typo")
    assert read("id,guess,label,status\n0,a,a,rejected\n")[1][0] == 0
    with pytest.raises(InputError, match="line 2, column 'status': 'open' is not a verdict"):
        read("id,label,status\n0,a,open\n", verdict_column="status")


@pytest.mark.parametrize("second", ["label", "label.1", "Label 2", "secondary_label"])
def test_repeated_columns_of_labels(read, second):
    table = f"id,label,{second}\n0,A,B\n1,B,\n2,,A\n"
    with pytest.raises(InputError, match=r"line 2: the columns .* --multilabel"):
        read(table)
    assert read(table, multilabel=True)[1][:3] == [[1, 1], [0, 1], [1, 0]]
    assert read(f"id,label,{second}\n0,A,A\n1,B,\n")[1][:2] == [0, 1]


@pytest.mark.parametrize(
    "spell",
    [
        lambda names: {"choices": names},
        lambda names: [{"id": 7, "name": name} for name in names],
        lambda names: {"_cls": "x", "classifications": [{"label": name} for name in names]},
    ],
    ids=["choices", "named", "nested"],
)
def test_an_object_in_a_cell_gives_its_names(read, spell):
    for as_text in json.dumps, str:
        table = column(*(as_text(spell(names)) for names in (["A", "B"], ["B"], [])))
        assert read(table) == (["A", "B"], [[1, 1], [0, 1], [0, 0], [-1, -1]])


@pytest.mark.parametrize(
    "cell",
    ['{"A": 0.9, "B": 0.1}', '[{"label": "A", "score": 0.1}]', '[[0, 5, "A"]]', "{A: 1, B: 0}"],
)
def test_an_object_that_says_more_is_refused(read, cell):
    with pytest.raises(InputError, match="holds more than labels"):
        read(column(cell))
    assert read(column(cell), separator="|")[0] == [cell]


def test_other_tables_show_that_a_cell_is_a_list(read):
    classes, y = read(column("A", "B"), "id,label\n2,B; A\n")
    assert (classes, y[:3]) == (["A", "B"], [[1, 0], [0, 1], [1, 1]])
    with pytest.raises(InputError, match="'A;C' may be one label or several"):
        read(column("A|B", "A;C"))
    assert read(column("A", "B", "A\nB"))[1][2] == [1, 1]
    assert read(column("A", "B\nC"), separator=r"\n")[1][1] == [0, 1, 1]


@pytest.mark.parametrize("mark", ["-1", "#N/A", "<NA>"])
def test_a_sure_mark_among_named_classes_is_no_label(read, mark):
    assert read(column("cat", mark, "dog")) == (["cat", "dog"], [0, -1, 1, -1])
    assert mark in read(column("cat", mark), keep_labels=[mark])[0]


def test_one_mark_does_not_settle_another(read):
    table = column("cat", "NA", "Unknown")
    with pytest.raises(InputError, match="--keep-label=Unknown"):
        read(table, unlabelled=["NA"])
    assert read(table, unlabelled=["NA"], keep_labels=["Unknown"])[1] == [0, -1, 1, -1]


def test_an_alphabet_in_both_cases_is_not_merged():
    with pytest.raises(InputError, match="--case-sensitive"):
        read_labels(dict(enumerate("aAbBcC")), None, 6)
    assert read_labels(dict(enumerate("yYnN")), None, 4).y.tolist() == [1, 1, 0, 0]


def test_a_correction_is_not_passed_over(read):
    table = "id,label,corrected_label\n0,a,\n1,a,b\n"
    with pytest.raises(InputError, match=r"line 3: 'corrected_label' differs.*--label-column"):
        read(table)
    assert read(table, label_column="label")[1][:2] == [0, 0]


@pytest.mark.parametrize("name", ["Patient ID", "text", "guess"])
def test_a_lone_column_with_another_meaning_is_no_label(read, name):
    with pytest.raises(InputError, match="--label-column"):
        read(f"id,{name}\n0,a\n1,b\n")


def test_what_cannot_be_seen_makes_no_class(read):
    cells = "Rose\u0301", "Ros\u00e9\u200b", "it\u2019s", "it's"
    assert read(column(*cells)) == (["it\u2019s", "Ros\u00e9"], [1, 1, 0, 0])
    with pytest.raises(InputError, match="look alike"):
        read(column("cat", "<b>cat</b>"))


def test_fiftyone(read):
    def export(labels, classes=("x", "y")):
        return read({"classes": classes, "labels": dict(enumerate(labels))}, name=".json")

    expected = (["x", "y"], [1, -1, 0, -1])
    assert export([1, None, 0]) == expected
    assert export(["y", None, "x"], None) == expected
    assert export([{"label": 1, "confidence": 0.9}, None, {"label": 0}]) == expected
    assert export([[0, 1], [1]])[1][:2] == [[1, 1], [0, 1]]
    with pytest.raises(InputError, match="2 is not one of its 2 classes"):
        export([2])


def test_hugging_face_class_labels_join_their_names(tmp_path):
    features = {"label": {"names": ["neg", "pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"id": [0, 1, 2], "label": [1, -1, 0]}, metadata=metadata)
    pq.write_table(table, tmp_path / "l.parquet")
    labels = read_labels([tmp_path / "l.parquet", {3: "pos"}], None, 4)
    assert (labels.classes.tolist(), labels.y.tolist()) == (["neg", "pos"], [1, -1, 0, 1])


@pytest.mark.parametrize(
    ("wanted", "ids", "rows"),
    [
        (["val/a.png"], ["train/a.png"], [-1]),
        (["val/a.png", "all/val/b.png", "all/a.png"], ["a.png", "val/b.png"], [-1, 1, 0]),
        (["2023/17", "18"], ["17", "2024/18"], [-1, -1]),
        (["7.0", "a.png"], ["a.jpg", "7"], [1, 0]),
    ],
)
def test_a_loose_match_needs_nothing_against_it(wanted, ids, rows):
    assert find_rows(wanted, ids, len(ids)).tolist() == rows


@pytest.mark.parametrize("wanted", [["train/a.png", "val/a.png"], ["a.png", "a.jpg"]])
def test_two_pictures_are_not_one_sample(wanted):
    with pytest.raises(InputError, match="both fit one sample"):
        find_rows(wanted, ["a.png"], 1)


def test_labels_keyed_by_a_feature_do_not_land_on_row_numbers(tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 2))
    build_graph(pd.DataFrame(values, columns=["Ticket", "x"]), store=tmp_path / "g")
    options = options_for_store(LabelOptions(), tmp_path / "g")
    (path := tmp_path / "l.csv").write_text("ticket,label\n1,a\n2,b\n")
    with pytest.raises(InputError, match="--feature-id-column 'ticket'"):
        read_seeds([path], None, 30, options)
    path.write_text("id,label,patient\n1,a,p\n2,b,p\n")
    seeds = read_seeds([path], None, 30, options)[1]
    assert seeds.rows.tolist() == [1, 2] and seeds.groups[1] == seeds.groups[2]


def test_a_list_of_ids_is_not_read_from_its_index(tmp_path):
    pd.Series([5, 9]).to_csv(path := tmp_path / "list.csv")
    with pytest.raises(InputError, match="one id a line"):
        read_id_list(path)
    pd.Series([5, 9], name="ticket").to_csv(path)
    assert read_id_list(path, "ticket") == ["5", "9"]
