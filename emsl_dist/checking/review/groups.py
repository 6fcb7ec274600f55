"""The groups of rows that lie far from every label, as a review shows them."""

from collections.abc import Sequence

import numpy as np

from emsl_dist.checking.ids import ids_of
from emsl_dist.checking.review.doubts import label_cell
from emsl_dist.checking.review.figures import NovelGroup
from emsl_dist.runtime.block import Block
from emsl_dist.runtime.team import Team
from emsl_dist.solvers.consensus import gather_rows, is_sampled
from emsl_dist.solvers.novelty import Group
from emsl_dist.steps.solve import Fit

_MOST_MEMBERS = 200


def describe_groups(
    result: Fit,
    groups: list[Group],
    classes: Sequence[str],
    patients: np.ndarray | None,
) -> list[NovelGroup]:
    """Return the groups that `survey_novelty` has just found, but none that is mostly one patient.

    One patient's rows are alike whatever their class, so they are no sign of a new one.
    """
    if not groups:
        return []
    rows = np.concatenate([group.typical for group in groups])
    (labels,) = result.session.take(["label"], rows)
    cells = dict(zip(rows.tolist(), (label_cell(each, classes) for each in labels), strict=True))
    ids = dict(zip(rows.tolist(), ids_of(result.session.store, rows), strict=True))
    sampled, places = result.session.run(_sample_members, [group.size for group in groups]).T
    described = []
    for place, (size, typical) in enumerate(groups):
        members = list(dict.fromkeys([*typical, *sampled[places == place].tolist()]))
        if patients is not None:
            counts = np.unique(patients[members], return_counts=True)[1]
            if counts.max() > len(members) / 2:
                continue
        taken_for = [cells[row] for row in typical]
        nearest, names = max(taken_for, key=taken_for.count), [ids[row] for row in typical]
        described.append(NovelGroup(size, typical, names, nearest, members[:_MOST_MEMBERS]))
    return described


def _sample_members(team: Team, sizes: list[int]) -> np.ndarray:
    """Return (row, group) pairs for a few hundred rows of each group. It runs on the workers."""
    places, rates = team.results["novel_group"], np.append(_MOST_MEMBERS / np.array(sizes), 0)

    def is_chosen(block: Block) -> np.ndarray:
        return is_sampled(block, rates[places[block]])

    return gather_rows(team, is_chosen, lambda block: np.c_[block.rows, places[block]])
