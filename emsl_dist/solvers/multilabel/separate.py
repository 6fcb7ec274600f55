"""Each finding as a two-class problem of its own: the plain methods, on the graph alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import ems1l, lgc
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.outcome import Outcome, Report
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def one_against_rest(
    team: Team,
    seeds: Seeds,
    settings: ems1l.EMS1LSettings | lgc.LGCSettings,
    saver: Saver,
) -> Outcome:
    """Solve a two-class problem for each finding, and return the joint outcome."""
    is_lgc = isinstance(settings, lgc.LGCSettings)
    classify: Callable[..., Outcome] = lgc.classify if is_lgc else ems1l.classify
    report = Report("lgc" if is_lgc else "ems1l")
    findings = team.map(lambda block: np.zeros((block.n_rows, seeds.n_classes), np.float32))

    def keep(finding: int, chance: BlockArray | float, block: Block) -> None:
        findings[block][:, finding] = (
            chance[block][:, 1] if isinstance(chance, BlockArray) else chance
        )

    n_done = 0
    if saved := saver.restore("findings", findings=findings):
        n_done, report = saved["n_done"], Report(**saved["report"])
    for finding, values in enumerate(seeds.values.T[n_done:], n_done):
        known = values != UNLABELLED
        pair = Seeds(seeds.rows[known], values[known].astype(np.int32), 2)
        chance = (pair.counts[1] + 0.5) / (known.sum() + 1)
        if pair.counts.all():
            outcome = classify(team, pair, _for_finding(settings, finding), Saver(team, None))
            chance, part = outcome.scores, outcome.report
            report.n_iter = max(report.n_iter, part.n_iter)
            report.n_inner_iter += part.n_inner_iter
            report.converged &= part.converged
            report.stopped |= {f"{k} of finding {finding}": v for k, v in part.stopped.items()}
        team.each(partial(keep, finding, chance))
        saver.offer("findings", {"n_done": finding + 1, "report": vars(report)}, findings=findings)
    return publish_findings(team, seeds, findings.__getitem__, report)


def _for_finding(
    settings: ems1l.EMS1LSettings | lgc.LGCSettings, finding: int
) -> ems1l.EMS1LSettings | lgc.LGCSettings:
    if isinstance(settings, lgc.LGCSettings) or settings.class_prior is None:
        return settings
    share = settings.class_prior[finding]
    return replace(settings, class_prior=(1 - share, share))
