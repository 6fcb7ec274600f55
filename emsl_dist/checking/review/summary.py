"""The plain sentences with which a review opens: how good, what is weak, and what to do next."""

from collections.abc import Sequence

from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.evaluation.summary import ranking_says
from emsl_dist.checking.review.figures import RANDOM_QUESTIONS, ClassReview, Review
from emsl_dist.checking.wording import NAMED, listed, percent

_FEWEST_JUDGED = 3
_WEAK_SHARE, _WEAK_AUC = 0.8, 0.75


def summarise(review: Review) -> list[str]:
    """Return the sentences. The first is on the accuracy, and the last on the next step."""
    weak = _weak_findings(review.classes) if review.multilabel else _weak_classes(review)
    how_good = _how_good(review)
    if review.giveaways:
        how_good += " A column seems to give the label away, so new samples may fare far worse."
    return list(filter(None, [how_good, weak, _next_steps(review)]))


def random_questions_say(found: Estimate, n_random: int, n_open: int, multilabel: bool) -> str:
    """Return the sentence for an estimate that rests on random questions."""
    right = "have every finding right" if multilabel else "are right"
    skips = f" Of those, {n_open:,} had no certain answer, which widens the interval."
    return (
        f"About {percent(found.value)} of the predictions {right} (95 % interval "
        f"{percent(found.low)} to {percent(found.high)}), by your answers to {n_random:,} "
        f"questions that were asked at random.{skips if n_open else ''}"
    )


def _how_good(review: Review) -> str:
    found = review.estimate
    if found.value is None:
        if review.n_labels == review.n_samples:
            return "Every sample has a label, so there are no predictions to judge."
        if not review.looks_random:
            return (
                "The accuracy cannot be estimated from these labels, because they are not a "
                "random sample. Chosen samples are harder or easier than the rest."
            )
        return "There are too few labels to say how good the predictions are."
    if review.multilabel:
        basis = "If the labels are right and were drawn at random, the"
        if review.basis == RANDOM_QUESTIONS:
            basis = f"By your answers to {review.n_random:,} questions asked at random, the"
        return f"{basis} fit {ranking_says(found, [each.estimate for each in review.classes])}"
    if review.basis == RANDOM_QUESTIONS:
        return random_questions_say(found, review.n_random, review.n_skipped, False)
    return (
        f"If the labels are right and were drawn at random, about {percent(found.value)} of the "
        f"predictions are right (95 % interval {percent(found.low)} to {percent(found.high)}). "
        f"Always giving the commonest label would get {percent(review.baseline)}. Labels from "
        "rules or a model cannot show this: import those as hints."
    )


def _weak_classes(review: Review) -> str:
    judged = [each for each in review.classes if each.n_judged >= _FEWEST_JUDGED]
    weak = [each for each in judged if each.n_found < _WEAK_SHARE * each.n_judged]
    # One more hit and one more miss keep a class of three labels from leading the list.
    weak.sort(key=lambda each: (each.n_found + 1) / (each.n_judged + 2))
    sentences = []
    if weak:
        names = listed([f"{c.name} ({c.n_found:,} of {c.n_judged:,})" for c in weak])
        sentences.append(
            f"By the held-out labels that it gets right, the fit is weakest for {names}."
        )
    elif judged:
        sentences.append("No class stands out as weak among those with a few labels.")
    pairs = list(map(str, review.confusions[:NAMED]))
    if pairs:
        sentences.append(f"Most often, {listed(pairs)}.")
    return " ".join(sentences)


def _weak_findings(findings: Sequence[ClassReview]) -> str:
    ranked = sorted((c.estimate.value, c.name) for c in findings if c.estimate.value is not None)
    weak = [f"{name} (AUC {auc:.2f})" for auc, name in ranked if auc < _WEAK_AUC]
    if weak:
        return f"The ranking is weak for {listed(weak)}."
    return "No finding stands out as weak." if len(ranked) == len(findings) else ""


def _next_steps(review: Review) -> str:
    steps = []
    if review.doubtful:
        steps.append(f"check the doubtful labels from the top ({len(review.doubtful):,} in all)")
    if review.unsettled:
        steps.append(f"get another opinion where annotators differ ({len(review.unsettled):,})")
    if review.novel_groups:
        steps.append(
            f"label a sample of each group far from the labels ({len(review.novel_groups)})"
        )
    if review.more_labels_pay is not False and review.n_labels < review.n_samples:
        steps.append("give more labels with `emsl suggest` if this is not good enough")
    sentences = [f"Next, {listed(steps, len(steps))}."] if steps else []
    if review.n_labels < review.n_samples:
        wanted = "a guarantee" if review.estimate.value is not None else "the accuracy"
        sentences.append(f"For {wanted}, answer the random sample that `emsl audit` draws.")
    return " ".join(sentences)
