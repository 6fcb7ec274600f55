"""Put a review together from one fit."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emsl_dist.checking.evaluation.comparison import commonest_mistakes
from emsl_dist.checking.evaluation.intervals import Estimate, effective_size, share_bounds
from emsl_dist.checking.evaluation.powered import quantiles_of
from emsl_dist.checking.review.doubts import doubtful_labels, label_cell
from emsl_dist.checking.review.figures import (
    ACCURACY,
    HELD_OUT_LABELS,
    MEAN_AUC,
    RANDOM_QUESTIONS,
    ClassReview,
    HintReview,
    Review,
)
from emsl_dist.checking.review.groups import describe_groups
from emsl_dist.checking.review.held_out import Judgement, trace_curve
from emsl_dist.checking.review.provenance import (
    FEWEST_QUESTIONS,
    HeldOutTrials,
    Provenance,
    estimate_from,
    sureness_of,
    try_on_unseen,
)
from emsl_dist.checking.review.summary import summarise
from emsl_dist.checking.review.views import ViewReview
from emsl_dist.checking.wording import percent
from emsl_dist.errors import counted
from emsl_dist.solvers.auto import learning_curve
from emsl_dist.solvers.choice import Census, signs_of_choice, take_census
from emsl_dist.solvers.novelty import survey_novelty
from emsl_dist.solvers.seeds import UNLABELLED, Seeds
from emsl_dist.solvers.stacking.folds import N_FOLDS
from emsl_dist.solvers.voting.program import Tally
from emsl_dist.steps.solve import Fit


def review_fit(
    result: Fit,
    seeds: Seeds,
    classes: Sequence[str],
    curve: bool = True,
    novelty: bool = True,
    provenance: Provenance | None = None,
    tally: Tally | None = None,
) -> Review:
    """Return the review of an open fit of the default method, which it leaves as it is.

    `tally` is that of the votes, if the labels are their consensus.
    """
    session, report, provenance = result.session, result.report, provenance or Provenance()
    held_out, n_rows = report.held_out, session.store.n_rows
    classes = list(map(str, classes))
    judgement = Judgement.of(held_out, seeds.groups)
    curve &= seeds.hints is None  # fits without the hints could not be compared with this one
    if seeds.hints and not seeds.counts.all():
        novelty = False  # a class that only names or hints give would count as novel
    seeds = replace(seeds, hints=None)
    census = session.run(take_census, seeds)
    signs = signs_of_choice(census, seeds, held_out)
    if provenance.random.keys() >= set(seeds.rows.tolist()):
        signs = []  # a false alarm, since every label is known to be random
    looks_random = not (signs or provenance.chosen)

    if seeds.multilabel:
        figures = _findings(result, seeds, classes, census, provenance, looks_random)
    else:
        figures = _classes(result, seeds, classes, census, judgement, looks_random)
        figures |= _by_random_questions(result, seeds, classes, census, provenance, tally)

    doubtful, fits = [], []
    # Held-out figures of chosen labels say how hard those are, and little of the other rows.
    curve &= looks_random
    if held_out and judgement:
        given = held_out.values[np.isin(held_out.rows, judgement.rows)]
        doubtful = doubtful_labels(judgement, given, classes, session.store)
        if curve and figures["estimate"].value is not None:
            smaller = session.run(learning_curve, seeds)
            fits = [(count, Judgement(each, seeds.groups)) for count, each in smaller]
            share_used = 1 - len(judgement.rows) / len(held_out.rows) / N_FOLDS
            fits.append((round(share_used * len(seeds.rows)), judgement))
    points, more_labels_pay, advice = trace_curve(fits) if curve else ([], None, "")
    n_novel, found = session.run(survey_novelty, seeds) if novelty else (None, [])
    groups = describe_groups(result, found, classes, seeds.groups)
    review = Review(
        n_samples=n_rows,
        n_labels=len(seeds.rows),
        **figures,
        looks_random=looks_random,
        warnings=[],
        reliability=judgement.reliability() if judgement and looks_random else [],
        curve=points,
        more_labels_pay=more_labels_pay,
        advice=advice,
        doubtful=doubtful,
        n_novel=n_novel,
        hints=[HintReview(**hint) for hint in report.hints],
        views=[ViewReview(**view) for view in report.views],
        novel_groups=groups,
    )
    review = replace(review, warnings=_warnings(result, review, signs))
    return finished(review, provenance.confirmed)


def finished(review: Review, confirmed: Collection[int] = ()) -> Review:
    """Return the review with its summary, and without doubts about the `confirmed` rows."""
    rows = set(confirmed)
    review = replace(review, doubtful=[each for each in review.doubtful if each.row not in rows])
    return replace(review, summary=summarise(review))


def _classes(
    result: Fit,
    seeds: Seeds,
    names: list[str],
    census: Census,
    judgement: Judgement | None,
    looks_random: bool,
) -> dict[str, Any]:
    estimate, shares = Estimate(None), seeds.counts / max(len(seeds.rows), 1)
    n_judged, n_found = np.zeros((2, len(names)), int)
    confusions = []
    if judgement:
        n_judged = np.bincount(judgement.values, minlength=len(names))
        n_found = np.bincount(judgement.values[judgement.correct], minlength=len(names))
        guesses = judgement.probabilities.argmax(axis=1)
        confusions = commonest_mistakes(names, judgement.values, guesses)
    value = result.report.accuracy
    if judgement and looks_random and value is not None:
        size = effective_size(judgement.correct, judgement.groups)
        estimate = Estimate(value, *share_bounds(value, size).tolist())
    classes = [
        ClassReview(
            name,
            int(count),
            judgement.accuracy(code) if judgement and looks_random else Estimate(None),
            float(shares[code]),
            int(census.n_predicted[code]),
            n_judged=int(n_judged[code]),
            n_found=int(n_found[code]),
        )
        for code, (name, count) in enumerate(zip(names, seeds.counts, strict=True))
    ]
    return {
        "measure": ACCURACY,
        "estimate": estimate,
        "basis": None if estimate.value is None else HELD_OUT_LABELS,
        "baseline": float(shares.max()),
        "mean_average_precision": None,
        "mean_prevalence": None,
        "classes": classes,
        "confusions": confusions,
    }


def _by_random_questions(
    result: Fit,
    seeds: Seeds,
    names: list[str],
    census: Census,
    provenance: Provenance,
    tally: Tally | None,
) -> dict[str, Any]:
    """Return the estimate from the random questions, which outranks any other, if there is one."""

    def predict(rows: np.ndarray) -> tuple[list[str], np.ndarray]:
        labels, scores = result.session.take(["label", "scores"], rows)
        return [label_cell(label, names) for label in labels], scores.max(axis=1)

    sureness = sureness_of(tally)
    seen = provenance.random.keys() & {*seeds.rows.tolist(), *sureness}
    held = HeldOutTrials.of(result.report, seen, sureness)
    unseen = {row: answer for row, answer in provenance.random.items() if row not in seen}
    questions = [*held.random.values(), *try_on_unseen(unseen, predict)]
    n_unlabelled = result.session.store.n_rows - len(seeds.rows)
    estimate = estimate_from(questions, held.others, quantiles_of(census.confidence), n_unlabelled)
    counts = {"n_random": len(questions), "n_skipped": sum(is_open for *_, is_open in questions)}
    if estimate.value is None:
        return counts
    return counts | {"estimate": estimate, "basis": RANDOM_QUESTIONS}


def _findings(
    result: Fit,
    seeds: Seeds,
    names: list[str],
    census: Census,
    provenance: Provenance,
    looks_random: bool,
) -> dict[str, Any]:
    among = None if looks_random else provenance.random
    judgement = Judgement.of(result.report.held_out, seeds.groups, among)
    n_random = len(judgement.rows) if judgement and not looks_random else 0
    if not looks_random and n_random < FEWEST_QUESTIONS:
        judgement = None
    basis = HELD_OUT_LABELS if looks_random else RANDOM_QUESTIONS
    metrics, unknown = judgement and judgement.ranking(), Estimate(None)
    counts, n_known = seeds.counts, (seeds.values != UNLABELLED).sum(axis=0)
    thresholds = result.report.thresholds
    classes = [
        ClassReview(
            name,
            int(counts[code]),
            metrics.classes[code].auc if metrics else unknown,
            float(counts[code] / n_known[code]) if n_known[code] else None,
            int(census.n_predicted[code]),
            metrics.classes[code].average_precision if metrics else unknown,
            thresholds[code] if thresholds else None,
        )
        for code, name in enumerate(names)
    ]
    return {
        "measure": MEAN_AUC,
        "estimate": metrics.mean_auc if metrics else unknown,
        "basis": basis if metrics and metrics.mean_auc.value is not None else None,
        "n_random": n_random,
        "baseline": 0.5,
        "mean_average_precision": metrics.mean_average_precision if metrics else None,
        "mean_prevalence": metrics.mean_prevalence if metrics else None,
        "classes": classes,
    }


def _warnings(result: Fit, review: Review, signs: list[str]) -> list[str]:
    report, n_unlabelled = result.report, review.n_samples - review.n_labels
    lines = [report.caution] if report.caution else []
    if review.basis is None and not review.looks_random:
        cause = "Many of the labels were chosen, as by `emsl suggest`"
        if signs:
            cause = f"The labels do not look like a random sample: {'; '.join(signs)}"
        lines.append(f"{cause}.")
    elif review.basis is None and report.hints and not review.multilabel:
        lines.append("Too few classes have labels for an estimate. `emsl audit` gives one.")
    elif review.basis is None:
        lines.append("Too few labels can be held out for an estimate. Give each class two.")
    if report.n_unreached:
        lines.append(f"No path leads from any label to {counted(report.n_unreached, 'sample')}.")
    if review.n_novel and review.n_novel > max(report.n_unreached, n_unlabelled / 100):
        n_grouped = sum(group.size for group in review.novel_groups)
        line = f"{percent(review.n_novel / n_unlabelled)} of the unlabelled samples are clearly "
        line += "unlike every labelled class"
        if n_grouped > review.n_novel:
            line += f", and by a looser test {percent(n_grouped / n_unlabelled)} lie in groups far "
            line += "from any label"
        if review.basis == HELD_OUT_LABELS:
            line += ". Held-out labels cannot show mistakes on those, so the estimate may be high"
        lines.append(f"{line}.")
    return lines
