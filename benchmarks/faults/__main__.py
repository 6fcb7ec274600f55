"""Strike the commands that write at seeded moments, and compare with undisturbed runs.

python -m benchmarks.faults [--strikes 300] [--seed 0] [--journal FILE] [--output FILE]

The scheduler, three workers and the driver are real processes on loopback. The data are generated.
It needs Linux: the disk that fills is a tmpfs in a private mount namespace.
With a journal, the same command resumes.
"""

import argparse
import os
import random
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.faults.commands import COMMANDS, Command
from benchmarks.faults.journal import Journal, Stalls
from benchmarks.faults.rig import CLUSTER_FAULTS, FAULTS, S3_FAULTS, Outcome, Rig, Strike
from benchmarks.report import print_table

FLAWS = {
    "Hangs": "hang",
    "Damaged stores": "damaged",
    "Changed answers": "changed",
    "Leftovers": "leftover",
    "Tracebacks or wrong exits": "exit",
}
_KINDS = {
    **dict.fromkeys(CLUSTER_FAULTS, ("task", "task", "exchange")),
    "S3 errors": ("request",),
    "lost S3 replies": ("write", "commit"),
    "lost reply and rival": ("commit",),
}
_ANYWHERE = ("file", "file", "file", "exchange")
_IN_A_PROJECT = ("file", "outer file", "sql")
Results = list[tuple[Strike, Outcome]]


def can_befall(fault: str, command: Command) -> bool:
    if fault in CLUSTER_FAULTS:
        return command.has_cluster
    needs = {
        "lost S3 replies": command.writes_remotely,
        "lost reply and rival": command.has_commits,
    }
    return fault not in S3_FAULTS or (command.has_urls and needs.get(fault, True))


def plan(commands: list[str], faults: list[str], count: int, seed: int) -> list[Strike]:
    """Every pair of a command and a fault that can befall it, in turn."""
    rng = random.Random(seed)
    pairs = [
        (name, fault) for name in commands for fault in faults if can_befall(fault, COMMANDS[name])
    ]
    rng.shuffle(pairs)
    strikes = []
    for name, fault in (pairs[number % len(pairs)] for number in range(count)):
        command = COMMANDS[name]
        by_chance = command.has_cluster and fault not in S3_FAULTS and rng.random() < 0.4
        kind = rng.choice(_KINDS.get(fault, _IN_A_PROJECT if command.is_of_project else _ANYWHERE))
        where = fault in CLUSTER_FAULTS or by_chance
        strikes.append(Strike(name, fault, where, kind, rng.random(), rng.getrandbits(32)))
    return strikes


def carry_out(rig: Rig, strike: Strike) -> Outcome:
    while not (outcome := rig.strike(strike)).struck:  # the number of checkpoints varies
        strike = strike._replace(share=0.8 * strike.share)
    return outcome


def print_summary(title: str, results: Results, group: Callable[[Strike], str]) -> None:
    rows = []
    for name in [*sorted({group(strike) for strike, _ in results}), "All"]:
        outcomes = [outcome for strike, outcome in results if name in (group(strike), "All")]
        flawed = [
            sum(any(flaw.startswith(word) for flaw in outcome.flaws) for outcome in outcomes)
            for word in FLAWS.values()
        ]
        stopped = sum(outcome.exit_statuses[:1] != [0] for outcome in outcomes)
        recovered = sum(outcome.logged_recovery for outcome in outcomes)
        rows.append([name, len(outcomes), stopped, recovered, *flawed])
    print_table([title, "Strikes", "Stopped the command", "Logged a recovery", *FLAWS], rows)


def print_report(results: Results, seed: int) -> None:
    print("# Faults\n")
    print(f"Written by `python -m benchmarks.faults --strikes {len(results)} --seed {seed}`.\n")
    print_summary("Fault", results, lambda strike: strike.fault)
    print_summary("Command", results, lambda strike: strike.command)
    for strike, outcome in results:
        for flaw in outcome.flaws:
            print(f"- `{strike.command}`, {strike.fault}: {flaw}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strikes", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--at-once", type=int, default=3, help="strikes under way together")
    parser.add_argument("--journal", type=Path, help="keep each strike's outcome here")
    parser.add_argument("--output", type=Path, help="also write the tables here")
    args = parser.parse_args()
    if "full disk" in args.faults and not os.environ.get("FAULTS_UNSHARED"):
        os.environ["FAULTS_UNSHARED"] = "1"
        as_root = ["--map-root-user"] if os.geteuid() else []
        os.execvp("unshare", ["unshare", "--mount", *as_root, sys.executable, *sys.orig_argv[1:]])

    strikes = plan(args.commands, args.faults, args.strikes, args.seed)
    stalls = Stalls()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.at_once) as pool:
        journal = Journal(args.journal or Path(folder, "journal"))
        missing = [strike for strike in strikes if strike not in journal.outcomes]
        rig = Rig(Path(folder), args.commands, with_s3=any(s.setting.on_s3 for s in missing))
        settings = {strike.setting for strike in missing}
        list(pool.map(lambda setting: stalls.avoid(rig.reference, *setting), settings))
        list(pool.map(lambda s: journal.add(s, stalls.avoid(carry_out, rig, s)), missing))
    results = [(strike, journal.outcomes[strike]) for strike in strikes]
    print_report(results, args.seed)
    if args.output:
        with args.output.open("w") as file, redirect_stdout(file):
            print_report(results, args.seed)
    return int(any(outcome.flaws for _, outcome in results))


if __name__ == "__main__":
    sys.exit(main())
