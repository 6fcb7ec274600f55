"""Read a job's tables as `emsl propagate` would, into what each says of each row."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from emsl_dist.errors import InputError
from emsl_dist.io.answers import cell_text, names_in, read_answers
from emsl_dist.io.classes import class_key
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.project.answers import Label

# What is said of one sample: sorted pairs of an annotator, or "", and a cell such as `A|B?`.
Said: TypeAlias = tuple[tuple[str, str], ...]
Lines: TypeAlias = dict[int, Said]


@dataclass
class Reader:
    """Reads tables with the user's `options`. The page's `classes` are never taken for typos."""

    ids: np.ndarray | None
    count: int
    options: LabelOptions
    multilabel: bool
    classes: Collection[str] = field(default_factory=list)

    def id_of(self, row: int) -> str:
        return str(row if self.ids is None else self.ids[row])

    def label_of(self, cell: str) -> Label:
        return Findings.parse(cell) if self.multilabel else cell

    def names_in(self, cell: str) -> Iterable[str]:
        return names_in(self.label_of(cell))

    def read(self, path: str | Path) -> Lines:
        """Return what a table says of each row that it labels."""
        known = [*self.options.keep_labels, *self.classes]
        return self._read(
            path, replace(self.options, keep_labels=known, multilabel=self.multilabel)
        )

    def misreading(self, path: Path, meant: Lines, cells: Collection[str]) -> str | None:
        """Return None if `emsl propagate` would read the table as it is meant, or else why not.

        Only the new `cells` are in question. It may have objections to the others.
        """
        new = {name for cell in cells for name in self.names_in(cell)}
        old = {n for said in self.said_once(meant) for n in self.names_in(said)} - new
        known = [*self.options.keep_labels, *old]
        kind = self.multilabel or self.options.multilabel
        try:
            read = self._read(path, replace(self.options, keep_labels=known, multilabel=kind))
        except InputError as error:
            return str(error)
        return None if self._keys(read) == self._keys(meant) else ""

    @staticmethod
    def said_once(lines: Lines) -> set[str]:
        """Return the different cells."""
        return {cell for said in set(lines.values()) for _, cell in said}

    def _keys(self, lines: Lines) -> dict[int, set[tuple[str, ...]]]:
        is_cased = self.options.case_sensitive
        keys = {
            said: {(class_key(who), *sorted(class_key(c, is_cased).split("|"))) for who, c in said}
            for said in set(lines.values())
        }
        return {row: keys[said] for row, said in lines.items() if said}

    def _read(self, path: str | Path, options: LabelOptions) -> Lines:
        answers = read_answers(path, self.ids, self.count, options)
        labels = {answer.label for answer in answers}
        classes = {name for label in labels for name in names_in(label)}
        cells = {label: cell_text(label, classes) for label in labels}
        said = defaultdict(list)
        for answer in answers:
            said[answer.row].append((answer.annotator or "", cells[answer.label]))
        return {row: tuple(sorted(each)) for row, each in said.items()}
