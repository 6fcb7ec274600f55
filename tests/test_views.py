"""A project learns from its words and its side columns, and its model keeps what they gain."""

import json
import re
import shutil
from dataclasses import asdict, replace

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from emsl_dist import InputError, Predictor, Project, build_graph
from emsl_dist.checking.review.views import find_giveaways
from emsl_dist.io.words import MOST_TERMS, terms_of
from emsl_dist.portable import forest
from emsl_dist.project import export, views
from emsl_dist.project.columns import write_columns
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.dual_ridge import dual_ridge
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.gains import gain_of
from emsl_dist.solvers.stacking.sources.side_columns import telling_columns
from emsl_dist.steps.solve import fit
from emsl_dist.store.location import Location
from tests.project_data import answers, emsl, pictures, table
from tests.test_export_folder import save_tiny_embedder


def terms(*texts):
    return terms_of(pa.array(texts, pa.large_string()))


def tickets(n, start=0):
    """A word in the subject gives half of the class, and the channel the other half.

    The tiny embedder knows only the lone letters of the body, which say nothing.
    """
    rng, codes = np.random.default_rng(start), np.arange(start, start + n) % 4
    frame = pd.DataFrame({"id": [f"t{row}" for row in range(start, start + n)]})
    frame["subject"] = [f"topic{code // 2}{rng.integers(4)}" for code in codes]
    frame["body"] = [" ".join(rng.choice(list("abcdefghijklmnop"), 7)) for _ in codes]
    frame["channel"] = np.array(["mail", "phone"])[codes % 2]
    frame["noise"] = rng.normal(size=n).round(3)
    return frame, pd.Series(np.array(list("wxyz"))[codes], frame["id"])


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, (frame, truth) = tmp_path_factory.mktemp("views"), tickets(400)
    save_tiny_embedder(folder / "embedder")
    options = {"text_columns": ["subject", "body"], "feature_columns": ["channel", "noise"]}
    project = Project.create(
        folder / "p", frame, model=str(folder / "embedder"), precision="float32", **options
    )
    project.add_labels(answers(truth, truth.index[:80]))
    project.export(folder / "model")
    return folder


@pytest.fixture
def project(made, tmp_path):
    return Project.open(shutil.copytree(made / "p", tmp_path / "p"))


def test_terms_are_words_pairs_and_openings_whatever_the_case_or_script():
    texts = ["Où est l'été?", "", "the cat, the hat", "退款在哪", "a b c d e a", "e"]

    def spelled_out(text):
        words = re.findall(r"[一-鿿]|\w+|\S", text.lower())
        pairs = zip(["", *words], words, strict=False)
        return {*words, *pairs, *(("opens", word) for word in words[:4])}

    found, expected = terms(*texts), list(map(spelled_out, texts))
    own = [set(row.tolist()) for row in np.split(found.indices, found.indptr[1:-1])]
    assert [[len(a & b) for a in own] for b in own] == [
        [len(a & b) for a in expected] for b in expected
    ]
    assert terms("OU\u0300  EST Ｌ'ÉTÉ ?").indices.tolist() == sorted(own[0])
    # Stored models rely on these very numbers.
    assert terms("refund").indices.tolist() == [617785906, 623733799, 1409297587]
    long = terms(" ".join(f"w{at}" for at in range(900)) + " refund")
    assert (
        long.nnz == MOST_TERMS and np.isin(terms("a b c d refund").indices, long.indices).sum() == 1
    )


def test_the_arithmetic_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    rows = sp.random_array((30, 80), density=0.1, rng=rng, format="csr", dtype=np.float32)
    targets = rng.normal(size=(30, 3)) * [1, 1, 0]
    expected = Ridge(0.5, fit_intercept=False).fit(rows.toarray(), targets).coef_.T
    np.testing.assert_allclose(rows.T @ dual_ridge(rows, targets, 0.5, 30), expected, atol=1e-4)

    marks, scores = rng.integers(2, size=(60, 2)), rng.integers(9, size=(2, 60, 2))
    gain = roc_auc_score(marks, scores[1] + marks) - roc_auc_score(marks, scores[0])
    assert gain_of(scores[0], scores[1] + marks, marks, marks >= 0)["gain"] == pytest.approx(gain)

    X, new = rng.normal(size=(2, 200, 5)).astype(np.float32)
    y = np.column_stack([X[:, 0] * X[:, 1] > 0, X[:, 2] > 1]).astype(float)
    settings = {"min_samples_leaf": 5, "max_features": 0.4, "max_leaf_nodes": 512}
    theirs = RandomForestRegressor(16, max_samples=200, random_state=0, **settings).fit(X, y)
    np.testing.assert_allclose(forest.Forest.fit(X, y).predict(new), theirs.predict(new), atol=1e-6)
    assert (forest.Forest.fit(X, 0 * y[:, :1]).predict(new) == 0).all()


def test_columns_are_kept_for_their_mean_or_spread_and_noise_is_not():
    rng, classes = np.random.default_rng(0), np.arange(200) % 4
    features = rng.normal(size=(200, 22))
    features[:, 0] += classes == 1
    features[:, 1] *= 1 + 3 * (classes == 2)
    assert np.flatnonzero(telling_columns(np.arange(22), features, classes)).tolist() == [0, 1]


def generated(folder, n_classes, n_rows):
    """Features that give a class's pair, a word that gives half the classes, and a column."""
    rng, truth = np.random.default_rng(0), np.arange(n_rows) % n_classes
    X = 4 * rng.normal(size=(n_classes, 12))[truth // 2] + rng.normal(size=(n_rows, 12))
    is_worded = truth < n_classes // 2
    cells = {
        "text": [f"w{rng.integers(9)} " + f"c{code}" * int(is_worded[code]) for code in truth],
        "side": np.where(is_worded, "", np.array(["a", "b"])[truth % 2]),
    }
    write_columns(file := Location(str(folder)) / "columns.parquet", [pa.table(cells)])
    both = [("words", ("text",)), ("columns", ("side",))]
    own = [views.ProjectView(*view, ((file, n_rows),), str(folder), view[0]) for view in both]
    return build_graph(X.astype(np.float32), store=folder / "graph", n_blocks=3), truth, tuple(own)


def solved(graph, seeds, client=None):
    with fit(graph.store, seeds, AutoSettings(), client) as result:
        return *result.read("label", "scores"), result.report


@pytest.mark.parametrize("dense_values", [2**25, 0])
def test_each_view_settles_what_the_features_cannot(tmp_path, dense_values):
    graph, truth, own = generated(tmp_path, 68, 68 * 12)
    seeds = replace(Seeds.from_codes(truth[: 68 * 6], 68), views=own)
    with dask.config.set({"emsl.dense-values": dense_values}):
        labels, _, report = solved(graph, seeds)
    assert report.shortlisted == (not dense_values)
    assert np.mean((labels == truth)[68 * 6 :]) > 0.85  # the features alone give a half
    assert all(0.1 < view["low"] < view["gain"] < 0.4 for view in report.views)


def test_findings_gain_too_and_workers_give_the_same_bits(tmp_path, request, monkeypatch):
    graph, truth, own = generated(tmp_path, 4, 600)
    marks = (truth[:, None] == np.arange(4)).astype(np.int8)
    monkeypatch.setattr(views, "_CHUNK_ROWS", 70)
    for y in (marks[:100], truth[:100]):
        seeds = replace(Seeds.from_codes(y, 4), views=own)
        scores = solved(graph, seeds)[1]
        assert roc_auc_score(marks[100:], scores[100:]) > 0.98  # the features alone give 0.83
    (tmp_path / "words-1.npz").write_bytes(b"cut short")
    (tmp_path / "columns-2.npz").unlink()
    np.testing.assert_array_equal(
        solved(graph, seeds, request.getfixturevalue("client"))[1], scores
    )


def test_equal_texts_differ_by_their_columns_and_empty_views_do_no_harm(tmp_path):
    truth = np.arange(200) % 4
    graph = build_graph(np.eye(8, dtype=np.float32)[truth // 2 + 2 * (np.arange(200) // 4 % 2)])
    cells = {"side": truth % 2, "code": [f"k{row}" for row in range(200)], "blank": [None] * 200}
    write_columns(file := Location(str(tmp_path)) / "columns.parquet", [pa.table(cells)])

    def labels(y, *columns):
        own = (views.ProjectView(*c, ((file, 200),), str(tmp_path), c[1][0]) for c in columns)
        return solved(graph, replace(Seeds.from_codes(y[:48], 4), views=tuple(own)))[0]

    for y in (truth, np.eye(4, dtype=np.int8)[truth]):
        assert (labels(y, ("columns", ("side",))) == y).all()
    empty = ("words", ("blank",)), ("columns", ("code", "blank"))
    assert (labels(truth, *empty) // 2 == truth // 2).all()


def test_a_refit_reads_no_text_and_appended_rows_are_read(project, monkeypatch):
    (more, later), truth = tickets(60, 400), tickets(400)[1]
    before = set((project.folder.path / "views").iterdir())
    project.add_labels(answers(truth, truth.index[80:84]), annotator="first")
    project.add_labels(answers(truth, truth.index[80:90]), annotator="second")
    project.add_hints(answers(truth, truth.index[60:120]), name="rule")
    with monkeypatch.context() as patch:
        patch.setattr(views, "terms_of", None)
        assert np.mean(project.predictions()["label"] == truth.to_numpy()) > 0.9
    project.append(more.rename(columns={"channel": "Channel"}))
    assert np.mean(project.predictions()["label"][400:] == later.to_numpy()) > 0.9
    assert not before & set((project.folder.path / "views").iterdir())


def test_a_model_and_a_project_keep_the_gain_for_new_samples(made, project, tmp_path, monkeypatch):
    (new, truth), predictor = tickets(100, 1000), Predictor.load(made / "model")
    new.to_csv(tmp_path / "new.csv", index=False)
    emsl(f"predict {made}/model {tmp_path}/new.csv -o {tmp_path}/out.csv")
    ours = predictor.predictions(new)
    found = pd.read_csv(tmp_path / "out.csv")[list(ours)]
    pd.testing.assert_frame_equal(found, ours, check_dtype=False, atol=1e-4)
    assert predictor.score(new, truth) > 0.9  # either view alone gives a half
    assert len(predictor.predict(new.assign(channel=["fax", None] * 50, subject=None))) == 100

    monkeypatch.setattr(export, "teach", None)  # the project has kept its model
    by_project = project.predict(new, top=2)
    assert by_project["label"].tolist() == by_project["top1_class"].tolist() == list(ours["label"])

    for wrong in (new.drop(columns="channel"), ["topic00 a b"], np.ones((2, 16))):
        with pytest.raises(InputError, match="'channel'"):
            predictor.predict(wrong)
    assert b"topic0" not in b"".join(file.read_bytes() for file in (made / "model").glob("*.*"))


def test_other_side_columns_make_the_fit_stale_and_embeddings_need_no_text(project, tmp_path):
    project = Project.create(project.folder.path, update=True, feature_columns=["noise"])
    assert (
        0.3 < np.mean(project.predictions()["label"][80:] == tickets(400)[1].to_numpy()[80:]) < 0.7
    )
    project.export(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model")
    new, truth = tickets(100, 1000)
    guesses = predictor.predict(new["subject"] + " " + new["body"])
    assert np.mean((guesses < "y") == (truth < "y")) > 0.8
    assert project.predict(tickets(400)[0][:4])["confidence"].tolist() == [1] * 4  # as labelled
    features = project.folder.path / "features.zarr"
    emsl(f"predict {tmp_path}/model {features} -o {tmp_path}/out.csv")
    assert len(pd.read_csv(tmp_path / "out.csv")) == 400


def test_a_model_keeps_the_gain_of_trees_and_is_certified_with_them(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 15))).add_prefix("x")
    truth = pd.Series(np.where(frame["x0"].abs() > 0.7, "far", "near"), frame.index.astype(str))
    project = Project.create(tmp_path / "p", frame[:1000])
    project.add_labels(answers(truth, truth.index[:200]))
    project.certify(answers(truth, project.audit(100)["id"]), precision=0.9)
    figures = project.export(tmp_path / "model")
    assert figures["head_agreement"] < figures["agreement"] - 0.05
    new = frame[1000:]
    for found in (Predictor.load(tmp_path / "model").predictions(new), project.predict(new)):
        assert np.mean(found["label"].to_numpy() == truth[1000:]) > 0.93
        assert found["accepted"].mean() > 0.5


def test_findings_of_pictures_learn_from_their_side_columns(tmp_path):
    shades = pictures(tmp_path / "images", 120)
    frame = pd.DataFrame({"id": shades.index, "age": np.arange(120) * 7 % 60})
    frame["image"] = [{"bytes": (tmp_path / "images" / name).read_bytes()} for name in shades.index]
    truth = shades + np.where(frame["age"] >= 30, "|old", "")
    options = {"model": "pixels", "feature_columns": ["age"], "multilabel": True}
    project = Project.create(tmp_path / "p", frame[:100], **options)
    project.add_labels(answers(truth, truth.index[:50]))
    project.export(tmp_path / "model")
    scores = Predictor.load(tmp_path / "model").predict_proba(frame[100:])
    assert roc_auc_score(frame["age"][100:] >= 30, scores[:, 2]) > 0.95
    assert np.mean(project.predict(frame[100:])["label"] == truth[100:].to_numpy()) > 0.8


def test_the_review_shows_what_each_view_adds(project, tmp_path, capsys):
    emsl(f"review {project.folder.path} -o {tmp_path}/review.html")
    assert re.search(r"^words +\S+ +\+0\.\d+ \(", capsys.readouterr().out, re.MULTILINE)
    assert "<h2>Views</h2>" in (tmp_path / "review.html").read_text()
    figures = json.loads(json.dumps(asdict(project.review())))
    assert [view["name"] for view in figures["views"]] == ["words", "columns"]
    assert all(0.2 < view["gain"] < 0.7 for view in figures["views"]) and not figures["giveaways"]


def test_a_column_of_a_table_that_gives_the_label_away_is_named(tmp_path):
    frame, truth = table(300, spread=0.7)
    frame["<queue>"] = truth.map({"billing": "q1", "login": "q2", "refund": None}).to_numpy()
    project = Project.create(tmp_path / "p", frame)
    project.add_labels(answers(truth, truth.index[:45]))
    for figures in (project.write_review(str(tmp_path / "review.html")), project.review()):
        assert [(each.column, each.accuracy) for each in figures.giveaways] == [("<queue>", 1)]
    assert "&lt;queue&gt;&#39; gives the label away" in (tmp_path / "review.html").read_text()


def test_numbers_dates_and_gaps_give_labels_away_and_chance_does_not():
    rng, classes = np.random.default_rng(0), np.arange(90) % 2
    cells = {f"noise {at}": rng.normal(size=90) for at in range(10)}
    cells["amount"] = classes + rng.random(90)
    cells["closed"] = np.datetime64("2024-01-01") + 100 * classes + rng.integers(90, size=90)
    cells["gap"] = np.where(classes, rng.random(90), np.nan)
    cells["useful"] = np.where(rng.random(90) < 0.8, classes, 1 - classes)
    cells["code"] = [f"k{row}" for row in range(90)]
    cells, leaks = pa.table(cells), {"amount", "closed", "gap"}
    assert {each.column for each in find_giveaways(cells, classes, ["a", "b"])} == leaks
    marks = np.column_stack([rng.integers(-1, 2, 90), classes, 0 * classes])
    found = find_giveaways(cells, marks, ["a", "b", "c"])
    assert {(each.column, each.finding) for each in found} == {(name, "b") for name in leaks}
    assert not find_giveaways(cells[:4], classes[:4], ["a", "b"])
