"""Each finding as a two-class problem of its own: the plain methods, on the graph alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import ems1l, lgc
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import UNLABELLED, Seeds


def one_against_rest(
    team: Team,
    seeds: Seeds,
    settings: ems1l.EMS1LSettings | lgc.LGCSettings,
    saver: Saver,
) -> Report:
    """One solve for each finding."""
    is_lgc = isinstance(settings, lgc.LGCSettings)
    classify: Callable[..., Report] = lgc.classify if is_lgc else ems1l.classify
    report = Report("lgc" if is_lgc else "ems1l")
    team.each(lambda block: block.zeros("findings", (block.n_rows, seeds.n_classes)))

    def keep(block: Block) -> None:
        block["findings"][:, finding] = block["scores"][:, 1] if constant is None else constant

    n_done = 0
    if saved := saver.restore("findings"):
        n_done, report = saved["n_done"], Report(**saved["report"])
    for finding, values in enumerate(seeds.values.T[n_done:], n_done):
        known = values != UNLABELLED
        pair = Seeds(seeds.rows[known], values[known].astype(np.int32), 2)
        constant = None if pair.counts.all() else (pair.counts[1] + 0.5) / (known.sum() + 1)
        if constant is None:
            outcome = classify(team, pair, _for_finding(settings, finding), Saver(team, None))
            report.n_iter = max(report.n_iter, outcome.n_iter)
            report.n_inner_iter += outcome.n_inner_iter
            report.converged &= outcome.converged
            report.stopped |= {f"{k} of finding {finding}": v for k, v in outcome.stopped.items()}
        team.each(keep)
        saver.offer("findings", ["findings"], {"n_done": finding + 1, "report": vars(report)})
    return publish_findings(team, seeds, lambda block: block["findings"], report)


def _for_finding(
    settings: ems1l.EMS1LSettings | lgc.LGCSettings, finding: int
) -> ems1l.EMS1LSettings | lgc.LGCSettings:
    if isinstance(settings, lgc.LGCSettings) or settings.class_prior is None:
        return settings
    share = settings.class_prior[finding]
    return replace(settings, class_prior=(1 - share, share))
