"""Label tables as people save them."""

import gzip

import numpy as np
import pandas as pd
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.ids import find_rows
from emsl_dist.io.labels import read_labels
from emsl_dist.limits import MAX_CLASSES

IDS = np.array(["007", "7", "a.jpg", "b.jpg", "é"], dtype=np.dtypes.StringDType())
CLEAN = "id,label\n007,Ödem\na.jpg,NA\né,Größe\n"
EXPECTED = ["Ödem", None, "NA", None, "Größe"]
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def save(tmp_path):
    def save(content, name="labels.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def names(paths, ids=IDS, **options):
    labels = read_labels(paths, ids, 5, **{"keep_labels": ["NA"]} | options)
    return [labels.classes[code] if code >= 0 else None for code in labels.y]


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.replace(",", ";").encode("cp1252"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n") + ",\n  \n",
    "title": "Labels, second pass\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "header spelling": CLEAN.replace("id,label", " ID , Label "),
    "spaces": CLEAN.replace(",", ", "),
    "extra columns": 'note,label,id,by\n"x, y",Ödem,007,me\n,NA,a.jpg\nz,Größe,é,\n',
    "no header": CLEAN.removeprefix("id,label\n"),
    "one other column": CLEAN.replace("label", "diagnosis"),
    "empty label": CLEAN + "7,\nb.jpg\n",
    "repeated line": CLEAN + "007,Ödem\n",
    "other extension": CLEAN.replace("a.jpg", "a.png"),
    "suggestions": "id,guess,confidence,label\n007,x,0.5,Ödem\n7,x,0.4,\na.jpg,x,1,NA\né,,,Größe\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_reads_as_the_clean_file(save, form):
    assert names(save(SAVED_AS[form])) == EXPECTED


def test_gzip_excel_parquet_and_urls(save, tmp_path):
    frame = pd.DataFrame({"id": ["007", "a.jpg", "é"], "label": ["Ödem", "NA", "Größe"]})
    frame.to_excel(tmp_path / "l.xlsx", index=False, startrow=2, startcol=1)
    frame.to_parquet(tmp_path / "l.parquet")
    frame.to_csv("memory://io-labels/l.csv", index=False)
    packed = save(gzip.compress(CLEAN.encode()), "l.CSV.GZ")
    for path in packed, tmp_path / "l.xlsx", tmp_path / "l.parquet", "memory://io-labels/l.csv":
        assert names(path) == EXPECTED


def test_no_label_becomes_a_missing_value(save):
    path = save("id,label\n0,NA\n1,None\n2,1.0\n3,nan\n4.0,NULL\n")
    assert names(path, ids=None, keep_labels=["*"]) == ["NA", "None", "1.0", "nan", "NULL"]


def test_numbers_are_ordered_by_value(save):
    labels = read_labels(save("id,label\n0,100\n1,3\n2,7\n"), None, 3)
    assert labels.classes.tolist() == ["3", "7", "100"]
    assert labels.y.tolist() == [2, 0, 1]


def test_spellings_are_one_class_unless_asked_otherwise(save):
    path = save("id,label\n0,Effusion\n1,effusion \n")
    assert names(path, ids=None)[:2] == ["Effusion", "Effusion"]
    assert names(path, ids=None, case_sensitive=True)[:2] == ["Effusion", "effusion"]


def test_a_disagreement_names_both_lines(save):
    with pytest.raises(InputError, match=r"'a' in .*line 2 but 'b' in .*line 5"):
        names(save("id,label\n7,a\n007,a\n\n7,b\n"))


def test_files_merge_and_later_ones_may_correct(save):
    paths = [save("id,label\n0,a\n1,typo\n"), save("id;label\n1;b\n2;a\n0;\n", "more.csv")]
    with pytest.raises(InputError, match=r"labels\.csv, line 3.*more\.csv, line 2.*--later-wins"):
        names(paths, ids=None)
    labels = read_labels(paths, None, 4, later_wins=True)
    assert (labels.classes.tolist(), labels.y.tolist()) == (["a", "b"], [0, 1, 0, -1])


def test_unknown_ids_are_named_or_skipped(save, caplog):
    path = save(CLEAN + "x,a\n07,b\n")
    with pytest.raises(InputError, match=r"line 5: 2 of 5 .* 'x', '07'.*--skip-unknown"):
        names(path)
    with caplog.at_level("INFO", "emsl_dist"):
        assert names(path, skip_unknown=True) == EXPECTED
    assert "2 of 5" in caplog.text
    with pytest.raises(InputError, match=r"'5', '-1'.*from 0 to 4"):
        names(save("id,label\n5,a\n-1,a\n"), ids=None)


def test_stems_match_only_where_that_is_unambiguous():
    ids = ["cat/1.jpg", "dog/1.jpg", "dog/2.jpg", "3.jpg", "v1.2"]
    wanted = ["cat/1.png", "2.png", "C:\\scans\\3.PNG", "3", "cat/2.jpg", "v1.3"]
    assert find_rows(wanted, ids, 5).tolist() == [0, 2, 3, 3, -1, -1]
    with pytest.raises(InputError, match=r"'cat/1\.jpg' or 'dog/1\.jpg'"):
        find_rows(["1.png"], ids, 5)


def test_named_columns(save):
    path = save("scan,label,mine\n7,x,a\n")
    with pytest.raises(InputError, match=r"found 'scan', 'label', 'mine'.*--id-column"):
        names(path)
    assert names(path, id_column="Scan", label_column="mine")[1] == "a"


def test_findings_can_be_present_absent_or_unknown(save):
    path = save("id,label\n0,Mass|Edema\n1,No Finding\n2,Edema | Mass?\n3,Mass|?\n")
    labels = read_labels(path, None, 5)
    assert labels.multilabel
    assert labels.classes.tolist() == ["Edema", "Mass"]
    assert labels.y.dtype == np.int8
    assert labels.y.tolist() == [[1, 1], [0, 0], [1, -1], [-1, 1], [-1, -1]]


def test_findings_merge_unless_they_contradict(save):
    assert read_labels(save("id,label\n0,A|B?\n0,B|A\n"), None, 1).y.tolist() == [[1, 1]]
    with pytest.raises(InputError, match=r"line 2 .* line 3"):
        read_labels(save("id,label\n0,A\n0,B|A\n"), None, 1)


def test_nih_table_with_a_split_list(save):
    table = save(
        "Image Index,Finding Labels,Follow-up #,OriginalImage[Width,Height],\n"
        "a.png,Mass,0,2682,2749,\nb.png,No Finding,1,2500,2048,\nc.png,Hernia,0,2500,2048,\n"
    )
    labels = read_labels(table, IDS, 5, skip_unknown=True)
    assert labels.y[:, 0].tolist() == [-1, -1, 1, 0, -1]
    labels = read_labels(table, IDS, 5, only=[save("a.png\n", "train_val_list.txt")])
    assert labels.y[:, 0].tolist() == [-1, -1, 1, -1, -1]


@pytest.mark.parametrize("multilabel", [False, True])
def test_there_may_be_no_labels(save, multilabel):
    for paths in [], [save("id,label\n")], [save("id,label\n0,\n", "blank.csv")]:
        labels = read_labels(paths, IDS, 5, multilabel=multilabel)
        assert len(labels.y) == 5
        assert len(labels.classes) == 0
        assert (labels.y == -1).all()


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "l.csv", "empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "l.csv", "not a text table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "l.csv.gz", "cannot be read"),
        (CLEAN, "l.xlsx", "cannot be read"),
        (CLEAN, "l.parquet", "cannot be read"),
        ("id,label\n7,a\n007,a,b\n", "l.csv", "line 3: more cells"),
        ('id,label\n7,"a\n007,b\n', "l.csv", "cannot be read"),
    ],
    ids=["empty", "picture", "cut off", "no workbook", "no parquet", "long row", "open quote"],
)
def test_broken_files_are_named(save, content, name, message):
    with pytest.raises(InputError, match=rf"{name}.*{message}"):
        names(save(content, name))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"typo\.csv: no such file"):
        names(tmp_path / "typo.csv")


def test_a_label_for_every_row_is_refused(save):
    path = save("id,label\n" + "".join(f"{i},note {i}\n" for i in range(MAX_CLASSES + 1)))
    with pytest.raises(InputError, match=rf"more than {MAX_CLASSES:,} .*--label-column"):
        read_labels(path, None, MAX_CLASSES + 1)


def test_the_padding_of_a_fixed_width_export_makes_no_class(tmp_path):
    (path := tmp_path / "labels.csv").write_text("id,label\n0,cat\0\n1,cat\n2,dog\n")
    labels = read_labels(path, None, 3)
    assert labels.classes.tolist() == ["cat", "dog"] and labels.y.tolist() == [0, 0, 1]
