"""A table of predictions is tied to its record by content, so given labels are never counted."""

import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest

from emsl_dist.checking.origin import open_predictions
from emsl_dist.errors import InputError
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.predictions import write_predictions
from emsl_dist.io.records import write_record

N = 50


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predict(path, seed=0, n_given=10):
    scores = np.random.default_rng(seed).dirichlet([1, 1], N)
    scores[:n_given] = scores[:n_given].round()
    labels = np.r_[scores.argmax(axis=1)[:-1], -1]
    return write_predictions(path, [3, 7], [(range(N), labels, scores.max(axis=1), scores)])


def run(path="p.csv", seed=0, n_given=10):
    write_record(path, {}, np.arange(n_given), [], predict(path, seed, n_given))


def given_ids(path, *args, **options):
    origin = open_predictions(path, *args, **options)
    return sorted(map(int, origin.table.ids[origin.given]))


@pytest.mark.parametrize("saved", ["p.csv", "rounded", "final.tsv", "p.parquet", "p.xlsx"])
def test_a_table_is_known_after_sorting_saving_and_converting(saved):
    run()
    run("other.csv", seed=1, n_given=5)
    table = pd.read_csv("p.csv").sort_values("confidence")  # pandas turns the label 3 into 3.0
    if saved == "rounded":
        table.round(2).to_csv(saved := "p.csv", index=False)
    elif saved.endswith("sv"):
        table.to_csv(saved, index=False, sep="," if saved == "p.csv" else "\t")
    else:
        (table.to_parquet if saved == "p.parquet" else table.to_excel)(saved, index=False)
    assert given_ids(saved) == list(range(10))


@pytest.mark.parametrize("record", ["missing", "left over", "left over by the release"])
def test_without_its_record_a_table_needs_the_users_word(record):
    run()
    predict("new.csv", seed=1, n_given=0)
    shutil.copy("new.csv", "p.csv")
    if record == "missing":
        os.remove("p.csv.run.json")
    elif record == "left over by the release":
        with open("p.csv.run.json", "w") as file:
            json.dump({"method": "auto", "given_ids": ["0", "1"]}, file)
    with pytest.raises(InputError, match="--given LABELS, or pass --none-given"):
        open_predictions("p.csv")
    write_table("labels.csv", {"id": [20, 21], "label": [3, 7]})
    assert given_ids("p.csv", ["labels.csv"]) == [20, 21]
    assert given_ids("p.csv", none_given=True) == []


def test_a_record_of_the_release_is_believed_where_the_table_agrees():
    predict("p.csv")
    with open("p.csv.run.json", "w") as file:
        json.dump({"method": "auto", "given_ids": ["0", "9"]}, file)
    assert given_ids("p.csv") == [0, 9]


def test_fingerprints_are_those_that_stored_records_hold():
    write_table("p.csv", {"id": ["a", "7"], "label": ["Cat", None], "confidence": [0.5, 0.1]})
    found = PredictionTable("p.csv").fingerprint
    assert (found.labels, found.confidences) == (13920998412480198112, 15091057743787079522)
