"""The audit of one class by strata, and one audit shared by the page and tables."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

from emsl_dist import InputError, Project
from emsl_dist.checking.evaluation.strata import class_intervals, draw_by_strata, stratify
from emsl_dist.project import audit as auditing
from emsl_dist.project.answers import CERTIFICATE, RANDOM, SKIP
from emsl_dist.project.log import Entry
from tests.project_data import answers, emsl, fill_in, table


def test_one_stratum_has_the_hypergeometric_bounds_to_within_a_row():
    truth = (np.arange(30) < 12) * 1
    count = class_intervals(np.array([100]), np.zeros(30, int), truth)[2]
    totals = np.arange(101)
    tails = hypergeom.sf(11, 100, totals, 30), hypergeom.cdf(12, 100, totals, 30)
    possible = totals[np.minimum(*tails) > 0.025]
    assert (count.value, count.low, count.high) == pytest.approx((40, *possible[[0, -1]]), abs=1)


@pytest.mark.parametrize("separation", [3, 0])
def test_simulated_audits_cover_a_rare_class_with_good_or_useless_scores(separation):
    random = np.random.default_rng(0)
    is_member = np.arange(6000) < 60
    scores = random.normal(size=6000) + separation * is_member
    predicted = scores > 2.3
    strata, hits = stratify(scores, predicted), np.sum(predicted & is_member)
    true, covered = (hits / predicted.sum(), hits / 60, 60), []
    for _ in range(25):
        rows = draw_by_strata(strata, random.random(6000), 200)
        skipped = is_member[rows] & (random.random(200) < 0.2)
        found = class_intervals(
            np.bincount(strata), strata[rows], np.where(skipped, -1, is_member[rows])
        )
        covered.append([each.low <= v <= each.high for each, v in zip(found, true, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.95


@pytest.fixture
def job(tmp_path, monkeypatch):
    """A project with 12 rows of a class `rare`, of which the fit has seen two."""
    monkeypatch.chdir(tmp_path)
    frame, truth = table(600, spread=1.5)
    frame.loc[::50, "a"] += 6
    truth.iloc[::50] = "rare"
    project = Project.create("p", frame, feature_columns=list("abcdef"))
    project.add_labels(answers(truth, truth.index[:60]))
    return project, truth


def exact_figures(predicted, true):
    hits = np.sum(predicted & true)
    return {"precision": hits / predicted.sum(), "recall": hits / true.sum(), "count": true.sum()}


def test_a_class_audit_stands_beside_the_pooled_one_of_the_same_fit(job):
    project, truth = job
    predicted = project.predictions()["label"].to_numpy()[60:]
    pooled = project.certify(answers(truth, project.audit(120)["id"]), precision=0.8).attrs
    assert pooled["barely_audited"] == ["rare"]
    asked = project.audit(150, of_class="Rare")
    # Answers that the two draws share do not make skips of the blanks between them.
    assert asked["label"].notna().any()
    assert not any(c["n_skipped"] for c in project.certify().attrs.get("classes", []))
    figures = project.certify(answers(truth, asked["id"]), precision=0.8).attrs
    assert (figures["accuracy"], figures["threshold"]) == (pooled["accuracy"], pooled["threshold"])
    (found,) = figures["classes"]
    assert (found["name"], found["n_answers"], found["n_given"]) == ("rare", 150, 2)
    for name, value in exact_figures(predicted == "rare", truth[60:] == "rare").items():
        assert found[name]["low"] <= value <= found[name]["high"]
    assert project.audit(200, of_class="rare")["id"][:150].tolist() == asked["id"].tolist()
    assert project.info().figures["fit"]["is_current"]
    for options, message in ({"seed": 1}, "another --seed"), ({"of_class": "x"}, "no class 'x'"):
        with pytest.raises(InputError, match=message):
            project.audit(200, **{"of_class": "rare", **options})


@pytest.mark.parametrize("kind", ["top", "findings"])
def test_a_table_is_audited_to_the_end_for_one_class(job, kind, capsys):
    project, truth = job
    if kind == "findings":
        truth = truth.replace({"rare": "login|rare", "billing": "No Finding"})
        project = Project.create(
            "f", table(600)[0], feature_columns=list("abcdef"), multilabel=True
        )
        project.add_labels(answers(truth, truth.index[:60]))
    project.write_predictions("out.csv", top=2 if kind == "top" else None)
    emsl("audit out.csv -n 50 --class rare -o a.csv")
    fill_in("a.csv", truth)
    emsl("audit out.csv -n 80 -o a.csv", 2)
    emsl("audit out.csv -n 80 --class login -o a.csv", 2)
    emsl("audit out.csv -n 1000 --class rare -o a.csv")
    assert pd.read_csv("a.csv")["label"].notna().tolist() == [True] * 50 + [False] * 490
    fill_in("a.csv", truth)
    pd.read_csv("a.csv").sort_values("id").to_csv("sorted.csv", index=False)
    emsl("certify out.csv sorted.csv --json -o c.csv")
    (found,), predicted = json.loads(capsys.readouterr().out)["classes"], pd.read_csv("c.csv")
    has_it = (labels[60:].str.contains("rare").to_numpy() for labels in (predicted["label"], truth))
    with np.errstate(invalid="ignore"):
        exact = {name: v for name, v in exact_figures(*has_it).items() if not np.isnan(v)}
    for name, value in exact.items():
        assert list(found[name].values()) == pytest.approx([value] * 3)
    assert predicted["accepted"].tolist() == (predicted["label"] == truth.to_numpy()).tolist()


def test_the_page_and_tables_share_one_audit_in_which_a_last_skip_is_wrong(job):
    project, truth = job
    rows, log = project.rows(), project.folder.log

    def skip(samples):
        log.append(*(Entry(SKIP, s, how=RANDOM, details={"skipped": True}) for s in samples))

    assert auditing.progress(rows) is None
    skip(truth.index[60::2])  # as random questions, before the fit
    drawn = project.audit(100, seed=3)["id"].tolist()
    assert auditing.progress(rows).n_needed == auditing.progress(rows).n_waiting == 100
    project.add_labels(answers(truth, drawn[:46]))
    skip(drawn[46:60])
    state = auditing.progress(rows)
    assert (state.n_answers, state.n_skipped, state.n_needed) == (60, 14, 40)
    assert state.accuracy.value <= 46 / 60 and log.latest(CERTIFICATE) is None
    assert project.certify().attrs["accuracy"]["value"] == state.accuracy.value
    assert auditing.extend(rows, project.connect, 30)[:100] == drawn
    assert project.audit(200, seed=3)["label"].notna().sum() == 46
    project.add_labels(
        answers(truth, truth.index.difference([*project.folder.answers().drawn])[-5:])
    )
    assert auditing.progress(rows).stale == "the answers have changed since"
