"""`emsl submit`, `status` and `cancel` on real worker processes."""

import json
import os
import signal

import psutil
import pytest

from emsl_dist import InputError
from emsl_dist.cli.main import main
from emsl_dist.jobs.board import JobBoard
from emsl_dist.jobs.inputs import check_inputs
from emsl_dist.runtime.cluster import embedded_cluster
from tests.services import error_on_digits, in_process, save_digits, wait_until


@pytest.fixture(scope="module")
def own_client():
    """A cluster whose worker may be killed. With one thread, a job that kept it would hang."""
    with embedded_cluster(1, threads_per_worker=1) as client:
        yield client


@pytest.fixture
def emsl(own_client, tmp_path, monkeypatch, capsys):
    """Each call connects a client and closes it again."""
    monkeypatch.chdir(tmp_path)

    def emsl(*arguments, status=0):
        found = main([*arguments, "--scheduler", own_client.scheduler.address])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return emsl


@pytest.fixture
def held_job(emsl, tmp_path):
    """A job that waits to open a named pipe, for as long as that is there."""
    (tmp_path / "p.csv").write_text("id,label\n0,a\n1,b\n")
    os.mkfifo("p.csv.run.json")
    return emsl("submit", "evaluate", "p.csv", "p.csv", "--none-given").out.strip()


def driver_of(client):
    (pid,) = client.run(os.getpid).values()
    return wait_until(psutil.Process(pid).children)[0]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_project_is_made_and_labelled_by_jobs_that_outlive_their_clients(emsl, digits):
    save_digits(digits, ".")
    job = emsl("submit", "init", "job", "x.parquet").out.strip()
    assert not os.path.exists("job")

    def under_way():
        state = json.loads(emsl("status", job, "--json").out)
        return state if state["stage"] or state["exit_status"] is not None else None

    state = wait_until(under_way)
    assert (state["id"], state["state"], state["exit_status"]) == (job, "running", None)
    assert state["progress"]["done"] >= 0
    assert emsl("status", job, "--wait").out == f"{job} finished\n"
    assert f"{job} finished" in " ".join(emsl("status").out.split())
    (listed,) = json.loads(emsl("status", "--json").out)
    assert (listed["state"], listed["exit_status"], listed["stage"]) == ("finished", 0, None)

    for command in "import job labels.csv", "propagate job -o p.csv --method lgc":
        job = emsl("submit", *command.split()).out.strip()
        followed = emsl("status", job, "--wait")
        assert followed.out == f"{job} finished\n"
    assert followed.err.count("Labelled 1,797 samples") == 1
    assert error_on_digits(digits, "p.csv") < 0.1


def test_a_failed_job_keeps_its_message_and_status(emsl):
    os.mkdir("empty.zarr")
    job = emsl("submit", "info", "empty.zarr").out.strip()
    followed = emsl("status", job, "--wait", status=2)
    assert followed.out == f"{job} failed\n"
    assert "emsl info: " in followed.err and "empty.zarr" in followed.err


def test_cancel_ends_the_command(emsl, own_client, held_job):
    driver = driver_of(own_client)
    wait_until(lambda: JobBoard(own_client).get(held_job).attempts == 1)
    assert f"{held_job} running" in emsl("status", held_job).out
    assert emsl("cancel", held_job).out == f"{held_job} cancelled\n"
    assert has_ended(driver)
    wait_until(
        lambda: not own_client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    )


def test_a_job_outlives_its_worker(emsl, own_client, held_job):
    first = driver_of(own_client)
    wait_until(lambda: JobBoard(own_client).get(held_job).attempts == 1)
    first.parent().send_signal(signal.SIGKILL)
    os.remove("p.csv.run.json")
    wait_until(lambda: has_ended(first))
    log = emsl("status", held_job, "--wait").err
    assert "Resuming" in log
    assert "Evaluated 2 samples" in log


def test_mistakes_are_refused_at_once(emsl, own_client):
    known = len(JobBoard(own_client).all())
    assert "no job 'typo'" in emsl("cancel", "typo", status=2).err
    assert "--workers" in emsl("submit", "graph", "x", "g", "--workers", "2", status=2).err
    open("x.npy", "w").close()
    for command in (
        "run x.npy typo.csv -o p.csv --store new",
        "predict typo.csv x.npy -o p.csv",
        "init new typo.csv",
        "init new x.npy --classes typo.csv",
        "import typo.csv x.npy",
    ):
        assert "typo.csv: no such file" in emsl("submit", *command.split(), status=2).err
    with pytest.raises(SystemExit, match="2"):
        emsl("submit", "run", "x.npy")
    assert len(JobBoard(own_client).all()) == known


def test_inputs_are_checked_here_while_there_is_no_worker(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    with in_process(0) as client:
        with pytest.raises(InputError, match=r"typo\.npy: no such file"):
            check_inputs(client, [".", "typo.npy"])
        check_inputs(client, [str(tmp_path / "mounted-only-there/x.npy")])
    assert "the workers must have it" in caplog.text
