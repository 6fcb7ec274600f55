"""A project's log: it only grows, importing twice changes nothing, and no answer is lost."""

import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, Project, StoreError
from tests.project_data import emsl, table


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("job") / "p", table(60)[0]).folder.path


@pytest.fixture
def project(empty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(shutil.copytree(empty, "p"))


def save(path, **labels):
    pd.DataFrame({"id": list(labels), "label": list(labels.values())}).to_csv(path, index=False)
    return path


def current(project):
    return project.labels().set_index("id")["label"].to_dict()


def test_importing_again_undoes_no_correction(project):
    project.add_labels(save("a.csv", t0="cat", t1="dog"))
    project.add_labels({"t0": "dog"})
    history = project.history()
    for again in "a.csv", shutil.copy("a.csv", "copy.csv"):
        assert project.add_labels(again).n_known == 2
    pd.testing.assert_frame_equal(project.history(), history)

    counts = project.add_labels(save("a.csv", t0="cat", t1="Cat", t2="dog"))
    assert (counts.n_new, counts.n_changed, counts.n_known) == (1, 1, 1)
    assert current(project) == {"t0": "dog", "t1": "cat", "t2": "dog"}
    project.add_labels(save("a.csv", t0="cat", t1="dog"))
    assert current(project)["t1"] == "dog"


def test_the_log_says_who_when_and_from_where(project):
    emsl(f"import p {save('a.csv', t0='cat')} --annotator first")
    project.withdraw(["t0"], "first")
    emsl("labels p -o history.csv --history")
    given, withdrawn = pd.read_csv("history.csv").to_dict("records")
    assert [given[key] for key in ("annotator", "how", "source")] == ["first", "given", "../a.csv"]
    assert pd.Timestamp(given["time"]).tzinfo and pd.isna(withdrawn["label"])
    assert current(project) == {}
    with sqlite3.connect("p/log.sqlite") as log:
        for statement in "DELETE FROM entries", "UPDATE entries SET label = 'x'":
            with pytest.raises(sqlite3.IntegrityError):
                log.execute(statement)


def test_named_answers_are_votes(project):
    project.add_labels(save("a.csv", t0="cat", t1="cat"), "first")
    assert project.add_labels(save("b.csv", t0="dog", t1="dog"), "second").n_disputed == 2
    project.add_labels({"t0": "cat"}, "third")
    labels = project.labels().set_index("id")
    assert labels.loc["t0", "label"] == "cat" and (labels["probability"] < 1).all()
    project.add_labels("b.csv", "second", later_wins=True)
    assert current(project) == {"t0": "dog", "t1": "dog"}


def test_tables_that_come_together_must_agree(project):
    both = [save("a.csv", t0="cat", t1="cat"), save("b.csv", t0="dog")]
    with pytest.raises(InputError, match="--later-wins"):
        project.add_labels(both)
    assert project.history().empty
    project.add_labels(both, later_wins=True)
    assert current(project) == {"t0": "dog", "t1": "cat"}


def test_a_job_does_not_turn_multilabel_by_a_slip(project):
    project.add_labels({"t0": "cat", "t1": "dog"})
    with pytest.raises(InputError, match="--multilabel"):
        project.add_labels({"t2": "cat|dog"})
    project.add_labels({"t2": "cat|dog"}, multilabel=True)
    project.add_labels({"t3": "No Finding", "t4": "cat|?"})
    expected = {"t0": "cat", "t1": "dog", "t2": "cat|dog", "t3": "No Finding", "t4": "cat|?"}
    assert current(project) == expected
    emsl("labels p -o out.csv")
    emsl("import p out.csv")
    assert current(project) == expected


@pytest.mark.parametrize("seed", range(2))
def test_random_answers_end_as_a_plain_tally_says(project, seed):
    rng, votes = np.random.default_rng(seed), {}
    for _ in range(40):
        sample, label = f"t{rng.integers(4)}", str(rng.choice(["cat", "dog", "hen"]))
        who = [None, "a", "b", "c"][rng.integers(4)]
        own = votes[sample] = {} if who is None else votes.get(sample, {})
        if rng.random() < 0.2:
            project.withdraw([sample], who)
            own.pop(who, None)
        else:
            project.add_labels({sample: label}, who)
            own[who] = label
        tallies = {
            s: [*Counter(v.values()).most_common(), (None, 0)] for s, v in votes.items() if v
        }
        standing = {name: entry.label for name, entry in project.folder.answers().current.items()}
        assert standing == {s: t[0][0] for s, t in tallies.items() if t[0][1] > t[1][1]}
    assert set(current(project)) <= set(tallies)


WRITER = """
import sys
from pathlib import Path
from emsl_dist.project.log import Entry, Log
for number in range(10**6):
    Log(Path("p/log.sqlite").absolute()).append(*[Entry("answer", f"t{number}", sys.argv[1])] * 20)
    print(number, flush=True)
"""


def test_writers_that_race_and_are_killed_lose_no_confirmed_answer(project):
    start = [sys.executable, "-c", WRITER]
    writers = {name: subprocess.Popen([*start, name], stdout=subprocess.PIPE) for name in "ab"}
    confirmed = {}
    for name, writer in writers.items():
        lines = [writer.stdout.readline() for _ in range(10)]
        writer.kill()
        confirmed[name] = int([*lines, *writer.communicate()[0].split()][-1]) + 1
    counts = project.history().groupby("label").size()
    assert all(counts[name] in (20 * n, 20 * n + 20) for name, n in confirmed.items())


def test_a_lost_log_is_not_taken_for_an_empty_one(project):
    (project.folder.path / "log.sqlite").unlink()
    for action in project.labels, lambda: Project.create("p"):
        with pytest.raises(StoreError, match="held the answers"):
            action()


def test_the_datas_own_columns_say_nothing_of_the_answers(tmp_path):
    data = table(60)[0].rename(columns={"id": "Ticket ID"})
    data = data.assign(status="rejected", answer="reject", correction="x", **{"label 2": "y"})
    features = data.select_dtypes("number").columns.tolist()
    project = Project.create(tmp_path / "p", data, id_column="Ticket ID", feature_columns=features)
    project.add_labels(
        pd.DataFrame({"label": ["cat", "dog"], "note": "", "Ticket ID": ["t0", "t1"]})
    )
    assert project.add_labels(project.labels().assign(label=["dog", "cat"])).n_changed == 2
    assert current(project) == {"t0": "dog", "t1": "cat"}


def test_predictions_are_not_taken_for_labels(project):
    project.add_labels({"t0": "cat", "t1": "dog"})
    for top in None, 1:
        with pytest.raises(InputError, match="--hints"):
            project.add_labels(project.predictions(top=top))
    assert len(project.history()) == 2


def test_a_person_is_one_voter_however_the_name_is_spelled(project):
    votes = {"id": ["t0", "t1"], "label": "cat", "annotator": ["Zoë", "zoe\u0308"]}
    project.add_labels(pd.DataFrame(votes))
    project.add_labels({"t0": "dog"}, "ZOË")
    assert set(project.history()["annotator"]) == {"Zoë"}
    assert current(project) == {"t0": "dog", "t1": "cat"}
    project.withdraw("t0", "zoë")
    assert current(project) == {"t1": "cat"}


def test_hints_may_have_decimal_commas(project):
    Path("h.csv").write_text("id;score_cat;score_dog\nt0;0,125;0,875\nt1;0,9;0,1\n")
    Path("same.csv").write_text("id,score_cat,score_dog\nt0,0.125,0.875\nt1,0.9,0.1\n")
    assert project.add_hints("h.csv", "model").n_guesses
    assert project.add_hints("same.csv", "model").n_guesses == 0
