"""What a review finds. `dataclasses.asdict` of it is plain JSON."""

from dataclasses import dataclass, field

from emsl_dist.checking.evaluation.comparison import Mistake
from emsl_dist.checking.evaluation.intervals import Estimate
from emsl_dist.checking.review.views import Giveaway, ViewReview

ACCURACY, MEAN_AUC = "accuracy", "mean AUC"
# What an estimate rests on.
RANDOM_QUESTIONS, HELD_OUT_LABELS = "random questions", "held-out labels"


@dataclass(frozen=True)
class ClassReview:
    """One class's figures. `estimate` is its held-out recall or, for a finding, its AUC.

    It is None if the labels are not a random sample. `n_found` of `n_judged` held-out labels were
    found. `prevalence` is its share of the labels, and `n_predicted` counts unlabelled rows.
    """

    name: str
    n_labels: int
    estimate: Estimate
    prevalence: float | None
    n_predicted: int
    average_precision: Estimate | None = None
    threshold: float | None = None
    n_judged: int = 0
    n_found: int = 0


@dataclass(frozen=True)
class ReliabilityBin:
    """Held-out answers of about one probability, and the share of them that came true."""

    probability: float
    n_answers: int
    observed: Estimate


@dataclass(frozen=True)
class CurvePoint:
    n_labels: int
    estimate: Estimate


@dataclass(frozen=True)
class DoubtfulLabel:
    """`doubt` is the probability against the given label, from a fit that did not see it."""

    row: int
    id: str
    given: str
    likelier: str
    doubt: float


@dataclass(frozen=True)
class NovelGroup:
    """`rows` and `ids` are typical members, which the fit mostly took for `nearest_class`.

    `members` are up to 200 of its rows, the typical ones first.
    """

    size: int
    rows: list[int]
    ids: list[str]
    nearest_class: str
    members: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Confusion:
    """An annotator voted for `voted` on `count` samples whose consensus is `true`."""

    true: str
    voted: str
    count: int

    def __str__(self) -> str:
        return f"{self.voted} for {self.true} ({self.count:,})"


@dataclass(frozen=True)
class AnnotatorReview:
    """`accuracy` is the share of their votes, or of their marks on findings, that are right."""

    name: str
    accuracy: float
    low: float
    high: float
    n_votes: int
    confusions: list[Confusion]
    is_left_out: bool
    copy_of: str | None

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.accuracy, self.low, self.high)

    @property
    def remark(self) -> str:
        if self.is_left_out:
            return "left out, as these votes mislead"
        return f"repeats {self.copy_of}, and counts once" if self.copy_of else ""


@dataclass(frozen=True)
class HintReview:
    """`coverage` is a share of all rows. `accuracy` is None until people's labels judge it."""

    name: str
    coverage: float
    accuracy: float | None
    low: float | None
    high: float | None
    n_judged: int
    trust: float | None

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.accuracy, self.low, self.high)


@dataclass(frozen=True)
class Unsettled:
    """A voted row whose consensus, `label`, is uncertain. `votes` are by annotator."""

    row: int
    id: str
    label: str
    probability: float
    votes: dict[str, str]


@dataclass(frozen=True)
class Review:
    """How far a fit can be trusted. `dataclasses.asdict` of it is plain JSON.

    None, or an empty list, stands for what the labels cannot tell or was not asked for.

    Parameters
    ----------
    n_samples, n_labels : int
        The number of rows, and of labelled rows.
    warnings : list of str
        Anything that limits how far the figures can be trusted.
    summary : list of str
        Plain sentences on how good the result is, what is weak, and what to do next.
    measure, estimate : str, Estimate
        "accuracy" or "mean AUC", and its `value`, `low` and `high` on the unlabelled rows.
    basis : str or None
        What the estimate rests on: "random questions", or "held-out labels", which are then taken
        to be a random sample.
    n_random, n_skipped : int
        The number of questions that were asked at random, and of those left unanswered.
    mean_average_precision, mean_prevalence : Estimate, float
        With several labels a sample, the means of these figures over the findings.
    baseline : float
        What a constant guess gets on the labels.
    looks_random : bool
        False if the labels are known or seen to be no random sample.
    classes, confusions : list
        Each class's figures, and the pairs of classes that are confused most often.
    reliability : list
        Bins of held-out confidences, with the share of each that came true.
    curve, more_labels_pay, advice : list, bool or None, str
        The learning curve, whether more labels would help, and a sentence that says so.
    doubtful : list
        The labels that a fit without them disagrees with, the most doubtful first.
    n_novel, novel_groups : int, list
        The number of rows that are clearly unlike every class, and the groups far from any label.
    annotators, unsettled, hints : list
        Each annotator's accuracy, the rows that need another opinion, and each hint's figures.
    views, giveaways : list
        What a project's words and side columns add, and the columns that give the label away.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from emsl_dist import build_graph
    >>> from emsl_dist.review import review
    >>> X, y = load_digits(return_X_y=True)
    >>> y[300:] = -1
    >>> review(build_graph(X), y).measure
    'accuracy'
    """

    n_samples: int
    n_labels: int
    measure: str
    estimate: Estimate
    baseline: float
    mean_average_precision: Estimate | None
    mean_prevalence: float | None
    looks_random: bool
    warnings: list[str]
    classes: list[ClassReview]
    reliability: list[ReliabilityBin]
    curve: list[CurvePoint]
    more_labels_pay: bool | None
    advice: str
    doubtful: list[DoubtfulLabel]
    n_novel: int | None
    novel_groups: list[NovelGroup]
    annotators: list[AnnotatorReview] = field(default_factory=list)
    unsettled: list[Unsettled] = field(default_factory=list)
    hints: list[HintReview] = field(default_factory=list)
    basis: str | None = None
    n_random: int = 0
    n_skipped: int = 0
    confusions: list[Mistake] = field(default_factory=list)
    views: list[ViewReview] = field(default_factory=list)
    giveaways: list[Giveaway] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)

    @property
    def multilabel(self) -> bool:
        """Whether a sample may have several labels."""
        return self.measure == MEAN_AUC

    def headline(self) -> dict[str, Estimate]:
        """Return the main figures.

        Returns
        -------
        dict of str to Estimate
            Each figure by its name. It is empty if the labels support no estimate.
        """
        if self.estimate.value is None:
            return {}
        figures = {f"estimated {self.measure}": self.estimate}
        if self.basis == RANDOM_QUESTIONS and not self.multilabel:
            return figures
        if self.mean_average_precision is None:
            guess = "a constant guess" if self.multilabel else "always the commonest label"
            return figures | {guess: Estimate(self.baseline)}
        return figures | {
            "AUC of a guess": Estimate(self.baseline),
            "mean average precision": self.mean_average_precision,
            "mean prevalence": Estimate(self.mean_prevalence),
        }
