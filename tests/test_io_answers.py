"""Tables of labels as answers, and back."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io import ids as ids_module
from emsl_dist.io.answers import Answer, cell_text, labels_of, read_answers
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import group_codes, read_groups, read_memberships

IDS = list("abcdef")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def save(tmp_path):
    def save(text, name="l.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


def as_lists(labels):
    return labels.classes.tolist(), labels.y.tolist()


def test_annotators_may_disagree_but_not_with_themselves(save):
    table = "id,label,annotator,Patient ID\nb,cat,Ann,7\nb,dog,Bo,7\na,Cat,,\nb,cat,Ann,7\n"
    assert read_answers(save(table), IDS, 6) == [
        Answer(1, "cat", "Ann", "7"),
        Answer(1, "dog", "Bo", "7"),
        Answer(0, "cat"),
    ]
    with pytest.raises(InputError, match="known to be right"):
        read_labels(save(table), IDS, 6)
    with pytest.raises(InputError, match=r"line 3 but 'cat' in .*line 6"):
        read_answers(save(table + "b,cat,Bo,7\n"), IDS, 6)


def test_each_annotator_lists_their_own_findings(save):
    path = save("id,label,annotator\na,A,Ann\na,B,Ann\na,A,Bo\nb,A|?,Bo\nb,B|?,Bo\n")
    answers = read_answers(path, IDS, 6, LabelOptions(multilabel=True))
    assert [cell_text(answer.label) for answer in answers] == ["A|B", "A", "A|B|?"]


def test_label_studio_says_who_answered(save):
    def by(who, choice, **more):
        result = [{"from_name": "label", "value": {"choices": [choice]}}]
        return {"completed_by": who, "result": result} | more

    done = [by(3, "x"), by({"id": 4, "email": "bo@a.b"}, "y"), by(5, "z", last_action="rejected")]
    path = save(json.dumps([{"data": {"sample_id": "c"}, "annotations": done}]), "e.json")
    assert read_answers(path, IDS, 6) == [Answer(2, "x", "3"), Answer(2, "y", "bo@a.b")]


def test_a_finding_that_is_never_present_is_kept(save):
    (answer,) = read_answers(save("id,A,B,C\na,1,0,-1\n"), IDS, 6)
    assert answer.label == Findings(("A",), ("C",), ("B",), rest_absent=False)
    assert Findings.from_json(answer.label.to_json()) == answer.label
    assert cell_text(answer.label, "ABCD") == "A|C?|D?"
    labels = labels_of([answer, Answer(1, Findings(("D",)))], 2, True)
    assert as_lists(labels) == (list("ABCD"), [[1, 0, -1, -1], [0, 0, 0, 1]])


@pytest.mark.parametrize("seed", range(4))
def test_answers_give_the_labels_that_were_written(save, seed):
    rng = np.random.default_rng(seed)
    names, y = ["9", "10", "Edema", "mass"], rng.integers(-1, 2, (6, 4))
    y[0] = 1
    wide = pd.DataFrame(y, pd.Index(IDS, name="id"), names).iloc[::-1, ::-1].to_csv()
    cells = [
        "|".join(name + "?" * int(mark < 0) for name, mark in zip(names, row, strict=True) if mark)
        for row in y
    ]
    narrow = pd.DataFrame({"id": IDS, "label": [cell or "No Finding" for cell in cells]})
    for text in wide, narrow.to_csv(index=False):
        answers = read_answers(save(text), IDS, 6)
        assert as_lists(labels_of(answers, 6, True)) == (names, y.tolist())
        again = {IDS[answer.row]: cell_text(answer.label, names) for answer in answers}
        assert as_lists(read_labels(again, IDS, 6)) == (names, y.tolist())


def test_the_last_answer_counts_in_a_known_spelling():
    answers = [Answer(0, "typo"), Answer(2, "BIG  cat"), Answer(0, "ant")]
    assert as_lists(labels_of(answers, 3, False, ["Big cat", "unused"])) == (
        ["ant", "Big cat"],
        [0, -1, 1],
    )
    cased = labels_of([Answer(0, "a"), Answer(1, "A")], 2, False, ["a", "A"])
    assert as_lists(cased) == (["A", "a"], [1, 0])
    assert labels_of([], 2, True).y.shape == (2, 0)


def test_frames_series_and_dicts():
    series = pd.Series({"c": 2, "a": None, "b": 10})
    frame = pd.DataFrame({"id": ["c", "b"], "label": [2, 10]})
    for source in series, {"c": 2, "a": np.nan, "b": np.int64(10)}, frame, frame.set_index("id"):
        assert read_answers(source, IDS, 6) == [Answer(2, "2"), Answer(1, "10")]
    lists = read_answers({"a": ("x", "y"), "b": np.array(["y"]), "c": []}, IDS, 6)
    assert [cell_text(answer.label) for answer in lists] == ["x|y", "y", "No Finding"]
    with pytest.raises(InputError, match="only counts them"):
        read_answers(pd.Series(["x", "y"]), ["1", "0"], 2)


def test_unlabelled_rows_have_groups_too(save):
    path = save("id,label,patient\na,x,1\nb,,1.0\nc,y,NA\nd,y,NA\ne,y,2\n")
    memberships = read_memberships(path, IDS, 6)
    assert memberships == {0: "1", 1: "1", 4: "2"}
    groups = group_codes(memberships, 6)
    assert groups[0] == groups[1] and len(set(groups)) == 5
    assert read_groups([path], IDS, 6).tolist() == groups.tolist()
    assert read_groups([path], IDS, 6, no_groups=True) is None


def test_memory_does_not_grow_with_the_samples(save, monkeypatch):
    class Lazy:
        def __init__(self, count):
            self.shape = (count,)

        def __getitem__(self, rows):
            return [f"in {row}.jpg" for row in range(*rows.indices(self.shape[0]))]

    monkeypatch.setattr(ids_module, "BATCH_IDS", 1000)
    result = [{"from_name": "label", "value": {"choices": ["x"]}}]
    task = {"data": {"image": "upload/1/0a1b2c3d-in_7.png"}, "annotations": [{"result": result}]}
    path, peaks = save(json.dumps([task]), "e.json"), []
    for count in 2000, 2000, 20_000:
        tracemalloc.start()
        assert read_answers(path, Lazy(count), count) == [Answer(7, "x")]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 8 * 18_000
