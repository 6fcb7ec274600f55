"""A project gives what the separate commands give, with the data's own columns."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

from emsl_dist import InputError, Project, StoreError
from emsl_dist.project.answers import FIT, REVIEW
from tests.project_data import answers, emsl, fill_in, pictures, snapshot, table


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    frame, truth = table(spread=1.5)
    frame.to_csv(folder / "data.csv", index=False)
    answers(truth, truth.index[:30]).to_csv(folder / "labels.csv", index=False)
    emsl(f"init {folder}/p {folder}/data.csv")
    emsl(f"import {folder}/p {folder}/labels.csv")
    return folder, truth


@pytest.fixture
def job(made, tmp_path, monkeypatch):
    """A project of 400 rows with 30 labels, and the truth."""
    monkeypatch.chdir(shutil.copytree(made[0], tmp_path, dirs_exist_ok=True))
    return Project.create("p", "data.csv"), made[1]  # which only notes where the data is now


def count(project, kind):
    with project.folder.log.reading() as log:
        return len(list(log.entries(kind)))


def test_the_shell_goes_from_init_to_a_certified_table_as_the_separate_commands_do(job, capsys):
    _, truth = job
    emsl("propagate p -o ours.csv")
    emsl("run data.csv labels.csv -o theirs.csv --store g --feature-columns a,b,c,d,e,f")
    for command in "suggest p -o ask.csv", "suggest g labels.csv -o ask-theirs.csv":
        emsl(command)
    emsl("audit p -n 200 -o audit.csv")
    emsl("audit theirs.csv -n 200 -o audit-theirs.csv")
    data = pd.read_csv("data.csv", dtype=str).set_index("id")
    for ours, theirs in ("ours", "theirs"), ("ask", "ask-theirs"), ("audit", "audit-theirs"):
        ours, theirs = (pd.read_csv(f"{name}.csv", dtype=str) for name in (ours, theirs))
        assert list(ours) == [*theirs, *data]
        if "guess" not in ours:  # only a project mixes in random questions
            pd.testing.assert_frame_equal(ours[list(theirs)], theirs)
        assert ours["a"].tolist() == data["a"][ours["id"]].tolist()
        assert ours["note"].tolist() == ("'" + data["note"][ours["id"]]).tolist()
    for audit in "audit.csv", "audit-theirs.csv":
        fill_in(audit, truth)
    emsl("certify p -o c.csv audit.csv --precision 0.9")
    emsl("certify theirs.csv audit-theirs.csv -o c-theirs.csv --precision 0.9")
    certified, theirs = pd.read_csv("c.csv"), pd.read_csv("c-theirs.csv")
    pd.testing.assert_frame_equal(certified[list(theirs)], theirs)
    assert certified["accepted"].sum() > 200

    truth.rename_axis("id").rename("label").to_csv("truth.csv")
    figures = []
    for predictions in "p", "c.csv", "theirs.csv":
        capsys.readouterr()
        emsl(f"evaluate {predictions} truth.csv --json --bootstrap 0")
        figures.append(json.loads(capsys.readouterr().out))
    assert figures[0] == figures[1] == figures[2] and figures[0]["n_given"] == 30


def test_python_does_the_same_with_frames(tmp_path):
    frame, truth = table()
    frame["label"] = truth.where(np.arange(400) < 6).to_numpy()
    frame = frame.assign(confidence="high", data_confidence="low", score_total=1)
    options = {"feature_columns": "a,b,c,d,e,f", "classes": {"Refund": "wants money back"}}
    project = Project.create(tmp_path / "p", frame, **options)
    asked = project.suggest(9)
    assert list(asked)[:4] == ["id", "guess", "confidence", "label"] and asked["label"].isna().all()
    assert project.add_labels(asked.assign(label=truth[asked["id"]].to_numpy()), "first").n_new == 9
    assert project.labels()["how"].value_counts().to_dict() == {
        "suggested": 8,
        "given": 6,
        "random": 1,
    }

    predicted = project.predictions()
    assert np.mean(predicted["label"].str.lower() == truth.to_numpy()) > 0.98
    assert set(predicted["label"]) == {"billing", "login", "Refund"}
    carried = predicted[["data_data_confidence", "data_confidence", "data_score_total"]]
    assert carried.drop_duplicates().to_numpy().tolist() == [["high", "low", 1]]
    assert predicted["data_label"].notna().sum() == 6

    audit = project.audit(150)
    project.add_labels(audit.assign(label=truth[audit["id"]].to_numpy()))
    certified = project.certify(precision=0.95)
    pd.testing.assert_frame_equal(certified[list(predicted)], predicted)
    assert certified["accepted"].sum() == certified.attrs["n_accepted"] > 380
    assert count(project, FIT) == 1 and "certified" in project.info().lines


def test_work_that_is_current_is_not_repeated_and_stale_work_is_known(job):
    project, truth = job
    first, review = project.predictions(), project.review()
    kept = snapshot(project.folder.path)
    for command in (
        "init p data.csv",
        "import p labels.csv",
        "propagate p -o o.csv",
        "add p data.csv",
    ):
        emsl(command)
    assert project.review() == review and snapshot(project.folder.path) == kept
    assert project.info().figures["fit"]["is_current"]

    project.add_labels({"t99": "login"})
    assert not project.info().figures["fit"]["is_current"] and truth["t99"] != "login"
    assert project.predictions()["label"][99] == "login" != first["label"][99]
    assert project.review().n_labels == 31
    assert (count(project, FIT), count(project, REVIEW)) == (2, 2)
    assert len(list(project.folder.path.glob("fit-*.parquet"))) == 1


def test_an_audit_belongs_to_its_fit(job):
    project, truth = job
    emsl("propagate p -o lgc.csv --method lgc")
    emsl("audit p -n 60 -o audit.csv")
    fill_in("audit.csv", truth)
    emsl("audit p -n 120 -o audit.csv")
    assert pd.read_csv("audit.csv")["label"].notna().tolist() == [True] * 60 + [False] * 60
    with pytest.raises(InputError, match="another --seed"):
        project.audit(120, seed=1)
    fill_in("audit.csv", truth)
    certified = project.certify("audit.csv", 0.8)
    assert certified["label"].tolist() == pd.read_csv("lgc.csv")["label"].tolist()
    assert certified.attrs["n_answers"] == 120

    spare = truth.index[30:].difference(pd.read_csv("audit.csv")["id"])[0]
    project.add_labels({spare: "other"})
    for _ in range(2):  # before the next fit, and after it
        assert not project.info().figures["audit"]["is_current"]
        with pytest.raises(InputError, match="stale"):
            project.certify(precision=0.8)
        earlier = project.certify(precision=0.8, reuse=True).set_index("id")
        assert earlier["label"].tolist() == certified["label"].tolist()
        assert not earlier["accepted"][spare] and not earlier.attrs["is_current"]
        project.predictions()
    assert project.info().figures["fit"]["n_labels"] == 151
    project.audit(50)
    with pytest.raises(InputError, match="not the project's latest audit"):
        project.certify("audit.csv")


def test_skipped_rows_count_as_wrong_and_undrawn_ones_for_nothing(job):
    project, truth = job
    audit = project.audit(100)
    easy = truth.index[30:].difference(audit["id"])[:40]
    given = pd.concat([answers(truth, audit["id"][1::2]), answers(truth, easy)])
    figures = project.certify(given).attrs
    assert (figures["n_answers"], figures["n_skipped"], figures["n_undrawn"]) == (100, 50, 40)
    assert figures["n_accepted"] == 0 and figures["accuracy"]["value"] <= 0.5


def test_a_project_can_be_moved_with_its_data_or_without(job, tmp_path, capsys):
    project, _ = job
    before = project.predictions()
    (tmp_path / "there").mkdir()
    shutil.copytree("p", "there/p", copy_function=shutil.copyfile)
    shutil.copyfile("data.csv", "there/data.csv")
    shutil.rmtree("p")
    shutil.move("data.csv", "unrelated.csv")
    moved = Project.open("there/p")
    assert moved.info().figures["data"][0]["state"] == "unchanged"
    pd.testing.assert_frame_equal(moved.predictions(), before)

    shutil.move("there/data.csv", "renamed.csv")
    emsl("propagate there/p -o o.csv")
    assert "emsl init there/p NEW_PATH" in capsys.readouterr().err
    emsl("init there/p renamed.csv")
    assert moved.info().figures["data"][0]["state"] == "unchanged" and count(moved, FIT) == 1


def test_layouts_are_those_of_the_separate_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = make_blobs(200, centers=4, random_state=0)
    np.save("x.npy", X)
    pd.DataFrame({"id": range(40), "label": y[:40]}).to_csv("l.csv", index=False)
    emsl("init p x.npy")
    emsl("import p l.csv")
    for layout in "--top 2", "--keep-integers", "--top 1 --keep-integers":
        emsl(f"propagate p -o a.parquet {layout}")
        emsl(f"propagate p/graph.zarr l.csv -o b.parquet {layout}")
        pd.testing.assert_frame_equal(pd.read_parquet("a.parquet"), pd.read_parquet("b.parquet"))


def test_many_classes_keep_their_shortlists(tmp_path, monkeypatch):
    import dask

    monkeypatch.chdir(tmp_path)
    X, y = make_blobs(700, 8, centers=70, random_state=0, shuffle=False)
    pd.DataFrame({"id": range(0, 700, 5), "label": y[::5]}).to_csv("l.csv", index=False)
    project = Project.create("p", X)
    project.add_labels("l.csv")
    with dask.config.set({"emsl.dense-values": 1000}):
        ours = project.predictions()
        emsl("propagate p/graph.zarr l.csv -o b.parquet")
    pd.testing.assert_frame_equal(ours, pd.read_parquet("b.parquet"))
    assert "top5_class" in ours and "top7_score" in project.predictions(top=7)


def test_findings_and_patients_are_those_of_the_separate_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    present = rng.random((300, 3)) < 0.3
    np.save("x.npy", present * 2.0 @ rng.normal(size=(3, 8)) + rng.normal(size=(300, 8)))
    cells = ["|".join(np.array(["A", "B", "C"])[row]) or "No Finding" for row in present]
    nih = pd.DataFrame({"id": range(300), "label": cells, "Patient ID": np.arange(300) // 3})
    nih.to_csv("nih.csv", index=False)
    nih["id"][:100].to_csv("train.txt", index=False, header=False)
    for command in "init p x.npy", "import p nih.csv --only train.txt", "propagate p -o a.csv":
        emsl(command)
    emsl("run x.npy nih.csv --only train.txt -o b.csv")
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))
    assert Project.open("p").labels()["label"].tolist() == cells[:100]


def test_new_raw_data_is_predicted_with_its_columns_and_leaves_nothing(job):
    project, _ = job
    audit, (new, truth) = project.audit(20), table(60, start=1000, seed=1, spread=1.5)
    new.loc[:4, list("abcdef")] += 30
    new.to_csv("new.csv", index=False)
    names = {path.name for path in project.folder.path.iterdir()}
    emsl("predict p new.csv -o new-p.csv")
    found = pd.read_csv("new-p.csv")
    assert list(found) == ["id", "label", "confidence", "novel", *list(new)[1:]]
    assert np.mean(found["label"][5:] == truth[5:].to_numpy()) > 0.85
    assert found["novel"][:5].all() and found["novel"][5:].mean() < 0.2
    assert project.predict(new)["label"].tolist() == found["label"].tolist()
    assert {path.name for path in project.folder.path.iterdir()} == {*names, "model.npz"}
    pd.testing.assert_frame_equal(project.audit(20), audit)


def test_a_project_runs_on_workers_with_its_large_parts_elsewhere(job, client, tmp_path):
    project, _ = job
    where = f"--scheduler {client.scheduler.address}"
    emsl(f"init q data.csv --storage large --blocks 2 {where}")
    emsl("import q labels.csv")
    emsl(f"propagate q -o q.csv {where}")
    assert np.mean(pd.read_csv("q.csv")["label"] == project.predictions()["label"]) > 0.98
    assert json.loads((tmp_path / "q.csv.run.json").read_text())["workers"] == 2
    small = {path.name for path in (tmp_path / "q").iterdir()}
    assert small == {"project.json", "project.lock", "log.sqlite", "stamps.json"}

    shutil.move("large", "larger")
    with pytest.raises(StoreError, match="--storage NEW_PLACE"):
        Project.open("q").predictions()
    emsl("init q --storage larger")
    assert Project.open("q").info().figures["fit"]["is_current"]


def test_the_large_parts_may_lie_on_s3(job, s3):
    project, _ = job
    remote = Project.create("q", "data.csv", storage="s3://data/project")
    remote.add_labels("labels.csv")
    pd.testing.assert_frame_equal(remote.predictions(), project.predictions())
    assert remote.append(table(30, start=400, spread=1.5)[0]) == 30
    assert not remote.info().figures["fit"]["is_current"]
    assert len(s3.files.glob("data/project/fit-*.parquet")) == 1


def test_pictures_show_in_the_review_and_their_absence_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = pictures(tmp_path / "scans", 80)
    project = Project.create("p", "scans", model="pixels")
    project.add_labels(truth[:40].mask(truth.index[:40] == "0.png", "light"))
    emsl("review p -o r.html --doubtful d.csv")
    assert "data:image/jpeg" in (tmp_path / "r.html").read_text()
    assert pd.read_csv("d.csv")["id"].tolist() == ["0.png"]
    fill_in("d.csv", truth)
    emsl("import p d.csv --annotator second")
    assert project.predictions().set_index("id")["label"].to_dict() == truth.to_dict()
    shutil.move("scans", "elsewhere")
    with pytest.raises(InputError, match="emsl init p NEW_PATH"):
        project.write_review("again.html")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("init . data.csv", "exists and is not a project"),
        ("init q nothing.csv", "no such file"),
        ("init s3://bucket/q data.csv", "--storage"),
        ("init q prose.csv", "--text-column story"),
        ("init q data.csv --model pixels", "is read as features"),
        ("init p data.csv -k 5", "--update"),
        ("init p labels.csv", "other data"),
        ("propagate p labels.csv -o o.csv", "emsl import p"),
        ("propagate p -o p/log.sqlite", "p/log.sqlite"),
        ("propagate p -o data.csv", "data.csv"),
        ("propagate q -o o.csv", "q does not exist"),
        ("certify p -o o.csv", "no audit"),
        ("import labels.csv labels.csv", "is not a project"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(job, tmp_path, capsys, command, cause):
    pd.DataFrame({"story": ["it was a dark night"] * 9, "n": 1.5}).to_csv("prose.csv", index=False)
    before = snapshot(tmp_path)
    emsl(command, status=2)
    assert cause in capsys.readouterr().err and snapshot(tmp_path) == before


def test_a_newer_format_is_refused(job):
    file = job[0].folder.path / "project.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(StoreError, match="Upgrade"):
        Project.open("p")
