"""The report of `emsl evaluate` for a table of predictions."""

from collections.abc import Sequence

from emsl_dist.embedding.vision.pictures import image_finder
from emsl_dist.io.files import PathLike
from emsl_dist.project.evaluate import Evaluation, write_report
from emsl_dist.project.files.texts import text_finder


def write_files_report(
    path: PathLike,
    evaluation: Evaluation,
    store: str | None,
    images: Sequence[str],
    texts: tuple[str, str | None] | None,
) -> None:
    """Write the page of a table's evaluation. `texts` is a table of texts and its column."""
    origin, find_texts = evaluation.origin, None
    if texts:
        table = origin.table
        find_texts = text_finder(texts[0], table, texts[1], origin.options.id_column)
    write_report(path, evaluation, store, image_finder(images) if images else None, find_texts)
