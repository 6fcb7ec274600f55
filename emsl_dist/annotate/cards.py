"""A sample as the page takes it: what it is, what has been said of it, and what is guessed."""

from emsl_dist.annotate.desk import AUDIT, Desk, Lead
from emsl_dist.annotate.labels import Json, as_findings
from emsl_dist.project import answers as logged
from emsl_dist.project.answers import label_in


def card(desk: Desk, row: int, is_brief: bool = False, is_blind: bool = False) -> Json:
    """Return a sample with its `votes` and its `guess`. A sample of the audit shows no guess."""
    job, journal = desk.job, desk.job.journal
    sample = job.id_of(row)
    guess, likeliest = desk.guesses.at(row)
    if is_blind or sample in journal.reserved:
        guess, likeliest = None, []

    def now(name: str) -> str | None:
        renamed = journal.changes.name_now(name, desk.guesses.seen)
        return renamed and job.classes.find(renamed)

    present = None if guess is None else list(dict.fromkeys(filter(None, map(now, guess))))
    has_guess = present is not None and (present or journal.multilabel)
    votes = [] if is_blind else journal.standing(sample)
    return job.samples.describe(row, is_brief) | {
        "version": journal.version(sample),
        "seen": journal.last,
        "votes": [{"person": v.annotator, "label": job.shown(label_in(v))} for v in votes],
        "guess": {"present": present, "unknown": []} if has_guess else None,
        "likeliest": [[now(name), round(score, 3)] for name, score in likeliest if now(name)],
        "is_audited": sample in journal.reserved,
    }


def question_card(desk: Desk, lead: Lead, queue: str) -> Json:
    """Return a question's sample, with why it is asked and its nearest labelled neighbours."""
    job, is_blind = desk.job, queue == AUDIT or lead.how == logged.SECOND
    shown = card(desk, lead.row, is_blind=is_blind)
    near = [] if is_blind else desk.neighbours.get(lead.row, [])
    neighbours = [card(desk, row, is_brief=True) for row in near]
    if lead.likelier:
        likelier = as_findings(lead.likelier) if job.journal.multilabel else lead.likelier
        # Many doubted labels are right, so Enter keeps the label.
        shown |= {"guess": shown["votes"][-1]["label"], "suggestion": job.shown(likelier)}
        shown["likeliest"] = [] if job.journal.multilabel else [[lead.likelier, None]]
    elif lead.how == logged.SETTLED:  # the fit has seen the votes, so its guess is no third opinion
        shown |= {"guess": None, "likeliest": []}
    neighbours = [each for each in neighbours if each["votes"] and not each["is_audited"]]
    return shown | {"how": lead.how, "note": lead.note, "neighbours": neighbours}
