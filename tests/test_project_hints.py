"""Hints in a project: importing them, keeping them, and working with no label."""

import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.annotate import Tab
from emsl_dist import InputError, Project, StoreError
from emsl_dist.project.fit_inputs import with_hints
from tests.page_tools import serve
from tests.project_data import CLASSES, answers, emsl, snapshot, table

DATA, TRUTH = table(240)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("job") / "p", DATA, classes=CLASSES).folder.path


@pytest.fixture
def project(empty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(shutil.copytree(empty, "p"))


def guesses():
    """Right on three rows in four."""
    frame = answers(TRUTH, TRUTH.index)
    frame.loc[::4, "label"] = np.random.default_rng(0).permutation(frame["label"][::4])
    return frame


def standing(project):
    rows, known = project.rows(), project.folder.answers()
    labels, hints = with_hints(rows, known, known.labels(rows.ids, rows.count))
    said = zip(rows.ids_of(hints.guesses.rows), *hints.guesses[1:], strict=True)
    return {(hints.names[h], s, labels.classes[k]): round(float(w), 2) for s, h, k, w in said}


def test_a_project_with_no_label_predicts_asks_and_audits(project):
    guesses().to_csv("llm.csv", index=False)
    emsl("import p llm.csv --hints")
    predictions = project.predictions().set_index("id")
    assert (predictions["label"] == TRUTH).mean() > 0.97 and predictions["confidence"].min() < 1
    questions = project.suggest(6)
    assert questions["guess"].tolist() == TRUTH[questions["id"]].tolist()
    new, new_truth = table(30, start=240, seed=5)
    assert (project.predict(new).set_index("id")["label"] == new_truth).mean() > 0.9
    review = project.review()
    assert review.estimate.value is None
    assert [(hint.name, hint.coverage, hint.accuracy) for hint in review.hints] == [
        ("llm", 1, None)
    ]
    audit = project.audit(80)
    assert project.certify(answers(TRUTH, audit["id"]), 0.9)["accepted"].mean() > 0.9


def test_the_page_guesses_with_no_label(project):
    project.add_hints(guesses())
    with serve(project) as address:
        tab = Tab(address)
        question = tab.question()
    assert question["guess"]["present"] == [TRUTH[question["id"]]]


def test_a_fit_knows_its_hints_and_importing_twice_changes_nothing(project):
    project.add_labels(answers(TRUTH, TRUTH.index[:30]))
    project.predictions()
    project.add_hints(guesses(), name="llm")
    assert "hints or classes have changed" in project.info().lines["fit"]
    project.predictions()
    before = snapshot(project.folder.path)
    assert project.add_hints(guesses()[::-1], name="llm").n_known == len(TRUTH)
    assert snapshot(project.folder.path) == before and project.info().figures["fit"]["is_current"]
    (hint,) = project.review().hints
    assert hint.accuracy == pytest.approx(np.mean(guesses()["label"][:30] == TRUTH.to_numpy()[:30]))


def test_later_guesses_correct_earlier_ones(project):
    project.add_hints({"t0": "login", "t1": "Refund", "t2": "login"}, name="a")
    project.add_hints({"t0": "billing", "t1": "", "t3": "ABSTAIN"}, name="a")
    assert standing(project) == {("a", "t0", "billing"): 1, ("a", "t2", "login"): 1}
    scores = pd.DataFrame(
        {"id": ["t4", "t5"], "score_login": [0.7, None], "score_refund": [0.3, None]}
    )
    project.add_hints(scores, name="a", replace=True)
    assert standing(project) == {("a", "t4", "login"): 0.7, ("a", "t4", "refund"): 0.3}
    for ids in (["t6", "t7"], ["t6", "t6"]):
        rules = pd.DataFrame({"id": ids, "label": ["login", "refund"], "annotator": "b"})
        rules.to_csv("rules.csv", index=False)
        project.add_hints("rules.csv")
    assert {key[1:]: w for key, w in standing(project).items() if key[0] == "b"} == {
        ("t6", "login"): 0.5,
        ("t6", "refund"): 0.5,
    }
    files = list(project.folder.path.glob("hints-*"))
    assert len(files) == 2
    files[0].write_bytes(b"damaged")
    with pytest.raises(StoreError, match="--hints --replace"):
        project.predictions()


def test_hints_follow_their_samples(project):
    project.add_hints(guesses(), name="llm")
    before = standing(project)
    project.append(table(12, start=240, seed=5)[0])
    assert standing(project) == before and project.add_hints(guesses(), name="llm").n_known
    Project.create("p", DATA[:0:-1], update=True)
    assert standing(project) == {key: w for key, w in before.items() if key[1] != "t0"}


def test_hints_by_row_number_refuse_reordered_data(tmp_path):
    X = DATA[list("abcdef")].to_numpy()[:40]
    Project.create(tmp_path / "p", X).add_hints({3: "a", 4: "b"})
    with pytest.raises(InputError, match="no longer the same"):
        Project.create(tmp_path / "p", X[::-1], update=True)


def test_hints_of_findings(tmp_path):
    project = Project.create(tmp_path / "p", DATA[:90], multilabel=True)
    cells = TRUTH[:90].map({"billing": "A|B", "login": "B", "refund": "No Finding"})
    project.add_hints(cells)
    assert (project.predictions().set_index("id")["label"].str.rstrip("|") == cells).mean() > 0.95


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": ["t0", "nobody"], "label": "login"}, "no sample 'nobody'"),
        ({"id": ["t0"], "label": "logn"}, "'logn' is none of the project's classes"),
        ({"id": ["t0"], "score_spam": 0.5}, "'spam' is none of the project's classes"),
        ({"id": ["t0"], "score_login": -2.5}, "no probability"),
        ({"id": ["t0"], "label": "login|refund"}, "several classes"),
        ({"id": ["t0"], "other": "login"}, "score_<class>"),
    ],
)
def test_a_bad_table_imports_nothing(project, columns, message):
    with pytest.raises(InputError, match=message):
        project.add_hints([guesses(), pd.DataFrame(columns)])
    assert not project.info().figures["hints"] and not list(project.folder.path.glob("hints-*"))
