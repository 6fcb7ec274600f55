"""An exported model answers as its project's fit does, and says what it cannot vouch for."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from emsl_dist import InputError, Predictor, Project
from emsl_dist.portable.drift import Tally, report_drift
from emsl_dist.portable.prototypes import find_prototypes
from emsl_dist.project import export_lesson
from tests.project_data import answers, emsl, table


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    frame, truth = table(900, spread=1.5)
    project = Project.create(folder / "p", frame, feature_columns="a,b,c,d,e,f")
    project.add_labels(answers(truth, truth.index[:30]))
    figures = project.export(folder / "model")
    return project, Predictor.load(folder / "model"), figures


def new_rows(n=400, seed=1):
    return table(n, start=5000, seed=seed, spread=1.5)


def labelled(folder, X, y, n_labels, **options):
    project = Project.create(folder / "p", X, **options)
    project.add_labels(pd.DataFrame({"id": range(n_labels), "label": y[:n_labels]}))
    return project


def test_the_command_and_python_give_one_answer_with_the_data_s_columns(exported, tmp_path, capsys):
    project, predictor, figures = exported
    new, truth = new_rows(2000)
    new[[*"fedcba", "note", "id"]].to_csv(tmp_path / "new.csv", index=False)
    emsl(f"predict {predictor.path} {tmp_path}/new.csv -o {tmp_path}/out.csv --json")
    found, report = pd.read_csv(tmp_path / "out.csv"), json.loads(capsys.readouterr().out)
    assert list(found) == ["id", "label", "confidence", "novel", *"fedcba", "note"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        *("new.csv", "out.csv", "out.csv.run.json")
    ]
    ours = predictor.predictions(new)
    pd.testing.assert_frame_equal(found[list(ours)], ours, check_dtype=False, atol=1e-5)
    assert report == predictor.drift(new).figures and report["n_novel"] == ours["novel"].sum()
    by_graph = project.predict(new)
    assert by_graph["novel"].tolist() == ours["novel"].tolist()
    assert predictor.score(new, truth) >= np.mean(by_graph["label"] == truth.to_numpy()) - 0.01
    assert figures["agreement"] > 0.97 and figures["n_labels"] == [10, 10, 10]


def test_an_export_takes_the_current_fit_unless_the_store_has_lost_it(tmp_path, caplog):
    frame, truth = table(200)
    project = Project.create(tmp_path / "p", frame, feature_columns="a,b,c,d,e,f")
    given = answers(truth, truth.index[:15])
    project.add_labels(given)
    project.predictions()
    with caplog.at_level("INFO", "emsl_dist"):
        project.export(tmp_path / "model")
    assert "Labelled" not in caplog.text
    given.assign(label=given["label"].str[::-1]).to_csv(tmp_path / "other.csv", index=False)
    emsl(f"propagate {tmp_path}/p/graph.zarr {tmp_path}/other.csv -o {tmp_path}/out.csv")
    assert project.predict(frame)["label"].tolist() == truth.tolist()


def test_every_form_of_the_same_rows_gets_the_same_answer(exported):
    _, predictor, _ = exported
    new, _ = new_rows(50)
    values, expected = new[list("abcdef")].to_numpy(), predictor.predict_proba(new)
    forms = [values, values.tolist(), sp.csr_array(values), pd.DataFrame(values)]
    forms += [new.to_dict("records"), new.iloc[:, ::-1].rename(columns=str.upper), new.astype(str)]
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(predictor.predict_proba, forms * 3):
            np.testing.assert_allclose(found, expected, atol=1e-6)
    assert predictor.predict(new).tolist() == predictor.classes_[expected.argmax(axis=1)].tolist()
    best = predictor.predictions(new.set_index("id"), top=2)
    assert best.index.tolist() == new["id"].tolist() and best["top1_class"].equals(best["label"])
    assert predictor.predict([]).shape == (0,) and predictor.predictions(new[:0]).empty
    pipeline = clone(make_pipeline(FunctionTransformer(np.negative), predictor)).fit(-values)
    again = pickle.loads(pickle.dumps(pipeline))
    np.testing.assert_allclose(again.predict_proba(-values), expected, atol=1e-6)


def test_wrong_input_is_refused_by_name(exported, tmp_path, capsys):
    _, predictor, _ = exported
    new, _ = new_rows(5)
    for wrong, message in [
        (new.rename(columns={"c": "x"}), "no column 'c'"),
        (new.drop(columns="note").assign(c=[1, 2, 3, 4, "many"]), "'many' is not a plain number"),
        (np.ones((3, 5)), "5 features.*expecting 6"),
        (["Where is my refund?"], "takes features"),
        (np.ones(6), "a row for each sample"),
    ]:
        with pytest.raises(InputError, match=message):
            predictor.predict(wrong)
    new.rename(columns={"c": "x"}).to_csv(tmp_path / "new.csv", index=False)
    emsl(f"predict {predictor.path} {tmp_path}/new.csv -o {tmp_path}/out.csv", status=2)
    assert "no column 'c'" in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 1


def test_a_new_kind_of_row_or_other_shares_are_drift_and_chance_is_not(exported):
    _, predictor, _ = exported
    batches = [new_rows(300, seed) for seed in range(2, 22)]
    # A threshold from under 200 held-out rows is rough. The next test is of the rate.
    assert sum(predictor.drift(new).is_drift for new, _ in batches) <= 3
    assert np.mean([predictor.predictions(new)["novel"].mean() for new, _ in batches]) < 0.1
    new, truth = batches[0]
    lopsided = predictor.drift(new[(truth != "login").to_numpy()]).figures
    assert lopsided["drift"] and lopsided["moved_classes"][0] == "login"
    assert not lopsided["too_many_novel"]
    new.loc[:29, list("abcdef")] += [4, -4, 4, -4, 4, -4]
    assert predictor.predictions(new)["novel"][:30].all()
    assert predictor.drift(new).figures["too_many_novel"]


@pytest.mark.parametrize(
    ("grades", "low", "high"), [([94, 4.5, 1.5], 0, 0.05), ([87, 7, 6], 0.95, 1)]
)
def test_drift_is_seldom_reported_by_chance_and_seldom_missed(grades, low, high):
    generator = np.random.default_rng(0)

    def tally(n_rows, percentages):
        _, novel, very = generator.multinomial(n_rows, np.divide(percentages, 100))
        counts = [novel + very, very], generator.multinomial(n_rows, [0.6, 0.3, 0.1]), [0]
        return Tally(*(np.append(count, n_rows) for count in counts))

    pairs = ((tally(500, grades), tally(2000, [94, 4.5, 1.5])) for _ in range(100))
    assert low <= np.mean([report_drift(*pair, "abc", None).is_drift for pair in pairs]) <= high


def test_rows_are_accepted_only_as_far_as_the_audit_supports_this_model(tmp_path, capsys):
    frame, truth = table(1200, spread=1.1)
    project = Project.create(tmp_path / "p", frame, feature_columns="a,b,c,d,e,f")
    project.add_labels(answers(truth, truth.index[:30]))
    new, new_truth = table(3000, start=5000, seed=1, spread=1.1)
    audited = project.audit(300)["id"]
    project.certify(answers(truth, audited), precision=0.9)
    figures = project.export(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model")
    assert figures["n_taught"] + figures["n_held_out"] <= 900
    rows = frame.set_index("id").loc[audited]
    assert figures["certificate"]["accuracy"]["value"] == predictor.score(rows, truth[audited])
    for found in predictor.predictions(new), project.predict(new):
        is_right = found["label"] == new_truth.to_numpy()
        assert is_right[found["accepted"]].mean() > max(0.9, is_right.mean() + 0.01)
        assert found["accepted"].mean() > 0.2 and not found["accepted"][found["novel"]].any()
    assert predictor.drift(new).figures["certificate_applies"]
    assert not predictor.drift(new.assign(a=new["a"] + 5)).figures["certificate_applies"]

    # Other answers to the same audit leave the model as it is, and vouch for nothing.
    project.certify(answers(truth, audited).assign(label="login"), precision=0.9)
    project.export(tmp_path / "model")
    refuted = Predictor.load(tmp_path / "model")
    np.testing.assert_array_equal(refuted.predict_proba(new), predictor.predict_proba(new))
    assert not refuted.predictions(new)["accepted"].any()
    assert not project.predict(new)["accepted"].any()

    project.add_labels(answers(truth, truth.index[30:40]))
    project.export(tmp_path / "model")
    assert "accepted" not in Predictor.load(tmp_path / "model").predictions(new)


def test_prototypes_are_kept_where_no_line_parts_the_classes(tmp_path):
    X, y = make_circles(1000, noise=0.05, factor=0.4, random_state=0)
    figures = labelled(tmp_path, X[:700], y, 10).export(tmp_path / "model")
    assert figures["n_prototypes"] and figures["linear_agreement"] < 0.8
    assert Predictor.load(tmp_path / "model").score(X[700:], y[700:]) > 0.99


def test_a_prototype_is_never_one_sample():
    points = np.eye(120, dtype=np.float32)  # so a mean shows its members
    prototypes = find_prototypes(points, np.repeat([0, 1, 2], [1, 4, 115]), 1000).means
    assert np.count_nonzero(prototypes, axis=1).min() >= 5 and not prototypes[:, :5].any()


def test_the_size_stops_growing_and_a_rare_class_is_still_taught(tmp_path, monkeypatch):
    monkeypatch.setattr(export_lesson, "_RANDOM_ROWS", 1000)
    sizes = []
    for n_rows in 1500, 6000:
        X, y = make_blobs([n_rows // 2, n_rows // 2, 15], 12, random_state=0, shuffle=False)
        order = np.argsort(np.arange(len(y)) - np.searchsorted(y, y), kind="stable")
        X, y, folder = X[order], y[order], tmp_path / str(n_rows)
        figures = labelled(folder, X, y, 9).export(folder / "model")
        sizes.append(sum(path.stat().st_size for path in (folder / "model").iterdir()))
        assert figures["n_taught"] < 1500
        assert Predictor.load(folder / "model").score(X[y == 2], y[y == 2]) == 1
    assert sizes[1] < 1.1 * sizes[0]


def test_several_labels_a_sample(tmp_path):
    generator = np.random.default_rng(0)
    present = generator.random((900, 3)) < 0.4
    X = present @ generator.normal(size=(3, 8)) * 3 + generator.normal(size=(900, 8))
    cells = np.array(["|".join(np.array(list("abc"))[row]) or "No Finding" for row in present])
    project = labelled(tmp_path, X[:600], cells, 60, multilabel=True)
    audit = project.audit(120)
    project.certify(audit.assign(label=cells[audit["id"].astype(int)]), precision=0.8)
    project.export(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model")
    assert predictor.classes_.tolist() == list("abc")
    assert predictor.score(X[600:], present[600:]) > 0.95
    with pytest.raises(InputError, match="y must have shape"):
        predictor.score(X[600:], present[600:601])  # which NumPy would compare with every row
    for found in predictor.predictions(X[600:]), project.predict(X[600:]):
        assert np.mean(found["label"] == cells[600:]) > 0.95 and found["accepted"].mean() > 0.5


def test_many_classes(tmp_path):
    n_classes = 320
    y = np.arange(7 * n_classes) % n_classes
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_classes, 16))[y] * 8 + generator.normal(size=(len(y), 16))
    project = labelled(tmp_path, X[:-n_classes], y, n_classes)
    project.export(tmp_path / "model")
    found = Predictor.load(tmp_path / "model").predictions(X[-n_classes:], top=3)
    assert np.mean(found["label"].astype(int) == y[-n_classes:]) > 0.98 and "top3_score" in found


def test_gaps_are_filled_as_in_a_tiny_project(tmp_path):
    frame, truth = table(14)
    frame.loc[3, "a"] = np.nan
    project = Project.create(tmp_path / "p", frame.drop(columns="note"), impute="median")
    project.add_labels(answers(truth, truth.index[:6]))
    project.export(tmp_path / "model")
    predictor, row = Predictor.load(tmp_path / "model"), frame.iloc[7].to_dict()
    expected = predictor.predict_proba(row | {"a": frame["a"].median()})
    np.testing.assert_allclose(predictor.predict_proba(row | {"a": None}), expected, atol=1e-6)


def test_workers_give_the_same_table(exported, client, tmp_path):
    _, predictor, _ = exported
    values = new_rows()[0][list("abcdef")].to_numpy()
    np.save(tmp_path / "new.npy", values)
    where = f"--scheduler {client.scheduler.address}"
    emsl(f"predict {predictor.path} {tmp_path}/new.npy -o {tmp_path}/out.parquet {where}")
    found = pd.read_parquet(tmp_path / "out.parquet").drop(columns="id")
    pd.testing.assert_frame_equal(found, predictor.predictions(values), check_dtype=False)
