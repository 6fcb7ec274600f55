"""Which program solves a job."""

from collections.abc import Callable
from typing import TypeAlias

from threadpoolctl import threadpool_limits

from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import auto, ems1l, lgc, multilabel
from emsl_dist.solvers.hinted import program as hinted
from emsl_dist.solvers.outcome import Outcome, Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.shortlist.buckets import deal_buckets
from emsl_dist.solvers.shortlist.resolve import resolve
from emsl_dist.store.checkpoint import Checkpoint

Settings: TypeAlias = auto.AutoSettings | ems1l.EMS1LSettings | lgc.LGCSettings


def settings_for(
    method: str,
    class_prior: tuple[float, ...] | None,
    sensitivity: float | None = None,
    reject_novel: bool = False,
) -> Settings:
    """Return the default settings of the command line's `--method`."""
    if method == "auto":
        return auto.AutoSettings(class_prior, sensitivity, reject_novel)
    return lgc.LGCSettings() if method == "lgc" else ems1l.EMS1LSettings(class_prior=class_prior)


def classify(
    team: Team,
    seeds: Seeds,
    settings: Settings,
    checkpoint: Checkpoint | None,
    in_buckets: bool = False,
) -> Report:
    """Run a fit on the team and return its report. Its arrays stay in `team.results`."""
    saver = Saver(team, checkpoint)

    def solve(seeds: Seeds, settings: Settings, in_buckets: bool) -> Outcome:
        program = _in_buckets if in_buckets else _program_for(seeds, settings)
        return program(team, seeds, settings, saver)

    # The blocks have the threads, and BLAS would round differently on each number of its own.
    with threadpool_limits(1, "blas"):
        if seeds.hints and isinstance(settings, auto.AutoSettings):
            outcome = hinted.classify(team, seeds, settings, solve, in_buckets)
        else:
            outcome = solve(seeds, settings, in_buckets)
    team.results = outcome.arrays()
    outcome.report.seconds["checkpoints"] = saver.seconds
    return outcome.report


def _in_buckets(team: Team, seeds: Seeds, settings: Settings, saver: Saver) -> Outcome:
    folded = seeds.in_buckets(deal_buckets(team, seeds))
    outcome = resolve(team, folded, _program_for(seeds, settings)(team, folded, settings, saver))
    outcome.report.shortlisted = True
    return outcome


def _program_for(seeds: Seeds, settings: Settings) -> Callable[..., Outcome]:
    if isinstance(settings, auto.AutoSettings):
        return auto.classify
    if seeds.multilabel:
        return multilabel.one_against_rest if settings.one_against_rest else multilabel.classify
    return lgc.classify if isinstance(settings, lgc.LGCSettings) else ems1l.classify
