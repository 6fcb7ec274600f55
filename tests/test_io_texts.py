"""Texts by id."""

import pandas as pd
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.output import write_table
from emsl_dist.io.texts import read_texts, stream_texts

TEXTS = ['Where is my "card"; it\'s late, again', "", "two\nlines", "=1+1", "NA"]
IDS = ["007", "b", "c", "d", "e"]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv.gz", "t.xlsx", "t.parquet"])
@pytest.mark.parametrize("ids", [IDS, None])
def test_every_row_keeps_its_id_and_text(tmp_path, name, ids):
    write_table(tmp_path / name, {"Text": TEXTS, "n": range(5)} | ({"id": ids} if ids else {}))
    table = pd.concat(stream_texts(tmp_path / name))
    assert table["text"].tolist() == TEXTS
    assert table["id"].tolist() == (ids or list("01234"))
    found = read_texts(tmp_path / name, ["c", 2, "missing"])
    assert found.to_dict() == {"c" if ids else "2": "two\nlines"}


def test_the_column_of_texts_is_named_where_in_doubt(tmp_path):
    write_table(tmp_path / "t.csv", {"id": IDS, "question": TEXTS, "answer": IDS})
    with pytest.raises(InputError, match=r"found 'id', 'question', 'answer'.*--text-column"):
        read_texts(tmp_path / "t.csv")
    assert read_texts(tmp_path / "t.csv", text_column="question").tolist() == TEXTS
