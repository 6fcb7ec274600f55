"""A table's own columns, row for row with its texts or its features."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from emsl_dist.errors import InputError
from emsl_dist.io.features import read_features
from emsl_dist.io.rows import Columns, describe_table, is_table, read_rows
from emsl_dist.io.tables import delimited
from emsl_dist.io.texts import stream_texts

FRAME = pd.DataFrame(
    {
        "id": ["007", "b", "c"],
        "subject": ["Late", None, "Refund"],
        "body": ["Where is it?", "Thanks", None],
        "stars": [1, 5, 3],
    }
)


def rows(source, **options):
    return pa.concat_tables(read_rows(source, **options)).to_pydict()


def test_text_stays_as_typed_and_types_are_kept(tmp_path):
    FRAME.to_csv(tmp_path / "t.csv", index=False)
    FRAME.to_excel(tmp_path / "t.xlsx", index=False)
    FRAME.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    FRAME.to_parquet(tmp_path / "t.parquet")
    typed = pa.table(FRAME).to_pydict()
    for name in "t.csv", "t.xlsx", "t.jsonl":
        assert rows(tmp_path / name, text_columns=["body"]) == typed | {"stars": ["1", "5", "3"]}
    for source in tmp_path / "t.parquet", FRAME, pa.table(FRAME), dd.from_pandas(FRAME, 2):
        assert is_table(source)
        assert rows(source, text_columns=["body"]) == rows(source) == typed
        assert describe_table(source) == Columns(list(FRAME), "id", ["body"], ["stars"], [])
        texts = pd.concat(stream_texts(source, ["subject", "body"]))
        assert texts.values.tolist() == [
            ["007", "Late\nWhere is it?"],
            ["b", "Thanks"],
            ["c", "Refund"],
        ]


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("batch", [1, 20, 1000])
def test_the_three_readers_agree_on_the_samples(tmp_path, monkeypatch, batch):
    monkeypatch.setattr(delimited, "BLOCK_CHARS", batch)
    (path := tmp_path / "t.csv").write_text(
        "Export\n\nid,text,x,x,\na1,one,1,2,\n\n,,,,\nid,text,x,x,\na2,,3,4,\na3,three,5,6,\n"
        "Total,,9,12,\n\nSource: the ward\n"
    )
    expected = {
        "id": ["a1", "a2", "a3"],
        "text": ["one", None, "three"],
        "x": ["1", "3", "5"],
        "x.1": ["2", "4", "6"],
    }
    assert rows(path) == rows(path, text_columns=["text"]) == expected
    assert pd.concat(stream_texts(path))["id"].tolist() == expected["id"]
    assert read_features(path).ids.tolist() == expected["id"]
    assert sum(map(len, read_rows(path, columns=[]))) == 3


def test_vectors_and_pictures_are_left_out_and_an_index_is_kept(tmp_path):
    day = datetime.date(2020, 2, 3)
    frame = pd.DataFrame(
        {
            "embedding": list(np.eye(2, 8)),
            "picture": [{"bytes": b"\x89", "path": None}] * 2,
            "raw": [b"\xff", b"\0"],
            "tags": [["a", "b"], []],
            "day": [day, None],
        },
        index=["p", "q"],
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for source in frame, tmp_path / "t.parquet":
        assert rows(source) == {"tags": [["a", "b"], []], "day": [day, None], "index": ["p", "q"]}
        found = describe_table(source)
        assert (found.id_column, found.vector_columns) == ("index", ["embedding"])
        assert rows(source, columns=["index"]) == {"index": ["p", "q"]}
    with pytest.raises(InputError, match="has no column 'raw'"):
        read_rows(frame, columns=["raw"])


def test_arrays_and_pictures_are_no_tables(tmp_path):
    (tmp_path / "a.png").touch()
    assert not any(map(is_table, [np.eye(2), tmp_path, "x.npy", "x.zarr", "images.tar.gz"]))
