"""The accuracy that a project states while its labels are chosen, and where it states none."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import binomtest

from emsl_dist import AutoLabeller, Project, build_graph
from emsl_dist.checking.evaluation.powered import Trials, powered_interval
from emsl_dist.checking.review.provenance import estimate_from, try_on_unseen
from emsl_dist.io.findings import Findings
from emsl_dist.project.answers import DOUBTED, SUGGESTED, answer_entry
from emsl_dist.project.estimate import estimate
from emsl_dist.project.log import Log
from emsl_dist.project.provenance import random_answers
from emsl_dist.project.review import note_questions
from tests.project_data import answers, emsl, table


@pytest.mark.parametrize("n_right", [0, 7, 19, 20])
def test_with_useless_confidences_the_interval_is_the_exact_binomial_one(n_right):
    stated = np.linspace(0.2, 1, 20)
    questions = Trials(stated, (np.arange(20) < n_right) * 1.0, np.zeros(20, bool))
    found = powered_interval(questions, stated, 10**12, slope=0)
    exact = binomtest(n_right, 20).proportion_ci()
    assert (found.value, found.low, found.high) == pytest.approx((n_right / 20, *exact), abs=1e-4)


@pytest.mark.parametrize("case", ["calibrated", "overconfident", "useless", "hard ones skipped"])
def test_simulated_intervals_cover_whatever_the_confidences_are_worth(case):
    random = np.random.default_rng(0)
    stated = random.beta(2, 0.6, 5000)
    chances = {"overconfident": expit(logit(stated) / 3), "useless": np.full(5000, 0.75)}
    right = random.random(5000) < chances.get(case, stated)
    is_skipped = (case == "hard ones skipped") & ~right & (random.random(5000) < 0.6)
    trials = list(zip(stated, right * 1.0, is_skipped, strict=True))
    covered, widths = [], []
    for _ in range(100):
        rows = random.choice(5000, 130, replace=False)
        asked, others = [trials[row] for row in rows[:30]], [trials[row] for row in rows[30:]]
        found = estimate_from(asked, others, stated[:1000], 5000)
        exact = binomtest(int(right[rows[:30]].sum()), 30).proportion_ci()
        covered.append(found.low <= right.mean() <= found.high)
        widths.append((found.high - found.low) / (exact.high - exact.low))
    assert np.mean(covered) >= 0.93
    assert case != "calibrated" or np.mean(widths) < 0.92


def test_an_answer_with_unknown_findings_can_refute_a_prediction_but_not_confirm_it():
    cells = ["a|b", "No Finding", "a", "a", "a?", "", "a"]
    said = ["b|a", "No Finding", "a|b?", "b|c?", "a", "a", None]
    given = {row: cell and Findings.parse(cell) for row, cell in enumerate(said)}
    trials = try_on_unseen(given, lambda rows: (cells, np.ones(len(rows))))
    right, wrong, either = (1, False), (0, False), (0, True)
    assert [t[1:] for t in trials] == [right, right, either, wrong, wrong, wrong, either]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, truth = table(900, spread=0.9)
    return Project.create("p", frame, feature_columns=list("abcdef")), truth


def ask(project, ids, random=()):
    note_questions(project.rows(), list(ids), SUGGESTED, list(random))


def test_only_random_questions_give_a_project_its_figure(job, caplog, capsys):
    project, truth = job
    caplog.set_level(logging.INFO, "emsl_dist")
    ask(project, truth.index[:30])
    project.add_labels(answers(truth, truth.index[:30]))
    unsure = project.predictions().sort_values("confidence")["id"]
    review = project.review()
    assert review.estimate.value is None and review.curve == review.reliability == []
    assert {each.estimate.value for each in review.classes} == {None}
    emsl("review p")  # from the log, with no fit
    assert "Warning: Many of the labels were chosen" in capsys.readouterr().out
    assert "%" not in review.summary[0] + estimate(project.rows()).sentence + caplog.text

    random = unsure[:870].sample(60, random_state=0).tolist()
    batch = [*unsure[~unsure.isin(random)][:120], *random]
    ask(project, batch, random)
    project.add_labels(answers(truth, batch))
    before = estimate(project.rows())
    assert before.n_labels == 30 and before.n_random == 60 and "stale" in before.sentence

    predicted = project.predictions().set_index("id")["label"].drop([*truth.index[:30], *batch])
    true, found = (predicted == truth[predicted.index]).mean(), estimate(project.rows())
    assert found.low <= true <= found.high < found.low + 0.25 and not found.stale
    assert found.sentence in caplog.text and found.sentence in str(project.info())
    review = project.review()
    assert review.basis == "random questions" and review.n_random == 60
    assert review.estimate.value == pytest.approx(found.value, abs=0.002)
    held_out = sum(c.n_found for c in review.classes) / sum(c.n_judged for c in review.classes)
    assert held_out < true - 0.03
    emsl("review p --json")
    assert json.loads(capsys.readouterr().out)["summary"] == review.summary


def test_a_blank_counts_as_a_skip_only_above_the_last_answer_to_its_table(job):
    project, truth = job
    ids = truth.index.tolist()

    def said():
        return random_answers(project.folder.log, project.folder.answers())

    ask(project, ids[:10], [ids[1], ids[3], ids[7]])
    project.add_labels(answers(truth, [ids[0], ids[1], ids[4]]))
    assert said() == {ids[1]: truth[ids[1]], ids[3]: None}
    ask(project, [ids[9], ids[20]], [ids[20]])
    project.add_labels(answers(truth, [ids[9]]))
    assert said() == {ids[1]: truth[ids[1]], ids[3]: None}


def test_an_audit_that_was_given_up_leaves_no_skips(job):
    project, truth = job
    project.add_labels(answers(truth, truth.index[:30]))
    drawn = project.audit(100)["id"].tolist()
    project.add_labels(answers(truth, drawn[:12]))
    assert estimate(project.rows()).n_random == 12
    project.predictions(restart=True)
    ask(project, [drawn[90]], [drawn[90]])
    project.add_labels(answers(truth, [drawn[90]]))
    assert (estimate(project.rows()).n_random, estimate(project.rows()).n_skipped) == (13, 0)


def test_a_confirmation_holds_for_that_label_and_no_other(job):
    project, truth = job
    project.add_labels(answers(truth, truth.index[:150]))
    first = project.review().doubtful[0]
    project.folder.log.append(answer_entry(first.id, first.given, "ann", DOUBTED))
    assert first.id not in [each.id for each in project.review().doubtful]
    third = ({*truth} - {first.given, first.likelier}).pop()
    project.add_labels({first.id: third})
    assert first.id in [each.id for each in project.review().doubtful]


def test_separate_files_and_estimators_state_nothing_from_chosen_labels(
    tmp_path, monkeypatch, capsys, caplog
):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "emsl_dist")
    frame, truth = table(900, spread=0.9)
    graph = build_graph(frame[list("abcdef")].to_numpy(), store="g.zarr")
    codes = pd.factorize(truth)[0]
    y = np.where(np.arange(900) < 60, codes, -1)
    model = AutoLabeller().fit(graph, y)
    assert model.estimated_accuracy_ > 0.5
    unsure = np.argsort(model.label_distributions_.max(axis=1))[:150]
    y[unsure] = codes[unsure]
    assert np.isnan(AutoLabeller().fit(graph, y).estimated_accuracy_)

    def stated(**columns):
        pd.DataFrame({"id": range(60), "label": codes[:60], **columns}).to_csv("l.csv", index=False)
        emsl("review g.zarr l.csv --json")
        return json.loads(capsys.readouterr().out)["estimate"]["value"]

    assert stated() == pytest.approx(model.estimated_accuracy_)
    assert stated(guess=0, confidence=0.5) is None

    # The page keeps its log beside the table, where `review` finds the confirmations.
    def doubted():
        emsl("review g.zarr l.csv --json")
        return [each["id"] for each in json.loads(capsys.readouterr().out)["doubtful"]]

    kept, edited, *rest = doubted()
    (tmp_path / "l.csv.annotate").mkdir()
    log = Log(tmp_path / "l.csv.annotate" / "log.sqlite")
    log.create()
    log.append(
        answer_entry(kept, str(codes[int(kept)]), None, DOUBTED),
        answer_entry(edited, "other", None, DOUBTED),
    )
    assert doubted() == [edited, *rest]
    emsl("propagate g.zarr l.csv -o out.csv")
    assert "%" not in caplog.text
