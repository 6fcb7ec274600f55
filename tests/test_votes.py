"""Several annotators: their consensus, their accuracies, and what an audit makes of them."""

import json
import shutil

import dask
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from emsl_dist import InputError, Project
from emsl_dist.io.records import read_record
from emsl_dist.solvers.voting import em
from emsl_dist.solvers.voting.evidence import Evidence
from tests.project_data import CLASSES, answers, emsl, table

DATA, TRUTH = table(600, spread=1.5)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    return Project.create(tmp_path_factory.mktemp("job") / "p", DATA).folder.path


@pytest.fixture
def project(empty, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project.open(shutil.copytree(empty, "p"))


def votes_of(name, accuracy, n, seed, truth=TRUTH):
    """Someone who, when wrong, always says the next class."""
    rng, classes = np.random.default_rng(seed), np.unique(truth)
    ids = rng.choice(truth.index, n, replace=False)
    codes = np.searchsorted(classes, truth[ids]) + (rng.random(n) > accuracy)
    return pd.DataFrame({"id": ids, "label": classes[codes % len(classes)], "annotator": name})


def crowd(n=200, truth=TRUTH):
    people = ("ann", 0.95), ("bo", 0.85), ("cy", 0.7)
    return pd.concat([votes_of(*who, n, seed, truth) for seed, who in enumerate(people)])


def error(frame, truth=TRUTH):
    return np.mean(frame["label"].to_numpy() != truth[frame["id"]].to_numpy())


def test_em_is_as_good_as_bayes_rule_with_the_true_accuracies():
    rng, accuracies = np.random.default_rng(0), np.array([0.9, 0.75, 0.5])
    prior = softmax(2 * rng.normal(size=(3000, 4)), axis=1)
    truth = (prior.cumsum(axis=1) < rng.random((3000, 1))).sum(axis=1)
    units, who = np.nonzero(rng.random((3000, 3)) < 0.6)
    said = (
        truth[units] + (rng.random(len(who)) > accuracies[who]) * rng.integers(1, 4, len(who))
    ) % 4
    exact = prior.copy()
    for unit, right, value in zip(units, accuracies[who], said, strict=True):
        exact[unit] *= np.where(np.arange(4) == value, right, (1 - right) / 3)
    exact /= exact.sum(axis=1, keepdims=True)
    overconfident = Evidence(np.tile(np.arange(4), (3000, 1)), 2 * np.log(prior)[:, :, None])
    ballots = em.Ballots(units, who, said, who >= 0, who < 0)
    solved = em.solve(overconfident, ballots, np.full(4, 0.25), 3)
    assert np.abs(solved.posterior - exact).mean() < 0.02
    assert np.abs(solved.accuracy.mean - accuracies).max() < 0.03


def test_votes_give_a_consensus_and_each_annotators_accuracy(project, capsys):
    votes = crowd().replace("cy", "<b>cy")
    project.add_labels(votes)
    labels, predictions = project.labels().set_index("id"), project.predictions().set_index("id")
    assert error(labels.reset_index()) < error(votes) / 3
    assert predictions["label"][labels.index].equals(labels["label"])
    np.testing.assert_allclose(predictions["confidence"][labels.index], labels["probability"])
    np.testing.assert_allclose(predictions.filter(like="score_").sum(axis=1), 1, atol=1e-5)

    capsys.readouterr()
    emsl("review p -o r.html --json")
    figures = json.loads(capsys.readouterr().out)
    assert [each["name"] for each in figures["annotators"]] == ["<b>cy", "bo", "ann"]
    for each in figures["annotators"]:
        assert each["low"] < 1 - error(votes[votes["annotator"] == each["name"]]) < each["high"]
    usual = figures["annotators"][0]["confusions"][0]
    assert usual["voted"] == CLASSES[(CLASSES.tolist().index(usual["true"]) + 1) % 3]
    assert figures["unsettled"][0]["id"] == labels["probability"].idxmin()
    with open("r.html") as page:
        assert "<b>cy" not in page.read()
    emsl("review p")
    assert "need another opinion" in capsys.readouterr().out


def test_separate_files_in_any_order_on_workers_give_the_same(project, client):
    votes = crowd()
    project.add_labels(votes)
    votes.sample(frac=1, random_state=0).to_csv("votes.csv", index=False)
    store = project.rows().store.root.url
    emsl(f"propagate {store} votes.csv -o out.csv --scheduler {client.scheduler.address}")
    ours, theirs = project.predictions(), pd.read_csv("out.csv")
    assert ours["label"].tolist() == theirs["label"].tolist()
    np.testing.assert_allclose(ours["confidence"], theirs["confidence"], atol=0.02)
    given = theirs["id"].isin(read_record("out.csv")["given_ids"])
    assert (theirs["confidence"][given] == 1).all() and given.sum() < 250


def test_one_persons_labels_are_kept_and_a_crowds_single_votes_are_cleaned(project):
    votes = votes_of("ann", 0.8, 600, 0)
    project.add_labels(votes)
    kept = project.predictions().set_index("id").loc[votes["id"]]
    assert kept["label"].tolist() == votes["label"].tolist() and (kept["confidence"] == 1).all()
    project.withdraw(votes["id"])
    project.add_labels(votes.assign(annotator=np.arange(600) % 60))
    assert error(project.labels()) < error(votes) / 2


def test_careful_people_who_share_the_work_keep_their_labels(project):
    given = answers(TRUTH, TRUTH.index[:60])
    project.add_labels(given.assign(annotator=["ann", "bo"] * 30))
    labels = project.labels()
    assert error(labels) == 0 and (labels["probability"] == 1).all()


def test_an_answer_that_overrules_is_final(project):
    votes = crowd()
    project.add_labels(votes)
    odd = dict.fromkeys(votes["id"][TRUTH[votes["id"]].to_numpy() == "refund"][:3], "login")
    project.add_labels(odd)
    labels = project.labels().set_index("id").loc[list(odd)]
    assert set(labels["label"]) == {"login"} and set(labels["probability"]) == {1}
    both = pd.DataFrame({"id": "t0", "label": ["login", "refund"], "annotator": ["di", "ed"]})
    for n_known in 0, 2:
        assert project.add_labels(both, later_wins=True).n_known == n_known
    assert set(project.folder.answers().votes["t0"]) == {"di", "ed"}


@pytest.mark.parametrize("kind", ["constant", "shifted", "model", "copy"])
def test_a_bad_annotator_is_found_and_costs_nothing(project, kind):
    votes = crowd(120)
    project.add_labels(votes)
    before = error(project.predictions())
    shifted = TRUTH.map(dict(zip(CLASSES, np.roll(CLASSES, 1), strict=True)))
    model = TRUTH.mask(DATA["a"].to_numpy() > DATA["a"].quantile(0.7), shifted)
    said = {"constant": TRUTH.map(lambda _: "login"), "shifted": shifted, "model": model}
    bad = answers(said[kind], TRUTH.index) if kind in said else votes[votes["annotator"] == "cy"]
    project.add_labels(bad.assign(annotator="zed"))
    assert error(project.predictions()) <= before + 0.005
    flagged = [each.name for each in project.review().annotators if each.remark]
    assert flagged == ["zed"]


def test_an_audit_checks_the_consensus_with_fresh_answers(project):
    project.add_labels(votes_of("x", 0.8, 600, 0).assign(annotator=np.arange(600) % 20))
    before, audit = project.predictions(), project.audit(100)
    assert len(audit) == 100 and audit["label"].isna().all()
    with pytest.raises(InputError, match="no answers yet"):
        project.certify()
    project.add_labels(answers(TRUTH, audit["id"]))
    certified = project.certify(precision=0.9)
    assert certified.attrs["n_given"] == 0 and certified.attrs["n_answers"] == 100
    assert certified["confidence"].equals(before["confidence"])
    assert error(certified[certified["accepted"]]) < 0.1


def test_findings_are_voted_on_one_by_one(project):
    rng, truth = (
        np.random.default_rng(0),
        DATA[["a", "b"]].to_numpy() > DATA[["a", "b"]].median().to_numpy(),
    )
    marks = truth ^ (rng.random((3, 600, 2)) < np.array([0.05, 0.1, 0.25])[:, None, None])
    for name, said in zip(["ann", "bo", "cy"], marks, strict=True):
        project.add_labels(
            pd.DataFrame(said.astype(int), columns=["A", "B"]).assign(id=DATA["id"]), name
        )
    predictions = project.predictions()
    found = predictions[["score_A", "score_B"]].to_numpy() > 0.5
    assert np.mean(found != truth) < np.mean((marks.sum(axis=0) >= 2) != truth)
    assert (predictions["confidence"] < 1).all()
    accuracies = [each.accuracy for each in project.review().annotators]
    np.testing.assert_allclose(accuracies, [0.75, 0.9, 0.95], atol=0.03)


@pytest.mark.parametrize("dense_values", [2**25, 1])
def test_many_classes(tmp_path, dense_values):
    rng, codes = np.random.default_rng(0), np.arange(980) % 70
    X = 3 * rng.normal(size=(70, 8))[codes] + rng.normal(size=(980, 8))
    truth = pd.Series([f"class {code}" for code in codes], map(str, range(980)))
    project, votes = Project.create(tmp_path / "p", X), crowd(490, truth)
    project.add_labels(votes)
    with dask.config.set({"emsl.dense-values": dense_values}):
        predictions = project.predictions(top=2)
    assert error(predictions, truth) < error(votes, truth) / 3
    assert predictions["top1_class"].equals(predictions["label"])
    assert predictions["top1_score"].equals(predictions["confidence"])


def test_overlapping_annotations_of_label_studio_are_votes(project):
    def annotation(who, label):
        result = {"from_name": "label", "value": {"choices": [label]}}
        return {"completed_by": who, "result": [result]}

    votes = crowd()
    tasks = [
        {
            "data": {"sample_id": name},
            "annotations": list(map(annotation, each["annotator"], each["label"])),
        }
        for name, each in votes.groupby("id")
    ]
    with open("export.json", "w") as file:
        json.dump(tasks, file)
    assert project.add_labels("export.json").n_new == len(votes)
    assert error(project.labels()) < error(votes) / 3


def test_a_dispute_among_the_first_answers_ends_nothing(project):
    project.add_labels({"t0": "billing"}, "ann")
    project.add_labels({"t0": "login"}, "bo")
    assert project.labels().empty
    project.add_labels({"t1": "login"}, "bo")
    assert project.predictions()["label"].notna().any()
    assert project.labels()["probability"].round(2).tolist()[0] < 0.95


def test_review_gives_a_hints_accuracy_only_once_people_have_judged_it(project):
    guesses = votes_of("rule", 0.8, 300, 5)
    project.add_hints(guesses)
    (hint,) = project.review().hints
    assert (hint.name, hint.coverage, hint.accuracy) == ("rule", 0.5, None)
    project.add_labels(answers(TRUTH, project.audit(100)["id"]))
    (hint,) = project.review().hints
    assert hint.low < 1 - error(guesses) < hint.high


def test_a_vote_for_an_unknown_class_or_id_imports_nothing(project):
    Project.create("p", classes=CLASSES)
    for bad, cause in ({"t1": "parcel"}, "--keep-label"), ({"x": "login"}, "--skip-unknown"):
        with pytest.raises(InputError, match=cause):
            project.add_labels({"t0": "Login"} | bad, "ann")
    assert project.history().empty
    assert (
        project.add_labels({"t0": "Login", "t1": "parcel"}, "ann", keep_labels="parcel").n_new == 2
    )
