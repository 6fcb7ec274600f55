"""A project notices changed data, grows, and keeps each answer with its sample."""

import shutil

import numpy as np
import pandas as pd
import pytest

from emsl_dist import InputError, Project, StoreError
from emsl_dist.project import versions
from tests.project_data import emsl, pictures, table


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def agreement(project, truth):
    predicted = project.predictions()
    return np.mean(predicted["label"] == truth[predicted["id"]].to_numpy())


def test_changed_data_is_refused_until_it_is_read_again(capsys):
    frame, truth = table(120)
    frame.to_csv("data.csv", index=False)
    project = Project.create("p", "data.csv")
    project.add_labels(truth[:12])
    frame[::-1][:-1].to_csv("data.csv", index=False)  # sorted anew, and t0 is gone
    for command in "propagate p -o o.csv", "suggest p -o o.csv", "audit p -o o.csv", "init p":
        emsl(command, status=2)
        assert "emsl init p --update" in capsys.readouterr().err
    assert len(project.labels()) == 12 and "has changed" in project.info().figures["next"]

    emsl("init p --update")
    assert agreement(project, truth) == 1 and project.predictions()["id"][0] == "t119"
    assert [project.info().figures[key] for key in ("n_labels", "n_without_sample")] == [11, 1]
    assert len(list(project.folder.path.glob("columns-*"))) == 1


def test_rows_without_ids_may_grow_but_not_move():
    frame, truth = table(150)
    values, truth = frame[list("abcdef")].to_numpy(), truth.set_axis(list(map(str, range(150))))
    np.save("x.npy", values[:100])
    project = Project.create("p", "x.npy")
    project.add_labels(truth[:12])
    np.save("x.npy", values[1:120])
    with pytest.raises(InputError, match="no ids"):
        project.append("x.npy")
    np.save("x.npy", values[:120])
    assert (project.append("x.npy"), project.append(values[120:])) == (20, 30)
    assert agreement(project, truth) == 1
    emsl("init p --update -k 7")
    assert agreement(project, truth) == 1 and project.graph.summary()["neighbours"][0] == "7"


def test_added_rows_bring_their_columns_and_labels():
    (frame, truth), (more, later) = table(120), table(30, start=120, seed=1)
    project = Project.create("p", frame.assign(label=truth.where(np.arange(120) < 9).to_numpy()))
    more = more.drop(columns="note").assign(shop="north", label=[*later[:2], *[None] * 28])
    more.to_csv("more.csv", index=False)
    for _ in range(2):
        emsl("add p more.csv")
    predicted = project.predictions()
    assert agreement(project, pd.concat([truth, later])) == 1 and len(project.history()) == 11
    assert predicted["note"].notna().tolist() == [True] * 120 + [False] * 30
    assert predicted["shop"].notna().tolist() == [False] * 120 + [True] * 30
    assert predicted["a"].astype(float).tolist() == [*frame["a"], *more["a"]]


def test_only_new_pictures_are_embedded_and_namesakes_stay_apart(tmp_path):
    import zarr

    truth = pictures(tmp_path / "scans", 40)
    project = Project.create("p", "scans", model="pixels")
    project.add_labels(truth[:8])
    later = pictures(tmp_path / "more", 5, start=40)
    shutil.copy("scans/3.png", "more/3.png")
    shutil.move("more/41.png", "more/0.png")
    assert project.append("more") == 5
    assert zarr.open_array(next((tmp_path / "p").glob("features-*.zarr")), mode="r").shape[0] == 5
    truth = pd.concat([truth, later.rename({"41.png": "more/0.png"})])
    assert agreement(project, truth) == 1

    truth = pd.concat([truth, pictures(tmp_path / "scans", 3, start=50)])
    with pytest.raises(InputError, match="has changed"):
        project.predictions()
    assert project.append("scans") == 3 and agreement(project, truth) == 1


@pytest.mark.parametrize("step", ["import_sheets", "tidy"])
def test_a_stop_after_the_graph_has_committed_is_carried_through(monkeypatch, step):
    (frame, truth), (more, later) = table(90), table(30, start=90, seed=1)

    def stopped(action):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(versions, step, lambda *_: 1 / 0)
            action()

    labels = truth.where(np.arange(90) < 9).to_numpy()
    stopped(lambda: Project.create("p", frame.assign(label=labels)))
    project = Project.open("p")
    assert len(project.labels()) == 9
    stopped(lambda: project.append(more.assign(label=later.to_numpy())))
    assert len(project.labels()) == len(project.history()) == 39
    assert agreement(project, pd.concat([truth, later])) == 1


def test_a_failed_init_says_so_and_resumes():
    frame, truth = table(90)
    frame.assign(label=[*truth[:9], *["NA"] * 81]).to_csv("data.csv", index=False)
    emsl("init p data.csv", status=2)
    with pytest.raises(StoreError, match="unfinished"):
        Project.open("p").predictions()
    emsl("init p data.csv --unlabelled NA")
    assert agreement(Project.open("p"), truth) == 1


def test_a_graph_that_was_changed_from_outside_is_noticed():
    (frame, truth), (more, _) = table(90), table(30, start=90, seed=1)
    project = Project.create("p", frame)
    project.add_labels(truth[:9])
    project.graph.append(more)
    with pytest.raises(StoreError, match="from outside"):
        project.predictions()
    emsl("init p --update")
    assert agreement(project, truth) == 1


def test_added_data_keeps_its_own_encoding():
    (frame, _), (more, _) = table(60), table(10, start=60, seed=1)
    project = Project.create("p", frame)
    more.assign(note="Łódź").to_csv("more.csv", index=False, sep="|", encoding="cp1250")
    emsl("add p more.csv --encoding cp1250 --delimiter |")
    emsl("init p --update -k 5")
    project.add_labels({"t69": "cat"})
    assert project.labels()["note"].tolist() == ["Łódź"]


def test_texts_are_embedded_once_and_new_ones_may_be_a_list(tmp_path):
    import zarr

    from benchmarks.faults.commands import make_texts_and_model

    make_texts_and_model(tmp_path, np.random.default_rng(0))
    texts = pd.read_csv("texts.csv")["text"].rename("body")
    texts[:80].to_csv("data.csv", index=False)
    project = Project.create("p", "data.csv", model="model")
    project.add_labels({"0": "cat", "1": "dog"})
    assert project.predict(texts[:2].tolist())["label"].tolist() == ["cat", "dog"]
    assert project.append(texts[80:90].tolist()) == 10
    assert zarr.open_array(next((tmp_path / "p").glob("features-*.zarr")), mode="r").shape[0] == 10
    assert project.predictions()["body"].tolist() == texts[:90].tolist()


def test_pictures_in_parquet_bring_their_labels_by_name(tmp_path):
    truth = pictures(tmp_path / "scans", 30)
    cells = [
        {"bytes": (tmp_path / "scans" / name).read_bytes(), "path": name} for name in truth.index
    ]
    cells[3] = {"bytes": b"damaged", "path": "3.png"}
    labels = truth.where(np.arange(30) < 8).to_numpy()
    pd.DataFrame({"image": cells, "label": labels, "name": truth.index}).to_parquet("d.parquet")
    project = Project.create("p", "d.parquet", model="pixels")
    predicted = project.predictions().set_index("name")["label"]
    assert predicted.to_dict() == truth.drop("3.png").to_dict() and len(project.labels()) == 7


def test_a_multilabel_project_asks_before_it_has_a_finding():
    project = Project.create("p", table(60)[0], multilabel=True)
    asked = project.suggest(5)
    project.add_labels(asked.assign(label="No Finding"))
    assert not set(project.suggest(5)["id"]) & set(asked["id"])
