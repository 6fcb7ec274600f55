"""The rule of ownership for single files: only an untouched output is ever replaced."""

import json
import os
import shutil
from datetime import UTC, datetime

import numpy as np
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io import receipts
from emsl_dist.io.files import atomic_output, check_output
from emsl_dist.io.predictions import write_predictions
from emsl_dist.io.records import check_predictions_output, write_record
from emsl_dist.store.location import Location


def write(path, content, **options):
    with atomic_output(path, **options) as file:
        file.write(content)


def predict(path, label=0):
    chunk = ["a"], np.array([label]), np.ones(1), np.ones((1, 2))
    write_record(
        path, {"seconds": {1: 0.5}}, np.arange(0), [], write_predictions(path, "xy", [chunk])
    )


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    request.getfixturevalue("s3")
    return Location(f"s3://data/{tmp_path.name}")


def test_only_an_absent_empty_or_untouched_file_is_replaced(folder):
    output = folder / "out.csv"
    output.write(b"")
    for content in b"first", b"second", b"second":
        write(output.url, content)
    assert output.read() == b"second" and len((folder / receipts.RECEIPTS).names()) == 1
    (folder / "copy.csv").write(b"second")
    output.write(b"first")
    for name, cause in ("out.csv", "was changed"), ("copy.csv", "nothing shows"):
        before = (folder / name).read()
        with pytest.raises(InputError, match=cause):
            check_output((folder / name).url)
        with pytest.raises(InputError, match=cause):
            write((folder / name).url, before)
        assert (folder / name).read() == before


def test_a_record_takes_over_the_receipt_and_guards_itself(folder):
    output = folder / "p.csv"
    predict(output.url)
    predict(output.url, 1)
    assert folder.names() == ["p.csv", "p.csv.run.json"]
    record = folder / "p.csv.run.json"
    record.write_json(record.read_json() | {"note": "for the paper"})
    with pytest.raises(InputError, match=r"run\.json was changed"):
        check_predictions_output(output.url)
    output.write(output.read().replace(b"a,y", b"a,x"))
    with pytest.raises(InputError, match=r"p\.csv was changed"):
        check_predictions_output(output.url)


def test_an_edit_during_the_work_is_kept(tmp_path):
    write(output := tmp_path / "out.csv", b"first")
    with pytest.raises(InputError, match="was changed"), atomic_output(output) as file:
        file.write(b"second")
        output.write_text("typed meanwhile")
    assert output.read_text() == "typed meanwhile"


def test_a_table_that_holds_answers_is_never_replaced(tmp_path):
    write(output := tmp_path / "labels.csv", b"blank")
    write(output, b"answers", holds_answers=True)
    with pytest.raises(InputError, match="nothing shows"):
        write(output, b"predictions")
    write(output, b"more answers", supersedes=receipts.hash_of(Location.of(output)))
    assert output.read_bytes() == b"more answers"


def test_a_copied_folder_keeps_its_outputs(tmp_path):
    write(tmp_path / "old/page.html", b"first")
    predict(tmp_path / "old/p.csv")
    shutil.copytree(tmp_path / "old", tmp_path / "new", copy_function=shutil.copyfile)
    write(tmp_path / "new/page.html", b"second")
    predict(tmp_path / "new/p.csv", 1)
    assert "a,y" in (tmp_path / "new/p.csv").read_text()


def test_the_same_command_carries_on_after_a_kill_at_any_step(tmp_path, monkeypatch):
    """The folder is copied before each renaming and deletion, as a kill would leave it."""
    predict(tmp_path / "job/p.csv")
    states = []

    def copying(step):
        def copy_first(*args, **options):
            states.append(shutil.copytree(tmp_path / "job", tmp_path / str(len(states))))
            return step(*args, **options)

        return copy_first

    with monkeypatch.context() as patch:
        for name in "replace", "remove", "rmdir":
            patch.setattr(os, name, copying(getattr(os, name)))
        predict(tmp_path / "job/p.csv", 1)
    assert len(states) >= 4
    for state in states:
        check_predictions_output(state / "p.csv")
        predict(state / "p.csv", 1)
        assert "a,y" in (state / "p.csv").read_text()


def test_of_two_writers_at_once_the_survivor_can_be_replaced(folder):
    output = folder / "out.csv"
    write(output.url, b"old")
    try:
        with atomic_output(output.url) as slow:
            slow.write(b"old")
            write(output.url, b"quick")
    except OSError as error:
        assert "at the same time" in str(error)
    assert output.read() == (b"quick" if folder.is_local else b"old")
    write(output.url, b"later")
    assert output.read() == b"later"


@pytest.mark.parametrize(
    ("row", "age", "is_untouched"),
    [
        ("a,x|y,1,1,1", 0, True),
        ("a,x|y,1,1,1", 30, False),
        ("a,x|y,1,1,1", -3600, False),
        ("a,x,0.75,0.75,0.25", 30, True),
        ("a,y,0.75,0.75,0.25", 30, False),
        ("a,z,0.75,0.75,0.25", 30, False),
        ("a,,0.75,0.75,0.25", 30, False),
        ("a,x,0.75,0.75,0.25,checked", 30, False),
    ],
)
def test_a_table_of_the_release_is_known_by_its_time_or_scores(tmp_path, row, age, is_untouched):
    finished = datetime(2025, 1, 1, tzinfo=UTC)
    table = tmp_path / "p.csv"
    table.write_text(
        f"id,label,confidence,score_x,score_y{',note' * (row.count(',') - 4)}\n{row}\n"
    )
    record = {
        "finished": finished.isoformat(),
        "classes": ["x", "y"],
        "multilabel": "|" in row,
        "versions": {"emsl_dist": "0.2.0"},
    }
    (tmp_path / "p.csv.run.json").write_bytes(json.dumps(record, indent=1).encode())
    os.utime(table, (finished.timestamp() + age,) * 2)
    if is_untouched:
        check_predictions_output(table)
        predict(table)
        assert sorted(os.listdir(tmp_path)) == ["p.csv", "p.csv.run.json"]
    else:
        with pytest.raises(InputError, match="nothing shows"):
            check_predictions_output(table)
