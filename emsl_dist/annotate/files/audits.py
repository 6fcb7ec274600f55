"""`audit.csv` and its record, by which `emsl audit` and `emsl certify` share the page's audit."""

import json
import logging

import numpy as np

from emsl_dist.annotate.files.reader import Reader
from emsl_dist.annotate.job import Job
from emsl_dist.checking.audit.sample import AuditRecord, draw_audit
from emsl_dist.errors import InputError
from emsl_dist.io.files import locate
from emsl_dist.io.prediction_table import PredictionTable
from emsl_dist.io.records import check_predictions_output
from emsl_dist.project import audit as auditing
from emsl_dist.project.answers import AUDIT, DOUBTED, NOVEL, RANDOM, SKIP, SUGGESTED, answer_entry
from emsl_dist.project.audit_draws import Draws
from emsl_dist.project.fit import Fit, current_fit
from emsl_dist.project.log import Entry

FILE = "audit.csv"
_RELEASED_QUEUES = {"next": SUGGESTED, "doubtful": DOUBTED, "novel": NOVEL, "audit": RANDOM}
logger = logging.getLogger("emsl_dist")


def write_record(job: Job) -> None:
    """Write the audited predictions, and the record that ties `audit.csv` to them."""
    audit, entry = job.journal.audit, job.journal.fit
    if audit is None or entry is None:
        return
    fit, details = Fit(job.rows, entry), audit.details
    check_predictions_output(job.output)
    fit.write(job.output, fit.table())
    AuditRecord(
        predictions=locate(job.output),
        fingerprint=details["fingerprint"]["labels"],
        seed=details.get("seed", 0),
        ids=Draws.of(audit).pooled,
        confidences=details["fingerprint"]["confidences"],
        planned=details["planned"] or 0,
    ).write(str(job.folder / FILE))


def follow_record(job: Job) -> None:
    """Make the audit longer, if `emsl audit` has done so in the files."""
    audit, fit = job.journal.audit, job.journal.fit
    record = AuditRecord.read(str(job.folder / FILE))
    if audit and fit and record and record.confidences is not None:
        drawn = audit.details["ids"]
        if len(record.ids) > len(drawn) and record.ids[: len(drawn)] == drawn:
            auditing.draw(Fit(job.rows, fit), len(record.ids), record.seed)


def adopt_released(job: Job, reader: Reader) -> None:
    """Log the skips and the audit of a folder from release 0.2, which kept no log."""
    passed = job.folder / "passed.json"
    if passed.exists() and job.log.latest(SKIP) is None:
        try:
            skipped = json.loads(passed.read_bytes())
            pairs = [(s, how) for q, how in _RELEASED_QUEUES.items() for s in skipped.get(q, [])]
        except (ValueError, AttributeError) as error:
            problem = f"{passed} is damaged ({error}). It holds no label: delete it."
            raise InputError(problem) from None
        job.write(lambda: [Entry(SKIP, s, how=how, details={"skipped": True}) for s, how in pairs])
    path = job.folder / FILE
    said = reader.read(path) if path.exists() and job.log.latest(AUDIT) is None else {}
    said = {row: each for row, each in said.items() if job.id_of(row) not in job.journal.votes}
    if not said:
        return
    if len(job.classes.names) > (not reader.multilabel) and job.journal.votes:
        logger.info("Fitting the labels, to go on with the audit in %s", path)
        _continue_draw(job, list(said))
    job.write(
        lambda: [
            answer_entry(job.id_of(row), reader.label_of(each[0][1]), None, RANDOM, FILE)
            for row, each in said.items()
        ]
    )


def _continue_draw(job: Job, answered: list[int]) -> None:
    """That release drew with a mark of 0, whatever the predictions. This seed cancels theirs."""
    fit = current_fit(job.rows, None, job.project.connect)
    table = PredictionTable(fit.path)
    order = draw_audit(table.ids, table.n_rows, leave_out=job.rows_of(job.journal.votes))
    n_drawn = int(np.flatnonzero(np.isin(order, answered))[-1]) + 1
    seed = -(table.fingerprint.labels + table.fingerprint.confidences) % 2**64
    auditing.draw(fit, n_drawn, seed, is_planned=False)
