"""What separate tables of labels show of where their labels came from."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from emsl_dist.checking.review import Provenance
from emsl_dist.checking.review.doubts import label_cell
from emsl_dist.errors import InputError
from emsl_dist.io.findings import Findings
from emsl_dist.io.labels import Labels
from emsl_dist.io.tables import open_table
from emsl_dist.project.answers import Answers, Label, rows_of
from emsl_dist.project.folder import LOG
from emsl_dist.project.log import Log
from emsl_dist.project.random_questions import confirmed, random_answers
from emsl_dist.store.graph_store import GraphStore, StoredIds


def provenance_of_files(paths: Sequence[str], store: GraphStore, labels: Labels) -> Provenance:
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
