"""The labelling page's server and files, through its routes. test_annotate_page has the browser."""

import io
import json
import os
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.annotate import Tab
from emsl_dist import Graph, InputError, build_graph
from emsl_dist.annotate import desk
from emsl_dist.annotate.answers import Answer
from emsl_dist.annotate.label_file import LabelFile, Reader
from emsl_dist.cli.annotate import running
from emsl_dist.cli.main import build_parser, main
from emsl_dist.io.labels import read_labels
from emsl_dist.io.tables import TableFormat
from emsl_dist.review import review

NAMES = np.array(["ant", "bee", "cow"])
TRUTH = NAMES[np.arange(150) % 3]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    X = np.random.default_rng(0).normal(size=(150, 4)) + 4 * np.eye(4)[np.arange(150) % 3]
    build_graph(X, store=(path := tmp_path_factory.mktemp("annotate") / "graph.zarr"))
    return str(path)


@pytest.fixture
def labels(tmp_path):
    return tmp_path / "labels.csv"


@pytest.fixture
def serve(store, labels):
    @contextmanager
    def start(*options):
        arguments = ["annotate", store, str(labels), *map(str, options)]
        with running(build_parser().parse_args(arguments)) as address:
            yield address

    return start


def on_disk(path):
    labels = read_labels(path, None, 150)
    return {row: labels.classes[labels.y[row]] for row in np.flatnonzero(labels.y >= 0).tolist()}


def refusal(call, *args, **kwargs):
    with pytest.raises(urllib.error.HTTPError) as caught:
        call(*args, **kwargs)
    return caught.value.code, json.load(caught.value)["error"]


def finish(tab, task):
    progress = tab.call("start", task=task)
    while progress["running"]:
        time.sleep(0.05)
        progress = tab.call("progress")
    return progress


def test_from_no_labels_to_the_predictions_of_propagate(serve, store, labels, tmp_path):
    with serve("-o", tmp_path / "button.csv") as address:
        tab, given = Tab(address), {}
        assert tab.question()["guess"] is None
        assert "no labels" in finish(tab, "predictions")["messages"]["predictions"]
        for _ in range(15):
            row = tab.question()["row"]
            tab.answer(given.setdefault(row, TRUTH[row]))
            assert on_disk(labels) == given
        question = tab.question()
        assert len(given) == 15 and question["guess"]["present"][0] in NAMES
        assert (
            [n["label"]["present"][0] for n in question["neighbours"]]
            == [given[n["row"]] for n in question["neighbours"]]
            != []
        )
        progress = finish(tab, "predictions")
    assert {c["name"]: c["count"] for c in progress["classes"]} == dict(
        pd.Series(given).value_counts()
    )
    assert main(["propagate", store, str(labels), "-o", str(tmp_path / "command.csv")]) == 0
    assert (tmp_path / "button.csv").read_bytes() == (tmp_path / "command.csv").read_bytes()
    assert np.mean(pd.read_csv(tmp_path / "button.csv")["label"] == TRUTH) > 0.95


def test_skips_outlast_a_restart_and_the_questions_end(serve, labels):
    labels.write_text("id,label\n" + "".join(f"{r},{TRUTH[r]}\n" for r in range(147)))
    with serve() as address:
        tab = Tab(address)
        skipped = tab.question()["row"]
        tab.call("skip", row=skipped)
    with serve() as address:
        tab = Tab(address)
        while tab.question():
            tab.answer("ant")
    assert set(range(150)) - on_disk(labels).keys() == {skipped}


def test_a_tab_that_was_away_cannot_overwrite_another(serve, labels, monkeypatch):
    with serve() as address:
        away, other = Tab(address), Tab(address)
        row = away.question()["row"]
        with monkeypatch.context() as patch:
            patch.setattr(desk, "LEASE_SECONDS", 0)
            assert other.question()["row"] == row
        other.answer("ant")
        assert refusal(away.answer, "bee")[0] == 409
    assert on_disk(labels) == {row: "ant"}


def test_what_another_program_saves_is_kept(serve, labels):
    with serve() as address:
        tab = Tab(address)
        first = tab.question()["row"]
        tab.answer("ant")
        second = tab.question()["row"]
        labels.write_text(f"id;label\n{first};bee\n{second};cow\n")
        assert "labelled it 'cow'" in refusal(tab.answer, "ant")[1]
        assert "changed that label" in refusal(tab.call, "undo")[1]
        third = tab.call("question")["question"]["row"]
        tab.answer("ANT ")
    assert labels.read_text() == f"id;label\n{first};bee\n{second};cow\n{third};ANT\n"


def test_a_spreadsheet_that_saves_an_older_copy_erases_no_answer(serve, labels):
    labels.write_text("id,label\n0,ant\n")
    with serve() as address:
        tab, given = Tab(address), {0: "bee"}
        for _ in range(3):
            row = tab.question()["row"]
            tab.answer(given.setdefault(row, TRUTH[row]))
        labels.write_text("id,label\n0,bee\n")
        assert tab.call("progress")["n_labels"] == 4
    assert on_disk(labels) == given


def test_an_answer_and_its_folder_are_synced_on_a_disk_with_no_locks(serve, labels, monkeypatch):
    def no_locks(*_):
        raise OSError(524, "Unknown error 524")

    synced, fsync = [], os.fsync
    monkeypatch.setattr("fcntl.flock", no_locks)
    monkeypatch.setattr("os.fsync", lambda fd: (synced.append(os.fstat(fd).st_ino), fsync(fd)))
    with serve() as address:
        Tab(address).answer("ant")
        assert synced[-2:] == [labels.stat().st_ino, labels.parent.stat().st_ino]
    assert list(on_disk(labels).values()) == ["ant"]


def test_the_given_format_holds_for_every_answer(serve, labels):
    labels.write_bytes(before := "id|label\n0|žába\n1|ant\n".encode("cp1250"))
    with TableFormat("|", "cp1250").applied(), serve() as address:
        tab = Tab(address)
        row = tab.question()["row"]
        tab.answer("čáp")
        assert finish(tab, "predictions")["messages"]["predictions"].startswith("Wrote")
    assert labels.read_bytes() == before + f"{row}|čáp\n".encode("cp1250")


def test_one_process_writes_a_file(serve):
    with serve(), pytest.raises(InputError, match="Another `emsl annotate`"), serve():
        pass


def test_a_request_needs_the_token_the_host_and_the_origin(serve, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(150, 8, 8), dtype=np.uint8)
    np.save(tmp_path / "images.npy", pixels)
    with serve("--images", tmp_path / "images.npy") as address:
        root, query = address.split("?")
        assert root.startswith("http://127.0.0.1:")

        def get(path, query=query, body=None, **headers):
            return Tab.opener.open(urllib.request.Request(f"{root}{path}?{query}", body, headers))

        np.testing.assert_array_equal(Image.open(io.BytesIO(get("image/7").read())), pixels[7])
        assert "script-src 'self'" in get("").headers["Content-Security-Policy"]
        for path, body in [("", None), ("image/7", None), ("api/progress", b'{"tab": "a"}')]:
            assert get(path, body=body, Origin=root.rstrip("/")).status == 200
            assert refusal(get, path, "", body)[0] == 403
            assert refusal(get, path, "token=%C3%A9", body)[0] == 403
            assert refusal(get, path, body=body, Host="other.invalid")[0] == 403
            assert refusal(get, path, body=body, Origin="http://other.invalid")[0] == 403
        assert refusal(get, "image/151") == (400, "This job has no such image.")
        assert refusal(get, "..%2Fserver.py")[0] == 404
        for body in [b"{", b"[]", b'{"tab": 1}', b'{"tab": "a", "row": true}']:
            assert refusal(get, "api/answer", body=body)[0] == 400


def test_names_are_read_back_as_typed_or_refused(serve, labels):
    names = ["=1+1", 'a "b", c; d', "größe 猫", "-3", "'tis"]
    with serve() as address:
        tab = Tab(address)
        for name in ["a|b", "", "x" * 201, "a\0"]:
            assert refusal(tab.answer, name)[0] == 400
        given = {}
        for name in names:
            given[tab.question()["row"]] = name
            tab.answer(name)
    assert on_disk(labels) == given
    assert ",'=1+1\n" in labels.read_text("utf-8")


def test_findings_are_present_absent_or_unknown(serve, labels):
    with serve("--multilabel") as address:
        tab, rows = Tab(address), []
        for present, unknown in [([], []), (["A"], []), (["B"], ["A"])] * 3:
            rows.append(tab.question()["row"])
            tab.answer(*present, unknown=unknown)
            assert read_labels(labels, None, 150).multilabel
        assert tab.question()["neighbours"] and not tab.call("progress")["failure"]
    assert read_labels(labels, None, 150).y[rows].tolist() == [[0, 0], [1, 0], [-1, 1]] * 3


def test_a_doubtful_label_is_corrected_and_the_audit_is_blind(serve, labels, tmp_path, capsys):
    given = tmp_path / "given.xlsx"
    pd.DataFrame({"id": range(60), "label": ["cow", *TRUTH[1:60]]}).to_excel(given, index=False)
    before = given.read_bytes()
    with serve("--given", given) as address:
        tab = Tab(address, "doubtful")
        assert finish(tab, "review")["review"]["estimate"]["value"] > 0.9
        question = tab.question()
        assert (question["row"], question["given"]["present"]) == (0, ["cow"])
        tab.answer(*question["guess"]["present"])

        tab, audited = Tab(address, "audit"), {}
        for number in range(8):
            question = tab.question()
            assert not any(question[hint] for hint in ("guess", "likeliest", "neighbours"))
            row = question["row"]
            tab.answer(audited.setdefault(row, "yak" if number < 2 else TRUTH[row]))
        assert tab.call("progress")["audit"]["value"] == 0.75
        assert finish(tab, "predictions")["messages"]["predictions"].startswith("Wrote")
    assert on_disk(labels) == {0: "ant"} and given.read_bytes() == before
    assert on_disk(tmp_path / "labels.csv.annotate/audit.csv") == audited
    assert pd.read_csv(tmp_path / "labels.csv.annotate/predictions.csv")["label"][0] == "ant"
    tables = [
        str(tmp_path / f"labels.csv.annotate/{name}.csv") for name in ("predictions", "audit")
    ]
    assert main(["certify", *tables, "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["accuracy"]["value"] == 0.75
    assert "drawn" not in printed.err and "skipped" not in printed.err


def test_a_doubtful_finding_leaves_unknown_ones_unknown(serve, labels):
    cells = [f"{name}|" for name in TRUTH[:90]]
    labels.write_text(
        pd.DataFrame({"label": ["ant|bee|cow?", *cells[1:]]}).to_csv(index_label="id")
    )
    with serve("--multilabel") as address:
        tab = Tab(address, "doubtful")
        finish(tab, "review")
        assert tab.question()["guess"] == {"present": ["ant"], "unknown": ["cow"]}


def test_a_patients_samples_are_held_out_together(serve, store, labels):
    patients = np.arange(150) // 5
    table = pd.DataFrame({"label": NAMES[patients % 3], "Patient ID": patients})
    labels.write_text(table[:120].to_csv(index_label="id"))
    with serve() as address:
        shown = finish(Tab(address), "review")["review"]["estimate"]
    y = np.where(patients < 24, patients % 3, -1)
    groups = np.where(y < 0, 150 + np.arange(150), patients)
    assert shown == asdict(review(Graph.open(store), y, groups=groups).estimate)


def open_file(path):
    return LabelFile(
        path, Reader(lambda p: read_labels(p, None, 150), None, 150, False), path.parent
    )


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
    file = open_file(labels)
    file.set(2, Answer(("cow",)))
    file.set(3, Answer(("ant",)))
    file.set(4, Answer(("ant",)))
    file.set(4, None)
    assert labels.read_bytes() == after.encode(encoding)


def test_a_write_that_fails_changes_nothing(labels, monkeypatch):
    labels.write_bytes(before := "id,label\n1,größe\n".encode("cp1252"))
    file = open_file(labels)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        file.set(2, Answer(("猫",)))

    def full_disk(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("os.fsync", full_disk)
        file.set(2, Answer(("bee",)))
    assert labels.read_bytes() == before
    file.set(3, Answer(("cow",)))
    assert labels.read_bytes() == before + b"3,cow\n"


def test_a_workbook_is_not_written_to(store, tmp_path, capsys):
    pd.DataFrame({"id": [1], "label": ["ant"]}).to_excel(book := tmp_path / "a.xlsx", index=False)
    before = book.read_bytes()
    assert main(["annotate", store, str(book)]) == 2
    assert f"--given {book}" in capsys.readouterr().err and book.read_bytes() == before
