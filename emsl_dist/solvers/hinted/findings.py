"""A fit with names or hints, for several labels a row."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit, ndtri

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import agreed, take_rows
from emsl_dist.solvers.hinted import screening
from emsl_dist.solvers.hinted.blending import FITTED_VALUES, LABELS, VOTES
from emsl_dist.solvers.hinted.opinions import Advisers
from emsl_dist.solvers.hinted.readings import VoteModel
from emsl_dist.solvers.hinted.screening import Witness
from emsl_dist.solvers.hinted.verdicts import Verdicts, unlabelled_sample
from emsl_dist.solvers.hints import NAMES, Guesses, Hints
from emsl_dist.solvers.multilabel.scores import publish_findings
from emsl_dist.solvers.multilabel.support import undecided_findings
from emsl_dist.solvers.multilabel.thresholds import DEFAULT_THRESHOLD, choose_thresholds
from emsl_dist.solvers.outcome import HeldOut, Outcome, Report
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.solvers.stacking.findings import FindingLikelihood, fit_blend
from emsl_dist.solvers.stacking.folds import N_FOLDS, Folds
from emsl_dist.solvers.stacking.sources.hints import CleanedHints
from emsl_dist.solvers.stacking.sources.names import ClassNames
from emsl_dist.solvers.stacking.tally import tally

_ALPHA, _HOPS = 0.7, 5
_DOUBT = 0.15  # of any vote
_PULL = 8.0  # log-odds for each unit by which the votes around a row are out of the ordinary
_NAME_SLOPE = 3.0  # log-odds for each standard deviation of similarity
_EDGE = 1e-4


def classify_findings(
    advisers: Advisers, seeds: Seeds, base: Outcome | None, sensitivity: float | None
) -> Outcome:
    """Return the outcome of the labels, names and hints together.

    `base` is the fit of the labels alone, if they decide any finding. A finding that no label marks
    present is given by the hints or, if none names it, by its name.
    """
    assert seeds.hints
    team, verdicts = advisers.team, Verdicts(advisers.team, seeds)
    report = replace(base.report) if base else Report("auto")
    if base and seeds.hints.names:
        verdicts.reject(_leaks(team, seeds, base), screening.LEAKED)
    hints = seeds.hints.only(verdicts.is_kept())
    opinions: dict[str, tuple[BlockArray, np.ndarray]] = {}
    if hints.class_vectors is not None:
        opinions[NAMES] = advisers.once(_by_names, hints.class_vectors)
        likely = np.nonzero(take_rows(team, opinions[NAMES][0], seeds.rows) > 0)
        verdicts.judge_names(Guesses.of(likely[0], 0, likely[1]))
    if len(hints.guesses.rows):
        opinions[CleanedHints.name] = advisers.once(_by_hints, hints)
    is_open = undecided_findings(seeds) | ((seeds.counts == 0) & (len(seeds.rows) < 50))
    is_guessed = is_open & np.any([knows for _, knows in opinions.values()], axis=0)
    trust = dict.fromkeys(opinions, 1.0)
    odds = team.map(lambda block: np.zeros((block.n_rows, seeds.n_classes), np.float32))
    if base:
        tables = [table for table, _ in opinions.values()]
        odds, weights = _blend(team, seeds, base, tables, hints, sensitivity, report)
        trust = dict(zip([LABELS, *opinions, VOTES], weights, strict=False))
        if "trust" in report.model:
            report.model = report.model | {"trust": report.model["trust"] * np.float32(weights[0])}
    if is_guessed.any():
        thresholds = np.where(is_guessed, DEFAULT_THRESHOLD, report.thresholds or DEFAULT_THRESHOLD)
        report.thresholds, report.model = thresholds.tolist(), {}

    def chances(block: Block) -> np.ndarray:
        table = odds[block]
        for opinion, knows in opinions.values():
            table = np.where(is_guessed & knows, opinion[block], table)
        return expit(table.clip(-15, 15))  # exactly 0 or 1 would pass for a label

    def doubt(block: Block) -> np.ndarray:
        return base.doubt[block] if base and base.doubt else np.full(block.n_rows, np.nan, "f4")

    outcome = publish_findings(team, seeds, chances, report, is_guessed)
    verdicts.tell(report, trust)
    return replace(outcome, doubt=team.map(doubt))


def _by_names(advisers: Advisers, vectors: np.ndarray) -> tuple[BlockArray, np.ndarray]:
    """Return log-odds by smoothed similarity, which give a row about one finding."""
    assert advisers.features
    team, names = advisers.team, ClassNames(vectors, advisers.features, advisers.wide)
    table = team.map(lambda block: names.model.logits(names.rows[block]) * names.is_named)
    advisers.wide.spread(table, _ALPHA, _HOPS)
    mean = _column_means(team, table)
    squares = team.sum(lambda block: np.square(table[block] - mean).sum(axis=0))
    deviation = np.sqrt(np.maximum(squares / team.n_rows, 1e-12))
    cut = ndtri(1 - 1 / max(len(vectors), 2))

    def log_odds(block: Block) -> np.ndarray:
        return (_NAME_SLOPE * ((table[block] - mean) / deviation - cut)).astype(np.float32)

    return team.map(log_odds), names.is_named


def _by_hints(advisers: Advisers, hints: Hints) -> tuple[BlockArray, np.ndarray]:
    """Return log-odds from the mean vote on a row, which the votes around it can overrule.

    A hint has a say in the findings that it ever names. If it never speaks without naming one, as
    a rule does, its silence counts against that one.
    """
    team, width, n_hints = advisers.team, advisers.n_classes, len(hints.names)

    def seen(block: Block, votes: Guesses) -> np.ndarray:
        table = np.zeros((block.n_rows, n_hints), np.float32)
        table[votes.rows, votes.hints] = 1
        return table

    def totals(block: Block) -> np.ndarray:
        votes = hints.at(block.rows)
        cells, is_firm = votes.hints.astype(int) * width + votes.classes, votes.weights > 0.5
        counts = np.bincount(cells[is_firm], minlength=n_hints * width).reshape(n_hints, width)
        return np.column_stack([counts, seen(block, votes).sum(axis=0, dtype=float)])

    def sums(block: Block) -> np.ndarray:
        votes = hints.at(block.rows)
        said = np.bincount(votes.rows * width + votes.classes, votes.weights, block.n_rows * width)
        said = said.reshape(-1, width)
        n_asked = np.maximum(seen(block, votes) @ has_say + is_ruled, said)
        is_asked = n_asked > 0
        return np.hstack([said / np.maximum(n_asked, 1), is_asked]).astype(np.float32)

    def log_odds(block: Block) -> np.ndarray:
        (said, asked), (near, mass) = np.hsplit(own[block], 2), np.hsplit(around[block], 2)
        share = (near - said + _EDGE * prevalence) / np.maximum(mass - asked + _EDGE, _EDGE)
        by_graph = logit(share.clip(0.02 * prevalence + 1e-6, 0.99))
        # Few cases around a row are no sign against a rare finding, nor many for a common one.
        excess = share - share.clip(np.minimum(prevalence, 0.5), np.maximum(prevalence, 0.5))
        by_votes = logit(said.clip(_DOUBT, 1 - _DOUBT)) + _PULL * excess + 0.1 * by_graph
        return np.where(asked > 0, by_votes, by_graph).astype(np.float32)

    counts = team.sum(totals)
    counts, n_seen = counts[:, :-1], counts[:, -1:]
    has_say = ((counts > 0) & (counts < n_seen)).astype(np.float32)
    is_ruled = ((counts > 0) & (counts == n_seen)).any(axis=0) & ~has_say.any(axis=0)
    own = team.map(sums)
    said, asked = np.split(team.sum(lambda block: own[block].sum(axis=0, dtype=float)), 2)
    prevalence = (said + 0.5) / (asked + 1)
    around = team.map(own.__getitem__)
    advisers.wide.spread(around, _ALPHA, _HOPS)
    return team.map(log_odds), counts.any(axis=0)


def _column_means(team: Team, table: BlockArray) -> np.ndarray:
    return team.sum(lambda block: table[block].sum(axis=0, dtype=float)) / team.n_rows


def _leaks(team: Team, seeds: Seeds, base: Outcome) -> np.ndarray:
    """Return a mask of the hints that seem to have seen the labels."""
    hints, held = seeds.hints, base.report.held_out
    assert hints and held and base.raw
    thresholds, is_judged = np.array(base.report.thresholds), held.judged.any(axis=1)

    def witness(rows: np.ndarray, chances: np.ndarray) -> Witness:
        return Witness(rows, chances > thresholds, chances.max(axis=1))

    rows = unlabelled_sample(team, seeds)
    others = witness(rows, take_rows(team, base.raw, rows))
    labelled = witness(held.rows[is_judged], held.probabilities[is_judged])
    truth = held.values[is_judged] == 1
    return agreed(team, lambda: screening.has_seen_labels(hints, labelled, others, truth, True))


def _blend(
    team: Team,
    seeds: Seeds,
    base: Outcome,
    opinions: list[BlockArray],
    hints: Hints,
    sensitivity: float | None,
    report: Report,
) -> tuple[BlockArray, list[float]]:
    """Return the log-odds and the trusts. The report gets the held-out view and thresholds."""
    held, raw, width = base.report.held_out, base.raw, seeds.n_classes
    assert held and raw
    labels = Folds(Seeds(held.rows, held.values, width, seeds.groups), team.store.read_copies())
    prevalence = np.clip(base.report.class_prior or tally(labels).prevalence, _EDGE, 1 - _EDGE)
    means = [_column_means(team, table) for table in opinions]
    tables = [take_rows(team, table, held.rows) for table in opinions]
    is_fitted = np.zeros(len(held.rows), bool)
    is_fitted[labels.sample(max(FITTED_VALUES // width, 2000))] = True

    def read_votes(taught: np.ndarray) -> VoteModel | None:
        if not len(hints.guesses.rows):
            return None
        taught = taught & is_fitted
        given = held.values[taught], held.weights[taught], np.arange(width)
        return VoteModel.fit(hints.at(held.rows[taught]), len(hints.names), *given)

    def evidence(
        rows: np.ndarray, fit: np.ndarray, views: list[np.ndarray], model: VoteModel | None
    ) -> np.ndarray:
        parts = [logit(fit.clip(1e-6, 1 - 1e-6)) - logit(prevalence)]
        parts += [view - mean for view, mean in zip(views, means, strict=True)]
        parts += [model.logits(hints.at(rows), len(rows)) - logit(prevalence)] if model else []
        return np.stack(parts, axis=2, dtype=np.float32)

    def weigh() -> tuple[VoteModel | None, np.ndarray, np.ndarray, HeldOut, np.ndarray]:
        whole = read_votes(is_fitted)
        table = evidence(held.rows, held.probabilities, tables, whole)
        for chosen in (labels.folds == fold for fold in range(N_FOLDS) if whole):
            if chosen.any() and not chosen.all():
                views, fit = [view[chosen] for view in tables], held.probabilities[chosen]
                table[chosen] = evidence(held.rows[chosen], fit, views, read_votes(~chosen))
        weights, prior = held.weights[:, None] * held.judged, np.eye(table.shape[2])[0]
        data = table[is_fitted], held.values[is_fitted] == 1, weights[is_fitted]
        blend = fit_blend(*data, prior, prevalence)
        chances = FindingLikelihood(labels).probabilities(table @ blend.trust + blend.offset)
        thresholds = choose_thresholds(chances, held.values, weights, sensitivity)
        return whole, *blend, held._replace(probabilities=chances.astype(np.float32)), thresholds

    def log_odds(block: Block) -> np.ndarray:
        table = evidence(block.rows, raw[block], [view[block] for view in opinions], model)
        return (table @ trust + offset).astype(np.float32)

    model, trust, offset, report.held_out, thresholds = agreed(team, weigh)
    if held.judged.any():
        report.thresholds = thresholds.tolist()
    return team.map(log_odds), trust.tolist()
