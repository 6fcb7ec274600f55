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
    """A model that scores every row. Out-of-fold labels decide how far the stack trusts it.

    A source subclasses this and defines `predict`. Every member of the team calls it at the same
    time, once for each fold and then once with all the labels.

    Attributes
    ----------
    name : str
        Its key in `trust_`.
    prior_trust : float
        Its weight before any label is held out.
    inputs : tuple of str
        The names of the earlier sources whose tables it builds on.
    is_stateless : bool
        Whether it keeps nothing of a fit, such as a model for new samples. If so, the fit with all
        the labels is skipped when the source has no trust and no other needs its table.
    """

    name: str
    prior_trust: float
    inputs: tuple[str, ...] = ()
    is_stateless: bool = False

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        """Score every row, from no other labels than those of `training`.

        Parameters
        ----------
        training : Training
            The team, and the labels that this fit may see.
        inputs : sequence of BlockArray
            The tables of the sources named in `inputs`, from the same labels. They are only read.

        Returns
        -------
        BlockArray
            For each block, float32 of shape (nodes, columns): probabilities of classes or, for
            findings, log-odds relative to the prevalence.
        """

    def predict_together(
        self, trainings: Sequence[Training], inputs: Sequence[Sequence[BlockArray]]
    ) -> list[BlockArray]:
        """Predict for several folds. A source overrides this to share their work and messages.

        Parameters
        ----------
        trainings : sequence of Training
            One for each fold.
        inputs : sequence of sequences of BlockArray
            Each fold's tables, as for `predict`.

        Returns
        -------
        list of BlockArray
            For each fold, exactly the table that `predict` returns. How many folds go together
            depends on the workers, and the result must not.
        """
        return [self.predict(*fold) for fold in zip(trainings, inputs, strict=True)]


class BatchSource(Source, Protocol):
    """A source that defines `predict_together` in place of `predict`."""

    def predict(self, training: Training, inputs: Sequence[BlockArray]) -> BlockArray:
        return self.predict_together([training], [inputs])[0]


def predict_all(sources: Sequence[Source], training: Training) -> Iterator[BlockArray]:
    """Yield each source's table in turn."""
    return (tables[0] for tables in predict_all_together(sources, [training]))


def predict_all_together(
    sources: Sequence[Source], trainings: Sequence[Training]
) -> Iterator[list[BlockArray]]:
    """Yield each source's tables, which stay in memory only while a later source needs them."""
    tables: dict[str, list[BlockArray]] = {}
    for at, source in enumerate(sources):
        inputs = [[tables[name][fold] for name in source.inputs] for fold in range(len(trainings))]
        tables[source.name] = source.predict_together(trainings, inputs)
        del inputs
        yield tables[source.name]
        needed = {name for later in sources[at + 1 :] for name in later.inputs}
        tables = {name: table for name, table in tables.items() if name in needed}


def sources_in_use(sources: Sequence[Source], trust: Sequence[float]) -> list[int]:
    """Return the positions of the sources that a blend with this trust has to run."""
    needed: set[str] = set()
    for source, weight in zip(sources[::-1], trust[::-1], strict=True):
        if weight > 0 or not source.is_stateless or source.name in needed:
            needed |= {source.name, *source.inputs}
    return [at for at, source in enumerate(sources) if source.name in needed]
