"""Whatever pandas, pyarrow and the csv module write comes back with the same rows and ids."""

import csv
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

from emsl_dist.io.features import chunks, read_features, text
from emsl_dist.io.output import write_table
from emsl_dist.io.rows import read_rows
from emsl_dist.io.tables import delimited, open_table
from emsl_dist.io.texts import stream_texts

N_TABLES = 16
PIECES = (
    *(
        "late",
        "my card",
        "Größe",
        "где заказ",
        "订单",
        "😀",
        "NA",
        "null",
        "0",
        "3,5",
        "1.5",
        "Total",
    ),
    *(",", ", ", ";", "\t", "|", " ", "\n", "\r\n", "\r", "\n\n", '"', '""', '27"', '"Never'),
    *(
        "'a'",
        "it's",
        "\\",
        "C:\\new",
        '\\"',
        "[",
        "]",
        "[1, 2]",
        '{"a": 1}',
        "#",
        "\x1b[0m",
        "\u2028",
    ),
)


def awkward_table(rng):
    def cell():
        return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 2, 3, 6])))

    n_rows = rng.choice([2, 5, 30, 150])
    columns = {
        "id": rng.choice([[f"t{r}" for r in range(n_rows)], [f"{r:03}" for r in range(n_rows)]]),
        "text": [*(cell() for _ in range(n_rows - 1)), "the end"],
        "note": [cell() for _ in range(n_rows)],
        "stars": [str(rng.randint(0, 5)) for _ in range(n_rows)],
    }
    names = ["text", *rng.sample(["id", "note", "stars"], rng.randint(0, 3))]
    return pd.DataFrame({name: columns[name] for name in rng.sample(names, len(names))})


def by_pandas(frame, path, delimiter, rng):
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    ending, encoding = rng.choice(["\n", "\r\n"]), rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    frame.to_csv(
        path, sep=delimiter, index=False, quoting=quoting, lineterminator=ending, encoding=encoding
    )


def by_pyarrow(frame, path, delimiter, rng):
    table = pa.table(frame.mask(frame == "") if rng.random() < 0.5 else frame)
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter=delimiter))


def by_csv(frame, path, delimiter, rng):
    with open(path, "w", encoding="utf-8", newline="") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([frame, *frame.values])


@pytest.mark.parametrize("write", [by_pandas, by_pyarrow, by_csv])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_awkward_texts(tmp_path, monkeypatch, write, delimiter):
    for seed in range(N_TABLES):
        rng = random.Random(f"{seed}{write.__name__}{delimiter}")
        frame = awkward_table(rng)
        monkeypatch.setattr(delimited, "BLOCK_CHARS", 4 * len(frame) if seed % 2 else 2**20)
        write(frame, path := tmp_path / "t.csv", delimiter, rng)
        found = pd.concat(stream_texts(path))
        ids = frame["id"] if "id" in frame else map(str, frame.index)
        assert found["id"].tolist() == list(ids), seed
        assert found["text"].tolist() == [cell.strip() for cell in frame["text"]], seed
        own = pa.concat_tables(read_rows(path, text_columns=["text"])).to_pandas().fillna("")
        assert own.values.tolist() == frame.map(str.strip).values.tolist(), seed


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("write", [by_pandas, by_pyarrow, by_csv])
def test_features_beside_awkward_texts_in_parts(tmp_path, monkeypatch, write):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    for seed in range(N_TABLES):
        rng = random.Random(seed)
        frame = awkward_table(rng)
        values = np.random.default_rng(seed).normal(size=(len(frame), 3)).round(4)
        frame[["a", "b", "c"]] = values
        write(frame, path := tmp_path / "x.csv", rng.choice(",;\t"), rng)
        found = read_features(path, text.Request(columns=["a,b,c"]))
        np.testing.assert_array_equal(found.array.compute(scheduler="sync"), values, str(seed))
        assert found.ids.tolist() == frame["id"].tolist() if "id" in frame else found.ids is None


def test_a_table_that_was_written_under_a_json_name_can_be_read(tmp_path):
    write_table(tmp_path / "p.json", {"id": ["a", "b"], "label": ["cat", "dog"]})
    assert open_table(tmp_path / "p.json").head.to_numpy().tolist()[-1] == ["b", "dog"]
