"""Pool the lines of several tables of labels, settle the kind of job, and refuse contradictions."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emsl_dist.errors import InputError, counted
from emsl_dist.io.classes import (
    check_lookalikes,
    check_marks,
    class_key,
    missing_marks,
    number_classes,
)
from emsl_dist.io.findings import (
    ABSENT,
    EMPTY_LIST,
    NO_FINDING,
    PRESENT,
    SEPARATOR,
    UNCERTAIN,
    Findings,
    findings_matrix,
    is_no_finding,
)
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_sources import Samples, as_list
from emsl_dist.io.label_tables import Entries, read_entries
from emsl_dist.io.lists import read_id_list
from emsl_dist.io.separators import find_separator
from emsl_dist.io.tables import some
from emsl_dist.limits import MAX_FINDINGS

_COLUMNS = ["line", "id", "label", "written", "annotator", "verdict", "file", "row"]
logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Lines:
    """The lines that label a sample, with the columns of `Entries`, a `file` and a `row`.

    Line i says `labels[codes[i]]`, which the solvers know as `values[codes[i]]`.
    """

    files: list[Entries]
    frame: pd.DataFrame
    codes: np.ndarray
    labels: list[Any]  # classes' names, or `Findings`
    values: np.ndarray
    classes: list[str]

    def merged(self, units: np.ndarray) -> np.ndarray:
        """Return one value for each unit, given each line's unit number.

        A unit's lines must agree.
        """
        values = self.values[self.codes]
        merged = np.full((units.max(initial=-1) + 1, *values.shape[1:]), -1, values.dtype)
        # A known value outranks an unknown one, so lines that differ only there are merged.
        np.maximum.at(merged, units, values)
        overruled = np.argwhere((values >= 0) & (values != merged[units]))
        if len(overruled):
            loser, *column = overruled[0]
            is_winner = values[:, *column] == merged[units[loser], *column]
            raise self._contradiction(loser, np.argmax(is_winner & (units == units[loser])))
        return merged

    def _contradiction(self, *lines: Any) -> InputError:
        first, second = (self.frame.iloc[at] for at in sorted(lines))
        other_fix = ", or pass --later-wins" if first["file"] != second["file"] else ""
        if first["annotator"] != second["annotator"] and not other_fix:
            other_fix = ", since here each sample needs one label that is known to be right"
        elif self.files[first["file"]].is_plain and not other_fix:
            other_fix = f". If both are true, join them with {SEPARATOR}"
            other_fix += "" if self.values.ndim == 2 else " or pass --multilabel"
        places = [self.files[line["file"]].table.place(line["line"]) for line in (first, second)]
        return InputError(
            f"the id {first['id']!r} is labelled {first['written']!r} in {places[0]} but "
            f"{second['written']!r} in {places[1]}. Remove one of them{other_fix}."
        )


def read_lines(
    sources: Any, samples: Samples, options: LabelOptions, by_annotator: bool = False
) -> Lines:
    """Return the labelled lines of one source or several.

    Without `by_annotator`, all the lines of a sample in one table may add up to one list.
    """
    files = [read_entries(source, samples, options) for source in as_list(sources)]
    source = ", ".join(str(file.table.path) for file in files)
    if options.verdict_column and files and not any(file.has_verdicts for file in files):
        raise InputError(
            f"{source}: no column is named {options.verdict_column!r}. Correct --verdict-column."
        )
    frame = _pooled(files, samples, options)
    known = options.known_classes

    is_plain = frame["file"].isin([at for at, file in enumerate(files) if file.is_plain])
    sign = None
    if options.multilabel is not False and not options.separator:
        cells = frame["label"][is_plain].unique().tolist()
        listed = [n for cell in frame["label"][~is_plain].unique() for n in cell.split(SEPARATOR)]
        listed += [name for file in files for name in file.findings or ()]
        sign = find_separator(cells, [*known, *listed], options.multilabel, source)
    if sign:
        split = frame["label"].str.replace(sign, SEPARATOR, regex=False)
        frame["label"] = frame["label"].mask(is_plain & ~frame["label"].isin(known), split)

    multilabel = options.multilabel
    if multilabel is None:
        several = bool(sign) or any(file.looks_multilabel for file in files)
        multilabel = several or _is_multilabel(frame["label"].unique().tolist(), options, source)
    if multilabel:
        unit = ["file", "row", "annotator"] if by_annotator else ["file", "row"]
        frame = _merge_rows(frame, files, unit)
        codes, labels = _findings(frame, files, options)
    else:
        frame = frame[(frame["label"] != EMPTY_LIST) & (frame["verdict"] == PRESENT)]
        codes, distinct = pd.factorize(frame["label"])
        labels = distinct.tolist()
    classes, labels, values = encode(labels, multilabel, source, options.case_sensitive)

    if "" not in options.unlabelled:
        check_marks(classes, known, source)
    uses = np.bincount(codes, minlength=len(labels))
    counts = uses @ (values == PRESENT) if multilabel else np.bincount(values, uses, len(classes))
    declared = [name for file in files for name in file.findings or ()]
    check_lookalikes(dict(zip(classes, counts.tolist(), strict=True)), known + declared, source)
    return Lines(files, frame, codes, labels, values, classes)


def encode(
    labels: list[Any], multilabel: bool, source: str, case_sensitive: bool
) -> tuple[list[str], list[Any], np.ndarray]:
    """Return the classes, the different `labels` in their spelling, and a code or row for each."""
    if not multilabel:
        classes, codes = number_classes(labels, source, case_sensitive)
        values = np.array([codes[label] for label in labels], np.int32)
        return classes, [classes[code] for code in values], values
    names = dict.fromkeys(name for findings in labels for name in findings.names)
    classes, codes = number_classes(list(names), source, case_sensitive, MAX_FINDINGS)
    spelling = {name: classes[code] for name, code in codes.items()}
    respelled = [findings.renamed(spelling) for findings in labels]
    return classes, respelled, findings_matrix(labels, codes, len(classes))


def _pooled(files: list[Entries], samples: Samples, options: LabelOptions) -> pd.DataFrame:
    """Return the lines that count, each with its sample's row."""
    cells = {cell for file in files for cell in file.frame["label"].unique()}
    marks = [] if "" in options.unlabelled else missing_marks(cells, options.known_classes)
    if marks:
        logger.info("Read %s as no label.", some(sorted(marks)))
    listed = _listed_rows(samples, options) if options.only else None
    parts = [] if files else [pd.DataFrame(columns=_COLUMNS)]
    for number, file in enumerate(files):
        lines = file.frame[~file.frame["label"].isin(marks)]
        lines = lines.assign(file=number, row=samples.rows(file.table.path, lines["id"]))
        if listed is not None:
            lines = lines[lines["row"].isin(listed[0]) | lines["id"].isin(listed[1])]
        parts.append(_drop_unknown(file, lines, samples, options.skip_unknown))
    frame = pd.concat(parts, ignore_index=True)
    if options.later_wins:
        frame = frame[frame["file"] == frame.groupby("row")["file"].transform("max")].copy()
    return frame


def _listed_rows(samples: Samples, options: LabelOptions) -> tuple[np.ndarray, list[str]]:
    """Return the rows of the samples that the lists name, and all the ids in them."""
    lists = [(path, read_id_list(path, options.id_column)) for path in options.only]
    rows = np.concatenate([samples.rows(path, names) for path, names in lists])
    names = [name for _, listed in lists for name in listed]
    if not (rows >= 0).any():
        raise InputError(
            f"{options.only[0]}: none of the listed ids ({some(names, 3)}) is among the samples. "
            "Give a file with one sample's id a line."
        )
    return rows[rows >= 0], names


def _drop_unknown(file: Entries, lines: pd.DataFrame, samples: Samples, skip: bool) -> pd.DataFrame:
    unknown = lines[lines["row"] < 0]
    if unknown.empty:
        return lines
    verb = "is" if len(unknown) == 1 else "are"
    count = f"{len(unknown):,} of {counted(len(lines), 'labelled id')} {verb} not among the samples"
    if skip:
        logger.info("%s: %s; skipped.", file.table.path, count)
        return lines[lines["row"] >= 0]
    if not unknown["id"].iloc[0]:
        raise InputError(
            f"{file.table.place(unknown['line'].iloc[0])}: {unknown['written'].iloc[0]!r} has no "
            "id. Fill it in, or remove the row if it holds units or a note."
        )
    by_number = f"row numbers from 0 to {samples.count - 1}"
    known = by_number if samples.ids is None else some(samples.ids[:3], 2)
    raise InputError(
        f"{file.table.place(unknown['line'].iloc[0])}: {count}: {some(unknown['id'])}. "
        f"The samples' ids are {known}. Correct the ids, or pass --skip-unknown."
    )


def _is_multilabel(cells: list[str], options: LabelOptions, source: str) -> bool:
    """Return whether a table with at most one label a sample belongs to a multi-label job.

    Earlier fits of the same classes settle it. If it stays in doubt, `InputError` is raised.
    """
    names = {class_key(name) for cell in cells for name in Findings.parse(cell).names}
    doubt = None
    if EMPTY_LIST in cells:
        doubt = "an empty list may mean no label, or that every finding is absent"
    elif len(names) > 1 and any(map(is_no_finding, cells)):
        doubt = f"{NO_FINDING!r} may be a class, or mean that every finding is absent"
    for classes, was_multilabel in options.earlier:
        shared = names & set(map(class_key, classes))
        if not shared and (names or not was_multilabel):
            continue
        if not was_multilabel:
            return False
        if shared and all(map(str.isdecimal, shared)):  # two jobs may both number their classes
            doubt = "the store has a multi-label fit with the same numbers"
            break
        if cells:
            logger.info("%s: read as multi-label, like the store's fit of these findings.", source)
        return True
    if doubt:
        raise InputError(
            f"{source}: no sample has several labels, but {doubt}. Pass --multilabel if a sample "
            "may have several, or else --no-multilabel."
        )
    return False


def _merge_rows(frame: pd.DataFrame, files: list[Entries], unit: list[str]) -> pd.DataFrame:
    """Where a file has a row for each of a sample's findings, give each row all of them."""
    by_row = [at for at, file in enumerate(files) if file.is_plain and not file.has_verdicts]
    repeated = frame[frame.duplicated(unit, keep=False) & frame["file"].isin(by_row)]
    whole = {
        cell for cell in repeated["label"].unique() if SEPARATOR in cell or is_no_finding(cell)
    }
    findings: dict[tuple[Any, ...], dict[str, None]] = {}
    keys = list(zip(*(repeated[column].tolist() for column in unit), strict=True))
    for key, cell in zip(keys, repeated["label"].tolist(), strict=True):
        findings.setdefault(key, {})[cell] = None
    merged = [SEPARATOR.join(findings[k]) if whole.isdisjoint(findings[k]) else None for k in keys]
    labels = pd.Series(merged, repeated.index, "string").reindex(frame.index)
    return frame.assign(label=labels.fillna(frame["label"]))


def _findings(
    frame: pd.DataFrame, files: list[Entries], options: LabelOptions
) -> tuple[np.ndarray, list[Findings]]:
    """Return each line's index among the distinct answers, and those answers."""
    kind = ["file", "label", "verdict"]
    marks = set(map(class_key, options.unlabelled))
    answers = []
    for number, cell, verdict in frame[kind].drop_duplicates().itertuples(index=False):
        file, said = files[number], Findings.parse(cell)
        named = {name: mark for name, mark in said.marks.items() if class_key(name) not in marks}
        if file.findings is not None:  # it is silent on the findings that it has no column for
            said = Findings.of((dict.fromkeys(file.findings, ABSENT) | named).items(), False)
        elif file.has_verdicts and file.is_plain and SEPARATOR not in cell and said.present:
            said = Findings.of([(said.present[0], verdict)], False)  # a question on one finding
        elif verdict != PRESENT or (said.names and not named):
            said = Findings.of([(name, UNCERTAIN) for name in named], False)
        else:
            said = Findings.of(named.items(), said.rest_absent)
        answers.append(said)
    return frame.groupby(kind, sort=False).ngroup().to_numpy(np.int64), answers
