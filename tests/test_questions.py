"""A project's questions: their guesses, the random ones among them, and searches for a class."""

import shutil

import dask
import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from emsl_dist import Graph, InputError, Project, build_graph
from emsl_dist.io.labels import Labels
from emsl_dist.project.adviser import Adviser
from emsl_dist.project.questions import ProjectAdviser
from emsl_dist.steps import choose
from tests.project_data import answers, emsl, fill_in, table
from tests.test_class_names import texts  # noqa: F401

DATA, TRUTH = table(300, spread=0.8)
RARE = TRUTH.index[7::30]
DATA.loc[7::30, list("abcdef")] = 0.2 * DATA.loc[7::30, list("abcdef")] + [3, 3, 0, 0, 0, 0]
TRUTH[RARE] = "fraud"


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("job") / "p", DATA)
    project.add_labels(answers(TRUTH, TRUTH.index[:15]))
    return project.folder.path


@pytest.fixture
def project(labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(shutil.copytree(labelled, "p"))


def labels_of(rows, values, n_rows, classes):
    return Labels.among(np.array(rows), np.array(values, np.int32), n_rows, classes)


def assert_guesses_as_predicted_with_one_fit(project, monkeypatch):
    """First by a fit of its own, and then by the stored one."""
    asked = project.suggest(12)
    predicted = project.predictions().set_index("id").loc[asked["id"]]
    assert asked["guess"].tolist() == predicted["label"].tolist()
    np.testing.assert_allclose(asked["confidence"], predicted["confidence"], atol=6e-4)
    monkeypatch.delattr(choose, "classify")
    pd.testing.assert_frame_equal(project.suggest(12), asked)


def test_the_guesses_are_the_predictions_with_hints_and_votes(project, monkeypatch):
    project.add_hints(answers(TRUTH, TRUTH.index[::2]), name="rule")
    for name in "ada", "bo":
        project.add_labels(answers(TRUTH, TRUTH.index[20:32]), annotator=name)
    assert_guesses_as_predicted_with_one_fit(project, monkeypatch)


def test_so_they_are_with_findings(tmp_path, monkeypatch):
    project = Project.create(tmp_path / "p", DATA, multilabel=True)
    assert project.suggest(3)["confidence"].tolist() == [0, 0, 0]
    given = answers(TRUTH, TRUTH.index[:30])
    project.add_labels(given.assign(label=given["label"].replace("login", "login|refund")))
    assert set(project.suggest(9, find="fraud")["id"]) == set(RARE[1:])
    assert_guesses_as_predicted_with_one_fit(project, monkeypatch)


def test_so_they_are_with_shortlists(tmp_path, monkeypatch):
    rng, truth = np.random.default_rng(0), np.arange(560) % 70
    project = Project.create(
        tmp_path / "p", rng.normal(size=(70, 8))[truth] + 0.4 * rng.normal(size=(560, 8))
    )
    project.add_labels(pd.Series(truth[:70]))
    with dask.config.set({"emsl.dense-values": 1}):
        assert_guesses_as_predicted_with_one_fit(project, monkeypatch)


def test_every_tenth_answer_is_logged_as_random_whatever_the_batches(project):
    asked = []
    for batch, n in enumerate([3, 3, 14]):
        emsl(f"suggest p -n {n} -o {batch}.csv")
        fill_in(f"{batch}.csv", TRUTH)
        emsl(f"import p {batch}.csv")
        asked += pd.read_csv(f"{batch}.csv")["id"].tolist()
    how = project.labels().set_index("id")["how"][asked]
    assert how.tolist() == (["suggested"] * 4 + ["random"] + ["suggested"] * 5) * 2


def test_the_random_questions_are_uniform_over_the_open_rows(project):
    with ProjectAdviser(project.rows()) as adviser:
        drawn = [adviser.next(1, pending=range(15, 19), skip=[19]) for _ in range(2800)]
    assert {each.how[0] for each in drawn} == {"random"}
    counts = np.bincount([each.rows[0] for each in drawn], minlength=300)
    assert not counts[:20].any() and chisquare(counts[20:]).pvalue > 0.001


def test_a_long_lived_adviser_follows_the_log_and_outlasts_the_stored_fit(project):
    project.predictions()
    with ProjectAdviser(project.rows()) as adviser:
        before = adviser.guesses([100, 101])
        adviser.close()
        project.predictions(method="lgc")
        np.testing.assert_array_equal(adviser.guesses([100, 101]).labels, before.labels)
        for sample, name in ("t100", "zebra"), ("t101", "fraud"):
            project.add_labels({sample: name})
            adviser.read_log()
            after = adviser.guesses([100, 101])
            assert after.classes[after.labels[int(sample == "t101")]] == name
        assert len(set(adviser.next(400).rows)) == 300 - 17


def test_a_search_finds_the_class_and_then_says_that_no_more_are_likely(project, capsys):
    found = project.suggest(9, find="FRAUD")
    assert set(found["id"]) == set(RARE[1:]) and not found.attrs["note"]
    project.add_labels(answers(TRUTH, found["id"]))
    for n in 49, 1:
        misses = project.suggest(n, find="fraud")
        assert not misses.attrs["note"]
        project.add_labels(answers(TRUTH, misses["id"]))
    emsl("suggest p --find fraud -o more.csv")
    assert "None of the last 50 answers was 'fraud'" in capsys.readouterr().err
    assert project.labels()["how"].value_counts().to_dict() == {"searched": 59, "given": 15}


@pytest.mark.parametrize("has_features", [True, False])
def test_a_search_turns_away_from_the_misses(has_features):
    X = np.column_stack([np.linspace(-1, 1, 201), np.zeros(201)])
    graph = build_graph(X, metric="euclidean", n_blocks=3)
    store = (graph if has_features else Graph.from_scipy(graph.to_scipy(), n_blocks=3)).store
    with Adviser(store) as adviser:
        assert sorted(adviser.like(100, 4).rows) == [98, 99, 101, 102]
        adviser.learn(labels_of([97, 98, 100], [1, 1, 0], 201, ["it", "other"]))
        assert sorted(adviser.find("it", 4, skip=[99]).rows) == [101, 102, 103, 104]


def test_workers_find_what_threads_do_among_many_labels(digits, request):
    X, truth, _ = digits
    store, found = build_graph(X, n_blocks=3).store, []
    for client in None, "client":
        with Adviser(store, client and request.getfixturevalue(client)) as adviser:
            adviser.learn(labels_of(range(900), truth[:900] == 8, len(X), ["other", "eight"]))
            found.append(adviser.find("eight", 40).rows.tolist())
    assert found[0] == found[1] and np.mean(truth[found[0]] == 8) > 0.95


@pytest.mark.parametrize(
    ("asking", "message"),
    [
        ({"find": "frad"}, "No class is named 'frad'. The classes are 'billing'"),
        ({"like": "stolen card"}, "not embedded by a model that reads text"),
        ({"like": " "}, "needs some words"),
        ({"find": "fraud", "strategy": "random"}, "Drop --strategy"),
    ],
)
def test_a_search_that_cannot_start_says_why(project, asking, message):
    with pytest.raises(InputError, match=message):
        project.suggest(5, **asking)


def test_separate_files_can_be_searched_from_an_example(project, capsys):
    answers(TRUTH, RARE[:1]).to_csv("one.csv", index=False)
    store = project.graph.store.root.url
    emsl(f"suggest {store} one.csv --find fraud -n 9 -o found.csv")
    assert set(pd.read_csv("found.csv")["id"]) == set(RARE[1:])
    emsl(f"suggest {store} one.csv --like fraud -o like.csv", status=2)
    assert "only a project" in capsys.readouterr().err


def test_a_text_or_a_description_starts_a_search(texts, tmp_path):  # noqa: F811
    frame, truth, options = texts
    project = Project.create(tmp_path / "p", frame, classes={"c1": "late lost box"}, **options)
    for asking, topic in [
        ({"like": "password locked"}, "login"),
        ({"find": "c1"}, "parcel"),
        ({"find": "new", "like": "invoice fee"}, "billing"),
    ]:
        assert set(truth[project.suggest(8, **asking)["id"]]) == {topic}
