"""The labelling page for separate files, over HTTP. test_annotate_page has the browser."""

# ruff: noqa: F811

import io
import json
import os
import urllib.request

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.annotate import Tab
from emsl_dist import InputError
from emsl_dist.annotate.files.label_file import LabelFile
from emsl_dist.annotate.files.reader import Reader
from emsl_dist.cli.main import main
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import read_labels
from emsl_dist.io.tables import TableFormat
from tests.page_tools import (  # noqa: F401
    N_ROWS,
    TRUTH,
    features,
    finish,
    labels,
    lines_of,
    refusal,
    serve,
    store,
    write_labels,
)


def test_from_no_labels_to_the_predictions_of_propagate(store, labels, tmp_path):
    with serve(store, labels, "-o", tmp_path / "button.csv") as address:
        tab, given = Tab(address), {}
        assert tab.question()["guess"] is None
        assert "no labels" in finish(tab, "predictions")
        for _ in range(15):
            row = tab.question()["row"]
            tab.answer(given.setdefault(row, TRUTH[row]))
            assert lines_of(labels) == given
        assert finish(tab, "predictions") is None
        with pytest.raises(InputError, match="Another `emsl annotate`"), serve(store, labels):
            pass
    assert main(["propagate", str(store), str(labels), "-o", str(tmp_path / "command.csv")]) == 0
    assert (tmp_path / "button.csv").read_bytes() == (tmp_path / "command.csv").read_bytes()


def test_edits_of_a_current_copy_count_and_an_older_copy_erases_nothing(store, labels):
    labels.write_text("id,label\n0,ant\n1,bee\n" + "".join(f"{row},\n" for row in range(2, N_ROWS)))
    older = labels.read_text()
    with serve(store, labels) as address:
        tab, given = Tab(address), {}
        for _ in range(3):
            row = tab.question()["row"]
            tab.answer(given.setdefault(row, TRUTH[row]))
    labels.write_text(older.replace("0,ant\n", "0,cow\n", 1))  # while the page is closed
    with serve(store, labels) as address:
        tab = Tab(address)
        assert lines_of(labels) == {0: "cow", 1: "bee", **given}
        assert "without 3 of" in tab.call("state")["state"]["notice"][0]
        first, second, third = given
        write_labels(labels, {0: "cow", second: "", third: given[third]})
        assert tab.call("state")["state"]["n_labels"] == 2
        assert lines_of(labels) == {0: "cow", third: given[third]}
        assert first in [entry["sample"]["row"] for entry in tab.call("history")["items"]]


def test_an_answer_that_was_not_seen_is_not_overwritten(store, labels):
    with serve(store, labels) as address:
        tab = Tab(address)
        row = tab.question()["row"]
        labels.write_text(f"id;label\n{row};cow\n")
        assert refusal(tab.answer, "ant") == (
            409,
            f"Someone has labelled {row} 'cow' meanwhile, so nothing was saved.",
        )
        other = tab.call("question")["question"] or tab.question()
        tab.answer("COW ")
    assert labels.read_text() == f"id;label\n{row};cow\n{other['row']};cow\n"


def test_annotators_who_disagree_are_read_written_and_settled(store, labels):
    labels.write_text("id,label,annotator\n0,ant,first\n0,bee,second\n1,bee,first\n")
    with serve(store, labels) as address:
        tab = Tab(address, "disputes", person="third")
        assert [vote["person"] for vote in tab.question()["votes"]] == ["first", "second"]
        tab.answer("ant")
        assert labels.read_text() == "id,label,annotator\n0,ant,third\n0,,second\n1,bee,first\n"
        tab.call("undo", step=tab.state["undo"]["step"], undone=True)
    assert labels.read_text() == "id,label,annotator\n0,ant,first\n0,bee,second\n1,bee,first\n"


def test_a_disk_with_no_locks_syncs_each_answer(store, labels, monkeypatch):
    def no_locks(*_):
        raise OSError(524, "Unknown error 524")

    synced, fsync = [], os.fsync
    monkeypatch.setattr("fcntl.flock", no_locks)
    monkeypatch.setattr("os.fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    with serve(store, labels) as address:
        Tab(address).answer("ant")
        assert synced[-2:] == [labels.stat().st_ino, labels.parent.stat().st_ino]
    assert list(lines_of(labels).values()) == ["ant"]


def test_an_answer_whose_file_was_never_written_is_written_at_the_next_start(
    store, labels, monkeypatch
):
    with serve(store, labels) as address:
        tab = Tab(address, person="first")
        row = tab.question()["row"]
        tab.answer("ant")
        monkeypatch.setattr(LabelFile, "prepare", lambda *_: lambda: None)  # as in a kill
        edit = {"row": row, "version": "", "label": {"present": ["bee"]}}
        edit["version"] = tab.call("sample", row=row)["sample"]["version"]
        tab.call("save", how="edited", items=[edit])
        monkeypatch.undo()
    assert lines_of(labels) == {row: "ant"}
    with serve(store, labels):
        assert lines_of(labels) == {row: "bee"}


def test_a_write_that_fails_saves_nothing(store, labels, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    labels.write_bytes(before := "id|label\n0|žába\n1|ant\n".encode("cp1250"))
    with TableFormat("|", "cp1250").applied(), serve(store, labels) as address:
        tab = Tab(address)
        row = tab.question()["row"]
        assert "Save it as UTF-8" in refusal(tab.answer, "猫")[1]
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", full_disk)
            assert "No space" in refusal(tab.answer, "bee")[1]
        assert tab.call("state")["state"]["n_labels"] == 2 and labels.read_bytes() == before
        tab.answer("čáp")
    assert labels.read_bytes() == before + f"{row}|čáp\n".encode("cp1250")


def test_a_request_needs_the_token_the_host_and_the_origin(store, labels, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(N_ROWS, 8, 8), dtype=np.uint8)
    np.save(tmp_path / "images.npy", pixels)
    options = "--images", tmp_path / "images.npy", "--proxy-host", "hub.invalid"
    with serve(store, labels, *options) as address:
        root, query = address.split("?")
        assert root.startswith("http://127.0.0.1:")

        def get(path, query=query, body=None, **headers):
            return Tab.opener.open(urllib.request.Request(f"{root}{path}?{query}", body, headers))

        np.testing.assert_array_equal(Image.open(io.BytesIO(get("image/7").read())), pixels[7])
        assert "script-src 'self'" in get("").headers["Content-Security-Policy"]
        requests = ["", "image/7", "download/labels"], [("api/state", b'{"tab": "a"}')]
        for path, body in [(path, None) for path in requests[0]] + requests[1]:
            assert get(path, body=body, Origin=root.rstrip("/")).status == 200
            assert get(path, body=body, Host="hub.invalid", Origin="https://hub.invalid").status
            assert refusal(get, path, "", body)[0] == 403
            assert refusal(get, path, "token=%C3%A9", body, **{"X-Forwarded-For": "a"})[0] == 403
            assert refusal(get, path, body=body, Host="other.invalid")[0] == 403
            assert refusal(get, path, body=body, Origin="http://other.invalid")[0] == 403
        assert refusal(get, "image/151") == (400, "This job has no such image.")
        assert refusal(get, "page/missing.js")[0] == 404
        items = [{"row": True}], [{"row": 150, "skip": True}], [3], [{"row": 1, "label": 2}]
        saves = ({"tab": "a", "step": "a:b", "how": "grid", "items": each} for each in items)
        for body in ["{", "[]", '{"tab": 1}', *map(json.dumps, saves)]:
            assert refusal(get, "api/save", body=body.encode())[0] == 400
    assert [file.stat().st_mode & 0o077 for file in tmp_path.glob("*.annotate/.page-*")] == [0]


def test_names_are_read_back_as_typed_or_refused(store, labels):
    with serve(store, labels) as address:
        tab, given = Tab(address), {}
        for name in ["a|b", "", "x" * 201, "a\0", "NA"]:
            assert refusal(tab.answer, name)[0] == 400
        for name in ["=1+1", 'a "b", c; d', "größe 猫", "-3", "'tis"]:
            given[tab.question()["row"]] = name
            tab.answer(name)
    read = read_labels(labels, None, N_ROWS)
    assert dict(zip(read.rows, read.classes[read.values], strict=True)) == given
    assert ",'=1+1\n" in labels.read_text("utf-8")


def test_findings_are_present_absent_or_unknown(store, labels):
    with serve(store, labels, "--multilabel", "--classes", "A", "B") as address:
        tab, rows = Tab(address), []
        for present, unknown in [([], []), (["A"], []), (["B"], ["A"])] * 2:
            rows.append(tab.question()["row"])
            tab.answer(*present, unknown=unknown)
            assert read_labels(labels, None, N_ROWS).multilabel
        assert not tab.state["failure"]
    assert read_labels(labels, None, N_ROWS).y[rows].tolist() == [[0, 0], [1, 0], [-1, 1]] * 2


def test_given_labels_are_overruled_and_never_written(store, labels, tmp_path):
    given = tmp_path / "given.xlsx"
    pd.DataFrame({"id": range(60), "label": ["cow", *TRUTH[1:60]]}).to_excel(given, index=False)
    before = given.read_bytes()
    with serve(store, labels, "--given", given) as address:
        tab = Tab(address, "doubtful")
        assert finish(tab, "review") is None
        assert (tab.question()["row"], tab.question()["suggestion"]["present"]) == (0, ["ant"])
        tab.answer("ant")
        assert lines_of(labels) == {0: "ant"}
        assert "--given" in refusal(tab.call, "class", action="remove", name="bee")[1]
        tab.call("undo", step=tab.state["undo"]["step"], undone=True)
    assert not lines_of(labels) and given.read_bytes() == before


def test_a_workbook_is_not_written_to(store, tmp_path, capsys):
    pd.DataFrame({"id": [1], "label": ["ant"]}).to_excel(book := tmp_path / "a.xlsx", index=False)
    before = book.read_bytes()
    assert main(["annotate", str(store), str(book)]) == 2
    assert f"--given {book}" in capsys.readouterr().err and book.read_bytes() == before


@pytest.mark.parametrize(
    ("before", "after", "encoding"),
    [
        ("id,label\n1,ant\n2,bee", "id,label\n1,ant\n2,cow\n3,ant\n", "utf-8"),
        ("1,ant\n2,bee\n", "1,ant\n2,cow\n3,ant\n", "utf-8-sig"),
        ("id\tlabel\r\n2\tbee\r\n3\t\r\n", "id\tlabel\r\n2\tcow\r\n3\tant\r\n", "utf-16"),
        (
            'Zählung;;\r\nLabel;Note;ID\r\n"bee";"a\nb";1\r\n\r\nbee;"größer; c";2\r\n',
            'Zählung;;\r\nLabel;Note;ID\r\n"bee";"a\nb";1\r\n\r\ncow;"größer; c";2\r\nant;;3\r\n',
            "cp1252",
        ),
        ("id,label\n2,bee\n2,bee\n", "id,label\n2,cow\n2,\n3,ant\n", "utf-8"),
    ],
)
def test_a_users_file_keeps_its_form(labels, before, after, encoding):
    labels.write_bytes(before.encode(encoding))
    file = LabelFile(labels, Reader(None, N_ROWS, LabelOptions(), False), labels.parent)
    file.load()
    for row, name in (2, "cow"), (3, "ant"), (4, "ant"):
        file.prepare({row: (("", name),)})()
    file.prepare({4: ()})()
    assert labels.read_bytes() == after.encode(encoding)


@pytest.mark.parametrize(
    ("before", "added"),
    [
        (
            "Image Index,Finding Labels,Age,Patient ID\n"
            "00000001_000.png,A|B,50,1\n00000002_000.png,B,61,2\n",
            "{name}.png,A,,{patient}\n",
        ),
        ("id,label\n00000001_000.jpg,A;B\n00000002_000.jpg,C\n", '{name}.jpg,"A;C"\n'),
        ("id,label\n00000001_000.jpg,A|?\n00000002_000.jpg,C|B\n", "{name}.jpg,A\n"),
    ],
)
def test_a_new_row_is_like_the_files_others(before, added, labels, tmp_path):
    names = [f"{row:08}_000" for row in range(30)]
    frame = pd.DataFrame(features(np.arange(30))).add_prefix("x")
    frame.assign(id=[f"{name}.jpg" for name in names]).to_csv(tmp_path / "x.csv", index=False)
    assert main(["graph", str(tmp_path / "x.csv"), str(tmp_path / "graph.zarr")]) == 0
    labels.write_text(before)
    with serve(tmp_path / "graph.zarr", labels, "--multilabel") as address:
        tab = Tab(address)
        row = tab.question()["row"]
        tab.answer(*(["A", "C"] if ";" in added else ["A"]))
    assert labels.read_text() == before + added.format(name=names[row], patient=row)
    read = read_labels(labels, np.array([f"{name}.jpg" for name in names]), 30, multilabel=True)
    assert set(read.classes) <= {"A", "B", "C"}
