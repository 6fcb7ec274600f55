"""Choose a screen of samples that the model gives one class, for a person to confirm at once."""

from collections import Counter, defaultdict
from itertools import islice

import numpy as np

from emsl_dist.annotate.desk import Desk
from emsl_dist.annotate.labels import as_findings
from emsl_dist.io.findings import NO_FINDING
from emsl_dist.project.answers import ANSWER, GRID, label_in

_SIZES = 12, 24, 48
_FEWEST_WRONG, _WRONG_PER_ROUND = 4, 120  # on a screen, and in one screen of each class
_DOUBT_POWER = 3  # half of the tiles come from the least sure eighth
_RECENT_STEPS = 20


class Grids:
    """The grids that the desk's guesses allow at one moment. The caller has the lock.

    A sample that was unticked in the grid of one class is offered under its next likeliest.
    """

    def __init__(self, desk: Desk, tab: str) -> None:
        job, journal, guesses = desk.job, desk.job.journal, desk.guesses
        self._desk, self._guesses = desk, guesses
        self._codes: defaultdict[str, list[int]] = defaultdict(list)
        for code, name in enumerate(guesses.classes):
            now = journal.changes.name_now(name, guesses.seen)
            if now and (found := job.classes.find(now)):
                self._codes[found].append(code)
        self._denied: defaultdict[str, list[int]] = defaultdict(list)
        for sample, skips in journal.skips.items():
            for skip in (skip for skip in skips if skip.how == GRID):
                denied = journal.changes.name_now(skip.label or NO_FINDING, skip.number)
                self._denied[denied or ""].append(job.row_of(sample))
        self._answered = job.rows_of(journal.votes)
        self._taken = [*desk.held(but=tab), *job.rows_of(journal.drawn).tolist()]
        if guesses.codes is not None:
            self._offers, self._chances = self._classes_on_offer(guesses.codes)

    def names(self) -> list[str]:
        """Return the classes that have a grid, with the one to do next first."""
        counts, names = self._desk.job.journal.counts, self._desk.job.classes.names
        names = [name for name in names if name in self._codes]
        if self._guesses.codes is None:
            return sorted(names, key=counts.__getitem__) + [NO_FINDING] * bool(names)
        sizes = np.bincount(self._offers + 1, minlength=len(self._guesses.classes) + 1)[1:]
        left = {name: sizes[self._codes[name]].sum() for name in names}
        seen = {name: counts[name] + len(self._denied[name]) + 1 for name in names}
        return sorted(filter(left.get, names), key=lambda name: seen[name] / left[name])

    def suitable_size(self) -> int:
        """Return the size of screen that leaves a few tiles to correct.

        While many guesses are wrong, small screens reach every class sooner, and the fit learns
        from the corrections. The share of wrong ones is that of the last grids, or the fit's own.
        """
        if self._guesses.codes is None:
            return _SIZES[-1]
        n_tiles, n_wrong = _SIZES[0], _SIZES[0] * (1 - self._guesses.scores[:, 0].mean())
        for step in islice(reversed(self._desk.job.journal.steps.values()), _RECENT_STEPS):
            if step.entries[-1].how == GRID:
                said = Counter(entry.label for entry in step.entries if entry.kind == ANSWER)
                n_tiles += len(step.entries)
                n_wrong += len(step.entries) - max(said.values(), default=0)
        most_wrong = max(_FEWEST_WRONG, _WRONG_PER_ROUND / len(self._guesses.classes))
        fitting = [size for size in _SIZES if size * n_wrong / n_tiles <= most_wrong]
        return max(fitting, default=_SIZES[0])

    def choose(self, name: str, n: int) -> list[int]:
        """Return up to n rows for a class, the likeliest first.

        They are spread over all that are on offer, since the likeliest teach a fit little. Once
        the classes have a screen of labels each, they lie more densely among the least sure.
        """
        if self._guesses.codes is not None:
            places = np.flatnonzero(np.isin(self._offers, self._codes.get(name, [])))
            places = places[np.argsort(-self._chances[places], kind="stable")]
        else:
            places = self._findings_on_offer(name, n)
        if len(places) > n:
            is_early = self._guesses.n_labels < _SIZES[0] * len(self._guesses.classes)
            shares = 1 - np.linspace(1, 0, n) ** (1 if is_early else _DOUBT_POWER)
            places = places[np.arange(n) + (shares * (len(places) - n)).round().astype(int)]
        return self._guesses.rows[places].tolist()

    def _classes_on_offer(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class under which each row is on offer, or -1, and that class's score."""
        guesses = self._guesses
        offers, chances = codes[:, 0].copy(), guesses.scores[:, 0].copy()
        denials: defaultdict[int, set[int]] = defaultdict(set)
        for name, rows in self._denied.items():
            for place in self._places(rows).tolist():
                denials[place].update(self._codes.get(name, ()))
        for place, denied in denials.items():
            rank = next((at for at in range(2) if codes[place, at] not in denied), None)
            is_out = rank is None or len(denied) > 1
            offers[place] = -1 if is_out else codes[place, rank]
            chances[place] = guesses.scores[place, rank or 0]
        offers[self._places([*self._taken, *self._answered.tolist()])] = -1
        return offers, chances

    def _findings_on_offer(self, name: str, n: int) -> np.ndarray:
        """A rare finding may be guessed for few rows, so the likeliest others fill its grid."""
        guesses, journal, job = self._guesses, self._desk.job.journal, self._desk.job
        if guesses.marks is None or (name != NO_FINDING and name not in self._codes):
            return np.arange(0)
        if name == NO_FINDING:
            scores = -guesses.scores.max(axis=1)
            known = self._answered.tolist()
        else:
            scores = guesses.scores[:, self._codes[name]].max(axis=1)
            said = (
                (s, as_findings(label_in([*v.values()][-1]) or ""))
                for s, v in journal.votes.items()
            )
            known = [job.row_of(s) for s, each in said if each.marks.get(name, each.rest) >= 0]
        is_open = np.ones(len(scores), bool)
        is_open[self._places([*self._taken, *known, *self._denied[name]])] = False
        places = np.flatnonzero(is_open)
        n_clear = np.count_nonzero(guesses.marks[places].sum(axis=1) == 0)
        n_offered = max(n, int(n_clear)) if name == NO_FINDING else n
        return places[np.argsort(-scores[places], kind="stable")[:n_offered]]

    def _places(self, rows: list[int]) -> np.ndarray:
        """Return where these rows are among the guessed ones, as far as they are."""
        wanted, guessed = np.array(rows, np.int64), self._guesses.rows
        places = np.searchsorted(guessed, wanted).clip(max=len(guessed) - 1)
        return places[guessed[places] == wanted]
