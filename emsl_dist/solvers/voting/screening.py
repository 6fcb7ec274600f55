"""Find annotators whom EM would overrate, because they repeat another or mislead the prior.

The prior is learned from the votes. Someone with many votes and errors that follow the features,
such as a model, would teach it those errors and then be judged by it. So each prolific annotator is
first judged by the others: do the others' votes follow from the graph better without theirs?
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

from emsl_dist.io.votes import Votes
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.runtime.wide import WideGraph
from emsl_dist.solvers.consensus import take_rows
from emsl_dist.solvers.stacking.folds import N_FOLDS

_FEWEST_SHARED = 30  # rows on which two annotators never differ, to be twins
_PROLIFIC_SHARE, _MOST_SUSPECTS, _FEWEST_VOTES = 0.1, 6, 20
_COLUMNS, _JUDGED_VOTES = 64, 2000
_ALPHA, _HOPS = 0.85, 6
_LEAST_HARM, _Z = 0.01, 3.0
_LEAST_DISPUTED = 0.1


def find_twins(votes: Votes) -> tuple[np.ndarray, np.ndarray]:
    """Return whom each annotator never differs from, or -1, and a mask of the repeated votes."""
    n, kinds = len(votes.names), np.unique(votes.values, axis=0, return_inverse=True)[1].ravel()
    units = np.unique(votes.rows, return_inverse=True)[1]
    answers = np.unique(units * (kinds.max() + 1) + kinds, return_inverse=True)[1]
    ones = np.ones(len(units), np.int64)
    seen, said = (
        sp.csr_array((ones, (votes.annotators, at)), (n, at.max() + 1)) for at in (units, answers)
    )
    shared, agreed = seen @ seen.T, (said @ said.T).tocoo()
    firsts, seconds = agreed.row, agreed.col
    is_twin = (agreed.data >= _FEWEST_SHARED) & (agreed.data == shared[firsts, seconds])
    rank = np.argsort(np.argsort(-np.bincount(votes.annotators, minlength=n), kind="stable"))
    is_twin &= rank[firsts] < rank[seconds]
    twins = np.full(n, -1)
    pairs = zip(firsts[is_twin], seconds[is_twin], strict=True)
    for first, second in sorted(pairs, key=lambda pair: -rank[pair[0]]):
        twins[second] = first
    originals = twins[votes.annotators]
    is_repeat = (originals >= 0) & np.isin(units * n + originals, units * n + votes.annotators)
    return twins, is_repeat


def find_misleading(team: Team, votes: Votes) -> list[int]:
    """Return the annotators whose votes make the others' harder to predict, worst first."""
    counts = np.bincount(votes.annotators)
    least = max(_PROLIFIC_SHARE * len(votes.rows), _FEWEST_VOTES)
    busiest = np.argsort(-counts, kind="stable")[:_MOST_SUSPECTS]
    suspects = busiest[counts[busiest] >= least].tolist()
    if not suspects or np.count_nonzero(counts) < 2:
        return []
    marks = _marks(votes)
    # Each suspect is one voice, and all other annotators together are one more.
    voices = np.full(len(counts), len(suspects))
    voices[suspects] = np.arange(len(suspects))
    voices = voices[votes.annotators]
    judged, reach = _spread_by_voice(team, votes.rows, voices, marks)
    trial = _Trial(votes, voices, marks, judged, reach)
    found = []
    voice = trial.worst(len(suspects))
    while voice is not None:
        found.append(suspects[voice])
        trial.heard.remove(voice)
        voice = trial.worst(len(suspects))
    return found


class _Trial:
    """Tests whether leaving out one voice makes the other voices' votes easier to predict.

    A voice is one prolific annotator, or all the others together. `reach` is (voices, judged votes,
    columns): each voice's out-of-fold votes, spread to the judged votes' rows.
    """

    def __init__(
        self,
        votes: Votes,
        voices: np.ndarray,
        marks: sp.csr_array,
        judged: np.ndarray,
        reach: np.ndarray,
    ) -> None:
        self.votes, self.voices, self.judged, self.reach = votes, voices, judged, reach
        self.marks = marks[judged].toarray()
        self.heard = np.unique(voices).tolist()

    def worst(self, n_suspects: int) -> int | None:
        """Return the suspect that does most harm and is contradicted by the others, or None."""
        if len(self.heard) < 2:
            return None
        harms = {voice: self._harm(voice) for voice in self.heard}
        guilty = [voice for voice in self.heard if voice < n_suspects and harms[voice] > 0]
        if len(self.heard) == len(guilty) == 2:
            return None  # it is one's word against the other's
        return max(filter(self._is_contradicted, guilty), key=harms.__getitem__, default=None)

    def _skill(self, of: int, teachers: list[int]) -> np.ndarray:
        """Return whether `teachers` predict each judged vote of the voice `of`, less chance."""
        chosen = self.voices[self.judged] == of
        marks = self.marks[chosen]
        guesses = self.reach[teachers][:, chosen].sum(axis=0).argmax(axis=1)
        by_chance = marks.sum(axis=0)[guesses] / max(len(marks), 1)
        return marks[np.arange(len(marks)), guesses] - by_chance

    def _harm(self, voice: int) -> float:
        """Return the other voices' mean gain in skill without this one, or 0 if not significant."""
        others = [other for other in self.heard if other != voice]
        gains = [self._skill(other, others) - self._skill(other, self.heard) for other in others]
        gains = [gain for gain in gains if len(gain) >= _FEWEST_VOTES]
        if not gains:
            return 0.0
        mean = float(np.mean([gain.mean() for gain in gains]))
        error = np.sqrt(sum(gain.var() / len(gain) for gain in gains)) / len(gains)
        return mean if mean > max(_LEAST_HARM, _Z * error) else 0.0

    def _is_contradicted(self, voice: int) -> bool:
        """Return whether the other voices disagree with this one where they overlap.

        An annotator who only labels other classes, or other parts of the graph, is not wrong.
        """
        votes, others = self.votes, [other for other in self.heard if other != voice]
        own, theirs = (votes.subset(np.isin(self.voices, some)) for some in (voice, others))
        rows, values = theirs.plurality()
        _, first, second = np.intersect1d(own.rows, rows, return_indices=True)
        if len(first) >= _FEWEST_VOTES:
            said, usual = own.values[first], values[second]
            differs = (said != usual) & (np.minimum(said, usual) >= 0)
            return bool(differs.reshape(len(first), -1).any(axis=1).mean() >= _LEAST_DISPUTED)
        is_own = self.voices[self.judged] == voice
        is_other = np.isin(self.voices[self.judged], others)
        reach = self.reach[others].sum(axis=0)
        hits = self.marks[np.arange(len(reach)), reach.argmax(axis=1)]
        is_own &= self.marks[:, self.marks[is_other].any(axis=0)].any(axis=1) & reach.any(axis=1)
        return bool(
            is_own.sum() >= _FEWEST_VOTES and hits[is_own].mean() < hits[is_other].mean() / 2
        )


def _marks(votes: Votes) -> sp.csr_array:
    """Return a (votes, columns) matrix with a 1 for each vote's class or findings.

    With many classes, several share a column.
    """
    if votes.multilabel:
        at, codes = np.nonzero(votes.values == 1)
    else:
        at, codes = np.arange(len(votes.rows)), votes.values
    shape = len(votes.rows), min(len(votes.classes), _COLUMNS)
    return sp.csr_array((np.ones(len(at), np.float32), (at, codes % _COLUMNS)), shape).minimum(1)


def _spread_by_voice(
    team: Team, rows: np.ndarray, voices: np.ndarray, marks: sp.csr_array
) -> tuple[np.ndarray, np.ndarray]:
    """Return some votes, and each voice's marks spread to their rows from the other folds."""
    wide, random = WideGraph(team), np.random.default_rng(0)
    units = np.unique(rows, return_inverse=True)[1]
    folds = random.permutation(units.max() + 1)[units] % N_FOLDS
    counts = np.bincount(voices)
    n_folds = min(N_FOLDS, -(-N_FOLDS * _JUDGED_VOTES // counts.min()))
    is_drawn = random.random(len(rows)) < _JUDGED_VOTES * N_FOLDS / n_folds / counts[voices]
    judged = np.flatnonzero(is_drawn & (folds < n_folds))
    reach = np.zeros((len(counts), len(judged), marks.shape[1]), np.float32)

    def place(chosen: np.ndarray, block: Block) -> np.ndarray:
        which, nodes = block.locate(rows[chosen])
        ones = np.ones(len(which), np.float32)
        at_nodes = sp.csr_array((ones, (nodes, chosen[which])), (block.n_rows, len(rows)))
        return (at_nodes @ marks).toarray()

    for fold in range(n_folds):
        here = folds[judged] == fold
        for voice in range(len(counts)):
            table = team.map(partial(place, np.flatnonzero((voices == voice) & (folds != fold))))
            wide.spread(table, _ALPHA, _HOPS)
            reach[voice, here] = take_rows(team, table, rows[judged[here]])
    return judged, reach
