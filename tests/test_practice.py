"""The practice data replaces nothing, and its stand-in for a person keeps a person's answers."""

import pandas as pd
import pytest

from emsl_dist.cli.main import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_file_of_the_same_name_stays(tmp_path, capsys):
    (tmp_path / "truth.csv").write_text("mine")
    assert main(["practice", "--set", "customers"]) == 2
    assert "truth.csv exists" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("truth.csv", "mine")]


def test_only_empty_labels_of_the_practice_set_are_filled_in(tmp_path):
    assert main(["practice", "--set", "customers"]) == 0
    truth = pd.read_csv("truth.csv", index_col="id")["label"]
    (tmp_path / "q.csv").write_text("id,label,note\nC0007,,007\nC0002,mine,NA\n")
    assert main(["practice", "--answer", "q.csv"]) == 0
    expected = f"id,label,note\nC0007,{truth['C0007']},007\nC0002,mine,NA\n"
    assert (tmp_path / "q.csv").read_text() == expected
    (tmp_path / "q.csv").write_text("id,label\nother,\n")
    assert main(["practice", "--answer", "q.csv"]) == 2
    assert (tmp_path / "q.csv").read_text() == "id,label\nother,\n"
