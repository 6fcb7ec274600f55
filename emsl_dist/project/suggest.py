"""Choose the samples to label next, and write them as a table or as tasks for Label Studio."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from emsl_dist.active.candidates import enough_candidates
from emsl_dist.active.strategies import STRATEGIES
from emsl_dist.errors import InputError
from emsl_dist.estimators.learner import ActiveLearner
from emsl_dist.graph.graph import Graph
from emsl_dist.io.answers import read_votes
from emsl_dist.io.files import check_output
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.label_studio import setup_path, write_tasks
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import write_table
from emsl_dist.io.predictions import label_text
from emsl_dist.limits import MAX_ROWS, check_choice, check_count
from emsl_dist.project.connection import Connect
from emsl_dist.project.guesses import Guessed
from emsl_dist.project.review import text_finder
from emsl_dist.solvers.outcome import confidence
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.labels import options_for_store
from emsl_dist.store.graph_store import GraphStore, StoredIds

logger = logging.getLogger("emsl_dist")


@dataclass(frozen=True)
class Asking:
    """How to choose. `candidates` are scored: None for all, and "auto" for 50 for each question."""

    n: int = 20
    strategy: str = "megu"
    candidates: int | str | None = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("n", self.n, most=MAX_ROWS)
        check_choice("strategy", self.strategy, STRATEGIES)
        check_count("seed", self.seed, 0)


@dataclass(frozen=True)
class Tasks:
    """What Label Studio needs beside the questions."""

    classes: Sequence[str] = ()
    image_url: str | None = None
    find_texts: Callable[[Sequence[str]], Mapping[str, str]] | None = None


def choose(
    store: GraphStore, labels: Labels, asking: Asking, connect: Connect, skip: Any = ()
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the rows to ask about, best first, and the columns of their table."""
    if labels.multilabel and not len(labels.classes):
        labels = Labels.among(np.arange(0), np.arange(0, dtype=np.int32), store.n_rows, [])
    seeds = Seeds(labels.rows, labels.values, len(labels.classes))
    # The same labels give the same suggestions, and more labels draw other candidates.
    seed = asking.seed + int(np.count_nonzero(labels.values != -1))
    n_scored = asking.candidates
    if n_scored == "auto":
        n_scored = enough_candidates(asking.n, 5000)
    with (
        connect() as client,
        ActiveLearner(Graph(store), seeds, asking.strategy, n_scored, client, seed) as learner,
    ):
        rows = learner.query(asking.n, skip=skip)
        guesses, scores = learner.guess(rows)
    sure = confidence(scores, labels.multilabel) if scores.shape[1] else np.zeros(len(rows))
    ids = StoredIds.of(store)
    names = [str(name) for name in (rows if ids is None else ids[rows]).tolist()]
    return rows, {
        "id": pa.array(names, pa.string()),
        "guess": label_text(labels.classes.tolist(), guesses.astype(np.int64)),
        "confidence": sure.round(3),
        "label": pa.nulls(len(rows), pa.string()),
    }


def with_guesses(columns: dict[str, Any], guessed: Guessed | None) -> dict[str, Any]:
    """Return a table of questions with these guesses, if any, in place of the learner's."""
    if guessed is None:
        return columns
    guesses = label_text(guessed.classes, guessed.labels.astype(np.int64))
    return columns | {"guess": guesses, "confidence": guessed.confidence.round(3)}


def check_questions_output(output: str, inputs: Sequence[str], has_task_options: bool) -> None:
    if has_task_options and not _is_for_tasks(output):
        raise InputError(
            "--texts, --image-url and --classes are for Label Studio tasks: write -o NAME.json."
        )
    for path in [output, setup_path(output)] if _is_for_tasks(output) else [output]:
        check_output(path, inputs)


def write_questions(output: str, columns: dict[str, Any], multilabel: bool, tasks: Tasks) -> None:
    names = columns["id"].to_pylist()
    if not _is_for_tasks(output):
        write_table(output, columns)
        logger.info("Fill in the label column of the %d rows in %s", len(names), output)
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


def suggest(
    store_path: str,
    label_paths: Sequence[str],
    reading: LabelOptions,
    asking: Asking,
    output: str,
    tasks: Tasks,
    texts: tuple[str, str | None] | None,
    connect: Connect,
) -> None:
    """Write the questions for a stored graph. `texts` is a table of texts and its column."""
    store = GraphStore.open(store_path)
    check_questions_output(output, label_paths, bool(texts or tasks.image_url or tasks.classes))
    find_texts = text_finder(texts[0], store, texts[1], reading.id_column) if texts else None
    reading = replace(reading, keep_labels=[*reading.keep_labels, *tasks.classes])
    reading = options_for_store(reading, store)
    labels = read_votes(list(label_paths), StoredIds.of(store), store.n_rows, reading)
    answered = labels.rows
    if label_paths and labels.multilabel and not len(labels.classes):
        # With no finding so far, only the class "No Finding" shows which rows are labelled.
        as_classes = replace(reading, multilabel=False, earlier=())
        answered = read_votes(list(label_paths), StoredIds.of(store), store.n_rows, as_classes).rows
    _, columns = choose(store, labels, asking, connect, np.setdiff1d(answered, labels.rows))
    tasks = Tasks([*labels.classes.tolist(), *tasks.classes], tasks.image_url, find_texts)
    write_questions(output, columns, labels.multilabel, tasks)


def _is_for_tasks(output: str) -> bool:
    return output.lower().endswith(".json")
