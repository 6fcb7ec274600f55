"""Fits that are cut off after a save, and resumed."""

from pathlib import Path

import dask
import numpy as np
import pytest

from emsl_dist import EMS1L, LGC, StoreError, build_graph
from emsl_dist.runtime.team import Team
from emsl_dist.store.checkpoint import Checkpoint
from emsl_dist.store.disk import locked
from emsl_dist.store.location import Location


@pytest.fixture(scope="module")
def graph(digits, tmp_path_factory):
    return build_graph(digits[0], tmp_path_factory.mktemp("graph") / "g.zarr", n_blocks=5)


def findings(digits):
    _, truth, y = digits
    return np.where(y[:, None] < 0, -1, np.column_stack([truth < 3, truth % 2, truth > 5]))


def cut_off(model, graph, y, saves, stage):
    commit = Checkpoint.commit

    def commit_then_stop(checkpoint, save, saved_stage, state):
        commit(checkpoint, save, saved_stage, state)
        if saved_stage == stage and (stage != "flow" or state.get("report", state)["history"]):
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, dask.config.set({"emsl.checkpoint-share": 1e9}):
        patch.setattr(Checkpoint, "commit", commit_then_stop)
        with pytest.raises(KeyboardInterrupt):
            model.fit(graph, y, checkpoint=saves)


@pytest.mark.parametrize(
    ("model", "multilabel", "stage"),
    [
        (EMS1L(), False, "Starting point"),
        (EMS1L(), False, "flow"),
        (LGC(), False, "LGC"),
        (EMS1L(), True, "folds"),
        (EMS1L(), True, "odds"),
        (LGC(one_against_rest=True), True, "findings"),
    ],
)
def test_a_resumed_fit_does_less_work_for_the_same_answer(
    digits, graph, tmp_path, monkeypatch, model, multilabel, stage
):
    y, exchanges, exchange = findings(digits) if multilabel else digits[2], [], Team.exchange
    cut_off(model, graph, y, tmp_path / "saves", stage)
    monkeypatch.setattr(Team, "exchange", lambda *args: exchanges.append(exchange(*args)))

    expected, n_iter = model.fit(graph, y).label_distributions_, model.n_iter_
    n_undisturbed = len(exchanges)
    model.fit(graph, y, checkpoint=tmp_path / "saves")
    np.testing.assert_array_equal(model.label_distributions_, expected)
    assert model.n_iter_ == n_iter
    assert len(exchanges) - n_undisturbed <= n_undisturbed - 10
    assert not (tmp_path / "saves").exists()


@pytest.mark.parametrize("stage", ["Starting point", "flow"])
def test_workers_resume_what_threads_began(digits, graph, tmp_path, request, stage):
    expected = EMS1L().fit(graph, digits[2]).label_distributions_
    cut_off(EMS1L(), graph, digits[2], tmp_path / "saves", stage)
    request.getfixturevalue("client")
    resumed = EMS1L().fit(graph, digits[2], checkpoint=tmp_path / "saves")
    np.testing.assert_array_equal(resumed.label_distributions_, expected)


def test_a_checkpoint_of_other_inputs_or_a_damaged_one_is_refused(digits, graph, tmp_path):
    cut_off(EMS1L(), graph, digits[2], saves := tmp_path / "saves", "flow")
    with pytest.raises(StoreError, match="other labels"):
        EMS1L().fit(graph, np.roll(digits[2], 1), checkpoint=saves)
    (block,) = Path(saves).glob("*/3.npz")
    block.write_bytes(block.read_bytes()[:-100])
    with pytest.raises(StoreError, match=r"3\.npz"):
        EMS1L().fit(graph, digits[2], checkpoint=saves)


@pytest.mark.timeout(30)
def test_a_frozen_writer_holds_up_no_save(tmp_path):
    checkpoint = Checkpoint(Location.of(tmp_path), "job")

    def save():
        name = checkpoint.new_save()
        checkpoint.write_block(name, 0, {"x": np.zeros(1)})
        checkpoint.commit(name, "flow", {})

    with locked(tmp_path / "checkpoint.json.lock-1"):
        save()
    assert not checkpoint.latest() and not list(tmp_path.rglob("*.npz"))
    save()
    assert checkpoint.latest()
