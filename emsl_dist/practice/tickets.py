"""Generated support tickets, with simulated votes and guesses."""

import numpy as np
import pandas as pd

N_TICKETS, N_TOMORROW, N_VOTED = 1200, 500, 300
_RARE, _N_RARE = "privacy", 15
_DESCRIPTIONS = {
    "refund": "wants money back for a purchase",
    "delivery": "a parcel is late, lost or sent to the wrong place",
    "login": "cannot sign in to the account",
    "billing": "a question about an invoice, a card or a charge",
    "damaged": "the item arrived broken or does not work",
    _RARE: "wants personal data erased or handed over",
}
_REQUESTS = {
    "refund": (
        "I sent the {item} back {when} and still have not been paid back.",
        "Can I return the {item} and get my money back?",
        "I changed my mind about the {item}, so please reimburse me.",
        "You promised a credit for the {item} {when}. Where is it?",
        "The {item} is not what I expected and I want a refund.",
        "How long until the amount for the returned {item} is in my bank?",
        "Please undo my purchase of the {item}.",
    ),
    "delivery": (
        "The {item} was due {when} and has not turned up.",
        "Tracking for the {item} has not moved since {when}.",
        "The courier left my {item} at another address {when}.",
        "When will you ship the {item}?",
        "It says delivered, but there is no {item} at my door.",
        "Can the {item} go to my office instead of my home?",
        "Only one of two boxes came {when}, and the {item} is in the other.",
    ),
    "login": (
        "My password stopped working {when}.",
        "The reset link never reaches my inbox, so I cannot order the {item}.",
        "I have been locked out since {when}.",
        "The six-digit code is rejected when I try to check on my {item}.",
        "I have a new phone and the app no longer knows me.",
        "The site sends me back to the start page whenever I sign in.",
        "I forgot which address I registered with when I bought the {item}.",
    ),
    "billing": (
        "I was charged twice for the {item} {when}.",
        "Please send an invoice for the {item} with our tax number on it.",
        "My card was declined {when}, though there is money on it.",
        "The total for the {item} is higher than the price on the site.",
        "Can I pay for the {item} in instalments?",
        "There is a fee on my statement from {when} that I do not recognise.",
        "My voucher was not taken off the price of the {item}.",
    ),
    "damaged": (
        "The {item} came {when} with a crack down one side.",
        "My new {item} will not switch on.",
        "The box was crushed and the {item} inside is dented.",
        "The {item} gave up {when}, after two days of use.",
        "A part of the {item} snapped off as I unpacked it.",
        "The {item} rattles and smells of burning.",
        "There are deep scratches on the {item} that you sent.",
    ),
    _RARE: (
        "Erase everything that you hold about me, including my order of the {item}.",
        "Send me a copy of all the personal data in my account.",
        "Who gave you the right to share my address {when}?",
        "I withdraw my consent to being tracked on your site.",
        "Close my account for good and wipe my details.",
    ),
}
# Of no class in the project: only tomorrow's tickets have these.
_JOB_SEEKING = (
    "Do you have any vacancies in your warehouse?",
    "I applied for the summer internship {when} and heard nothing.",
    "Where should I send my CV?",
    "What is the salary for the night shift?",
)
_ITEMS = ("kettle", "lamp", "printer", "blender", "monitor", "heater", "radio", "drill", "camera")
_TIMES = ("yesterday", "last week", "on Monday", "three days ago", "a month ago", "on Friday")
_OPENINGS = ("", "", "Hello.", "Good morning.", "Hi there!", "Sorry to bother you.", "Me again.")
# Some mention another class's subject, as real tickets do.
_CLOSINGS = (
    *("", "", "Thanks.", "Please help.", "This is urgent.", "I am not happy."),
    *("I paid by card.", "The last parcel was fine.", "It is all in my account."),
    *("I kept the box and the receipt.", "The old one never broke."),
)
_VOTERS = {"first": 0.95, "second": 0.85, "third": 0.7}
_LLM_ACCURACY = 0.75


def ticket_tables() -> dict[str, pd.DataFrame]:
    """Return the tables by file name. They are the same on every call."""
    rng = np.random.default_rng(0)
    common = [name for name in _DESCRIPTIONS if name != _RARE]
    labels = rng.permutation([*rng.choice(common, N_TICKETS - _N_RARE), *[_RARE] * _N_RARE])
    ids = np.array([f"T{number:04}" for number in range(N_TICKETS + N_TOMORROW)])
    truth = pd.DataFrame({"id": ids[:N_TICKETS], "label": labels})
    today = [_REQUESTS[name] for name in labels]
    tomorrow = [_REQUESTS[name] for name in rng.choice(common, N_TOMORROW)]
    tomorrow[::5] = [_JOB_SEEKING] * len(tomorrow[::5])
    votes = [
        _with_mistakes(truth.head(N_VOTED), accuracy, common, rng).assign(annotator=name)
        for name, accuracy in _VOTERS.items()
    ]
    return {
        "tickets.csv": _tickets(ids[:N_TICKETS], today, rng),
        "tomorrow.csv": _tickets(ids[N_TICKETS:], tomorrow, rng),
        "classes.csv": pd.DataFrame(_DESCRIPTIONS.items(), columns=["label", "description"]),
        "votes.csv": pd.concat(votes),
        "llm.csv": _with_mistakes(truth, _LLM_ACCURACY, common, rng),
        "truth.csv": truth,
    }


def _tickets(
    ids: np.ndarray, requests: list[tuple[str, ...]], rng: np.random.Generator
) -> pd.DataFrame:
    bodies = []
    for wordings in requests:
        request = rng.choice(wordings).format(item=rng.choice(_ITEMS), when=rng.choice(_TIMES))
        bodies.append(f"{rng.choice(_OPENINGS)} {request} {rng.choice(_CLOSINGS)}".strip())
    channels = rng.choice(["email", "chat", "web form"], len(ids))
    return pd.DataFrame({"id": ids, "body": bodies, "channel": channels})


def _with_mistakes(
    truth: pd.DataFrame, accuracy: float, classes: list[str], rng: np.random.Generator
) -> pd.DataFrame:
    """Return the labels, of which a share of about 1 - `accuracy` is moved to another class."""
    others = [rng.choice([name for name in classes if name != own]) for own in truth["label"]]
    is_right = rng.random(len(truth)) < accuracy
    return truth.assign(label=np.where(is_right, truth["label"], others))
