"""What a fit found out about its hints, for its report."""

import numpy as np

from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import gather_rows, is_sampled
from emsl_dist.solvers.hinted.screening import LEAKED, count_right, describe, firm_votes
from emsl_dist.solvers.hints import NAMES, Guesses
from emsl_dist.solvers.outcome import Report
from emsl_dist.solvers.seeds import Seeds

_SAMPLED_ROWS, _SAMPLED_VALUES = 20_000, 2**22
_NAMED = 3


class Verdicts:
    """Each hint's coverage and accuracy. `set_aside` has the reason for each that is not used."""

    def __init__(self, team: Team, seeds: Seeds) -> None:
        assert seeds.hints
        hints, n_hints = seeds.hints, len(seeds.hints.names)
        self.names, self.values = hints.names, seeds.values
        self.set_aside: dict[str, str] = {}
        self._of_names: tuple[float, float] | None = None

        def counts(block: Block) -> np.ndarray:
            which = block.locate(seeds.rows)[0]
            votes = firm_votes(hints, seeds.rows[which], seeds.multilabel)
            seen = hints.at(block.rows)
            is_first = np.diff(seen.rows * n_hints + seen.hints, prepend=-1) != 0
            n_covered = np.bincount(seen.hints[is_first], minlength=n_hints)
            return np.array([n_covered, *count_right(votes, n_hints, seeds.values[which])], float)

        n_covered, self._n_right, self._n_judged = team.sum(counts)
        self.coverage = n_covered / team.n_rows

    def judge_names(self, votes: Guesses) -> None:
        """Take the names' votes on the labelled rows."""
        (n_right,), (n_judged,) = count_right(votes, 1, self.values)
        self._of_names = n_right, n_judged

    def reject(self, mask: np.ndarray, reason: str) -> None:
        self.set_aside |= {self.names[at]: reason for at in np.flatnonzero(mask)}

    def is_kept(self) -> np.ndarray:
        return np.array([name not in self.set_aside for name in self.names], bool)

    def tell(self, report: Report, trust: dict[str, float]) -> None:
        """Put the hints' figures, and the `trust` of the second level, into the report."""
        of_hints = sum(weight for name, weight in trust.items() if name.endswith("hints"))
        report.hints = []
        if self._of_names is not None:
            n_right, n_judged = self._of_names
            report.hints.append(describe(NAMES, 1, n_right, n_judged, trust.get(NAMES, 0)))
        for at, name in enumerate(self.names):
            reason = self.set_aside.get(name)
            n_right, n_judged = (
                (0, 0) if reason == LEAKED else (self._n_right[at], self._n_judged[at])
            )
            report.hints.append(
                describe(name, self.coverage[at], n_right, n_judged, 0 if reason else of_hints)
            )
        lines = [report.note]
        if not report.note:
            lines = [
                f"With so few labels, the answers come from the {' and '.join(trust)}. Their "
                "accuracy is unknown until an audit."
            ]
        elif trust:
            weights = ", ".join(f"{name} {weight:.2f}" for name, weight in trust.items())
            lines.append(f"How much that fit counts against names and hints: {weights}.")
        for reason in sorted(set(self.set_aside.values())):
            names = [repr(name) for name, own in self.set_aside.items() if own == reason]
            more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
            lines.append(f"Not used, as it {reason}: {', '.join(names[:_NAMED])}{more}.")
        report.trust, report.note = report.trust | trust, " ".join(lines)


def unlabelled_sample(team: Team, seeds: Seeds) -> np.ndarray:
    """Return some rows with no label, in order. They are few enough for a score of each class."""
    size = min(_SAMPLED_ROWS, _SAMPLED_VALUES // seeds.n_classes)

    def choose(block: Block) -> np.ndarray:
        chosen = is_sampled(block, size / max(team.n_rows - len(seeds.rows), 1))
        chosen[block.locate(seeds.rows)[1]] = False
        return chosen

    return gather_rows(team, choose, lambda block: block.rows)
