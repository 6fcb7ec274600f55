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
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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
    with pytest.raises(InputError, match=f"--label-separator '{mark.strip()}'"):
        read(cells)
    classes, y = read([*cells[:2], "Ödem", *cells[3:]])  # now every part also stands alone
    assert (classes, y) == (CLASSES, [*Y[:2], [0, 0, 1], *Y[3:]])
    assert read(cells, separator=mark.strip()) == (CLASSES, Y)
    assert read(cells, multilabel=False)[0] == sorted(cells)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [(["A;B", "B;C", "A;C"], "ABC"), (["6 0", "7 1 0", "5"], "01567"), (["6,1", "7,1,2"], "1267")],
)
def test_a_list_whose_parts_never_stand_alone(read, cells, classes):
    sign = cells[0][1]
    with pytest.raises(InputError, match=f"--label-separator '{sign}'"):
        read(cells)
    assert read(cells, separator=sign)[0] == list(classes)


@pytest.mark.parametrize(
    "cells",
    [
        ["haze primary", "clear primary water", "clear primary", "primary"],
        ["a;b", "a;c"],
        ["Paris, France", "France", "Spain"],
        ["cat + dog", "cat", "dog"],
        ["cat/dog", "dog/fox", "fox/cat"],
        ["cat and dog", "cat", "dog"],
        ["cat#dog", "cat", "dog"],
        ["1,5", "1", "5"],
    ],
)
def test_what_may_be_a_list_is_refused_until_settled(read, cells):
    with pytest.raises(InputError, match=r"one label or several.*--label-separator '\|'"):
        read(cells)
    for settled in {"separator": "|"}, {"multilabel": False}, {"keep_labels": cells}:
        classes, y = read(cells, **settled)
        assert [classes[code] for code in y[: len(cells)]] == cells


def test_a_json_object_of_labels_by_id(read):
    assert read('{"b": "x", "a": "y"}', name="l.json") == (["x", "y"], [1, 0, -1, -1, -1])


def test_a_name_may_hold_a_comma_or_brackets(read):
    for cells in ["tench, Tinca tinca", "goldfish, Carassius"], ["(0, 10]", "[other]", "(a)"]:
        assert read(cells)[0] == sorted(cells)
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


def test_a_table_like_chexpert_needs_no_option(read, tmp_path):
    assert read(WIDE)[1] == [[1, 0, -1], [0, 0, 0], [0, 0, 1], [-1] * 3, [-1] * 3]
    assert read_groups([tmp_path / "l.csv"], IDS, 5).tolist() == [1, 1, 2, 2, 0]
    assert read(WIDE, finding_columns=["ede*"], blank="unknown") == (
        ["Edema"],
        [[1], [-1], [0], [-1], [-1]],
    )
    with pytest.raises(InputError, match="line 7, column 'B': '2' is not 1"):
        read("id,A,B\n" + "a,1,0\n" * 5 + "b,0,2\n")


def test_ones_and_zeros_beside_what_may_be_the_labels_are_refused(read):
    table = "id,diagnosis,smoker,insured\na,flu,1,0\nb,cold,0,0\n"
    with pytest.raises(InputError, match=r"may be in 'diagnosis'.*--label-column"):
        read(table)
    assert read(table, label_column="diagnosis")[0] == ["cold", "flu"]
    assert read(table.replace("diagnosis", "comment_text"))[0] == ["insured", "smoker"]


def test_marks_that_have_two_meanings_are_refused(read):
    with pytest.raises(InputError, match="--blank absent or --blank unknown"):
        read("id,A,B\na,1,\nb,0,1\n")
    assert read("id,A,B\na,1,\nb,0,1\n", blank="unknown")[1][:2] == [[1, -1], [0, 1]]
    assert read("id,A,B\na,x,\nb,,x\n")[1][:2] == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match="--uncertain absent"):
        read("id,A,B\na,1,-1\nb,-1,1\n")
    assert read("id,A,B\na,1,-1\nb,-1,1\n", uncertain="absent")[1][:2] == [[1, 0], [0, 1]]


def test_totals_and_exponents(read):
    assert read("id,A,B\n" + "a,1.0E+00,0\n" * 5 + "Total,5,0\n")[1][0] == [1, 0]
    assert read(["1.000000e+01", "2.000000e+00"]) == (["2", "10"], [1, 0, -1, -1, -1])


def test_such_columns_say_nothing_of_other_findings(tmp_path):
    (tmp_path / "1.csv").write_text("id,A,B\n0,1,0\n")
    (tmp_path / "2.csv").write_text("id,label\n1,C\n")
    labels = read_labels([tmp_path / "1.csv", tmp_path / "2.csv"], None, 2)
    assert labels.y.tolist() == [[1, 0, -1], [0, 0, 1]]


@pytest.mark.parametrize("marker", ["-1", "-1.0", "NA", "Unknown", "?", "nan", "-999"])
def test_a_marker_of_no_label(read, marker):
    with pytest.raises(InputError, match=r"--unlabelled=.*--keep-label="):
        read(["2", "1", marker])
    for settled in (
        {"keep_labels": [marker]},
        {"earlier": [([marker], False)]},
        {"unlabelled": [""]},
    ):
        assert marker in read(["2", "1", marker], **settled)[0]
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
def test_classes_that_look_alike_are_refused_until_settled(read, pair):
    cells = [pair[0], *[pair[1]] * 3, "other"]
    with pytest.raises(InputError, match=r"look alike.*--keep-label") as caught:
        read(cells)
    assert all(repr(name) in str(caught.value) for name in pair)
    assert len(read(cells, keep_labels=pair)[0]) == 3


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
        ["desert", "dessert"],
        ["A*", "A", "1-2", "12"],
        ["spam", "not spam"],
        ["very good", "good", "bad", "very bad"],
        ["Paris, France", "Lyon, France", "Rome, Italy"],
        ["Sci/Tech", "Sports", "Arts & Crafts"],
        ["animal/cat", "animal/dog", "animal"],
        ["todo_list", "todo_list_update", "update_playlist", "no", "yes"],
        ["<=50K", ">50K"],
        ["No Finding", "Pneumonia"],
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
    for index, ids in (["b", "c"], IDS), (range(2, 4), list("12345")):
        pd.DataFrame({"label": ["x", "y"]}, index).to_parquet(tmp_path / "l.parquet")
        assert read_labels(tmp_path / "l.parquet", ids, 5).y.tolist() == [-1, 0, 1, -1, -1]


def test_an_index_that_only_counts_is_not_trusted(read):
    table = ",row,label\n0,3,x\n1,4,y\n"
    with pytest.raises(InputError, match="--id-column 'row' or --id-column 1"):
        read(table, ids=None)
    assert read(table, ids=None, id_column="1")[1] == [0, 1, -1, -1, -1]
    with pytest.raises(InputError, match=r"counts 1, 2, .* start at 0"):
        read('"","label"\n"1","x"\n"2","y"\n', ids=None)
    texts = ",text,label\n" + "".join(f"{row},word {row},x\n" for row in range(5))
    assert read(texts, ids=None)[1] == [0] * 5
    with pytest.raises(InputError, match="may only number this table's rows"):
        read(texts.removesuffix("4,word 4,x\n"), ids=None)


def test_a_batch_with_one_finding_each_keeps_the_kind_of_job(read):
    cells = ["Mass", "No Finding"]
    assert read(cells, earlier=[(CLASSES, True)])[1][:2] == [[1], [0]]
    assert read(cells, earlier=[(["cat"], True)])[0] == cells
    assert read(["Mass|Edema"], earlier=[(CLASSES, False)])[1][0] == [1, 1]
    for doubtful, earlier in (
        ([*cells, "Edema"], []),
        (["['Mass']", "[]"], []),
        (["0", "1"], [(["0", "1"], True)]),
    ):
        with pytest.raises(InputError, match=r"--multilabel.*--no-multilabel"):
            read(doubtful, earlier=earlier)
    assert read("id,guess,label\na,Mass|Edema,Mass\n")[1][0] == [1]
