"""Choose the samples to label next, and write them as a table or as tasks for Label Studio."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from emsl_dist.active.candidates import enough_candidates
from emsl_dist.active.strategies import STRATEGIES
from emsl_dist.checking.ids import ids_of
from emsl_dist.errors import InputError, counted
from emsl_dist.io.files import check_output
from emsl_dist.io.label_studio import setup_path, write_tasks
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import label_text
from emsl_dist.limits import MAX_ROWS, check_choice, check_count
from emsl_dist.project.adviser import Adviser, Questions
from emsl_dist.project.answers import QUESTIONS, RANDOM, SEARCHED, SUGGESTED
from emsl_dist.project.connection import Connect
from emsl_dist.project.folder import Rows
from emsl_dist.project.hints import classes_in, layers_of
from emsl_dist.project.log import Entry
from emsl_dist.project.questions import ProjectAdviser
from emsl_dist.project.review import note_questions
from emsl_dist.project.samples import text_finder

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Asking:
    """How to choose. `candidates` are scored: None for all, and "auto" for 50 for each question.

    With a class to `find`, or a text that the samples should be `like`, it is a search.
    """

    n: int = 20
    strategy: str = "auto"
    candidates: int | str | None = "auto"
    seed: int = 0
    find: str | None = None
    like: str | None = None

    def __post_init__(self) -> None:
        check_count("n", self.n, most=MAX_ROWS)
        check_choice("strategy", self.strategy, STRATEGIES)
        check_count("seed", self.seed, 0)
        if self.candidates not in ("auto", None):
            check_count('candidates, if not "auto" or None,', self.candidates, most=MAX_ROWS)
        if not isinstance(self.like, str | None):
            raise InputError(f"like must be a text; got {self.like!r}.")
        is_search = self.find is not None or self.like is not None
        if is_search and (self.strategy, self.candidates) != ("auto", "auto"):
            raise InputError(
                "--find and --like rank every sample. Drop --strategy and --candidates."
            )

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of an `Adviser` for one batch."""
        n_scored = enough_candidates(self.n, 5000) if self.candidates == "auto" else self.candidates
        return {
            "seed": self.seed,
            "strategy": self.strategy,
            "candidates": n_scored,
            "refit": False,
        }


@dataclass(frozen=True)
class Tasks:
    """What Label Studio needs beside the questions."""

    classes: Sequence[str] = ()
    image_url: str | None = None
    find_texts: Callable[[Sequence[str]], Mapping[str, str]] | None = None


def ask_project(rows: Rows, asking: Asking, connect: Connect) -> tuple[dict[str, Any], str]:
    """Return the columns of a project's next questions, and any advice. The log notes them."""
    with connect() as client, ProjectAdviser(rows, client, **asking.options) as adviser:
        questions, columns = ask(adviser, asking)
        ids = columns["id"].to_pylist()
        if asking.find is not None:
            name = adviser.spelling(str(asking.find), is_described=True)
            rows.folder.log.append(Entry(QUESTIONS, label=name, how=SEARCHED, details={"ids": ids}))
        elif asking.like is not None:
            note_questions(rows, ids, SEARCHED)
        else:
            drawn = [name for name, how in zip(ids, questions.how, strict=True) if how == RANDOM]
            note_questions(rows, ids, SUGGESTED, drawn)
    return rows.with_columns(columns, questions.rows), questions.note


def write_suggestions(
    rows: Rows, asking: Asking, output: str, tasks: Tasks, connect: Connect
) -> None:
    """Write a project's next questions. Label Studio offers its classes before those of `tasks`."""
    columns, _ = ask_project(rows, asking, connect)
    known, hinted = rows.folder.answers(), classes_in(layers_of(rows.folder))
    tasks = Tasks([*known.classes, *hinted, *tasks.classes], tasks.image_url, text_finder(rows))
    write_questions(output, columns, known.multilabel, tasks)


def ask(adviser: Adviser, asking: Asking, skip: Any = ()) -> tuple[Questions, dict[str, Any]]:
    """Return the questions, and the columns of their table."""
    if asking.find is not None:
        questions = adviser.find(str(asking.find), asking.n, skip, asking.like)
    elif asking.like is not None:
        questions = adviser.like(asking.like, asking.n, skip)
    else:
        questions = adviser.next(asking.n, skip=skip)
    if questions.note:
        logger.warning("%s", questions.note)
    rows, guessed = questions.rows, adviser.guesses(questions.rows)
    return questions, {
        "id": pa.array(ids_of(adviser.store, rows), pa.string()),
        "guess": label_text(guessed.classes, guessed.labels.astype(np.int64)),
        "confidence": guessed.confidence.round(3),
        "label": pa.nulls(len(rows), pa.string()),
    }


def check_questions_output(output: str, inputs: Sequence[str], has_task_options: bool) -> None:
    """Refuse an output that may not be replaced, or options that do not suit its format."""
    if has_task_options and not _is_for_tasks(output):
        raise InputError(
            "--texts, --image-url and --classes are for Label Studio tasks: write -o NAME.json."
        )
    for path in [output, setup_path(output)] if _is_for_tasks(output) else [output]:
        check_output(path, inputs)


def write_questions(output: str, columns: dict[str, Any], multilabel: bool, tasks: Tasks) -> None:
    """Write the questions as a table or, to a `.json` file, as tasks for Label Studio."""
    names = columns["id"].to_pylist()
    if not _is_for_tasks(output):
        write_table(output, columns)
        logger.info("Fill in the label column of the %s in %s", counted(len(names), "row"), output)
        return
    texts = None
    if tasks.find_texts:
        found = tasks.find_texts(names)
        texts = [found.get(name) or name for name in names]
    classes, guesses = list(dict.fromkeys(tasks.classes)), columns["guess"].to_pylist()
    if not classes:
        logger.info("No class is known yet. Give --classes, or add them to the setup.")
    sure = columns["confidence"]
    write_tasks(output, names, guesses, sure, classes, multilabel, texts, tasks.image_url)
    logger.info(
        "In Label Studio, paste %s as the labelling setup, and import %s",
        setup_path(output),
        output,
    )


def _is_for_tasks(output: str) -> bool:
    return output.lower().endswith(".json")
