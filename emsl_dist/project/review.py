"""Fit as `emsl propagate` does, and judge the result by labels that are held out."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from distributed import Client

from emsl_dist.checking.evaluation.summary import aligned
from emsl_dist.checking.review import Provenance, Review, review_fit
from emsl_dist.checking.review.annotators import describe_annotators, unsettled_rows
from emsl_dist.checking.review.assembly import finished, ids_of
from emsl_dist.checking.review.doubts import doubtful_columns
from emsl_dist.checking.review.views import giveaway_lines, view_lines
from emsl_dist.embedding.vision.pictures import image_finder
from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike, atomic_output, check_output, locate
from emsl_dist.io.ids import find_rows
from emsl_dist.io.label_options import LabelOptions
from emsl_dist.io.labels import Labels
from emsl_dist.io.output import write_table
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.tables import open_table
from emsl_dist.io.texts import read_texts, stream_texts, text_layout
from emsl_dist.project.connection import Connect
from emsl_dist.project.label_provenance import provenance_of_files
from emsl_dist.solvers.auto import AutoSettings
from emsl_dist.solvers.seeds import Seeds
from emsl_dist.steps.labels import options_for_store, read_seeds
from emsl_dist.steps.solve import check_seeds, fit
from emsl_dist.steps.votes import settle
from emsl_dist.store.graph_store import GraphStore, StoredIds

if TYPE_CHECKING:
    from emsl_dist.checking.evaluation.pages import FindImages, FindTexts

_LISTED, _LISTED_SOURCES = 5, 20
_CHECKED_IDS = 100_000
logger = logging.getLogger("emsl_dist")


def review(
    store: GraphStore,
    labels: Labels,
    seeds: Seeds,
    client: Client | None = None,
    source: str = "the labels",
    provenance: Provenance | None = None,
) -> Review:
    """Return the review of a fit to `labels`, which a message calls `source`.

    `seeds` are those labels with their groups, hints and views. The store is not changed.
    """
    check_seeds(seeds, source)
    consensus, classes = settle(store, labels, seeds, client), labels.classes.tolist()
    with fit(store, consensus.seeds, AutoSettings(), client) as result:
        consensus.correct_estimate(result.report)
        figures = review_fit(
            result, consensus.seeds, classes, provenance=provenance, tally=consensus.tally
        )
    if labels.votes and consensus.tally:
        figures = replace(
            figures,
            annotators=describe_annotators(labels.votes, consensus.tally),
            unsettled=unsettled_rows(labels.votes, consensus.tally, partial(ids_of, store)),
        )
    for caution in figures.warnings:
        if caution != result.report.caution:  # the fit has said that
            logger.warning("warning: %s", caution)
    return finished(figures)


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
    provenance = provenance_of_files(label_paths, store, labels)
    with connect() as client:
        figures = review(store, labels, seeds, client, ", ".join(label_paths), provenance)
    if doubtful:
        write_table(doubtful, doubtful_columns(figures.doubtful))
        logger.info("Wrote %s", doubtful)
    if page:
        write_review_page(page, store_path, figures, find_images, find_texts)
        logger.info("Wrote %s", page)
    return figures


def check_outputs(page: str | None, doubtful: str | None, inputs: Sequence[Any] = ()) -> None:
    for output in filter(None, [page, doubtful]):
        check_output(output, inputs)
    if page and doubtful and locate(page) == locate(doubtful):
        raise InputError(f"{page} cannot be both the page and the table. Change one.")


def write_review_page(
    path: PathLike,
    title: str,
    figures: Review,
    find_images: "FindImages | None" = None,
    find_texts: "FindTexts | None" = None,
) -> None:
    """Write a self-contained page. The finders give the pictures or the texts of some ids."""
    from emsl_dist.checking.review.page import render_review

    page = render_review(title, figures, find_images, find_texts)
    with atomic_output(path) as file:
        file.write(page.encode(errors="replace"))


def text_finder(
    path: PathLike,
    store: GraphStore | PredictionTable,
    column: str | None = None,
    likely_id: str | None = None,
) -> "FindTexts":
    """Return a finder of the texts in a table, or refuse one that is not of the graph's samples.

    The table's ids are in the column `likely_id`, if it has that one.
    """
    ids = StoredIds.of(store) if isinstance(store, GraphStore) else store.ids
    advice = "Give --texts the table that the features were made from."
    frames = stream_texts(path, column, likely_id=likely_id)
    if text_layout(open_table(path), column, None, likely_id).id_at is None:
        n_texts = sum(map(len, frames))
        if n_texts != store.n_rows:
            raise InputError(
                f"{path} has {n_texts:,} texts, which go by row number, and the graph has "
                f"{store.n_rows:,} samples. {advice}"
            )
        first = np.arange(min(n_texts, _CHECKED_IDS))
        if not np.array_equal(find_rows(first.astype(str), ids, n_texts), first):
            raise InputError(f"{path} has no column of ids, and the graph's samples have. {advice}")
    elif not any((find_rows(frame["id"], ids, store.n_rows) >= 0).any() for frame in frames):
        raise InputError(f"{path}: none of its ids is that of a sample in the graph. {advice}")
    return lambda names: read_texts(path, names, column, likely_id=likely_id).to_dict()


def review_lines(figures: Review) -> list[str]:
    """Return the main figures as lines of text."""
    lines = [
        *figures.summary,
        "",
        f"{figures.n_samples:,} samples, {figures.n_labels:,} labels",
        *aligned([(name, str(estimate)) for name, estimate in figures.headline().items()]),
        *filter(None, [figures.advice]),
    ]
    lines += view_lines(figures.views, figures.measure) + giveaway_lines(figures.giveaways)
    lines += _annotator_lines(figures) + _hint_lines(figures)
    if figures.doubtful:
        lines += ["", f"{len(figures.doubtful):,} doubtful labels; first:"]
        rows = [(d.id, d.given, d.likelier, f"{d.doubt:.3f}") for d in figures.doubtful[:_LISTED]]
        lines += aligned([("id", "given", "likelier", "doubt"), *rows])
    if figures.novel_groups:
        lines += ["", f"Groups far from any label: {len(figures.novel_groups)}. The largest:"]
        groups = [(f"{g.size:,}", ", ".join(g.ids[:3])) for g in figures.novel_groups[:_LISTED]]
        lines += aligned([("samples", "typical"), *groups])
    return lines


def _annotator_lines(figures: Review) -> list[str]:
    if not figures.annotators:
        return []
    people = [
        (a.name, f"{a.n_votes:,}", str(a.estimate), a.remark or "".join(map(str, a.confusions[:1])))
        for a in figures.annotators[:_LISTED_SOURCES]
    ]
    lines = ["", f"{len(figures.annotators):,} annotators; least accurate first:"]
    lines += aligned([("annotator", "votes", "accuracy", "usual confusion"), *people])
    if figures.unsettled:
        lines += ["", f"Samples that need another opinion: {len(figures.unsettled):,}. The first:"]
        rows = [(u.id, u.label, f"{u.probability:.3f}") for u in figures.unsettled[:_LISTED]]
        lines += aligned([("id", "consensus", "probability"), *rows])
    return lines


def _hint_lines(figures: Review) -> list[str]:
    if not figures.hints:
        return []
    hints = sorted(figures.hints, key=lambda hint: -hint.coverage)[:_LISTED_SOURCES]
    rows = [(h.name, f"{h.coverage:.4f}", f"{h.n_judged:,}", str(h.estimate)) for h in hints]
    return [
        "",
        f"Hints, the widest {len(hints)} of {len(figures.hints):,}, on the labelled rows only:",
        *aligned([("hint", "coverage", "labels to judge by", "accuracy"), *rows]),
    ]
