"""The options that say how to read a table of labels."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from emsl_dist.io.files import PathLike
from emsl_dist.limits import check_choice

MEANINGS = ("present", "absent", "unknown")


@dataclass(frozen=True)
class LabelOptions:
    """How to read tables of labels.

    Parameters
    ----------
    id_column, label_column, group_column : by default, the columns with the usual names.
    skip_unknown : drop the ids that are not among the samples.
    only : lists of ids. The labels of all other samples are dropped.
    later_wins : a later file corrects an earlier one.
    multilabel : by default, whether any sample has several labels or a table is laid out for them.
    case_sensitive : labels that differ in letter case are different classes.
    unlabelled : cells that mean no label, as an empty one does. With "", no other cell does.
    separator : what joins several labels in a cell, beside `|`.
    finding_columns : the findings of a table that has a column for each, by name or pattern.
    uncertain, blank : what -1 and an empty cell mean there: "present", "absent" or "unknown".
    no_groups : ignore the column of patients.
    verdict_column : the column that accepts or rejects each label; "" if no column does.
    keep_labels : names that are classes, whatever they look like; "*" for all.
    feature_names : the columns of the samples' features.
    data_columns : the columns that a project's own tables carry after theirs.
    earlier : the classes of earlier fits on these samples, and whether each was multi-label.
    """

    id_column: str | None = None
    label_column: str | None = None
    skip_unknown: bool = False
    only: Sequence[PathLike] = ()
    later_wins: bool = False
    multilabel: bool | None = None
    case_sensitive: bool = False
    unlabelled: Sequence[str] = ()
    separator: str | None = None
    finding_columns: Sequence[str] = ()
    uncertain: str | None = None
    blank: str | None = None
    group_column: str | None = None
    no_groups: bool = False
    verdict_column: str | None = None
    keep_labels: Sequence[str] = ()
    feature_names: Sequence[str] = ()
    data_columns: Sequence[str] = ()
    earlier: Sequence[tuple[Sequence[str], bool]] = ()

    def __post_init__(self) -> None:
        check_choice("uncertain", self.uncertain or "unknown", MEANINGS)
        check_choice("blank", self.blank or "unknown", MEANINGS)
        for name in "only", "unlabelled", "finding_columns", "keep_labels":
            value = getattr(self, name)
            object.__setattr__(
                self, name, (value,) if isinstance(value, str | os.PathLike) else tuple(value or ())
            )

    @property
    def known_classes(self) -> list[str]:
        """The names that need no confirming as classes."""
        return [*self.keep_labels, *(name for classes, _ in self.earlier for name in classes)]
