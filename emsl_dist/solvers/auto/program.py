"""The default method as a program: consult the sources, weigh them, and publish the result."""

from dataclasses import dataclass, replace

import numpy as np

from emsl_dist.limits import check_number
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.saver import Saver
from emsl_dist.runtime.team import Team
from emsl_dist.solvers import ems1l
from emsl_dist.solvers.auto.classes import FLOW_SCORES, ClassPanel
from emsl_dist.solvers.components import mark_reached
from emsl_dist.solvers.consensus import agreed
from emsl_dist.solvers.distributions import factors_for, softmax
from emsl_dist.solvers.estimate import estimate_accuracy
from emsl_dist.solvers.multilabel import joint
from emsl_dist.solvers.multilabel.evidence import FindingPanel
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.multilabel.thresholds import choose_thresholds
from emsl_dist.solvers.novelty import score_novelty
from emsl_dist.solvers.outcome import HeldOut, Report, publish
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.stacking import stack
from emsl_dist.solvers.stacking.folds import Folds
from emsl_dist.solvers.start import sample_reached


@dataclass(frozen=True)
class AutoSettings:
    class_prior: tuple[float, ...] | None = None
    sensitivity: float | None = None  # what each finding's threshold aims at; else the best F1
    reject_novel: bool = False
    score_novelty: bool = False

    def __post_init__(self) -> None:
        if self.sensitivity is not None:
            check_number("sensitivity", self.sensitivity, 0, 1)


def classify(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Report:
    """Also leaves "doubt" and, on request, "novelty"."""
    report = (_findings if seeds.multilabel else _classes)(team, seeds, settings, saver)
    if settings.score_novelty or settings.reject_novel:
        n_novel = score_novelty(team, seeds).n_novel
        if settings.reject_novel:
            team.each(_reject_novel)
            report.n_rejected = n_novel
    return report


def _reject_novel(block: Block) -> None:
    block["label"][block["novel"]] = UNLABELLED


def learning_curve(team: Team, seeds: Seeds) -> list[tuple[int, HeldOut]]:
    """After `classify`: how fits on fewer labels see the others. It replaces "doubt"."""
    if seeds.multilabel:
        panel: ClassPanel | FindingPanel = FindingPanel(team, seeds)
    else:
        team.each(lambda block: block.put(FLOW_SCORES, block["scores"]))
        panel = ClassPanel(team, Folds(seeds, team.store.read_copies()))
    points = stack.learning_curve(team, panel)
    mark_reached(team, seeds)
    panel.release()
    return points


def _classes(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Report:
    if saved := saver.restore("folds"):
        n_done, report = saved["n_done"], Report(**saved["report"])
        mark_reached(team, seeds)
    else:
        flow_settings = ems1l.EMS1LSettings(class_prior=settings.class_prior)
        n_done, report = 0, ems1l.classify(team, seeds, flow_settings, saver)
        team.each(lambda block: block.put(FLOW_SCORES, block["scores"]))
        team.each(lambda block: block.drop("scores", "label", "u"))

    def save(n_done: int) -> None:
        saver.offer("folds", [FLOW_SCORES, stack.HELD], {"n_done": n_done, "report": vars(report)})

    panel = ClassPanel(team, Folds(seeds, team.store.read_copies()))
    blend, judged = stack.stack(team, panel, n_done, save)
    held_out = stack.report_held_out(team, panel, blend, judged)
    report = replace(report, method="auto", held_out=held_out, model=panel.own_view(blend))
    report.tell_trust(dict(zip(panel.names, blend.trust.tolist(), strict=True)), judged)
    panel.release()

    shift = np.zeros(seeds.n_classes, np.float32)
    if settings.class_prior:
        odds, prior = sample_reached(team, "odds", seeds.n_classes), np.array(settings.class_prior)
        shift = agreed(team, lambda: np.log(factors_for(softmax(odds), prior)))
    publish(team, seeds, lambda block: softmax(block["odds"] + shift), report)
    team.each(lambda block: block.drop("odds"))
    report.accuracy = estimate_accuracy(team, seeds, held_out)
    return report


def _findings(team: Team, seeds: Seeds, settings: AutoSettings, saver: Saver) -> Report:
    panel = FindingPanel(team, seeds)
    report, blend, judged = joint.weigh_evidence(team, panel, settings.class_prior, saver)
    held = report.held_out = stack.report_held_out(team, panel, blend, judged)
    weights = held.weights[:, None] * held.judged
    thresholds = agreed(
        team,
        lambda: choose_thresholds(held.probabilities, held.values, weights, settings.sensitivity),
    )
    report.method, report.thresholds = "auto", thresholds.tolist()
    report.model = panel.own_view(blend)

    def chances(block: Block) -> np.ndarray:
        return panel.probabilities(block["odds"])

    return publish_findings(team, seeds, chances, report)
