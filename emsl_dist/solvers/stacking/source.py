"""What a source of evidence is, and what it is given."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from emsl_dist.runtime.arrays import BlockArray
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.stacking.columns import Columns
from emsl_dist.solvers.stacking.folds import Folds, LeftOut


class Training:
    """The labels that one fit of the sources sees: all but those of the folds `left_out`."""

    def __init__(self, team: Team, labels: Folds, left_out: LeftOut) -> None:
        self.team, self.labels, self.left_out = team, labels, left_out
        self.taught = labels.taught(left_out)  # a mask of the job's labels
        self.seeds = labels.seeds.subset(self.taught)
        self.columns = Columns(team, self.seeds)


class Source(Protocol):
    """One opinion of every row. Out-of-fold labels decide how far it is trusted."""

    name: str
    prior_trust: float  # its weight before any label is held out
    inputs: tuple[str, ...] = ()  # the earlier sources whose tables it builds on

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        """Return a (nodes, columns) table, from no other labels than those of `training`.

        It holds probabilities of classes or, for findings, log-odds relative to the prevalence.
        """


def predict_all(sources: Sequence[Source], training: Training) -> Iterator[BlockArray]:
    """Yield each source's table in turn. One stays in memory only while a later source needs it."""
    tables: dict[str, BlockArray] = {}
    for at, source in enumerate(sources):
        tables[source.name] = source.predict(training, [tables[name] for name in source.inputs])
        yield tables[source.name]
        needed = {name for later in sources[at + 1 :] for name in later.inputs}
        tables = {name: table for name, table in tables.items() if name in needed}
