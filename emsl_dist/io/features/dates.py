"""Dates and times of day, as people and programs write them, in days since 1970."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

ISO = "ISO8601"
# Three parts with a digit among them, a year and a month, or a time of day.
_LIKE_A_DATE = r"\d[-/. ,]+\w+[-/. ,]+\d|[a-z]\.? \d\d?,? \d|^\d{4}-\d\d$|^\d\d?:\d\d"
_TIME_ZONE = r"(:\d\d(?:\.\d+)?) ?(?:z|utc|gmt|[+\-]\d\d(?::?\d\d)?)$"
# pandas guesses neither a year of two digits nor a time with no date.
_SHORT_DATES = ("%m/%d/%y", "%d/%m/%y", "%d.%m.%y", "%d-%b-%y", "%m/%d/%y %H:%M", "%d/%m/%y %H:%M")
_TIMES = ("%H:%M:%S", "%H:%M:%S.%f", "%H:%M", "%I:%M %p")
_LEAST_SHARE = 0.9
_TRIED_CELLS, _GUESSED_CELLS = 2000, 5


def date_format(cells: pa.Array) -> str | None:
    """Return the format that reads most of some filled cells, or None if they are no dates.

    Where day and month could be either way round, the month comes first, except in 1.2.2024.
    """
    cells = cells.take(np.arange(0, len(cells), -(-len(cells) // _TRIED_CELLS)))
    if np.mean(pc.match_substring_regex(cells, _LIKE_A_DATE)) < _LEAST_SHARE:
        return None
    text = _local(cells)
    with warnings.catch_warnings(action="ignore"):  # that the day cannot come first, or must
        guesses = [
            guess_datetime_format(cell, dayfirst=is_swapped != ("." in cell[:3]))
            for is_swapped in (False, True)
            for cell in map(_with_title_case, text[:_GUESSED_CELLS])
        ]
    formats = dict.fromkeys([ISO, *filter(None, guesses), *_SHORT_DATES, *_TIMES])
    shares = {name: np.isfinite(_parsed(text, name)).mean() for name in formats}
    best = max(shares, key=shares.__getitem__)
    return best if shares[best] >= _LEAST_SHARE else None


def to_days(cells: pa.Array, usual_format: str) -> np.ndarray:
    """Return the days since 1970 by the local clock, with NaN for a cell that is no date.

    New samples may spell their dates in another way than `usual_format`.
    """
    text = _local(cells)
    days = _parsed(text, usual_format)
    is_dated = np.asarray(pc.match_substring_regex(cells, _LIKE_A_DATE))
    is_day_first = usual_format.startswith("%d")
    others = _TIMES if usual_format in _TIMES else (ISO, "mixed")
    for other in others:
        if (is_left := np.isnan(days) & is_dated).any():
            days[is_left] = _parsed(text[is_left], other, is_day_first and other == "mixed")
    return days


def _local(cells: pa.Array) -> np.ndarray:
    local = pc.utf8_upper(pc.replace_substring_regex(cells, _TIME_ZONE, r"\1"))
    return local.to_numpy(zero_copy_only=False)


def _with_title_case(cell: str) -> str:
    """pandas knows the names of months and days only as Jan or Monday."""
    return re.sub(r"[A-Z]{3,}", lambda word: word[0].title(), cell)


def _parsed(text: np.ndarray, name: str, is_day_first: bool = False) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(text, format=name, errors="coerce", utc=True, dayfirst=is_day_first)
    seconds = times.tz_localize(None).to_numpy().astype("datetime64[s]")
    return (seconds - np.datetime64(0, "s")) / np.timedelta64(1, "D")
