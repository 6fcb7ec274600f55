"""The labelling page on a project, over HTTP."""

import io
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from benchmarks.annotate import Tab
from emsl_dist import Project
from emsl_dist.cli.annotate import running
from emsl_dist.cli.main import build_parser, main
from tests.test_annotate import finish, refusal

NAMES = np.array(["ant", "bee", "cow"])
TRUTH = pd.Series(NAMES[np.arange(150) % 3], [f"s{row}" for row in range(150)])


def table(rows):
    X = np.random.default_rng(rows[0]).normal(size=(len(rows), 3)) + 5 * np.eye(3)[rows % 3]
    frame = pd.DataFrame(X, columns=["x", "y", "z"])
    return frame.assign(id=[f"s{row}" for row in rows], note=[f"note {row}" for row in rows])


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("built") / "job"
    Project.create(path, table(np.arange(150)), feature_columns=["x", "y", "z"])
    return path


@pytest.fixture
def project(built, tmp_path):
    return Project.open(shutil.copytree(built, tmp_path / "job"))


@contextmanager
def serve(project, *options):
    arguments = ["annotate", str(project.folder.path), *map(str, options)]
    with running(build_parser().parse_args(arguments)) as address:
        yield address


def logged(project, columns="kind, sample, label, annotator, how"):
    query = f"SELECT {columns} FROM entries WHERE kind IN ('answer', 'skip') ORDER BY number"
    with closing(sqlite3.connect(project.folder.path / "log.sqlite")) as connection:
        return connection.execute(query).fetchall()


def labels(project):
    return project.labels().set_index("id")["label"].to_dict()


def answer_truly(tab):
    name = tab.question()["id"]
    tab.answer(TRUTH[name])
    return name


def test_answers_undos_and_skips_are_logged_before_they_are_confirmed(project):
    with serve(project, "--annotator", "Ada") as address:
        tab = Tab(address)
        question = tab.question()
        first = question["id"]
        assert f"note: note {question['row']}" in question["text"].splitlines()
        tab.answer("ant")
        assert logged(project) == [("answer", first, "ant", "Ada", "suggested")]
        assert tab.call("undo")["question"]["id"] == first and not labels(project)
        tab.answer("bee")
        second = tab.question()
        tab.call("skip", row=second["row"])
    assert logged(project)[1:] == [
        ("answer", first, None, "Ada", "suggested"),
        ("answer", first, "bee", "Ada", "suggested"),
        ("skip", second["id"], None, "Ada", "suggested"),
    ]
    assert all(time for (time,) in logged(project, "time"))
    project.add_labels(TRUTH.drop([first, second["id"]])[1:])
    with serve(project) as address:
        tab = Tab(address)
        answer_truly(tab)
        assert tab.question() is None
    assert set(TRUTH.index) - labels(project).keys() == {second["id"]}


def test_a_kill_loses_no_confirmed_answer(project):
    command = [sys.executable, "-m", "emsl_dist", "annotate", str(project.folder.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            tab = Tab(server.stdout.readline().strip())
            given = [answer_truly(tab) for _ in range(5)]
        finally:
            server.kill()
    assert labels(project) == TRUTH[given].to_dict()


def test_an_import_shows_up_and_is_not_overwritten(project):
    with serve(project) as address:
        tab = Tab(address)
        shown = tab.question()["id"]
        project.add_labels({shown: "Cow"}, annotator="Bo")
        assert tab.call("progress")["classes"] == [{"name": "Cow", "count": 1}]
        assert "labelled it 'Cow'" in refusal(tab.answer, "ant")[1]
        other = tab.call("question")["question"] or tab.question()
        tab.answer("cow ")
    assert labels(project) == {shown: "Cow", other["id"]: "Cow"}


def test_the_button_writes_the_projects_fit_and_spares_a_persons_file(project, tmp_path):
    project.add_labels(TRUTH[:12])
    output = tmp_path / "out.csv"
    with serve(project, "-o", output) as address:
        tab = Tab(address)
        answer_truly(tab)
        assert finish(tab, "predictions")["messages"]["predictions"] == f"Wrote {output}"
        fit = project.folder.answers().fit
        expected = project.predictions()[["id", "label", "note"]]
        assert project.folder.answers().fit == fit and fit.details["n_labels"] == 13
        assert pd.read_csv(output)[list(expected)].values.tolist() == expected.values.tolist()
        output.write_text(mine := "id,label\ns1,corrected\n")
        assert not finish(tab, "predictions")["messages"]["predictions"].startswith("Wrote")
    assert output.read_text() == mine


def test_the_pages_audit_is_the_projects(project):
    with serve(project) as address:
        tab = Tab(address, "audit")
        assert tab.question() is None and "no labels" in tab.view["reason"]
        project.add_labels(TRUTH[:30])
        finish(tab, "review")
        tab, asked = Tab(address, "audit"), []
        for number in range(25):  # more than one draw
            question = tab.question()
            assert question["guess"] is None and not question["note"]
            asked.append(question["id"])
            if number == 3:
                tab.call("skip", row=question["row"])
            else:
                tab.answer("yak" if number < 2 else TRUTH[question["id"]])
        progress = tab.call("progress")
        assert (progress["n_labels"], progress["audit"]["value"]) == (30, 22 / 25)
        assert project.audit(25)["id"].tolist()[:25] == asked
        assert project.certify(precision=0.5).attrs["accuracy"]["value"] == 22 / 25

        assert answer_truly(Tab(address)) not in project.folder.answers().drawn
        assert "before the latest labels" in tab.call("progress")["audit_note"]
        progress = finish(tab, "predictions")
        assert (progress["n_labels"], progress["audit"]) == (30 + 24 + 1, None)


def test_a_doubtful_label_is_corrected_and_an_undo_restores_the_votes(project):
    wrong = TRUTH[:60].copy()
    wrong["s0"] = "cow"
    project.add_labels(wrong, annotator="Bo")
    project.add_labels(wrong[:1], annotator="Cy")
    with serve(project, "--annotator", "Ada") as address:
        tab = Tab(address, "doubtful")
        finish(tab, "review")
        assert tab.question()["id"] == "s0"
        tab.answer("ant")
        assert labels(project)["s0"] == "ant"
        assert tab.call("undo")["question"]["given"]["present"] == ["cow"]
        assert list(project.folder.answers().votes["s0"]) == ["Bo", "Cy"]
        tab.answer("cow")
    with serve(project) as address:
        assert finish(Tab(address), "review")["lengths"]["doubtful"] == 0
    assert logged(project)[-1] == ("answer", "s0", "cow", "Ada", "doubted")


def test_findings(project):
    project = Project.create(project.folder.path, multilabel=True, classes=["B", "A"])
    with serve(project) as address:
        tab, given = Tab(address), {}
        for present, unknown, cell in [([], [], "No Finding"), (["A"], ["B"], "A|B?")] * 2:
            given[tab.question()["id"]] = cell
            tab.answer(*present, unknown=unknown)
        assert [entry["name"] for entry in tab.view["classes"]] == ["B", "A"]
        assert tab.question() and not tab.call("progress")["failure"]
    assert labels(project) == given


def test_the_page_stops_taking_answers_when_the_rows_change(project):
    with serve(project) as address:
        tab = Tab(address)
        first = answer_truly(tab)
        tab.question()
        project.append(table(np.arange(150, 180)))
        assert "samples have changed" in refusal(tab.answer, "ant")[1]
    assert list(labels(project)) == [first]


def test_the_picture_is_the_one_that_was_embedded(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(24, 8, 8), dtype=np.uint8)
    files = [tmp_path / "images" / "ab"[n % 2] / f"{n // 2}.png" for n in range(24)]
    for file, picture in zip(files, pixels, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(file)
    project = Project.create(tmp_path / "job", tmp_path / "images", model="pixels")
    with serve(project) as address:
        tab = Tab(address)
        assert tab.question()["image"]
        for row, name in enumerate(project.graph.ids):
            shown = Image.open(io.BytesIO(tab.fetch(f"image/{row}")))
            np.testing.assert_array_equal(shown, pixels[files.index(tmp_path / "images" / name)])


@pytest.mark.parametrize("more", ["labels.csv", "--texts other.csv", "--given old.csv"])
def test_a_project_takes_no_other_file(project, more, capsys):
    assert main(["annotate", str(project.folder.path), *more.split()]) == 2
    assert "is a project" in capsys.readouterr().err
