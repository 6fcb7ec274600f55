"""`emsl bench`: its cost model, its simulation and the command."""

import json
import os
from collections import defaultdict

import numpy as np
import pytest

from emsl_dist import build_graph
from emsl_dist.cli.main import main
from emsl_dist.io.receipts import RECEIPTS
from emsl_dist.scaling import cost_model, simulation
from emsl_dist.scaling.cost_model import Run, judge, ladder
from emsl_dist.scaling.simulation import TurnLinks, run_in_turns, simulate


def judged(graph, iteration):
    *runs, held_out = (Run(n, graph(n), iteration(n)) for n in [*ladder(2 * 10**6), 2 * 10**6])
    return judge(runs, held_out)


def test_the_model_follows_linear_and_faster_growth():
    laws = {"graph_seconds": lambda n: 1 + 4e-5 * n, "iteration_seconds": lambda n: 1e-9 * n**1.5}
    result = judged(*laws.values())
    assert result["projection"]["rows"] == 10 * result["held_out"]["rows"] == 2 * 10**7
    for cost, law in laws.items():
        assert result["held_out"][cost]["predicted"] == pytest.approx(law(2 * 10**6), rel=0.1)
        assert result["projection"][cost] == pytest.approx(law(2 * 10**7), rel=0.1)


def test_nothing_is_projected_from_fixed_costs_or_after_a_failed_check():
    result = judged(lambda n: 30 + 1e-5 * n, lambda n: 1e-7 * n * max(1, n / 5e5))
    assert list(result["projection"]) == ["rows"]
    assert "fixed costs" in result["refusals"]["graph_seconds"]
    assert "factor of 4.0" in result["refusals"]["iteration_seconds"]


@pytest.fixture(scope="module")
def store(digits):
    return build_graph(digits[0], n_blocks=8).store


def test_the_simulation_counts_the_messages_that_cross_between_workers(store, monkeypatch):
    def swap(links, messages):
        rounds[links._rank].append([len(bytes(message)) for message in messages.values()])
        return real_swap(links, messages)

    def run_flow(solver, priors, settings, report, after_step):
        own, steps[solver.team.rank] = rounds[solver.team.rank], []

        def note_step():
            steps[solver.team.rank].append([size for sizes in own for size in sizes])
            own.clear()
            after_step()

        real_run_flow(solver, priors, settings, report, note_step)

    (one,) = simulate(store, [1], 10)
    assert one["messages"] == one["bytes"] == 0
    assert one["seconds_with_network"] == one["slowest_share_seconds"] > 0

    # What passes through the links is tallied here, apart from the counters that are reported.
    rounds, steps = defaultdict(list), {}
    real_swap, real_run_flow = TurnLinks.swap, simulation.run_flow
    monkeypatch.setattr(TurnLinks, "swap", swap)
    monkeypatch.setattr(simulation, "run_flow", run_flow)
    (eight,) = simulate(store, [8], 10)
    timed = [own[1:] for own in steps.values()]  # the first step warms up
    assert eight["messages"] == sum(np.median(list(map(len, own))) for own in timed) > 0
    assert eight["bytes"] == sum(np.median(list(map(sum, own))) for own in timed) > 0


def test_simulated_members_take_turns_and_stop_together(store):
    inside = []

    def program(team, links):
        for _ in range(20):
            inside.append(team.rank)
            np.sort(np.random.default_rng(0).random(10_000))  # which releases the GIL
            assert inside.pop() == team.rank and not inside
            total = team.sum(lambda block: block.n_rows)
        return total

    assert run_in_turns(store, 5, program) == [store.n_rows] * 5
    with pytest.raises(ZeroDivisionError):
        run_in_turns(store, 5, lambda team, _: team.sum(lambda block: 1 / (team.rank - 3)))


@pytest.mark.parametrize("is_large_enough", [False, True])
def test_the_command(tmp_path, client, capsys, monkeypatch, is_large_enough):
    options = ["--counts", "1"] if is_large_enough else []
    if is_large_enough:
        monkeypatch.setattr(cost_model, "least_rows", lambda threads: 1000)
        monkeypatch.setattr("emsl_dist.scaling.sweep.MOST_CHECKED_ROWS", 10_000)
    assert main(["bench", "--rows", "4000", "-o", f"{tmp_path}/b.json", *options]) == 0
    assert sorted(os.listdir(tmp_path)) == [RECEIPTS, "b.json", "b.png"]
    result, printed = json.loads((tmp_path / "b.json").read_text()), capsys.readouterr().out
    assert [row["workers"] for row in result["simulation"]["by_workers"]] == [1, 2]
    if is_large_enough:
        assert "up to 1,000 rows and checked on 10,000" in printed
        return
    one, two = result["strong"]
    assert one["halo_bytes"] == 0 < two["halo_bytes"]
    assert [run["rows"] for run in result["weak"]] == [2000, 4000]
    assert (two["speed_up"] is None) == two["oversubscribed"]
    assert "Nothing is projected" in printed and "projection" not in result
