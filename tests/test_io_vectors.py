"""Features as other people's tables hold them: vectors in cells, parts, gaps and totals."""

import functools
import http.server
import json
import threading
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from emsl_dist.errors import InputError
from emsl_dist.graph.reading import open_source
from emsl_dist.io.features import chunks, text
from emsl_dist.io.labels import read_labels

X = np.random.default_rng(0).normal(size=(60, 20)).round(3)
IDS = [f"s{row}" for row in range(len(X))]
NOTES = pd.DataFrame({"id": IDS, "stars": np.arange(60) % 5, "note": "a, b"})
FRAME = pd.DataFrame(X, pd.Index(IDS, name="id")).add_prefix("pc_")
pytestmark = pytest.mark.filterwarnings("ignore:.*left out")


@pytest.fixture(params=["whole", "in parts"])
def chunking(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 4000)
        monkeypatch.setattr(text, "BLOCK_BYTES", 4000)


def read(path, **options):
    source, ids = open_source(path, **options)
    values = source.array.compute(scheduler="sync") if source.is_lazy else source.array
    return values, None if ids is None else ids.tolist()


def check(path, values=X, ids=IDS, **options):
    found, found_ids = read(path, **options)
    np.testing.assert_allclose(found, values, rtol=1e-6)
    assert found_ids == ids


def joined(row, separator=", "):
    return separator.join(map(str, row))


SPELLINGS = {
    "list": lambda row: str(row.tolist()),
    "numpy's print, over several lines": str,
    "numpy's repr": lambda row: repr(row.astype(np.float32)),
    "numpy's scalars": lambda row: str(list(row)),
    "a batch of one": lambda row: str([row.tolist()]),
    "tensor": lambda row: f"tensor([{joined(row)}], device='cuda:0', grad_fn=<SelectBackward0>)",
    "postgres": lambda row: "{" + joined(row, ",") + "}",
    "R": lambda row: f"c({joined(row)})",
    "spaces": lambda row: joined(row, " "),
    "semicolons": lambda row: joined(row, ";"),
    "commas": lambda row: joined(row, ","),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_vector_as_text_is_used_alone(tmp_path, chunking, spelling):
    table = NOTES.assign(vector=[SPELLINGS[spelling](row) for row in X])
    table.to_csv(tmp_path / "x.csv", index=False)
    table.to_csv(tmp_path / "x.tsv", index=False, sep="\t")
    table.to_parquet(tmp_path / "x.parquet")
    with pytest.warns(UserWarning, match="vectors in 'vector': left out 'stars'.*--feature-col"):
        check(tmp_path / "x.csv")
    for form in tmp_path / "x.tsv", tmp_path / "x.parquet", table:
        check(form)


@pytest.mark.parametrize(
    "vectors",
    [
        pa.array(X.tolist()),
        pa.array(X.reshape(-1, 4, 5).tolist()),
        pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(-1, 4, 5).astype(np.float32)),
        pa.array([{"type": 1, "indices": None, "values": row} for row in X.tolist()]),
    ],
    ids=["list", "nested", "tensor", "spark"],
)
def test_a_vector_in_parquet_is_used_alone(tmp_path, vectors):
    tokens, boxes = [list(range(6 + row % 9)) for row in range(60)], X[:, :4].tolist()
    table = pa.table(NOTES.assign(tokens=tokens, box=boxes)).append_column("v", vectors)
    pq.write_table(table, tmp_path / "x.parquet")
    check(tmp_path / "x.parquet")


def test_vectors_in_frames_json_and_semicolons(tmp_path):
    check(NOTES.assign(v=list(X.reshape(-1, 4, 5))))
    table = NOTES.assign(v=X.tolist())
    table.to_csv(tmp_path / "x.csv", sep=";", index=False)
    table.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    (tmp_path / "x.json").write_text(json.dumps(table.to_dict("records")))
    for form in table, *tmp_path.iterdir():
        check(form)


def test_an_option_names_the_columns(tmp_path):
    FRAME.assign(v=X[:, :8].tolist(), age=7).to_csv(path := tmp_path / "x.csv")
    with pytest.raises(InputError, match=r"vectors in 'v' or the 21 columns.*--feature-columns"):
        read(path)
    check(path, columns="PC_*")
    check(path, np.column_stack([X[:, :8], np.full(60, 7), X[:, 3]]), columns=["v", "age,pc_3"])
    with pytest.raises(InputError, match="is named 'typo'"):
        read(path, columns="typo")


def test_a_place_beside_many_columns_is_no_embedding(tmp_path):
    FRAME.assign(place="48.13, 11.58").to_csv(tmp_path / "x.csv")
    check(tmp_path / "x.csv")


@pytest.mark.parametrize(
    ("cell", "message"),
    [("[0.1, ..., 0.2]", "cut short"), ("[0.1, 0.2]", "2 values"), ("", "missing.*--impute")],
)
def test_a_bad_vector_is_named(tmp_path, cell, message):
    cells = [cell if row == 7 else str(values) for row, values in enumerate(X.tolist())]
    pd.DataFrame({"id": IDS, "v": cells}).to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(InputError, match=f"line 9, column 'v': .*{message}"):
        read(tmp_path / "x.csv")


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
@pytest.mark.parametrize("ids", [IDS, range(60)])
def test_a_table_of_texts_points_to_embed(tmp_path, name, ids):
    table = pd.DataFrame({"id": ids, "text": "My card, it is late"})
    getattr(table, f"to_{name[2:]}")(tmp_path / name, index=False)
    with pytest.raises(InputError, match="emsl embed"):
        read(tmp_path / name)


def test_folders_of_parts_under_any_name(tmp_path):
    for folder in "data", "athena", "arrays", "each":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "_SUCCESS").touch()
    (tmp_path / "data/README.md").write_text("Embeddings")
    for part in range(12):
        rows = slice(5 * part, 5 * part + 5)
        FRAME[rows].to_parquet(tmp_path / f"data/train-{part}.parquet")
        FRAME[rows].to_parquet(tmp_path / f"athena/{part:06}_0")
        np.save(tmp_path / f"arrays/{part}.npy", X[rows].astype("f8" if part else "f4"))
    for name, row in zip(IDS, X, strict=True):
        np.save(tmp_path / f"each/{name}.npy", row)
    for folder in "data", "athena", "each":
        check(tmp_path / folder)
    check(tmp_path / "arrays", ids=None)
    np.save(tmp_path / "arrays/labels.npy", np.zeros(60))
    with pytest.raises(InputError, match=r"labels\.npy: 60 values a row"):
        read(tmp_path / "arrays")


def test_hive_partitions_hold_features_and_labels(tmp_path):
    classes = ["a/b", "c", None] * 20
    FRAME.assign(label=classes).to_parquet(tmp_path / "t", partition_cols=["label"])
    values, ids = read(tmp_path / "t")
    np.testing.assert_array_equal(values, FRAME.loc[ids])
    assert sorted(ids) == sorted(IDS)
    labels = read_labels(tmp_path / "t", IDS, 60)
    assert (labels.classes.tolist(), labels.y.tolist()) == (["a/b", "c"], [0, 1, -1] * 20)


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_uuids_are_ids(tmp_path, kind):
    names = [uuid.UUID(int=row**20) for row in range(60)]
    ids = pa.array([name.bytes for name in names], pa.binary(16)).cast(kind)
    pq.write_table(pa.table({"id": ids, "v": X.tolist(), "label": IDS}), tmp_path / "x.parquet")
    check(tmp_path / "x.parquet", ids=[*map(str, names)])
    assert (read_labels(tmp_path / "x.parquet", [*map(str, names)], 60).y >= 0).all()


def test_ids_that_pandas_saved_as_a_range(tmp_path):
    FRAME.set_axis(pd.RangeIndex(1, 61, name="id")).to_parquet(tmp_path / "x.parquet")
    check(tmp_path / "x.parquet", ids=[str(row) for row in range(1, 61)])


def test_a_url_with_a_query(tmp_path):
    FRAME.to_parquet(tmp_path / "x.parquet")
    FRAME.to_csv(tmp_path / "x.csv.gz")
    np.save(tmp_path / "x.npy", X)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            for name, ids in ("x.parquet", IDS), ("x.csv.gz", IDS), ("x.npy", None):
                check(f"http://127.0.0.1:{server.server_port}/{name}?download=a.zip", ids=ids)
        finally:
            server.shutdown()


@pytest.mark.parametrize("column", ["id", "wine"])
def test_a_last_row_of_totals_is_no_sample(tmp_path, chunking, column):
    (tmp_path / "x.csv").write_text(
        FRAME.rename_axis(column).to_csv() + "Total,," + joined(X.sum(axis=0)[1:], ",") + "\n\n"
    )
    with pytest.warns(UserWarning, match="last row, named 'Total'"):
        check(tmp_path / "x.csv", ids=IDS if column == "id" else None)


@pytest.mark.parametrize(("how", "average"), [("median", np.nanmedian), ("mean", np.nanmean)])
def test_gaps_are_filled_alike_in_every_form(tmp_path, chunking, how, average):
    holed = FRAME.mask(np.random.default_rng(1).random(X.shape) < np.linspace(0, 0.6, 20))
    expected = np.where(holed.isna(), average(holed, axis=0), holed)
    holed.to_csv(tmp_path / "blank.csv")
    holed.to_csv(tmp_path / "na.csv", na_rep="NA", sep=";", decimal=",")
    holed.to_parquet(tmp_path / "x.parquet")
    for form in holed, holed.astype("Float64"), *tmp_path.iterdir():
        check(form, expected, impute=how)
    check(tmp_path / "na.csv", np.where(holed.isna(), np.nanmedian(holed, axis=0), holed))
    holed.to_csv(tmp_path / "bare.csv", header=False, index=False)
    with pytest.raises(InputError, match=r"line 1, column .* missing value.*--impute"):
        read(tmp_path / "bare.csv")


def test_a_column_may_start_with_a_long_gap_and_notes_may_follow(tmp_path):
    late = np.where(np.arange(150) < 120, np.nan, 7)
    table = pd.DataFrame({"id": range(150), "a": 1, "late": late}).to_csv(index=False)
    (tmp_path / "x.csv").write_text(table + "\nSource: the ward's own records\n")
    check(tmp_path / "x.csv", [[1, 7]] * 150, [*map(str, range(150))], impute="median")


def test_sparse_files_and_frames_stay_sparse(tmp_path):
    matrix = sp.random_array((60, 5000), density=0.001, rng=0)
    sp.save_npz(tmp_path / "x.npz", matrix.tocsc())
    frame = pd.DataFrame(matrix.toarray()[:, :50]).astype(pd.SparseDtype(float, 0))
    for form in tmp_path / "x.npz", frame:
        values, _ = read(form)
        assert sp.issparse(values)
        assert (values != matrix.tocsr()[:, : values.shape[1]]).nnz == 0


def test_a_sparse_file_with_wild_indices_is_refused(tmp_path):
    parts = {"data": [1.0], "indices": [10**6], "indptr": [0, 1, 1], "shape": [2, 3]}
    np.savez(tmp_path / "x.npz", format=b"csr", **parts)
    with pytest.raises(InputError, match=r"x\.npz: cannot be read"):
        read(tmp_path / "x.npz")
