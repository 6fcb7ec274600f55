"""`emsl suggest` for a graph store and tables of labels."""

from collections.abc import Sequence
from dataclasses import replace

from emsl_dist.io.answers import read_votes
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.project.adviser import Adviser
from emsl_dist.project.connection import Connect
from emsl_dist.project.files.texts import text_finder
from emsl_dist.project.suggest import Asking, Tasks, ask, check_questions_output, write_questions
from emsl_dist.steps.labels import options_for_store, read_seeds
from emsl_dist.store.graph_store import GraphStore, StoredIds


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
    labels, seeds = read_seeds(list(label_paths), StoredIds.of(store), store.n_rows, reading)
    answered = labels.rows
    if label_paths and labels.multilabel and not len(labels.classes):
        # With no finding so far, only the class "No Finding" shows which rows are labelled.
        as_classes = replace(reading, multilabel=False, earlier=())
        answered = read_votes(list(label_paths), StoredIds.of(store), store.n_rows, as_classes).rows
    with connect() as client, Adviser(store, client, **asking.options) as adviser:
        adviser.learn(labels, seeds.groups)
        _, columns = ask(adviser, asking, answered)
    tasks = Tasks([*labels.classes.tolist(), *tasks.classes], tasks.image_url, find_texts)
    write_questions(output, columns, labels.multilabel, tasks)
