"""Further views of the rows, beside the graph's features: a text's words, or a table's columns."""

from typing import Protocol

from emsl_dist.runtime.team import Team

WORDS, COLUMNS = "words", "columns"


class View(Protocol):
    """A small, hashable description, from which each worker loads the rows of its own blocks."""

    @property
    def name(self) -> str:
        """`WORDS` or `COLUMNS`."""

    @property
    def key(self) -> str:
        """A digest of all that the view's rows depend on."""

    def __call__(self, team: Team) -> object:
        """Return the view's rows on the team's blocks. Call it through `team.kept`."""
