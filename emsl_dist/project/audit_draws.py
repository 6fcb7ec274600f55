"""The draws of one fit's audit, as the log keeps them."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from emsl_dist.checking.evaluation.strata import StratifiedDraw
from emsl_dist.project.answers import RANDOM, SKIP, Answers
from emsl_dist.project.log import Entry, Log

STRATIFIED = "stratified"  # how the questions of one class's audit were chosen


@dataclass(frozen=True)
class Draws:
    """A fit may have a pooled draw, and one for each class. A sample in two is answered once.

    Attributes
    ----------
    pooled : the ids that were drawn from all the predictions alike, in order.
    groups : the patient of each of those, if whole ones were drawn.
    planned : the size of the first pooled draw, if it was chosen beforehand.
    seed : that of the pooled draw.
    by_class : the stratified draws, by the names of their classes.
    """

    pooled: list[str] = field(default_factory=list)
    groups: list[int] | None = None
    planned: int | None = None
    seed: int = 0
    by_class: dict[str, StratifiedDraw] = field(default_factory=dict)

    @classmethod
    def of(cls, entry: Entry | None) -> Self:
        """Return the draws in an audit's entry, or none."""
        if entry is None:
            return cls()
        details = entry.details
        return cls(
            details["ids"][: details.get("n_pooled")],
            details["groups"],
            details["planned"],
            details.get("seed", 0),
            {draw["name"]: StratifiedDraw(**draw) for draw in details.get("by_class", [])},
        )

    def details(self) -> dict[str, Any]:
        """Return their part of an entry. Its `ids` are all the drawn ones, the pooled first."""
        return {
            "ids": list(dict.fromkeys(sample for ids in self.lists().values() for sample in ids)),
            "n_pooled": len(self.pooled),
            "groups": self.groups,
            "planned": self.planned,
            "seed": self.seed,
            "by_class": [asdict(draw) for draw in self.by_class.values()],
        }

    def lists(self) -> dict[str | None, list[str]]:
        """Return each draw's ids by its class, and under None those of the pooled one."""
        return {None: self.pooled, **{name: draw.ids for name, draw in self.by_class.items()}}

    def beside(self, name: str | None) -> set[str]:
        """Return the ids of all draws except this class's or, with None, except the pooled one."""
        return {sample for key, ids in self.lists().items() if key != name for sample in ids}


def random_skips(log: Log, answers: Answers) -> dict[str, int]:
    """Return the samples that were skipped as random questions, each with its entry's number."""
    with log.reading() as view:
        numbers = {str(e.sample): e.number for e in view.entries(SKIP) if e.how == RANDOM}
    return {sample: at for sample, at in numbers.items() if (sample, RANDOM) in answers.skipped}


def n_asked(ids: Sequence[str], done: Collection[str], shared: Collection[str] = ()) -> int:
    """Return how far down a list of questions a person has come.

    `done` are those that were answered or skipped. The `shared` ones may have been done for another
    list, so they do not show that those above them were passed over.
    """
    own = (at + 1 for at, sample in enumerate(ids) if sample in done and sample not in shared)
    count = max(own, default=0)
    while count < len(ids) and ids[count] in done:
        count += 1
    return count
