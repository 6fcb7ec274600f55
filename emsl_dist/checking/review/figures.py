"""What a review finds. `dataclasses.asdict` of it is plain JSON."""

from dataclasses import dataclass, field

from emsl_dist.checking.evaluation.intervals import Estimate

ACCURACY, MEAN_AUC = "accuracy", "mean AUC"


@dataclass(frozen=True)
class ClassReview:
    """`estimate` is the share of its held-out labels that were found or, of a finding, its AUC.

    `prevalence` is its share of the labels, and `n_predicted` counts unlabelled rows.
    """

    name: str
    n_labels: int
    estimate: Estimate
    prevalence: float | None
    n_predicted: int
    average_precision: Estimate | None = None
    threshold: float | None = None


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
    """`rows` and `ids` are typical members, which the fit mostly took for `nearest_class`."""

    size: int
    rows: list[int]
    ids: list[str]
    nearest_class: str


@dataclass(frozen=True)
class Confusion:
    """So many times, an annotator said `voted` where the consensus is `true`."""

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
    """`estimate` is of `measure` on the unlabelled rows, and `baseline` what a constant guess gets.

    None, or an empty list, stands for what the labels cannot tell or was not asked for.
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

    @property
    def multilabel(self) -> bool:
        return self.measure == MEAN_AUC

    def headline(self) -> dict[str, Estimate]:
        figures = {f"estimated {self.measure}": self.estimate}
        if self.mean_average_precision is None:
            guess = "a constant guess" if self.multilabel else "always the commonest label"
            return figures | {guess: Estimate(self.baseline)}
        return figures | {
            "AUC of a guess": Estimate(self.baseline),
            "mean average precision": self.mean_average_precision,
            "mean prevalence": Estimate(self.mean_prevalence),
        }
