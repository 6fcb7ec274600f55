"""Label Studio's exports, in the layouts that its documentation and its converter give."""

import base64
import json
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, build_graph
from emsl_dist.cli.main import main
from emsl_dist.io.label_studio import write_tasks
from emsl_dist.io.labels import read_labels
from emsl_dist.io.lists import read_groups

IDS = ["scans/a.png", "scans/my scan (2).png", "scans/é+1.png", "deadbeef-d.png", "e.png"]
SIGNED = base64.urlsafe_b64encode(b"s3://bucket/x/e.png").decode()
ADDRESSES = [
    "https://example.org/scans/a.png?signature=1",
    "/data/upload/7/0a1b2c3d-my_scan_2.png",
    "/data/local-files/?d=all/scans/%C3%A9%2B1.png",
    "/data/upload/7/99aa00ff-deadbeef-d.png",
    f"/tasks/5/presign/?fileuri={SIGNED}",
]
pytestmark = pytest.mark.filterwarnings("error")


def annotation(*choices, control="choice", **more):
    value = {"from_name": control, "to_name": "image", "type": "choices"}
    return {
        "result": [value | {"value": {"choices": list(choices)}}],
        "was_cancelled": False,
    } | more


def export(folder, form, data, answers):
    """A task for each of `data`, annotated with the choices in `answers`."""
    if form == "json":
        rows = [
            {"id": n, "data": d, "annotations": [annotation(*a)], "predictions": [annotation("x")]}
            for n, (d, a) in enumerate(zip(data, answers, strict=True), start=1)
        ]
    else:
        flat = json.dumps if form == "csv" else dict
        rows = [
            {"id": n, "choice": a[0] if len(a) == 1 else flat({"choices": a})}
            | d
            | {"annotator": 1, "annotation_id": n, "created_at": "2024-05-01", "lead_time": 2.5}
            for n, (d, a) in enumerate(zip(data, answers, strict=True), start=1)
        ]
    path = folder / ("export.csv" if form == "csv" else "export.json")
    path.write_text(pd.DataFrame(rows).to_csv(index=False) if form == "csv" else json.dumps(rows))
    return path


@pytest.mark.parametrize("form", ["json", "json-min", "csv"])
def test_exports_give_the_original_names(tmp_path, form):
    data = [{"image": address, "patient": n // 2} for n, address in enumerate(ADDRESSES)][::-1]
    path = export(tmp_path, form, data, [["a, b"], ["c"], ["c"], ["a, b"], ["d"]])
    labels = read_labels(path, IDS, 5)
    assert labels.classes[labels.y].tolist() == ["d", "a, b", "c", "c", "a, b"]
    assert read_groups([path], IDS, 5).tolist() == [2, 2, 1, 1, 0]
    path = export(tmp_path, form, data[:3], [["A", "B"], ["B"], ["No Finding"]])
    assert read_labels(path, IDS, 5).y[2:].tolist() == [[0, 0], [0, 1], [1, 1]]


def test_only_what_a_person_submitted_counts(tmp_path):
    box = {"from_name": "choice", "value": {"x": 1, "rectanglelabels": ["boxed"]}}
    note = {"from_name": "note", "value": {"text": ["blurred"]}}
    done = [
        [annotation("skipped", was_cancelled=True)],
        [],
        [annotation("first"), annotation("reviewed", ground_truth=True)],
        [{"result": [box, box, note]}],
        [{"result": [{"from_name": "choice", "value": {"taxonomy": [["tree", "leaf"]]}}]}],
    ]
    tasks = [
        {
            "data": {"id": n, "choice": "imported"},
            "annotations": a,
            "predictions": [annotation("x")],
        }
        for n, a in enumerate(done)
    ]
    (path := tmp_path / "export.json").write_text(json.dumps(tasks))
    labels = read_labels(path, None, 5)
    assert (labels.classes.tolist(), labels.y.tolist()) == (
        ["boxed", "leaf", "reviewed"],
        [-1, -1, 2, 0, 1],
    )
    tasks[1]["annotations"] = [annotation("A"), annotation("B")]
    path.write_text(json.dumps(tasks))
    with pytest.raises(InputError, match=r"'A' in .*record 2 but 'B'"):
        read_labels(path, None, 5, multilabel=True)
    tasks[1]["annotations"] = [annotation("good", control="quality")]
    path.write_text(json.dumps(tasks))
    with pytest.raises(InputError, match=r"'quality', 'choice'.*--label-column"):
        read_labels(path, None, 5)
    assert read_labels(path, None, 5, label_column="quality").y.tolist() == [-1, 0, -1, -1, -1]


def test_a_tasks_number_is_not_taken_for_a_row(tmp_path):
    path = export(tmp_path, "csv", [{"text": "hello"}, {"text": "bye"}], [["a"], ["b"]])
    with pytest.raises(InputError, match="Label Studio's own number"):
        read_labels(path, None, 5)
    assert read_labels(path, None, 5, id_column="id").y.tolist() == [-1, 0, 1, -1, -1]


@pytest.mark.parametrize("form", ["json", "csv"])
def test_tasks_come_back_as_labels(tmp_path, form):
    classes, guesses = ["<A>", 'B "1"'], ['<A>|B "1"', "No Finding", None]
    setup = write_tasks(tmp_path / "t.json", IDS[:3], guesses, [0.9, 0.6, 0], classes, True)
    view, tasks = ElementTree.parse(setup), json.loads((tmp_path / "t.json").read_text())
    assert [choice.get("value") for choice in view.iter("Choice")] == [*classes, "No Finding"]
    assert tasks[1]["data"]["image"] == "/data/local-files/?d=scans/my%20scan%20%282%29.png"
    assert "predictions" not in tasks[2]
    results = [task["predictions"][0]["result"][0] for task in tasks[:2]]
    assert results[0]["from_name"] == view.find("Choices").get("name")
    assert results[0]["to_name"] == view.find("Image").get("name")
    assert (read_labels(tmp_path / "t.json", IDS, 5).y == -1).all()
    accepted = [result["value"]["choices"] for result in results]
    labels = read_labels(export(tmp_path, form, [t["data"] for t in tasks[:2]], accepted), IDS, 5)
    assert (labels.classes.tolist(), labels.y[:3].tolist()) == (classes, [[1, 1], [0, 0], [-1, -1]])


def test_a_field_of_the_data_with_the_answers_name_is_no_label(tmp_path):
    (path := tmp_path / "export.csv").write_text(
        "_data_topic,annotation_id,annotator,history,id,label,lead_time,sample_id,topic\n"
        "old,1,1,[],17,x,2.5,1,new\n"
    )
    labels = read_labels(path, None, 2)
    assert (labels.classes.tolist(), labels.y.tolist()) == (["new"], [-1, 0])


@pytest.mark.parametrize("classes", [[], ["cat", "dog"]])
def test_a_setup_from_no_labels_has_a_choice(tmp_path, classes):
    build_graph(np.random.default_rng(0).normal(size=(30, 2)), store=tmp_path / "g")
    command = ["suggest", str(tmp_path / "g"), "-o", str(tmp_path / "t.json")]
    assert main(command + ["--classes", *classes] * bool(classes)) == 0
    choices = [c.get("value") for c in ElementTree.parse(tmp_path / "t.json.xml").iter("Choice")]
    assert choices == (classes or ["Replace with your classes"])
    assert len(json.loads((tmp_path / "t.json").read_text())) == 20


@pytest.mark.parametrize(
    "prefix",
    ["upload/3/", "/storage-data/uploaded/?filepath=upload/3/", "s3://bucket/media/upload/3/"],
)
def test_uploads_that_are_kept_in_a_bucket(tmp_path, prefix):
    data = [{"image": f"{prefix}0a1b2c3d-{name}"} for name in ("my_scan_2.png", "e.png")]
    path = export(tmp_path, "json", data, [["x"], ["y"]])
    assert read_labels(path, IDS, 5).y.tolist() == [-1, 0, -1, -1, 1]


def test_an_upload_that_fits_two_samples_is_refused(tmp_path):
    path = export(tmp_path, "json", [{"image": "/data/upload/3/0a1b2c3d-a_b.png"}], [["x"]])
    with pytest.raises(InputError, match="could mean several samples"):
        read_labels(path, ["a b.png", "a_b.png"], 2)


def test_an_address_is_one_that_label_studio_can_serve(tmp_path):
    def address(image_url):
        write_tasks(tmp_path / "t.json", ["b c.png"], [None], [0], ["x"], False, None, image_url)
        return json.loads((tmp_path / "t.json").read_text())[0]["data"]["image"]

    with pytest.raises(InputError, match="--image-url"):
        address(None)
    assert address("https://example.org/") == "https://example.org/b%20c.png"
    for bucket in "s3://bucket/", "gs://bucket/", "azure-blob://container/":
        assert address(bucket) == f"{bucket}b c.png"


def test_a_dollar_in_a_class_is_no_variable(tmp_path):
    setup = write_tasks(tmp_path / "t.json", ["a"], [">$50K"], [1], [">$50K"], False)
    choice = ElementTree.parse(setup).find("Choices/Choice").get("value")
    (task,) = json.loads((tmp_path / "t.json").read_text())
    assert "$" not in choice
    assert task["predictions"][0]["result"][0]["value"]["choices"] == [choice]
    labels = read_labels(export(tmp_path, "json", [task["data"]], [[choice]]), ["a"], 1)
    assert labels.classes.tolist() == [">$50K"]
