"""Other people's label tables: lists, a row or a column for each finding, markers and slips."""

import numpy as np
import pandas as pd
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_groups

FINDINGS = [["Mass", "Lung Opacity"], ["Mass"], [], ["Lung Opacity"], ["Ödem", "Mass"]]
CLASSES = ["Lung Opacity", "Mass", "Ödem"]
Y = [[int(name in row) for name in CLASSES] for row in FINDINGS]
IDS = list("abcde")
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*no column named label")


@pytest.fixture
def read(tmp_path):
    def read(content, ids=IDS, name="l.csv", **options):
        if isinstance(content, str):
            (tmp_path / name).write_text(content)
        else:
            table = pd.DataFrame({"id": IDS[: len(content)], "label": content})
            getattr(table, f"to_{name[2:]}")(tmp_path / name, index=False)
        labels = read_labels(tmp_path / name, ids, 5, **options)
        assert labels.multilabel == (labels.y.ndim == 2)
        return labels.classes.tolist(), labels.y.tolist()

    return read


def quoted(row):
    return ", ".join(f'"{name}"' for name in row)


LISTS = {
    "python": str,
    "json": lambda row: pd.Series(row, dtype=object).to_json(orient="values"),
    "numpy": lambda row: str(np.array(row)),
    "numpy's repr": lambda row: repr(np.array(row, object)),
    "numpy's scalars": lambda row: str(list(np.array(row))),
    "tuple": lambda row: str(tuple(row)),
    "set": lambda row: str(set(row)),
    "no quotes": lambda row: f"[{', '.join(row)}]",
    "postgres": lambda row: "{" + ",".join(f'"{n}"' if " " in n else n for n in row) + "}",
    "R": lambda row: row[0] if len(row) == 1 else f"c({quoted(row)})" if row else "character(0)",
    "dict": lambda row: str({name: name in row for name in CLASSES}),
}


@pytest.mark.parametrize("spelling", LISTS)
def test_a_list_in_any_spelling(read, spelling):
    assert read([LISTS[spelling](row) for row in FINDINGS]) == (CLASSES, Y)


def test_lists_in_parquet_and_json_lines(read):
    assert read(FINDINGS, name="l.parquet") == (CLASSES, Y)
    table = pd.DataFrame({"id": IDS, "label": FINDINGS})
    assert read(table.to_json(orient="records", lines=True), name="l.jsonl") == (CLASSES, Y)
    assert read([[0, 12], [1], None], name="l.parquet")[0] == ["0", "1", "12"]


@pytest.mark.parametrize("mark", [";", ", "])
def test_a_list_without_brackets(read, mark):
    cells = [mark.join(row) or "No Finding" for row in FINDINGS]
    with pytest.warns(UserWarning, match="read as several labels"):
        assert read(cells) == (CLASSES, Y)
    assert read(cells, separator=mark.strip()) == (CLASSES, Y)
    assert read(cells, multilabel=False)[0] == sorted(cells)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(["A;B", "B;C", "A;C"], "ABC"), (["6 0", "7 1 0", "5"], "01567"), (["6,1", "7,1,2"], "1267")],
)
def test_a_list_whose_parts_never_stand_alone(read, cells, classes):
    with pytest.warns(UserWarning, match="read as several labels"):
        assert read(cells)[0] == list(classes)


@pytest.mark.parametrize(
    "cells", [["haze primary", "clear primary water", "clear primary", "primary"], ["a;b", "a;c"]]
)
def test_what_may_be_a_list_is_named(read, cells):
    with pytest.warns(UserWarning, match="read as one label.*--label-separator"):
        assert read(cells)[0] == sorted(cells)


def test_a_json_object_of_labels_by_id(read):
    assert read('{"b": "x", "a": "y"}', name="l.json") == (["x", "y"], [1, 0, -1, -1, -1])


def test_a_name_may_hold_a_comma_or_brackets(read):
    for cells in ["tench, Tinca tinca", "goldfish, Carassius"], ["(0, 10]", "[other]", "(a)"]:
        assert read(cells)[0] == sorted(cells)
    with pytest.warns(UserWarning, match="'tumour, benign' is read as one label"):
        assert len(read(["tumour, benign", "tumour, malign"])[0]) == 2
    assert read(["[1, 2]", "[3, 4]"], separator="|")[0] == ["[1, 2]", "[3, 4]"]


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda row: str(np.array(row, float)),
        lambda row: str([bool(value) for value in row]),
        lambda row: f"tensor({row})",
        lambda row: " ".join(map(str, row)),
        lambda row: "|".join(map(str, row)),
    ],
)
def test_ones_and_zeros_name_findings_by_position(read, spell):
    rows = [[*row, 0] for row in Y]
    assert read([spell(row) for row in rows]) == (list("0123"), rows)


def test_ones_and_zeros_in_parquet(read):
    assert read([[1, -1], [0, 1]], name="l.parquet")[1][:3] == [[1, -1], [0, 1], [-1, -1]]
    assert read([[0, 0, 1], [1, 0, 0]], name="l.parquet", multilabel=False)[1][:2] == [1, 0]
    with pytest.raises(InputError, match="holds scores"):
        read([[0.2, 0.8], [1, 0]], name="l.parquet")


def test_a_row_for_each_finding(read):
    rows = [
        (i, name) for i, row in zip(IDS, FINDINGS, strict=True) for name in row or ["No finding"]
    ]
    table = pd.DataFrame(rows * 2, columns=["image_id", "class_name"]).assign(x=1).to_csv()
    assert read(table, multilabel=True) == (CLASSES, Y)
    with pytest.raises(InputError, match="--multilabel"):
        read(table.replace("No finding", "Mass"))
    with pytest.raises(InputError, match=r"'Mass' in .* but 'No finding'"):
        read(table + "9,b,No finding,1\n", multilabel=True)


WIDE = (
    "Path,Sex,Age,No Finding,Edema,Lung Opacity,Fracture,Patient\n"
    "set/a.jpg,1,68,,1.0,-1.0,,0\nset/b.jpg,0,1,1.0,,,0.0,0\nset/c.jpg,1,40,,0.0,1.0,,1\n"
    "set/d.jpg,1,9,,,,,1\n"
)


@pytest.mark.parametrize(
    ("uncertain", "blank", "first", "fourth"),
    [
        ("unknown", "unknown", [1, -1, -1], [-1, -1, -1]),
        ("present", "absent", [1, 0, 1], [0, 0, 0]),
        ("absent", "unknown", [1, -1, 0], [-1, -1, -1]),
    ],
)
def test_a_column_for_each_finding(read, uncertain, blank, first, fourth):
    classes, y = read(WIDE, uncertain=uncertain, blank=blank)
    assert classes == ["Edema", "Fracture", "Lung Opacity"]
    assert [y[0], y[1], y[3]] == [first, [0, 0, 0], fourth]


def test_what_is_assumed_of_such_columns_is_said(read, tmp_path):
    with pytest.warns(UserWarning, match=r"unknown \(--uncertain\) .* absent \(--blank\)"):
        assert read(WIDE)[1] == [[1, 0, -1], [0, 0, 0], [0, 0, 1], [-1] * 3, [-1] * 3]
    assert read_groups([tmp_path / "l.csv"], IDS, 5).tolist() == [1, 1, 2, 2, 0]
    assert read(WIDE, finding_columns=["ede*"], blank="unknown") == (
        ["Edema"],
        [[1], [-1], [0], [-1], [-1]],
    )
    with pytest.raises(InputError, match="line 7, column 'B': '2' is not 1"):
        read("id,A,B\n" + "a,1,0\n" * 5 + "b,0,2\n")


def test_the_columns_that_are_no_findings_are_named(read):
    with pytest.warns(UserWarning, match="'diagnosis' left out.*--label-column"):
        read("id,diagnosis,smoker,insured\na,flu,1,0\nb,cold,0,0\n")


def test_totals_and_exponents(read):
    with pytest.warns(UserWarning, match="last row, named 'Total'"):
        assert read("id,A,B\n" + "a,1.0E+00,0\n" * 5 + "Total,5,0\n")[1][0] == [1, 0]
    assert read(["1.000000e+01", "2.000000e+00"]) == (["2", "10"], [1, 0, -1, -1, -1])


def test_such_columns_say_nothing_of_other_findings(tmp_path):
    (tmp_path / "1.csv").write_text("id,A,B\n0,1,0\n")
    (tmp_path / "2.csv").write_text("id,label\n1,C\n")
    labels = read_labels([tmp_path / "1.csv", tmp_path / "2.csv"], None, 2)
    assert labels.y.tolist() == [[1, 0, -1], [0, 0, 1]]


@pytest.mark.parametrize("marker", ["-1", "-1.0", "NA", "Unknown", "?", "nan", "-999"])
def test_a_marker_of_no_label(read, marker):
    with pytest.warns(UserWarning, match="read as a class.*--unlabelled"):
        assert marker in read(["2", "1", marker])[0]
    assert read(["2", "1", marker], unlabelled=[marker.lower().removesuffix(".0")]) == (
        ["1", "2"],
        [1, 0, -1, -1, -1],
    )


@pytest.mark.parametrize(
    "pair",
    [
        ("Barolo", "Barolo."),
        ("card arrival", "card_arrival"),
        ("Rose", "Rosé"),
        ("Efusion", "Effusion"),
    ],
)
def test_classes_that_look_alike_are_named(read, pair):
    with pytest.warns(UserWarning, match="look alike") as caught:
        assert len(read([*pair, "other"])[0]) == 3
    assert all(repr(name) in str(caught[0].message) for name in pair)


@pytest.mark.parametrize(
    "cells",
    [
        ["A+", "A-", "A"],
        ["-1", "1"],
        ["1.5", "15"],
        ["1", "1 000"],
        ["digit 0", "digit 1"],
        ["stage II", "stage III"],
        ["typical", "atypical"],
        ["class_1", "class_11"],
    ],
)
def test_classes_that_differ_on_purpose_pass_quietly(read, cells):
    assert len(read(cells)[0]) == len(cells)


@pytest.mark.parametrize(
    "table",
    [
        ",label\nb,x\na,y\n",
        "label,\nx,b\ny,a\n",
        ",0\nb,x\na,y\n",
        '"","batch","label"\n"b",1,"x"\n"a",2,"y"\n',
        '"batch"\t"label"\n"b"\t1\t"x"\n"a"\t2\t"y"\n',
        "Unnamed: 0,batch,label\nb,1,x\na,1,y\n",
    ],
    ids=["series", "last", "nameless", "write.csv", "write.table", "saved twice"],
)
def test_ids_in_an_unnamed_column(read, table):
    assert read(table) == (["x", "y"], [1, 0, -1, -1, -1])


def test_an_index_in_parquet(tmp_path):
    for index, ids in (["b", "c"], IDS), (range(1, 3), list("01234")):
        pd.DataFrame({"label": ["x", "y"]}, index).to_parquet(tmp_path / "l.parquet")
        assert read_labels(tmp_path / "l.parquet", ids, 5).y.tolist() == [-1, 0, 1, -1, -1]


def test_an_index_that_only_counts_is_not_trusted(read):
    table = ",row,label\n0,3,x\n1,4,y\n"
    with pytest.raises(InputError, match="--id-column 'row' or --id-column 1"):
        read(table, ids=None)
    assert read(table, ids=None, id_column="1")[1] == [0, 1, -1, -1, -1]
    with pytest.warns(UserWarning, match="counts 1, 2, .* start at 0"):
        read('"","label"\n"1","x"\n"2","y"\n', ids=None)


def test_a_batch_with_one_finding_each_keeps_the_kind_of_job(read):
    cells = ["Mass", "No Finding"]
    with pytest.warns(UserWarning, match="This job is multi-label"):
        assert read(cells, earlier=[(CLASSES, True)])[1][:2] == [[1], [0]]
    with pytest.warns(UserWarning, match="this job is single-label"):
        assert read(cells, earlier=[(["cat"], True)])[0] == cells
    with pytest.warns(UserWarning, match="same classes is single-label"):
        read(["Mass|Edema"], earlier=[(CLASSES, False)])
    assert read("id,guess,label\na,Mass|Edema,Mass\n")[1][0] == [1]
