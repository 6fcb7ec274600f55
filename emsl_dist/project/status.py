"""Where a project's job stands, and what to do next."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from emsl_dist.errors import counted
from emsl_dist.graph.edges.counts import EdgeCounts
from emsl_dist.graph.reduction import Reduction
from emsl_dist.io.tables import some
from emsl_dist.project.answers import AUDIT, CERTIFICATE, Answers
from emsl_dist.project.estimate import estimate
from emsl_dist.project.fit import staleness
from emsl_dist.project.folder import Folder, Rows
from emsl_dist.project.hints import hint_names, layers_of
from emsl_dist.project.manifest import FEATURES
from emsl_dist.project.names import usable_names
from emsl_dist.project.versions import settled
from emsl_dist.steps.labels import feature_columns


@dataclass(frozen=True)
class Status:
    """A project's state. `figures` are plain JSON, and `lines` say the same in words, by topic."""

    figures: dict[str, Any]
    lines: dict[str, str]

    def __str__(self) -> str:
        return "\n".join(f"{topic:<12}{line}" for topic, line in self.lines.items())

    __repr__ = __str__


def status(folder: Folder) -> Status:
    """Return the state of every part, even if the data has changed.

    Each `_describe_` function adds its figures and lines, and returns any step that is due.
    """
    manifest = settled(folder)
    report = Status({"project": str(folder.path)}, {"project": str(folder.path)})
    if manifest.contents is None:
        return _with_next(report, "It is unfinished. Run the same `emsl init` again, to resume.")
    rows, answers = Rows(folder, folder.storage(manifest), manifest.contents), folder.answers()
    steps = [
        _describe_data(report, rows),
        _describe_answers(report, rows, answers),
        _describe_fit(report, rows, answers),
        _describe_audit(report, rows, answers),
    ]
    return _with_next(report, next(filter(None, steps)))


def _with_next(report: Status, step: str) -> Status:
    report.figures["next"] = report.lines["next"] = step
    return report


def _describe_data(report: Status, rows: Rows) -> str | None:
    contents, places = rows.contents, list(map(rows.locate, rows.contents.origins))
    embedder, settings = contents.embedder, rows.store.manifest["settings"]
    report.figures.update(
        kind=contents.kind,
        n_samples=rows.count,
        data=[{"paths": paths, "state": state} for paths, state in places],
        model=embedder and embedder.model,
        revision=embedder and embedder.revision,
        storage=str(rows.storage),
    )
    noun = "rows of features" if contents.kind == FEATURES else contents.kind
    edges = (contents.edges.paths or ["a data frame of edges"]) if contents.edges else []
    names = ", ".join([*(path for paths, _ in places for path in paths), *edges])
    report.lines["data"] = f"{rows.count:,} {noun}, from {names}"
    problems = {state: rows.problem_with(paths, state) for paths, state in places}
    if "missing" in problems:
        report.lines["moved"] = problems["missing"]
    if embedder:
        revision = f", revision {embedder.revision[:12]}" if embedder.revision else ""
        report.lines["model"] = f"{embedder.model}{revision}"
    else:
        _describe_columns(report, settings)
    if counts := EdgeCounts.of(settings):
        report.figures["edges"] = counts._asdict()
        report.lines["graph"] = f"{counts}; in {rows.store.root}"
        return problems.get("changed") or rows.problem_with_edges()
    recall = ""
    if settings.get("recall") is not None:
        space = Reduction.from_arrays(rows.store.read_model()).searched_space
        report.figures["graph"] = {"recall": settings["recall"], "recall_space": space}
        recall = f", recall {settings['recall']:.3f} in {space}"
    report.lines["graph"] = f"{settings['n_neighbors']} neighbours{recall}, in {rows.store.root}"
    return problems.get("changed")


def _describe_columns(report: Status, settings: dict[str, Any]) -> None:
    used, reading = feature_columns(settings), settings.get("reading", {})
    if not used:
        return
    left_out = reading.get("other_columns", [])
    report.figures["columns"] = {"used": used, "left_out": left_out}
    kinds = Counter(code["kind"] for code in reading.get("encoder", ()))
    kinds = Counter(numbers=len(used) - kinds.total()) + kinds
    parts = [", ".join(f"{count:,} of {kind}" for kind, count in kinds.items())]
    parts += [f"left out {some(left_out, 10)}"] * bool(left_out)
    report.lines["columns"] = "; ".join(parts)


def _describe_answers(report: Status, rows: Rows, answers: Answers) -> str | None:
    labels, name = answers.labels(rows.ids, rows.count), rows.folder.name
    votes = [vote for votes in answers.votes.values() for vote in votes.values()]
    figures = {
        "n_labels": len(labels.rows),
        "n_disputed": len(answers.disputed),
        "n_without_sample": int((rows.rows_of(list(answers.current)) < 0).sum()),
        "classes": answers.classes,
        "multilabel": answers.multilabel,
        "answers_by_annotator": dict(Counter(vote.annotator or "" for vote in votes)),
        "answers_by_choice": dict(Counter(vote.how for vote in votes)),
    }
    report.figures.update(figures)
    noun = "finding" if answers.multilabel else "class"
    parts = [f"{counted(len(labels.rows), 'sample')} in {counted(len(labels.classes), noun)}"]
    if n_unused := len(set(answers.descriptions) - set(labels.classes.tolist())):
        parts.append(f"no label yet for {counted(n_unused, f'more {noun}')}")
    if answers.disputed:
        parts.append(f"annotators differ on {counted(len(answers.disputed), 'sample')}")
    if figures["n_without_sample"]:
        parts.append(f"{figures['n_without_sample']:,} for samples that the data no longer has")
    report.lines["labels"] = "; ".join(parts)
    hints, named = hint_names(layers_of(rows.folder)), usable_names(rows, answers)
    report.figures.update(hints=hints, n_named_classes=len(named))
    if hints or named:
        sources = [some(hints), f"the names of {counted(len(named), noun)}" * bool(named)]
        report.lines["hints"] = "; ".join(filter(None, sources))
    elif len(labels.classes) < (1 if answers.multilabel else 2):
        return (
            f"Label some samples: `emsl annotate {name}`, or `emsl suggest {name} -o ask.csv` and "
            f"then `emsl import {name} ask.csv`."
        )
    if len(labels.rows) == rows.count:
        return f"Every sample has a label. `emsl review {name}` looks for wrong ones."
    return None


def _describe_fit(report: Status, rows: Rows, answers: Answers) -> str | None:
    fit, reason = answers.fit, staleness(rows, answers)
    report.figures["fit"] = fit and {"time": fit.time, "is_current": not reason, **fit.details}
    report.figures["estimate"], report.lines["fit"] = None, "none yet"
    if fit:
        state = f"stale, as {reason}" if reason else "current"
        method, n_labels = fit.details["options"]["method"], fit.details["n_labels"]
        report.lines["fit"] = f"{state}; {method} on {counted(n_labels, 'label')}, at {fit.time}"
        accuracy = estimate(rows, answers)
        report.figures["estimate"], report.lines["estimate"] = asdict(accuracy), accuracy.sentence
    return reason and f"Label the rest: `emsl propagate {rows.folder.name} -o predictions.csv`."


def _describe_audit(report: Status, rows: Rows, answers: Answers) -> str:
    name, log = rows.folder.name, rows.folder.log
    audit, certificate = log.latest(AUDIT), log.latest(CERTIFICATE)
    report.figures["audit"] = report.figures["certificate"] = None
    report.lines["audit"] = "none yet"
    draw = (
        f"Check the fit: `emsl review {name}` estimates its accuracy, and `emsl audit {name} -o "
        "audit.csv` begins a guarantee."
    )
    if audit is None:
        return draw
    ids = audit.details["ids"]
    numbers = [answers.current[sample].number for sample in ids if sample in answers.current]
    is_current = answers.audit is not None and report.figures["fit"]["is_current"]
    report.figures["audit"] = {
        "n_drawn": len(ids),
        "n_answers": len(numbers),
        "is_current": is_current,
    }
    state = "current" if is_current else "stale, as it checks an earlier fit"
    report.lines["audit"] = f"{state}; {len(numbers):,} of {len(ids):,} samples answered"
    if not is_current:
        return draw
    if not certificate or certificate.number < max([audit.number, *numbers]):
        table = "" if numbers else " AUDIT"
        return f"Once the audit is answered: `emsl certify {name}{table} -o certified.csv`."
    figures = report.figures["certificate"] = certificate.details["figures"]
    report.lines["certified"] = (
        f"{figures['n_accepted']:,} of {rows.count:,} rows, at a precision of "
        f"{100 * figures['precision']:g} %"
    )
    if not figures["n_to_review"]:
        return "Nothing: every row is accepted."
    return "Review the rows that are not accepted, or give more labels and audit the new fit."
