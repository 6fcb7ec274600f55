"""`emsl bench`: its cost model, its simulation and the command."""

import json
import os
import time

import pytest

from emsl_dist import build_graph
from emsl_dist.cli.main import main
from emsl_dist.io.receipts import RECEIPTS
from emsl_dist.runtime.session import Session
from emsl_dist.scaling import display, sweep
from emsl_dist.scaling.cost_model import Run, judge, ladder
from emsl_dist.scaling.simulation import Overheads, SimulatedWorkers
from emsl_dist.scaling.turns import Network

FREE = Overheads(0, 0, 0, 0)


def judged(build, fit):
    *runs, held_out = (Run(n, build(n), fit(n)) for n in [*ladder(2 * 10**6), 2 * 10**6])
    return judge(runs, held_out)


def test_the_model_follows_linear_and_faster_growth():
    laws = {"build_seconds": lambda n: 1 + 4e-5 * n, "fit_seconds": lambda n: 1e-9 * n**1.5}
    result = judged(*laws.values())
    assert result["projection"]["rows"] == 10 * result["held_out"]["rows"] == 2 * 10**7
    for cost, law in laws.items():
        assert result["held_out"][cost]["predicted"] == pytest.approx(law(2 * 10**6), rel=0.1)
        assert result["projection"][cost] == pytest.approx(law(2 * 10**7), rel=0.1)


def test_nothing_is_projected_from_fixed_costs_or_after_a_failed_check():
    result = judged(lambda n: 30 + 1e-5 * n, lambda n: 1e-7 * n * max(1, n / 5e5))
    assert list(result["projection"]) == ["rows"]
    assert "fixed costs" in result["refusals"]["build_seconds"]
    assert "factor of 4.0" in result["refusals"]["fit_seconds"]


@pytest.fixture(scope="module")
def store(digits):
    return build_graph(digits[0], n_blocks=8).store


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def simulated(store, n_workers, program, network):
    """The members' results, and the program's simulated seconds."""
    workers = SimulatedWorkers(n_workers, network, FREE)
    with workers.timed():
        session = Session(store, 2)
        session.run(lambda team: None)
    with session, workers.timed() as cost:
        results = session.run_on_all(program)
    return results, cost.seconds


def test_simulated_time_counts_serial_work_in_full(store):
    def program(team):
        team.each(lambda block: work(0.02))  # shared out: 0.16 s among 4
        work(0.05)  # repeated by all
        for rank in 0, 3:  # the others wait for each in turn
            work(0.06 * (team.rank == rank))
            team.share(None)

    assert simulated(store, 4, program, Network())[1] == pytest.approx(0.21, abs=0.04)


def test_simulated_messages_pay_for_delay_and_bandwidth_unless_work_hides_them(store):
    def trade(team, n_bytes, seconds):
        replies = team.post.swap({1 - team.rank: memoryview(bytes(n_bytes))})
        work(seconds)
        return len(replies()[1 - team.rank])

    slow = Network(bytes_per_second=1000, delay=10)
    sizes, seconds = simulated(store, 2, lambda t: [trade(t, 500_000, 0) for _ in range(3)], slow)
    assert sizes == [[500_000] * 3] * 2
    assert seconds == pytest.approx(3 * (10 + 500), abs=5)  # the program itself must be sent
    hidden = simulated(store, 2, lambda team: trade(team, 8, 0.1), Network(delay=0.09))[1]
    assert hidden == pytest.approx(0.1, abs=0.04)


def test_simulated_tasks_go_to_the_first_free_worker_and_the_driver_is_serial():
    workers = SimulatedWorkers(2, Network(), Overheads(stage=1, task=0, session=0, program=0))
    with workers.timed() as cost:
        workers.run_tasks(work, [(0.1,), (0.03,), (0.03,), (0.1,)])
        work(0.05)
    assert cost.seconds == pytest.approx(1 + 0.16 + 0.05, abs=0.03)


def test_simulated_members_stop_together(store):
    with pytest.raises(ZeroDivisionError):
        simulated(store, 4, lambda team: team.sum(lambda block: 1 / (team.rank - 3)), Network())


def test_the_command_simulates_the_very_messages_of_real_workers(tmp_path, client, capsys):
    options = ["--rows", "4000", "--classes", "3", "--simulate", "2", "-o"]
    assert main(["bench", *options, f"{tmp_path}/b.json"]) == 0
    assert sorted(os.listdir(tmp_path)) == [RECEIPTS, "b.json", "b.png"]
    result, printed = json.loads((tmp_path / "b.json").read_text()), capsys.readouterr().out
    (one, two), (_, imagined) = result["strong"], result["simulation"]["strong"]
    assert (two["how"], imagined["how"]) == ("measured", "simulated")
    assert one["fit_messages"] == 0 < two["fit_messages"] == imagined["fit_messages"]
    assert imagined["fit_bytes"] == pytest.approx(two["fit_bytes"], rel=0.01)
    assert [run["rows"] for run in result["weak"]] == [2000, 4000]
    assert (two["speed_up"] is None) == two["oversubscribed"]
    assert "Simulated, weak" in printed and "Nothing is projected" in printed
    assert "projection" not in result


def test_the_growth_is_fitted_to_runs_and_checked_on_a_larger_one(monkeypatch, client):
    def measure(client, n_workers, features, *_):
        rows = len(features)
        run = {"workers": n_workers, "rows": rows, "threads": 1, "oversubscribed": False}
        run |= {"build_seconds": 1e-5 * rows, "fit_seconds": 1e-8 * rows**1.5}
        return run | {"query_seconds": 1}

    monkeypatch.setattr(sweep, "measure", measure)
    monkeypatch.setattr(sweep, "overheads", lambda *_: FREE)
    result = sweep.measured_sweep(client, range(10**7), 200_000, [1], 10, None)
    assert [run["rows"] for run in result["fitted_to"]] == [25_000, 50_000, 100_000, 200_000]
    assert result["projection"]["build_seconds"] == pytest.approx(200, rel=0.05)
    assert "checked on 2,000,000" in next(display._growth_lines(result))
