"""`emsl audit` and `emsl certify`: simulated audits of populations whose truth is known."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, binomtest, chisquare

from emsl_dist.checking.audit.sample import draw_audit
from emsl_dist.checking.evaluation.guarantee import certify
from emsl_dist.checking.evaluation.intervals import share_interval
from emsl_dist.cli.main import main
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import write_predictions

N, N_GIVEN = 3000, 100
IDS = np.array([f"{row:05d}" for row in range(N)])
CLASSES = np.array(["cat", "dog", "=owl"])


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def population(n, seed=0):
    random = np.random.default_rng(seed)
    confidence = random.beta(2, 0.22, n)
    return confidence, random.random(n) < confidence


def job(seed=0, path="p.csv"):
    """Returns the truth, and whether each prediction is right."""
    confidence, correct = population(N, seed)
    confidence[:N_GIVEN], correct[:N_GIVEN] = 1, True
    truth = np.arange(N) % 3
    labels = np.where(correct, truth, (truth + 1) % 3)
    labels[-5:], correct[-5:] = -1, False
    write_predictions(path, CLASSES, [(IDS, labels, confidence, np.eye(3)[labels] * 1e-7)])
    with open(f"{path}.run.json", "w") as file:  # with no fingerprint, as release 0.2 wrote it
        json.dump({"given_ids": IDS[:N_GIVEN].tolist()}, file)
    return CLASSES[truth], correct


def read(path):
    return pd.read_csv(path, dtype={"id": str})


def answer(truth, path="audit.csv", blank=()):
    table = read(path)
    rows = table["id"].astype(int).to_numpy()
    labels = pd.Series(truth[rows]).mask(table.index.isin(blank))
    table.assign(label=labels).to_csv(path, index=False)
    return rows


def draw(*options, n=400):
    assert main(["audit", "p.csv", "-n", str(n), "-o", "audit.csv", *options]) == 0


@pytest.fixture
def run(capsys):
    def run(*options, audit="audit.csv", status=0):
        capsys.readouterr()
        assert main(["certify", "p.csv", audit, "--json", *options]) == status
        output = capsys.readouterr()
        return json.loads(output.out or "{}"), output.err

    return run


def test_the_interval_is_clopper_and_pearsons():
    for hits, n in (0, 10), (37, 50), (200, 200):
        found = share_interval(np.arange(n) < hits)
        assert (found.low, found.high) == pytest.approx(tuple(binomtest(hits, n).proportion_ci()))


@pytest.mark.parametrize("kind", ["calibrated", "just short", "sure and wrong"])
def test_the_guarantee_holds_and_accepts_most_of_what_it_could(kind):
    confidence, correct = population(20_000)
    order = np.argsort(-confidence)
    if kind == "just short":
        correct[order] = np.arange(20_000) % 19 != 0
    elif kind == "sure and wrong":
        correct[order[:3000:3]] = False
    random, failed, shares = np.random.default_rng(1), 0, []
    for _ in range(200):
        rows = random.choice(20_000, 500, replace=False)
        result = certify(confidence, rows, correct[rows], planned=500)
        shares.append(result.share_accepted)
        if result.threshold is not None:
            failed += correct[confidence >= result.threshold].mean() < 0.95
    assert failed <= 16  # 5 %, and two standard errors
    if kind == "calibrated":
        oracle = np.mean(np.cumsum(correct[order]) >= 0.95 * np.arange(1, 20_001))
        assert np.mean(shares) > 0.8 * oracle


@pytest.mark.parametrize("planned", [None, 300])
def test_the_guarantee_holds_for_one_who_looks_until_it_passes(planned):
    """Every candidate just misses the target, and the audit stops wherever it looks best."""
    confidence, correct = np.full(20_000, 0.99), np.arange(20_000) % 1000 >= 51
    random, n_passed = np.random.default_rng(2), 0
    for _ in range(200):
        rows = random.choice(20_000, 2000, replace=False)
        n_seen, n_wrong = np.arange(1, 2001), np.cumsum(~correct[rows])
        luckiest = n_seen[binom.cdf(n_wrong, n_seen, 0.05).argmin()]
        looks = (
            certify(confidence, rows, correct[rows[:n]], planned=planned) for n in (luckiest, 300)
        )
        n_passed += any(look.threshold is not None for look in looks)
    assert n_passed <= 16  # 5 %, and two standard errors


def test_a_good_audit_may_stop_early_or_go_on():
    confidence, rows = np.full(5000, 0.99), np.arange(1200)
    assert certify(confidence, rows, np.ones(150, bool), planned=300).share_accepted == 1
    correct = rows % 40 != 0
    short = certify(confidence, rows, correct[:100], planned=100)
    assert short.threshold is None and short.share_with_more == 1
    assert certify(confidence, rows, correct, planned=100).share_accepted == 1


def test_groups_whose_errors_come_together_widen_the_interval():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(2000), random.integers(1, 15, 2000))
    correct = (random.random(2000) < 0.9)[groups]
    covered = np.zeros(2)
    for _ in range(300):
        rows = np.isin(groups, random.choice(2000, 60, replace=False))
        found = share_interval(correct[rows], groups[rows]), share_interval(correct[rows])
        covered += [each.low <= correct.mean() <= each.high for each in found]
    assert covered[0] >= 278 and covered[1] < 200


def test_the_draw_is_uniform_and_continues_in_any_order():
    groups = np.repeat(np.arange(6), [1, 1, 1, 2, 5, 10])
    firsts = np.array([draw_audit(range(20), 1, seed)[0] for seed in range(600)])
    assert chisquare(np.bincount(firsts, minlength=20)).pvalue > 0.001
    firsts = np.array([draw_audit(range(20), 1, seed, groups)[0] for seed in range(600)])
    assert chisquare(np.bincount(groups[firsts], minlength=6)).pvalue > 0.001
    assert (IDS[draw_audit(IDS, 50)] == IDS[::-1][draw_audit(IDS[::-1], 80)][:50]).all()


@pytest.mark.parametrize("output", ["c.csv", "c.parquet"])
def test_from_the_draw_to_the_accepted_rows(run, output):
    truth, correct = job()
    draw()
    table = read("audit.csv")
    assert list(table) == ["id", "label"] and table["label"].isna().all()
    rows = answer(truth)
    assert len(set(rows)) == 400 and rows.min() >= N_GIVEN
    figures, messages = run("--precision", "0.93", "-o", output)
    assert "warning" not in messages
    assert figures["accuracy"]["value"] == pytest.approx(correct[rows].mean())
    before, after = read("p.csv"), (read if output == "c.csv" else pd.read_parquet)(output)
    assert list(after)[:3] == list(before)[:3] and list(after)[-1] == "accepted"
    assert after["id"].tolist() == IDS.tolist()
    assert after["score_dog"].to_numpy() == pytest.approx(before["score_dog"].to_numpy())
    accepted = after["accepted"].to_numpy()
    expected = after["confidence"].to_numpy(np.float32) >= figures["threshold"]
    expected[-5:], expected[rows] = False, correct[rows]
    assert (accepted == expected).all() and accepted.sum() == figures["n_accepted"] > N / 2
    assert correct[accepted].mean() >= 0.93


def test_a_small_audit_is_told_how_to_grow_and_keeps_all_that_was_typed(run, tmp_path):
    truth, _ = job()
    draw(n=40)
    first = answer(truth)
    figures, _ = run("-o", "c.csv")
    assert figures["threshold"] is None and not read("c.csv")["accepted"].any()
    typed = read("audit.csv").assign(note=[f"seen, {turn}" for turn in range(40)])
    typed.loc[40] = ["00001", "dog", "my own"]
    typed[::-1].to_csv("audit.csv", index=False)
    answered = (tmp_path / "audit.csv").read_bytes()
    (tmp_path / "audit.csv.1.bak").write_text("mine")
    draw(n=40 + figures["more_answers"])
    assert (tmp_path / "audit.csv.2.bak").read_bytes() == answered
    assert (tmp_path / "audit.csv.1.bak").read_text() == "mine"
    longer = read("audit.csv")
    assert len(longer) == 41 + figures["more_answers"]
    assert longer["label"][:40].str.lstrip("'").tolist() == truth[first].tolist()
    assert longer["note"].dropna().tolist() == typed["note"].tolist()
    figures, _ = run()
    assert (figures["n_answers"], figures["n_skipped"], figures["n_undrawn"]) == (40, 0, 1)
    assert main(["certify", "p.csv", "p.csv", "-o", "audit.csv"]) == 2
    draw(n=5)
    assert read("audit.csv").equals(longer)


@pytest.mark.parametrize("change", ["seed", "predictions", "not an audit"])
def test_answers_are_not_replaced_by_another_draw(change, tmp_path):
    truth, _ = job()
    draw()
    answer(truth)
    if change == "predictions":
        job(seed=1)
    elif change == "not an audit":
        pd.DataFrame({"id": IDS[:400], "label": truth[:400]}).to_csv("audit.csv", index=False)
    before = {path: path.read_bytes() for path in tmp_path.glob("audit*")}
    seed = str(int(change == "seed"))
    assert main(["audit", "p.csv", "-n", "500", "--seed", seed, "-o", "audit.csv"]) == 2
    assert {path: path.read_bytes() for path in tmp_path.glob("audit*")} == before


@pytest.mark.parametrize("hiding", ["blank", "deleted", "sorted last", "drowned"])
def test_hard_rows_count_as_wrong_however_they_are_hidden(run, hiding):
    truth, correct = job()
    draw()
    rows = answer(truth)
    honest, table, is_hard = run()[0], read("audit.csv"), ~correct[rows]
    assert not is_hard[-1]
    if hiding == "deleted":
        table = table[~is_hard]
    elif hiding == "drowned":
        easy = np.setdiff1d(np.flatnonzero(correct), rows)
        table = pd.concat([table, pd.DataFrame({"id": IDS[easy], "label": truth[easy]})])
    else:
        table["label"] = table["label"].mask(is_hard)
        table = table.sort_values("label") if hiding == "sorted last" else table
    table.to_csv("audit.csv", index=False)
    figures, _ = run()
    assert figures["accuracy"]["value"] == pytest.approx(correct[rows].mean())
    assert figures["n_skipped"] == (0 if hiding == "drowned" else is_hard.sum())
    assert figures["n_accepted"] == honest["n_accepted"] > 0


def test_hard_rows_cannot_be_moved_among_the_given_labels(run):
    truth, correct = job()
    draw()
    rows = answer(truth)
    hard = rows[~correct[rows]]
    answer(truth, blank=np.flatnonzero(~correct[rows]))
    write_table("fed.csv", {"id": IDS[hard], "label": truth[hard]})
    assert "given to the run" in run("--given", "fed.csv", status=2)[1]


def test_an_audit_of_some_rows_does_not_speak_for_the_others(run):
    truth, correct = job()
    write_table("wrong.csv", {"id": IDS[~correct], "label": truth[~correct]})
    draw("--given", "wrong.csv")
    answer(truth)
    assert "not drawn from all the rows" in run(status=2)[1]
    run("--given", "wrong.csv", "-o", "c.csv")
    assert (read("c.csv")["accepted"] == correct).all()


def test_a_renamed_or_converted_audit_is_known_and_a_home_made_one_is_not(run):
    truth, correct = job()
    draw()
    answer(truth)
    honest = run()[0]
    read("audit.csv").sort_values("id").to_csv("filled.tsv", sep="\t", index=False)
    assert run(audit="filled.tsv")[0] == honest
    os.remove("audit.csv.audit.json")
    assert run(audit="filled.tsv")[0]["accuracy"] == honest["accuracy"]
    rows = np.arange(N_GIVEN, N_GIVEN + 200)
    write_table("own.csv", {"id": IDS[rows], "label": [*truth[rows[:150]], *[None] * 50]})
    assert "--random-sample" in run(audit="own.csv", status=2)[1]
    figures, _ = run("--random-sample", audit="own.csv")
    assert figures["accuracy"]["value"] == pytest.approx(correct[rows[:150]].sum() / 200)


def test_the_audit_of_other_predictions_is_refused_unless_it_is_reused(run):
    truth, _ = job()
    draw()
    rows = answer(truth)
    shutil.copy("audit.csv", "renamed.csv")
    _, correct = job(seed=1)
    assert "other predictions" in run(status=2)[1]
    assert "other predictions" in run(audit="renamed.csv", status=2)[1]
    assert run("--reuse")[0]["accuracy"]["value"] == pytest.approx(correct[rows].mean())
    write_table("fed.csv", {"id": IDS[rows[:9]], "label": truth[rows[:9]]})
    assert "given to the run" in run("--reuse", "--given", "fed.csv", status=2)[1]
    write_table("alien.csv", {"id": ["x", "y"], "label": ["cat", "dog"]})
    assert "'x', 'y'" in run(audit="alien.csv", status=2)[1]


@pytest.mark.parametrize("column", ["label", "confidence"])
@pytest.mark.parametrize("n_others", [0, 20])
def test_predictions_that_were_corrected_from_the_audit_are_refused(run, column, n_others):
    truth, correct = job()
    draw()
    rows = answer(truth)
    table = read("p.csv")
    mended = np.r_[rows[~correct[rows]], np.flatnonzero(~correct)[:n_others]]
    table.loc[mended, column] = truth[mended] if column == "label" else 0
    table.to_csv("p.csv", index=False)
    assert f"with other {column}s" in run(status=2)[1]
    assert "corrected from them" in run("--reuse", status=2)[1]


def test_a_finding_that_is_left_unknown_is_a_skip(run):
    scores = np.tile([0.99, 0.01], (N, 1))
    write_predictions("p.csv", ["A", "B"], [(IDS, scores > 0.5, scores[:, 0], scores)])
    draw("--none-given")
    rows = answer(np.where(np.arange(N) % 4, "A", "A|B?"))
    figures, _ = run("--none-given", "--multilabel")
    assert figures["n_skipped"] == np.sum(rows % 4 == 0) and figures["threshold"] is None


def test_whole_patients_are_drawn_and_counted(run):
    truth, _ = job()
    write_table("patients.csv", {"id": IDS, "Patient ID": np.arange(N) // 10})
    draw("--groups", "patients.csv", n=395)
    rows = answer(truth)
    assert set(np.unique(rows // 10, return_counts=True)[1]) == {10}
    figures, _ = run()
    assert (figures["n_answers"], figures["n_groups"]) == (400, 40)


def test_an_audit_tunes_each_findings_threshold(run):
    random = np.random.default_rng(0)
    scores = random.beta(1, 8, (N, 2))
    truth = random.random((N, 2)) < scores
    write_predictions("p.csv", ["A", "B"], [(IDS, scores > 0.9, 1 - scores.max(axis=1), scores)])
    draw("--none-given", n=1000)
    rows = answer(np.array(["No Finding", "A", "B", "A|B"])[truth @ [1, 2]])
    figures, _ = run("--none-given", "--sensitivity", "0.8", "-o", "c.csv")
    assert figures["accuracy"]["value"] == pytest.approx(np.mean(~truth[rows].any(axis=1)))
    found = read("c.csv")["tuned_label"].str.contains("B")
    assert (found == (scores[:, 1] > figures["thresholds"]["B"])).all()
    assert found[truth[:, 1]].mean() == pytest.approx(0.8, abs=0.08)


def test_mistakes_end_with_status_2(run):
    truth, _ = job()
    draw()
    assert "no answers yet" in run(status=2)[1]
    answer(truth)
    assert "--precision" in run("--precision", "95", status=2)[1]
    assert "also the input" in run("-o", "audit.csv", status=2)[1]
    assert "several labels" in run("--best-f1", status=2)[1]
