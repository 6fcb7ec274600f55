"""`emsl review` for a graph store and tables of labels."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from emsl_dist.checking.review import review_labels
from emsl_dist.checking.review.doubts import doubtful_columns, label_cell
from emsl_dist.checking.review.figures import Review
from emsl_dist.checking.review.output import check_outputs, write_review_page
from emsl_dist.checking.review.provenance import Provenance
from emsl_dist.embedding.vision.pictures import image_finder
from emsl_dist.errors import InputError
from emsl_dist.io.findings import Findings
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import write_table
from emsl_dist.io.tables import open_table
from emsl_dist.project.answers import Answers, Label, rows_of
from emsl_dist.project.connection import Connect
from emsl_dist.project.files.texts import text_finder
from emsl_dist.project.folder import LOG
from emsl_dist.project.log import Log
from emsl_dist.project.provenance import confirmed, random_answers
from emsl_dist.steps.labels import options_for_store, read_seeds
from emsl_dist.store.graph_store import GraphStore, StoredIds

logger = logging.getLogger("emsl_dist")


def review_files(
    store_path: str,
    label_paths: Sequence[str],
    reading: LabelOptions,
    connect: Connect,
    *,
    page: str | None = None,
    doubtful: str | None = None,
    images: Sequence[str] = (),
    texts: tuple[str, str | None] | None = None,
) -> Review:
    """Return the review of a stored graph, and write it. `texts` is a table and its column."""
    check_outputs(page, doubtful, [*label_paths, *reading.only, texts and texts[0], *images])
    if (images or texts) and not page:
        raise InputError("--images and --texts are shown on the page: add -o review.html.")
    store = GraphStore.open(store_path)
    find_images = image_finder(images) if images else None
    find_texts = text_finder(texts[0], store, texts[1], reading.id_column) if texts else None
    reading = options_for_store(reading, store)
    labels, seeds = read_seeds(label_paths, StoredIds.of(store), store.n_rows, reading)
    provenance = _provenance(label_paths, store, labels)
    with connect() as client:
        figures = review_labels(store, labels, seeds, client, ", ".join(label_paths), provenance)
    if doubtful:
        write_table(doubtful, doubtful_columns(figures.doubtful))
        logger.info("Wrote %s", doubtful)
    if page:
        write_review_page(page, store_path, figures, find_images, find_texts)
        logger.info("Wrote %s", page)
    return figures


def _provenance(paths: Sequence[str], store: GraphStore, labels: Labels) -> Provenance:
    """Return what the tables' columns, and the labelling page's log beside one, say of `labels`."""
    folders = [Path(f"{Path(path).expanduser().resolve()}.annotate") for path in paths]
    ids, position = StoredIds.of(store), {row: at for at, row in enumerate(labels.rows.tolist())}
    classes, random, checked = labels.classes.tolist(), dict[int, Label | None](), []
    for log in (Log(folder / LOG) for folder in folders if (folder / LOG).exists()):
        with log.reading() as transaction:
            answers = Answers(transaction)
        said, samples = random_answers(log, answers), list(confirmed(answers))
        random |= zip(rows_of(list(said), ids, store.n_rows).tolist(), said.values(), strict=True)
        for sample, row in zip(samples, rows_of(samples, ids, store.n_rows).tolist(), strict=True):
            # The table may have been edited since, and the confirmation was of the label then.
            now = label_cell(labels.values[position[row]], classes) if row in position else ""
            if _is_same(now, str(answers.current[sample].label), labels.multilabel):
                checked.append(row)
    random.pop(-1, None)
    is_chosen = any(map(Path.is_dir, folders)) or any(map(_is_suggested, paths))
    return Provenance(is_chosen, checked, random)


def _is_same(first: str, second: str, multilabel: bool) -> bool:
    if multilabel:
        return Findings.parse(first).present == Findings.parse(second).present
    return first == second


def _is_suggested(path: str) -> bool:
    with suppress(InputError):  # labels may also come in forms that are no tables
        headers = open_table(path).headers()
        return any(None not in (each.find("guess"), each.find("confidence")) for each in headers)
    return False
