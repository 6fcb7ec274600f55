"""Write a practice set, and answer questions about it in place of a person."""

from pathlib import Path

import pandas as pd

from emsl_dist.errors import InputError
from emsl_dist.io.files import PathLike
from emsl_dist.io.tables import reading
from emsl_dist.practice.customers import customer_tables
from emsl_dist.practice.digits import PICTURES, digit_tables, write_pictures
from emsl_dist.practice.tickets import ticket_tables
from emsl_dist.store.disk import replacing

TRUTH = "truth.csv"
_TABLES = {"tickets": ticket_tables, "digits": digit_tables, "customers": customer_tables}


def write_set(name: str, folder: PathLike) -> list[str]:
    """Write a practice set into a folder, and return the names written. Nothing is replaced."""
    place, tables = Path(folder), _TABLES[name]()
    names = [PICTURES, *tables] if name == "digits" else list(tables)
    taken = [file for file in names if (place / file).exists()]
    if taken:
        raise InputError(f"{place / taken[0]} exists already. Practise in an empty folder.")
    for file, table in tables.items():
        table.to_csv(place / file, index=False)
    if name == "digits":
        write_pictures(place / PICTURES)
    return names


def answered(questions: pd.DataFrame, folder: PathLike) -> pd.DataFrame:
    """Return the questions with each empty `label` filled in from the folder's truth."""
    truth = pd.read_csv(Path(folder) / TRUTH, dtype=str, index_col="id")["label"]
    if not {"id", "label"} <= set(questions) or not questions["id"].isin(truth.index).all():
        raise InputError(f"These are not questions about the practice set in {folder}.")
    given = questions["label"].mask(questions["label"] == "")
    return questions.assign(label=given.where(given.notna(), questions["id"].map(truth)))


def answer_file(path: PathLike) -> pd.Series:
    """Fill in a CSV table of questions beside a practice set, and return each label's count."""
    file = Path(path)
    if file.suffix != ".csv" or not file.is_file() or not file.with_name(TRUTH).is_file():
        raise InputError(f"{file} is not a .csv file beside the {TRUTH} of a practice set.")
    with reading(file):
        questions = pd.read_csv(file, dtype=str, keep_default_na=False)
    answers = answered(questions, file.parent)
    with replacing(file) as draft:
        answers.to_csv(draft, index=False)
    return answers["label"].value_counts()
