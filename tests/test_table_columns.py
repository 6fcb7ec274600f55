"""Categories, dates and gaps as features, in files, frames, projects and exported models."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from emsl_dist import LGC, AutoLabeller, InputError, Predictor, Project, build_graph
from emsl_dist.cli.main import main
from emsl_dist.graph.reading import open_source
from emsl_dist.graph.reduction import fit_reduction
from emsl_dist.io.features import chunks, text
from emsl_dist.io.features.encoder import MOST_INDICATORS, Encoder, sample_rows

N = 300
RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 7 * 10**7, N), unit="s")
TABLE = pd.DataFrame(
    {
        "id": [f"r{row}" for row in range(N)],
        "age": np.where(RNG.random(N) < 0.1, np.nan, RNG.integers(18, 90, N)),
        "plan": np.sort(RNG.choice(["basic", "plus", "pro"], N)),  # so the first rows lack some
        "town": RNG.choice(np.array(["Oslo", "Liège", None]), N),
        "children": RNG.choice(["0", "1", "2", "3+"], N),
        "joined": TIMES,
        "serial": [f"X-{code:x}" for code in RNG.permutation(10**5)[:N]],
    }
)
TRUTH = np.where(TABLE["plan"] == "plus", "stays", "leaves")
LABELS = pd.Series(TRUTH).where(np.arange(N) % 8 == 0)
USED = ["age", "plan", "town", "children", "joined"]
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


def features_of(X, **options):
    source = open_source(X, **options)[0]
    return np.asarray(source.computed("sync").array), source.reading


def fitted(**columns):
    return Encoder.fit([pa.table(columns)])


def test_categories_become_the_indicators_of_pandas():
    encoder = Encoder.fit([pa.table(TABLE[["plan", "town", "serial"]])])
    encoder = Encoder.from_json(json.loads(json.dumps(encoder.to_json())))
    expected = pd.get_dummies(TABLE[["plan", "town"]].fillna("gap"))
    assert sorted(encoder.transform(TABLE).T.tolist()) == sorted(expected.T.to_numpy().tolist())
    assert encoder.owners == ["plan"] * 3 + ["town"] * 3


def test_spelling_does_not_matter_and_a_new_category_is_no_other():
    encoder = fitted(town=["Liège", "Oslo", "3"] * 5)
    rows = encoder.transform(
        {"Town": pd.Series(["Liège", " LIE\u0300GE ", "3", "3.0", "Rome", None])}
    )
    assert rows.tolist() == [[0, 1, 0]] * 2 + [[1, 0, 0]] * 2 + [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%dT%H:%M+02:00", "%m/%d/%Y %H:%M", "%d.%m.%Y %H:%M", "%d %b %Y %I:%M %p"]
)
def test_dates_in_any_spelling_give_their_weekday_and_order(spelling):
    cells = pa.array(TIMES.strftime(spelling))
    rows = fitted(day=cells).transform({"day": cells})
    np.testing.assert_allclose(
        rows, fitted(day=cells).transform({"day": pa.array(TIMES)}), atol=3e-3
    )
    assert np.all(np.diff(rows[TIMES.argsort(), 0]) >= 0)
    weekday = np.arctan2(rows[:, 2], rows[:, 5]) * 7 / (2 * np.pi) + 3  # 1970 began on a Thursday
    assert np.mean(np.floor(weekday) % 7 == TIMES.day_of_week) > 0.99


@pytest.mark.parametrize(
    "cells",
    [["$1,200.50", "$12,000", "$987", "n/a"], ["1.200,50 €", "12.000,00 €", "987 €", ""]],
)
def test_amounts_are_read_as_their_numbers(cells):
    plain = pa.array([1200.5, 12000, 987, None] * 3)
    expected = fitted(sum=plain).transform({"sum": plain})
    found = fitted(sum=cells * 3).transform({"sum": pa.array(cells * 3)})
    np.testing.assert_array_equal(found, expected)


def test_the_category_type_holds_for_numbers_too(tmp_path):
    table = pd.DataFrame({"ward": pd.Categorical(["1", "2", "7"] * 9), "x": np.arange(27.0) ** 2})
    table.to_parquet(tmp_path / "t.parquet")
    for form in table, tmp_path / "t.parquet":
        np.testing.assert_array_equal(features_of(form)[0][:, 1:], np.tile(np.eye(3), (9, 1)))


def test_the_sample_and_the_width_are_bounded():
    table = pa.table({name: RNG.integers(0, 200, 30_000).astype(str) + "x" for name in "abc"})
    sample = sample_rows([table])
    assert len(sample) == 20_000
    assert sample == sample_rows(table.slice(start, 7000) for start in range(0, 30_000, 7000))
    assert Encoder.fit([table]).width == MOST_INDICATORS


def test_every_form_of_a_table_gives_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(text, "BLOCK_BYTES", 3000)
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    TABLE.to_csv(tmp_path / "t.tsv", index=False, sep=";", decimal=",", encoding="utf-16")
    TABLE.astype({"plan": "category"}).to_parquet(tmp_path / "t.parquet", row_group_size=70)
    TABLE.to_excel(tmp_path / "t.xlsx", index=False)
    TABLE.to_json(tmp_path / "t.json", orient="records", date_format="iso")
    expected, reading = features_of(TABLE)
    assert reading["columns"] == USED
    np.testing.assert_array_equal(expected[:, 0], TABLE["age"].fillna(TABLE["age"].median()))
    for form in *sorted(tmp_path.iterdir()), dd.from_pandas(TABLE, 3), pa.table(TABLE):
        np.testing.assert_allclose(features_of(form, client="sync")[0], expected, atol=1e-5)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_one_new_row_of_gaps_is_read_like_the_graph(tmp_path, suffix):
    store = build_graph(TABLE).store
    row = pd.DataFrame({name.upper(): [None] for name in USED[::-1]}).assign(PLAN="pro", id="new")
    path = tmp_path / f"new.{suffix}"
    row.to_csv(path, index=False) if suffix == "csv" else row.to_parquet(path)
    found = features_of(path, like=store)[0]
    np.testing.assert_array_equal(found, features_of(row, like=store)[0])
    assert found[0, 0] == TABLE["age"].median()
    assert found.sum() == found[0, 0] + 2  # its plan, and the gap among the towns
    with pytest.raises(InputError, match="no column 'town'"):
        open_source(TABLE.drop(columns="town"), like=store)


@pytest.mark.parametrize(
    "more",
    [
        {"Label": TRUTH},
        {"Patient ID": np.arange(N) // 3},
        {"outcome": LABELS},
        {"outcome": LABELS.map({"stays": 1, "leaves": 0})},
        {"Order No": RNG.permutation(N)},
    ],
    ids=["label", "group", "partly filled", "partly filled codes", "whole numbers"],
)
def test_labels_groups_and_codes_are_no_features(more):
    with pytest.warns(UserWarning, match=f"left out .*'{next(iter(more))}'"):
        assert features_of(TABLE.assign(**more))[1]["columns"] == USED


def test_the_column_of_y_is_no_feature():
    table = TABLE.assign(outcome=pd.Series(TRUTH).where(np.arange(N) % 2 == 0))
    model = LGC().fit(table, table["outcome"])
    assert model.feature_names_in_.tolist() == USED


def test_the_named_column_of_labels_is_no_feature(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.assign(outcome=pd.Series(TRUTH).where(np.arange(N) % 2 == 0)).to_csv("t.csv", index=False)
    options = ["t.csv", "--label-column", "outcome", "-o", "p.csv"]
    assert main(["run", "t.csv", *options, "--method", "lgc"]) == 0
    assert (pd.read_csv("p.csv")["label"] == TRUTH).mean() > 0.9
    assert main(["graph", "t.csv", "g.zarr"]) == 0
    assert main(["propagate", "g.zarr", *options]) == 2
    assert "'outcome' is one of the graph's features" in capsys.readouterr().err


def test_an_estimator_learns_from_categories_and_meets_new_ones():
    model = AutoLabeller().fit(TABLE, LABELS)
    assert (model.transduction_ == TRUTH).mean() > 0.98
    new = TABLE.assign(town="Rome", age=None, joined="2030-01-01", serial="X-0")
    assert (model.predict(new) == TRUTH).mean() > 0.98


@pytest.mark.filterwarnings("error:.*left out")
def test_a_project_uses_every_column_to_the_end(tmp_path):
    TABLE.assign(label=LABELS).to_csv(tmp_path / "t.csv", index=False)
    project = Project.create(tmp_path / "p", tmp_path / "t.csv")
    assert project.info().figures["columns"] == {"used": USED, "left_out": ["serial", "label"]}
    new = TABLE[::10].assign(id=lambda rows: rows["id"] + "b", town="Rome", age=np.nan)
    assert project.append(new) == len(new)
    assert (project.predictions()["label"] == [*TRUTH, *TRUTH[::10]]).mean() > 0.98
    project.export(tmp_path / "model")
    predictor = Predictor.load(tmp_path / "model")
    assert (predictor.predict(new.iloc[:, ::-1]) == TRUTH[::10]).all()
    assert predictor.predict(dict.fromkeys(USED) | {"plan": "plus"}).tolist() == ["stays"]
    new.to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", tmp_path / "model", tmp_path / "new.csv", "-o", tmp_path / "out.csv"]
    assert main([*map(str, command)]) == 0
    assert (pd.read_csv(tmp_path / "out.csv")["label"] == TRUTH[::10]).all()

    rebuilt = Project.create(tmp_path / "p", update=True).graph.store.manifest["settings"]
    assert "rome" in rebuilt["reading"]["encoder"][1]["values"]


@pytest.mark.parametrize(
    ("is_unit", "n_rows", "expected"), [(True, 400, 70), (True, 10**5, 50), (False, 400, 50)]
)
def test_a_wide_embedding_of_few_rows_keeps_more_components(is_unit, n_rows, expected):
    sample = np.random.default_rng(0).normal(size=(400, 700))
    sample /= np.linalg.norm(sample, axis=1, keepdims=True) if is_unit else 1
    reduction = fit_reduction(sample, "auto", "auto", 0, n_rows=n_rows)
    assert reduction.searched_space == f"{expected} principal components of the 700 features"
