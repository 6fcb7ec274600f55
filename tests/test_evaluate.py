"""`emsl evaluate`, against scikit-learn's metrics."""

import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import norm
from sklearn import metrics as oracle

from emsl_dist import build_graph
from emsl_dist.checking.evaluation.intervals import auc_bounds
from emsl_dist.checking.evaluation.ranking import Ranking
from emsl_dist.cli.main import main
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import write_predictions

N = 400
CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def evaluate(capsys):
    def evaluate(*options):
        assert main(["evaluate", "p.csv", "truth.csv", "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return evaluate


def write_record(**record):
    with open("p.csv.run.json", "w") as file:
        json.dump({"given_ids": [], **record}, file)


def single_label_job(classes=("a", "b", "c"), ids=range(N)):
    random = np.random.default_rng(0)
    truth = random.integers(3, size=N)
    scores = (np.eye(3)[truth] + random.normal(size=(N, 3))).round(1)
    predicted = np.where(np.arange(N) % 50, scores.argmax(axis=1), -1)
    write_predictions("p.csv", classes, [(ids, predicted, scores.max(axis=1), scores)])
    write_record()
    write_table("truth.csv", {"id": list(ids)[::-1], "label": np.array(classes)[truth][::-1]})
    return truth, predicted, scores


@pytest.mark.parametrize("seed", range(10))
def test_weighted_areas_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth = random.random(200) < 0.3
    scores = (truth + random.normal(size=200)).round(seed % 3)
    groups, weights = random.integers(40, size=200), random.integers(4, size=(40, 3))
    areas = Ranking(truth, scores, groups, 40).areas(weights)
    for found, metric in zip(
        areas, [oracle.roc_auc_score, oracle.average_precision_score], strict=True
    ):
        assert found == pytest.approx(
            [metric(truth, scores, sample_weight=w) for w in weights[groups].T]
        )


def test_single_label_figures_leave_out_given_rows(evaluate):
    truth, predicted, scores = (values[30:] for values in single_label_job())
    write_record(given_ids=list(range(20)))
    write_table("more.csv", {"id": range(20, 40), "label": ["a"] * 10 + [None] * 10})
    found = evaluate("--given", "more.csv")
    assert (found["n_samples"], found["n_given"]) == (N - 30, 30)
    expected = {
        "error": np.mean(truth != predicted),
        "micro_f1": oracle.f1_score(truth, predicted, labels=range(3), average="micro"),
        "macro_f1": oracle.f1_score(truth, predicted, labels=range(3), average="macro"),
        "mean_auc": oracle.roc_auc_score(np.eye(3)[truth], scores),
        "mean_average_precision": oracle.average_precision_score(np.eye(3)[truth], scores),
    }
    for name, value in expected.items():
        assert found[name]["value"] == pytest.approx(value)
        assert found[name]["low"] < value < found[name]["high"]
    binomial_width = 2 * 1.96 * np.sqrt(expected["error"] * (1 - expected["error"]) / len(truth))
    assert found["error"]["high"] - found["error"]["low"] == pytest.approx(binomial_width, rel=0.15)


def test_a_class_that_the_run_never_knew_is_ranked_as_by_a_guess(evaluate):
    truth, _, scores = single_label_job()
    truth[:40] = 3
    write_table("truth.csv", {"id": range(N), "label": np.array(list("abcd"))[truth]})
    expected = oracle.roc_auc_score(np.eye(4)[truth], np.c_[scores, np.zeros(N)])
    assert evaluate()["mean_auc"]["value"] == pytest.approx(expected)


def test_unknown_findings_count_for_nothing(evaluate):
    random = np.random.default_rng(1)
    truth = random.random((N, 3)) < [0.4, 0.2, 0]
    scores = truth + random.normal(size=(N, 3))
    names = np.array(["Mass", "Edema", "Hernia"])
    write_predictions("p.csv", names, [(range(N), scores > 1, scores.max(axis=1), scores)])
    cells = ["|".join(names[row]) or "No Finding" for row in truth]
    cells[:100] = ["Edema|Mass?" if row[1] else "Mass?" for row in truth[:100]]
    write_table("truth.csv", {"id": range(N), "label": cells})
    found = evaluate("--none-given")
    aucs = [oracle.roc_auc_score(truth[a:, c], scores[a:, c]) for c, a in enumerate([100, 0])]
    assert [c["auc"]["value"] for c in found["classes"]] == pytest.approx([*aucs, None])
    assert found["mean_auc"]["value"] == pytest.approx(np.mean(aucs))
    wrong = truth != (scores > 1)
    assert found["error"]["value"] == pytest.approx(
        np.r_[wrong[100:, 0], wrong[:, 1:].ravel()].mean()
    )


def test_copies_of_a_patients_image_do_not_narrow_the_interval(evaluate):
    def width(*options):
        auc = evaluate(*options)["mean_auc"]
        return auc["high"] - auc["low"]

    single_label_job()
    once = width()
    for name in "p.csv", "truth.csv":
        table = pd.concat([pd.read_csv(name).sort_values("id")] * 9)
        table.assign(who=table["id"], id=range(9 * N)).to_csv(name, index=False)
    assert width("--group-column", "who") == pytest.approx(once, rel=0.15)
    assert width() == pytest.approx(once / 3, rel=0.15)


def rare_finding_job(scores, n_positive):
    labels = np.zeros((N, 1), np.int8)
    write_predictions("p.csv", ["Hernia"], [(range(N), labels, 1 - scores, scores[:, None])])
    cells = ["Hernia"] * n_positive + ["No Finding"] * (N - n_positive)
    write_table("truth.csv", {"id": range(N), "label": cells})
    write_record(multilabel=True)


def test_two_positives_give_wide_intervals(evaluate):
    rare_finding_job(np.r_[0.76, 0.78, np.linspace(0, 1, N - 2)] / 3, 2)
    found = evaluate()
    (hernia,) = found["classes"]
    for auc in hernia["auc"], found["mean_auc"]:
        assert auc["value"] == pytest.approx(0.77, abs=0.01)
        assert auc["low"] < 0.45 and auc["high"] > 0.9
    assert hernia["f1"]["value"] == 0 and hernia["f1"]["high"] > 0.8
    assert hernia["average_precision"]["high"] > 0.5


@pytest.mark.parametrize("n_positive", [1, 3, 30])
def test_the_bounds_of_an_auc_cover_it(n_positive):
    scores = np.random.default_rng(0).normal(size=(1000, n_positive + 100))
    aucs = (scores[:, :n_positive, None] + 1 > scores[:, None, n_positive:]).mean(axis=(1, 2))
    low, high = auc_bounds(aucs, np.full(1000, n_positive), np.full(1000, 100))
    true_auc = norm.cdf(0.5**0.5)
    assert 0.93 < np.mean((low <= true_auc) & (true_auc <= high)) < 0.99


def test_findings_lead_with_ranking_and_an_empty_run_says_so(capsys):
    rare_finding_job(np.linspace(0.4, 0, N), 40)
    assert main(["evaluate", "p.csv", "truth.csv"]) == 0
    summary, scope, headline, _ = capsys.readouterr().out.split("\n\n")
    assert "Always answering 'No Finding' would get 10 % wrong" in summary
    assert "find almost nothing" in scope
    names = [line[:24].strip() for line in headline.splitlines()]
    assert names[:3] == ["mean AUC", "mean average precision", "mean prevalence"]
    assert headline.splitlines()[2].endswith("0.1000")


def test_mistakes_end_with_status_2(capsys):
    single_label_job()
    write_record(given_ids=list(range(N)))
    for arguments, message in [
        (["p.csv", "truth.csv"], "nothing to evaluate"),
        (["p.csv", "truth.csv"], "emsl review"),
        (["p.csv", "truth.csv", "--report", "truth.csv"], "also the input"),
        (["p.csv", "truth.csv", "--group-column", "ward"], "'ward'"),
        (["typo.csv", "truth.csv"], "no such file"),
    ]:
        assert main(["evaluate", *arguments]) == 2
        assert message in capsys.readouterr().err


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(html.replace("<wbr>", ""))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_the_report_is_whole_and_keeps_text_as_text(evaluate, tmp_path, monkeypatch):
    monkeypatch.setattr("emsl_dist.checking.evaluation.report.MAP_POINTS", 40)
    classes = ["<script>alert(1)</script>", "=$\\x$", "_肺炎"]
    *_, scores = single_label_job(classes)
    build_graph(scores, store="g.zarr")
    np.save("images.npy", np.random.default_rng(0).integers(255, size=(N, 8, 8), dtype=np.uint8))
    history = [{"step": step, "ratio": 1 / step, "changed": 9 - step} for step in (1, 2, 3)]
    write_record(store="g.zarr", history=history, settings={"labels": "<iframe>"})
    write_table("texts.csv", {"text": ["<b>a text</b>"] * N})
    found = evaluate("--report", "r.html", "--images", "images.npy", "--texts", "texts.csv")
    page = Page((tmp_path / "r.html").read_text("utf-8"))
    sections = [
        "ROC curves",
        "Confusion matrix",
        "Convergence",
        "Map of the graph",
        "Least certain",
    ]
    assert set(page.text) >= {*sections, *classes, "<iframe>", "<b>a text</b>", found["summary"][0]}
    assert not page.tags & {"script", "iframe", "link"}
    kinds = [source.partition(";")[0] for source in page.sources]
    assert kinds == ["data:image/svg+xml"] * 3 + ["data:image/jpeg"] * 36


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_a_report_of_twenty_named_classes_names_their_confusion_and_fits_the_screen(
    evaluate, tmp_path
):
    classes = [f"a_long_name_for_the_class_number_{code}" for code in range(20)]
    truth = np.arange(N) % 20
    predicted = np.where(truth == 3, 7, truth)
    write_table("p.csv", {"id": range(N), "label": np.array(classes)[predicted]})
    write_table("truth.csv", {"id": range(N), "label": np.array(classes)[truth]})
    found = evaluate("--none-given", "--bootstrap", "0", "--report", "r.html")
    assert found["baseline_error"] == pytest.approx(0.95)
    assert "95 % are right" in found["summary"][0]
    assert f"{classes[3]} is taken for {classes[7]} (20 times)" in found["summary"][1]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu"]
        ).new_page()
        page.goto((tmp_path / "r.html").as_uri())
        assert page.locator(".matrix").bounding_box()["width"] < 1000
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
