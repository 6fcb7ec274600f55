"""The labelling page on a project, over HTTP, and what its entries mean to every command."""

# ruff: noqa: F811

import numpy as np
import pandas as pd
import pytest

from benchmarks.annotate import Tab
from emsl_dist import Project
from emsl_dist.annotate import saving
from emsl_dist.annotate.job import Job
from emsl_dist.annotate.journal import Journal
from emsl_dist.annotate.samples import Samples
from emsl_dist.cli.main import main
from emsl_dist.project.hints import classes_in, layers_of
from emsl_dist.steps.refit import Refitter
from tests.page_tools import (  # noqa: F401
    BY_ID,
    await_fit,
    built,
    finish,
    labels_of,
    project,
    refusal,
    serve,
    table,
)


def undo(tab, step=None, undone=True):
    tab.call("undo", step=step or tab.state["undo"]["step"], undone=undone)


def test_a_step_is_logged_once_and_undone_after_a_restart(project):
    with serve(project, "--annotator", "first") as address:
        tab = Tab(address)
        question = tab.question()
        item = {"row": question["row"], "version": "", "label": {"present": ["ant"]}}
        for _ in range(2):
            tab.call("save", step="a:1", how=question["how"], items=[item])
    (entry,) = project.history().to_dict("records")
    assert entry.items() >= {"id": question["id"], "annotator": "first", "undone": False}.items()
    with serve(project, "--annotator", "first") as again:
        tab = Tab(again)
        assert again == address and tab.call("state")["state"]["undo"]["step"] == "a:1"
        undo(tab)
        assert not labels_of(project) and project.history()["undone"].tolist() == [True]
        undo(tab, tab.state["redo"]["step"], undone=False)
        assert labels_of(project) == {question["id"]: "ant"}


def test_an_open_page_refits_with_added_rows_and_stops_if_rows_move(project, monkeypatch):
    fits, fit = [], Refitter.fit

    def noted(refitter, *arguments):
        result = fit(refitter, *arguments)
        fits.append((refitter.store.n_rows, result.report.refitted))
        return result

    monkeypatch.setattr(Refitter, "fit", noted)
    project.add_labels(BY_ID[:12])
    with serve(project) as address:
        tab = Tab(address)
        await_fit(tab)
        assert finish(tab, "predictions") is None
        asked, more = tab.question(), table(np.arange(150, 180))
        project.append(more.assign(label=["ant", *[None] * 29]))
        assert tab.call("results")["tables"]["predictions"]["n_since"]
        tab.answer(BY_ID[asked["id"]])
        assert asked["id"] in labels_of(project) and tab.state["n_samples"] == 180
        await_fit(tab)
        assert fits[0] == (150, False) and {each for each in fits if each[0] > 150} == {(180, True)}
        assert tab.call("sample", row=150)["sample"]["votes"]
        added = tab.call("sample", row=179)["sample"]
        assert added["id"] == "s179" and added["guess"]["present"] == ["cow"]
        assert 179 in [t["row"] for t in tab.call("search", by="like", row=176, n=60)["tiles"]]

        # A file that has grown is built again, and its earlier rows stay where they were.
        Project.create(project.folder.path, table(np.arange(190)), update=True)
        await_fit(tab)
        assert tab.call("sample", row=189)["sample"]["guess"]["present"] == ["ant"]
        tab.question()
        Project.create(project.folder.path, table(np.arange(1, 190)), update=True)
        assert "samples have changed" in refusal(tab.answer, "ant")[1]


def test_every_command_respects_a_change_of_a_class(project, tmp_path):
    given = tmp_path / "given.csv"
    BY_ID[:30].rename("label").to_csv(given, index_label="id")
    project.add_labels(given)
    project.add_hints(BY_ID[30:60], name="rule")
    with serve(project) as address:
        tab = Tab(address)
        tab.call("class", action="rename", name="ant", value="Emmet")
        renaming = tab.state["undo"]["step"]
        tab.call("class", action="merge", name="bee", value="cow")
        merger = tab.state["undo"]["step"]
        assert set(project.predictions()["label"]) == {"Emmet", "cow"}
        assert classes_in(layers_of(project.folder)) == ["Emmet", "cow"]
        assert project.add_labels(given).n_known == 30
        project.add_labels({"s33": "ant", "s36": "Emmet"})
        assert [labels_of(project)[name] for name in ("s0", "s33", "s36")] == ["Emmet"] * 3
        undo(tab, renaming)
        undo(tab, merger)
        assert labels_of(project) == BY_ID[[*BY_ID.index[:30], "s33", "s36"]].to_dict()
        tab.call("class", action="remove", name="bee")
        assert set(labels_of(project).values()) == {"ant", "cow"}
        assert "Merge" in refusal(tab.call, "class", action="rename", name="ant", value="COW")[1]
        stale = {"row": 99, "version": "", "seen": 1, "label": {"present": ["bee"]}}
        assert "was removed" in refusal(tab.call, "save", how="suggested", items=[stale])[1]


def test_a_grid_of_one_finding_leaves_the_others_unknown(project):
    project = Project.create(project.folder.path, multilabel=True)
    project.add_labels(BY_ID[:30] + "|")
    with serve(project) as address:
        tab = Tab(address)
        row = await_fit(tab)["tiles"][0]["row"]
        for name, cell in ("ant", "ant|?"), ("bee", "ant|bee|?"):
            seen = tab.call("sample", row=row)["sample"]["version"]
            item = {"row": row, "version": seen, "label": {"present": [name], "only": True}}
            tab.call("save", how="grid", items=[item])
            assert labels_of(project)[f"s{row}"] == cell
        tab.call("class", action="merge", name="bee", value="cow")
        assert labels_of(project)[f"s{row}"] == "ant|cow|?"


def test_the_button_spares_a_persons_file(project, tmp_path):
    project.add_labels(BY_ID[:12])
    output = tmp_path / "out.csv"
    with serve(project, "-o", output) as address:
        tab = Tab(address)
        assert finish(tab, "predictions") is None
        assert tab.fetch("download/predictions") == output.read_bytes()
        assert pd.read_csv(output)["label"].tolist() == project.predictions()["label"].tolist()
        output.write_text(mine := "id,label\ns1,corrected\n")
        assert str(output) in finish(tab, "predictions")
    assert output.read_text() == mine


@pytest.mark.parametrize("more", ["labels.csv", "--texts other.csv", "--given old.csv"])
def test_a_project_takes_no_other_file(project, more, capsys):
    assert main(["annotate", str(project.folder.path), *more.split()]) == 2
    assert "is a project" in capsys.readouterr().err


def test_the_journal_that_follows_the_log_equals_one_that_reads_it_anew(project):
    job, rng = Job(project, Samples.of_project(project.rows())), np.random.default_rng(0)
    for number in range(150):
        person, row = rng.choice(["first", "second", None]), int(rng.integers(8))
        if job.journal.steps and rng.random() < 0.3:
            saving.undo(job, str(rng.choice(list(job.journal.steps))), person, rng.random() < 0.7)
            continue
        said = {"label": {"present": [str(rng.choice(["a", "b"]))]}}
        item = {"row": row, "version": job.journal.version(f"s{row}")}
        item |= rng.choice([said, said, said, {}, {"skip": True}])
        how = str(rng.choice(["suggested", "settled", "edited"]))
        entries = saving.answer_entries(job, person, how, [item])
        saving.take_step(job, f"tab:{number}", person, entries.copy)
        with job.log.reading() as log:
            anew = Journal(log)
        for name in "votes", "skipped", "disputes", "lone", "n_labels", "current":
            assert getattr(job.journal, name) == getattr(anew, name)
        assert +job.journal.counts == +anew.counts
