"""`emsl review`, on Digits with labels that are flipped, withheld or chosen with a bias."""

import base64
import json
import re
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from sklearn.metrics import roc_auc_score

from emsl_dist import AutoLabeller, Graph, InputError, build_graph
from emsl_dist.checking.review.held_out import Judgement, trace_curve
from emsl_dist.cli.main import main
from emsl_dist.io.output import write_table
from emsl_dist.review import review
from emsl_dist.solvers.outcome import HeldOut
from tests.test_evaluate import Page


@pytest.fixture(scope="module")
def store(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("review") / "g.zarr"
    build_graph(digits[0], store=path, n_blocks=2)
    return str(path)


@pytest.fixture(scope="module")
def graph(store):
    return Graph.open(store)


def only(truth, rows):
    y = np.full_like(truth, -1)
    y[rows] = truth[rows]
    return y


def at_random(pool, count, seed=0):
    return np.random.default_rng(seed).choice(pool, count, replace=False)


def test_random_labels_give_the_accuracy_and_no_warning(digits, tmp_path):
    X, truth, _ = digits
    graph = build_graph(X + np.random.default_rng(0).normal(0, 6, X.shape))
    y = only(truth, at_random(len(truth), 400))
    found, model = review(graph, y), AutoLabeller().fit(graph, y)
    accuracy = np.mean((model.transduction_ == truth)[y < 0])
    assert found.estimate.low < accuracy < found.estimate.high < found.estimate.low + 0.1
    assert found.estimate.value == pytest.approx(model.estimated_accuracy_)
    assert found.baseline == np.bincount(y[y >= 0]).max() / 400
    assert found.looks_random and found.warnings == []
    assert [c.n_predicted for c in found.classes] == np.bincount(
        model.transduction_[y < 0]
    ).tolist()
    assert [point.n_labels for point in found.curve] == [80, 160, 240, 320]
    assert sum(each.n_answers for each in found.reliability) == 400
    assert found.reliability[0].observed.value < 0.8 < found.reliability[-1].observed.value


def test_the_curve_tells_scarce_labels_from_plenty(digits, graph):
    X, truth, _ = digits
    random = np.random.default_rng(0)
    # Many small classes, which a few labels each cannot pin down.
    many = np.arange(1500) % 60
    scarce = build_graph(random.normal(size=(60, 40))[many] + random.normal(0, 1.7, (1500, 40)))
    assert review(scarce, only(many, np.arange(300)), novelty=False).more_labels_pay is True
    plenty = only(truth, at_random(len(X), 1600))
    assert review(graph, plenty, novelty=False).more_labels_pay is False


@pytest.mark.parametrize("kind", ["central", "together", "one class"])
def test_chosen_labels_are_noticed(digits, graph, kind):
    truth, W = digits[1], graph.to_scipy()
    rows = {
        "central": np.argsort(-W.sum(axis=1))[:600:4],
        "together": np.unique(W[at_random(len(truth), 30)].indices),
        "one class": np.r_[at_random(len(truth), 60), at_random(np.flatnonzero(truth == 3), 60)],
    }[kind]
    found = review(graph, only(truth, rows), curve=False, novelty=False)
    assert not found.looks_random and found.estimate.value is None and found.headline() == {}
    clause = {"central": "more central", "together": "close together", "one class": "other shares"}
    assert any(clause[kind] in warning for warning in found.warnings)


def test_one_label_a_class_tells_nothing(digits, graph):
    found = review(graph, only(digits[1], range(10)))
    assert found.estimate.value is found.more_labels_pay is None
    assert found.doubtful == found.curve == found.novel_groups == []
    assert "Too few labels" in found.warnings[0]


def test_no_curve_is_drawn_where_there_is_no_estimate(digits, graph):
    found = review(graph, only(digits[1], range(13)), novelty=False)
    assert found.estimate.value is None and found.curve == []
    assert "too few labels" in found.summary[0]


@pytest.mark.parametrize(("n_gained", "pays"), [(6, None), (12, True)])
def test_labels_are_said_to_pay_only_if_the_stated_range_agrees(n_gained, pays):
    def judgement(is_right):
        zeros = np.zeros(100, int)
        chances = np.eye(2)[1 - is_right]
        return Judgement(HeldOut(np.arange(100), zeros, chances, zeros == 0, zeros + 1), None)

    before, after = np.arange(100) >= n_gained, np.arange(100) < 99
    fits = [(50, judgement(before * 1)), (100, judgement(after * 1))]
    _, verdict, advice = trace_curve(fits)
    gain, reach = map(float, re.search(r"by (\S+) ± (\S+)", advice).groups())
    assert gain > reach * 1.64 / 1.96 and (gain > reach) == bool(pays) and verdict is pays


def test_one_patients_rows_are_no_new_class(digits, graph):
    truth = digits[1]
    y = only(truth, at_random(np.flatnonzero(truth != 6), 100))
    (group, *_) = review(graph, y, curve=False).novel_groups
    assert np.mean(truth[group.members] == 6) > 0.95 and len(group.members) == min(group.size, 200)
    patients = np.where(truth == 6, -1, np.arange(len(truth)))
    groups = review(graph, y, groups=patients, curve=False).novel_groups
    assert all(6 not in truth[each.rows] for each in groups)


def test_the_page_shows_flipped_labels_and_a_withheld_class(
    digits, store, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    X, truth, _ = digits
    names = np.array(["<script>alert(1)</script>", "=1+1", *"cdefghij"])
    rows = at_random(np.flatnonzero(truth != 6), 250)
    given = truth[rows]
    given[:10] = np.where(given[:10] == 0, 1, 0)
    write_table("labels.csv", {"id": rows, "label": names[given], "writer": rows})
    write_table("texts.csv", {"text": [f"<b>sample {row}</b>" for row in range(len(X))]})
    np.save("images.npy", (15 * X).reshape(-1, 8, 8).astype(np.uint8))

    def run(*options):
        assert main(["review", store, "labels.csv", *options, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    shown = "--texts", "texts.csv", "--images", "images.npy"
    found = run("-o", "r.html", "--doubtful", "doubtful.csv", *shown)
    flipped = {each["row"]: each["likelier"] for each in found["doubtful"][:12]}
    assert set(rows[:10]) <= set(flipped)
    assert np.sum([flipped[row] for row in rows[:10]] == names[truth[rows[:10]]]) >= 9
    largest = found["novel_groups"][0]
    assert set(truth[largest["rows"]]) == {6} and 150 < largest["size"] < 200

    page = Page((tmp_path / "r.html").read_text("utf-8"))
    assert set(page.text) >= {
        found["summary"][0],
        "Learning curve",
        names[0],
        f"<b>sample {rows[0]}</b>",
    }
    assert not page.tags & {"script", "link"} and all(s.startswith("data:") for s in page.sources)
    (table,) = (source for source in page.sources if source.startswith("data:text/csv"))
    assert base64.b64decode(table.partition(",")[2]) == (tmp_path / "doubtful.csv").read_bytes()
    assert sum("image/jpeg" in source for source in page.sources) >= 16

    table = pd.read_csv("doubtful.csv")
    table.assign(label=names[truth[table["id"]]]).to_csv("doubtful.csv", index=False)
    corrected = run("doubtful.csv", "--later-wins", "--group-column", "writer")
    assert not {each["row"] for each in corrected["doubtful"]} & set(rows[:10])
    assert main(["review", store, "labels.csv", "--doubtful", "labels.csv"]) == 2
    assert main(["review", store, "labels.csv", "--doubtful", "doubtful.csv"]) == 2
    write_table("texts.csv", {"text": [f"sample {row}" for row in range(1, len(X))]})
    assert main(["review", store, "labels.csv", "-o", "r.html", "--texts", "texts.csv"]) == 2
    assert "1,796 texts" in capsys.readouterr().err


def test_findings_are_ranked_and_unknown_ones_stay_unknown(digits, graph):
    truth = digits[1]
    findings = np.column_stack([truth % 2 == 0, truth > 6, np.arange(len(truth)) % 5 == 0])
    rows = np.sort(at_random(len(truth), 400))
    y = only(findings.astype(np.int8), rows)
    odd = rows[truth[rows] == 0][0]
    y[odd] = 1, 1, -1
    groups = np.arange(len(truth)) // 2
    found = review(graph, y, ["even", "high", "noise"], groups=groups)
    scores = AutoLabeller().fit(graph, y, groups).label_distributions_
    unlabelled = y[:, 0] < 0
    aucs = roc_auc_score(findings[unlabelled], scores[unlabelled], average=None)
    assert [c.estimate.value for c in found.classes] == pytest.approx(aucs, abs=0.1)
    assert found.estimate.low < aucs.mean() < found.estimate.high
    doubts = {each.row: (each.given, each.likelier) for each in found.doubtful[:5]}
    assert doubts[odd] == ("even|high|noise?", "even|noise?")
    assert json.loads(json.dumps(asdict(found), allow_nan=False))["measure"] == "mean AUC"


def test_the_curve_of_findings_shows_the_change_that_its_advice_names(digits, graph):
    truth, rows = digits[1], at_random(len(digits[1]), 100)
    y = only(np.column_stack([truth % 2, truth % 3 == 0, 0 * truth]).astype(np.int8), rows)
    y[rows[:2], 2] = 1  # too rare to be judged at every size
    found = review(graph, y, novelty=False)
    change = found.curve[-1].estimate.value - found.curve[1].estimate.value
    assert f"by {100 * change:+.1f} ±" in found.advice


def test_workers_give_the_same_review(digits, graph, cluster):
    y = only(digits[1], at_random(np.flatnonzero(digits[1] != 6), 100))
    expected = review(graph, y)
    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        found = review(graph, y, client=client)
    assert found.novel_groups == expected.novel_groups != []
    assert [each.row for each in found.doubtful] == [each.row for each in expected.doubtful]
    assert found.estimate.value == pytest.approx(expected.estimate.value, abs=1e-4)


def test_wrong_arguments_are_refused(digits, graph):
    y = digits[2]
    for arguments, message in [
        ({"y": y[:-1]}, "1,797 rows"),
        ({"y": y.astype(str)}, "whole numbers"),
        ({"y": y, "classes": ["a"]}, "10 names"),
        ({"y": y, "groups": [1, 2]}, "groups"),
    ]:
        with pytest.raises(InputError, match=message):
            review(graph, **arguments)


@pytest.mark.parametrize("form", ["uint8", "masked", "NaN"])
def test_every_way_of_leaving_a_label_out_gives_the_same_labels(digits, graph, form):
    _, truth, y = digits
    forms = {
        "uint8": y.astype(np.uint8),
        "masked": np.ma.array(truth, mask=y < 0),
        "NaN": pd.Series(y).mask(y < 0),
    }
    found = review(graph, forms[form], curve=False, novelty=False)
    assert [(each.name, each.n_labels) for each in found.classes] == [
        (str(c), 5) for c in range(10)
    ]
