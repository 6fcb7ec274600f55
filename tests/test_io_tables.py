"""Tables as other programs and people write them: the true rows, or a refusal that says why."""

import csv
import gzip
import io
import json
import pickle
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.features import chunks, read_features, text
from emsl_dist.io.rows import read_rows
from emsl_dist.io.tables import Column, TableFormat, open_table, text_file
from emsl_dist.io.texts import stream_texts

IDS = [f"t{row}" for row in range(12)]
TEXTS = [f"message number {row}" for row in range(12)]
FRAME = pd.DataFrame({"id": IDS, "text": TEXTS})


@pytest.fixture
def save(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(path, *columns):
    table = pd.concat(stream_texts(path, *columns))
    return table["id"].tolist(), table["text"].tolist()


def typed(texts, delimiter):
    rows = [("id", "text"), *zip(IDS, texts, strict=True)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def with_texts(**changed):
    return [changed.get(name, old) for name, old in zip(IDS, TEXTS, strict=True)]


OPEN_QUOTES = [
    with_texts(t2='"Not again', t9='a 5" nail'),
    with_texts(t2='"Not again', t9='it is 5"'),
    with_texts(t10='"Not again', t11='it is 5"'),
    with_texts(t2='"Not again'),
]


@pytest.mark.parametrize("texts", OPEN_QUOTES)
def test_an_open_quote_swallows_no_rows(save, texts):
    assert read(save(typed(texts, "\t"), "t.tsv")) == (IDS, texts)
    path = save(typed(texts, ","))
    with pytest.raises(InputError, match=rf"line {texts.index(OPEN_QUOTES[3][2]) + 2}:.*--quoting"):
        read(path)
    with TableFormat(quoting="none").applied():
        assert read(path) == (IDS, texts)


def test_an_open_quote_beyond_the_sample_is_refused(save, monkeypatch):
    monkeypatch.setattr(text_file, "SAMPLE_BYTES", 40)
    with pytest.raises(InputError, match=r"line 4:.*--quoting"):
        read(save(typed(OPEN_QUOTES[1], "\t"), "t.tsv"))


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE])
def test_quotes_that_a_backslash_escapes(save, delimiter, quoting):
    texts = with_texts(t1='a "b", c', t3='it is 5"', t4="C:\\new\\", t7="two\nlines\tapart")
    dialect = {"delimiter": delimiter, "quoting": quoting, "doublequote": False, "escapechar": "\\"}
    csv.writer(file := io.StringIO(), **dialect).writerows([FRAME, *zip(IDS, texts, strict=True)])
    assert read(save(file.getvalue())) == (IDS, texts)


def test_a_databases_dump(save):
    dumped = with_texts(t1=r"two\nlines\tapart", t2=r"\N", t3='"Fine" at C:\\\\new')
    texts = with_texts(t1="two\nlines\tapart", t2="", t3='"Fine" at C:\\new')
    assert read(save(typed(dumped, "\t"), "t.tsv")) == (IDS, texts)


@pytest.mark.parametrize(
    "content",
    [
        "id,text\nt0,one\nt1,broken\nin two\nt2,three\n",
        "id,text,label\nt0,one,a\nt1,broken\nThanks,b\nt2,three,c\n",
        "text,label\nzero,a\none,a\nbroken\nin two,b\nthree,c\n",
    ],
)
def test_a_line_end_without_quotes_is_refused(save, content):
    with pytest.raises(InputError, match=r"line 4: has \d of \d cells"):
        read(save(content))


def test_typed_rows_may_lack_their_last_cells_and_hold_a_carriage_return(save):
    path = save("id,text,label\nt0,one,a\nt1,t\rwo\nt2\nt3,four\n")
    assert read(path) == (IDS[:4], ["one", "t\rwo", "", "four"])


def test_spaces_may_stand_around_quotes(save):
    path = save('id , text\n"t0" , "two\nlines" \n"t1" ," ,"" ,"\n')
    assert read(path) == (IDS[:2], ["two\nlines", '," ,'])


def test_one_column_keeps_every_row_whole(save, tmp_path):
    texts = ["late; again", "", "yes; no, or maybe", "a; b", "c; d"]
    pd.DataFrame({"text": texts}).to_excel(tmp_path / "t.xlsx", index=False)
    for path in tmp_path / "t.xlsx", save("\n".join(["text", *(t or '""' for t in texts), "", ""])):
        assert read(path) == (list("01234"), texts)
    for content, problem in ("\n", "blank line"), ("text\n", "header again"):
        with pytest.raises(InputError, match=f"line 3: .*{problem}"):
            read(save(f"text\none\n{content}two\n"))


def test_a_row_of_empty_cells_keeps_its_number(save):
    assert read(save("text,label\none,a\n,\n\nthree,b\n,\n")) == (list("012"), ["one", "", "three"])
    features = read_features(save("x,y\n1.5,2\n,\n3,4\n")).array.compute(scheduler="sync")
    np.testing.assert_array_equal(features, [[1.5, 2], [np.nan, np.nan], [3, 4]])


def test_further_headers_are_no_samples(save):
    first, second = (
        part.to_csv(index=False).encode("utf-8-sig") for part in (FRAME[:5], FRAME[5:])
    )
    assert read(save(first + second)) == (IDS, TEXTS)
    with pytest.raises(InputError, match="line 7: the header again, in another order"):
        read(save(first + b"Text,ID\nlate,t5\n"))
    questions, imports = ["Response ID", "Why?"], ['{"ImportId":"a"}', '{"ImportId":"b"}']
    for extra in [questions], [questions, imports]:
        survey = pd.DataFrame([*extra, *FRAME.values], columns=["ResponseId", "Q1"])
        assert read(save(survey.to_csv(index=False)), "Q1", "ResponseId") == (IDS, TEXTS)


def test_delimiters_in_doubt(save):
    values = read_features(save("1,5;2,5\n3,5;-4,25\n")).array
    np.testing.assert_array_equal(values, [[1.5, 2.5], [3.5, -4.25]])
    with pytest.raises(InputError, match=r"--delimiter '\|'"):
        read(save(typed(TEXTS, "|")))
    with pytest.raises(InputError, match="line 2: more cells"):
        read(save('"text"\n"1","named by R"\n"2","too"\n'))
    texts = with_texts(t3='{"said": "a \\"b\\" c"}')
    assert read(save(typed(texts, "\t"))) == (IDS, texts)


def test_units_and_thousands_separators_are_named(save):
    body = "".join(f"note,{row + 1.5},{1000 * row}\n" for row in range(9))
    path = save("text,mass,area\n,kg,m2\n" + body)
    with pytest.raises(InputError, match=r"line 2: .*row of units"):
        read(path)
    with pytest.raises(InputError, match=r"line 2: .*row of units"):
        read_features(path, text.Request(columns=["mass,area"]))
    for number in "1,234.5", "1 234", "1'234", "1,234":
        with pytest.raises(InputError, match=r"line 2, column 'a'.*thousands separator"):
            read_features(save(f'id,a,b\np,"{number}",0.5\nq,2,0.5\n'))


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Где мой заказ"),
        ("koi8-r", "Верните деньги пожалуйста"),
        ("gbk", "我的订单在哪里"),
        ("big5", "我的訂單在哪裡"),
        ("cp932", "注文した商品がまだ届いていません"),
        ("cp1252", "Größe 25 °C, naïve café"),
        ("utf-16-le", "Größe"),
    ],
)
def test_legacy_encodings(save, encoding, words):
    texts = with_texts(t9=words)
    assert read(save(FRAME.assign(text=texts).to_csv(index=False).encode(encoding))) == (IDS, texts)


def test_half_an_emoji_spoils_nothing_else(save):
    texts, mended = with_texts(t1="Größe", t3="fine \ud83d"), with_texts(t1="Größe", t3="fine �")
    records = [{"id": name, "text": cell} for name, cell in zip(IDS, texts, strict=True)]
    for source in (
        save("\n".join(map(json.dumps, records)), "t.jsonl"),
        save(typed(mended, ",").encode().replace("�".encode(), "😀".encode()[:2])),
        save(typed(texts, ",").encode("utf-16", "surrogatepass"), "wide.csv"),
        pd.DataFrame(records, dtype=object),
    ):
        assert read(source) == (IDS, mended)


def test_accents_beyond_the_sample_are_utf8(save, monkeypatch):
    monkeypatch.setattr(text_file, "SAMPLE_BYTES", 30)
    texts = with_texts(t9="Größe")
    assert read(save(typed(texts, ","))) == (IDS, texts)


def test_a_stray_byte_does_not_garble_a_file(save, monkeypatch):
    texts = with_texts(t1="где мой заказ", t9="cut �")
    path = save(typed(texts, ",").encode().replace("�".encode(), "я".encode()[:1]))
    for n_bytes in 1000, 30:
        monkeypatch.setattr(text_file, "SAMPLE_BYTES", n_bytes)
        with pytest.raises(InputError, match="--encoding"):
            read(path)
        with TableFormat(encoding="utf-8").applied():
            assert read(path) == (IDS, texts)


def test_options_reach_the_tasks_and_spare_other_tables(save, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 32)
    monkeypatch.setattr(text, "BLOCK_BYTES", 16)
    path = save("id|a|b\nżółć|1|2\nę|3|4\nł|5|6\n".encode("cp1250"))
    with TableFormat("|", "cp1250").applied():
        features = read_features(path)
        assert read(save("id,text\nę,A|B\nł,C\n", "other.csv")) == (["ę", "ł"], ["A|B", "C"])
    assert features.ids.tolist() == ["żółć", "ę", "ł"] and features.array.numblocks[0] == 2
    values = pickle.loads(pickle.dumps(features.array)).compute(scheduler="sync")
    assert values.tolist() == [[1, 2], [3, 4], [5, 6]]
    for wrong in {"delimiter": "||"}, {"encoding": "rot13"}, {"quoting": "some"}:
        with pytest.raises(InputError, match=f"--{next(iter(wrong))}"):
            TableFormat(**wrong)


RECORDS = FRAME.to_dict("records")
JSON_FORMS = {
    **{orient: FRAME.to_json(orient=orient) for orient in ("columns", "index", "split", "table")},
    "ids as the index": FRAME.set_index("id").to_json(),
    "a record for each id": FRAME.set_index("id").to_json(orient="index"),
    "a list for each column": json.dumps(FRAME.to_dict("list")),
    "under a key": json.dumps({"count": 12, "errors": [], "next": None, "tickets": RECORDS}),
    "under two keys": json.dumps({"id": "job", "data": {"items": RECORDS}}, indent=1),
    "a record a line": "\n".join(map(json.dumps, RECORDS)),
    "as jq prints": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_in_any_layout_under_any_name(save, form):
    content = JSON_FORMS[form].encode()
    for path in (
        save(content, "t.json"),
        save(content, "t.txt"),
        save(gzip.compress(content), "t.gz"),
    ):
        assert read(path) == (IDS, TEXTS)


def test_json_in_doubt_is_refused(save):
    with pytest.raises(InputError, match="under 'train', 'test'"):
        read(save(json.dumps({"train": RECORDS, "test": RECORDS}), "t.json"))
    with pytest.raises(InputError, match="columns or samples"):
        read(save(json.dumps({"a": {"b": "c"}}), "t.json"))


def test_hugging_faces_classes_have_names_and_its_pictures_are_no_ids(tmp_path):
    classes = {"_type": "ClassLabel", "names": ["cat", "dog"]}
    kinds = {"kind": classes, "tags": {"_type": "List", "feature": classes}}
    columns = {"kind": [1, -1, 0], "tags": [[0, 1], [], None], "x": [0.5, 1.5, 2.5]}
    table = pa.table({"image": [{"bytes": b"\x89", "path": ""}] * 3, **columns})
    metadata = {"huggingface": json.dumps({"info": {"features": kinds}})}
    pq.write_table(table.replace_schema_metadata(metadata), path := tmp_path / "t.parquet")
    named = {"kind": ["dog", None, "cat"], "tags": [["cat", "dog"], [], None]}
    assert pa.concat_tables(read_rows(path)).to_pydict() == columns | named
    opened = open_table(path)
    header, at = opened.find_columns(Column(["kind"]), Column(["tags"]))
    assert opened.read(header, at).values.tolist()[0] == ["dog", '["cat", "dog"]']
    with pytest.warns(UserWarning, match="left out 'kind', 'tags'"):
        features = read_features(path)
    assert features.ids is None and features.columns.features == ["x"]


@pytest.mark.parametrize("kind", [pa.list_view, pa.large_list_view])
def test_views_of_lists_are_vectors(tmp_path, kind):
    values = np.arange(18.0).reshape(3, 6)
    try:
        pq.write_table(
            pa.table({"v": pa.array(values.tolist(), kind(pa.float64()))}), tmp_path / "x.pq"
        )
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow writes no views of lists")
    np.testing.assert_array_equal(read_features(tmp_path / "x.pq").array, values)


@pytest.mark.parametrize("is_strict", [False, True])
def test_the_first_visible_sheet_is_read(tmp_path, is_strict):
    book = openpyxl.Workbook()
    book.active.append(["id", "text"])
    book.active.append([1, "hidden"])
    book.active.sheet_state, sheet = "hidden", book.create_sheet()
    for row in ["id", "text"], [7, "shown"], ["007", 1.5]:
        sheet.append(row)
    book.active = 1
    book.save(saved := io.BytesIO())
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w") as new:
        for name in old.namelist():
            xml = old.read(name).decode()
            pattern = r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006"
            new.writestr(
                name, re.sub(pattern, r"purl.oclc.org/ooxml/\1", xml) if is_strict else xml
            )
    assert read(tmp_path / "t.xlsx") == (["7", "007"], ["shown", "1.5"])


def test_a_sheet_with_a_far_cell_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "id"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="cells"):
        open_table(tmp_path / "t.xlsx")
