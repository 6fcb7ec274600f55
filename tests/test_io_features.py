"""Features in every format, against the array that was saved."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from emsl_dist.errors import InputError
from emsl_dist.io.features import chunks, read_features, text

X = np.random.default_rng(0).normal(size=(300, 6)).round(5)
IDS = [f"{row:04}" for row in range(len(X))]
FRAME = pd.DataFrame(X, columns=list("abcdef"))
NAMED = pd.concat([pd.DataFrame({"id": IDS}), FRAME], axis=1)


@pytest.fixture(params=["whole", "in parts"])
def chunking(request, monkeypatch):
    if request.param == "in parts":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 4000)
        monkeypatch.setattr(text, "BLOCK_BYTES", 3000)
    return request.param


def save_zarr(path):
    zarr.create_array(path, data=X.reshape(-1, 2, 3), chunks=(50, 1, 3))
    zarr.create_array(f"{path}/ids", shape=len(IDS), dtype=str)[:] = IDS


def save_titled(path):
    path.write_text(
        "Export of 2024,3\n\n" + NAMED.to_csv(index=False).replace("\n", "\n\n") + ",,\n"
    )


WITH_IDS = {
    "x.zarr": save_zarr,
    "columns.parquet": lambda p: NAMED.to_parquet(p, row_group_size=70),
    "list.parquet": lambda p: pq.write_table(pa.table({"v": X.tolist(), "id": IDS}), p),
    "index.parquet": lambda p: FRAME.set_axis(IDS).to_parquet(p),
    "x.csv": lambda p: NAMED.to_csv(p, index=False),
    "index.csv": lambda p: pd.DataFrame(X, index=IDS).to_csv(p),
    "both.csv": lambda p: NAMED.to_csv(p),
    "x.tsv": lambda p: NAMED.to_csv(p, index=False, sep="\t", encoding="utf-16"),
    "commas.csv": lambda p: NAMED.to_csv(
        p, index=False, sep=";", decimal=",", encoding="utf-8-sig"
    ),
    "title.csv": save_titled,
    "x.csv.gz": lambda p: NAMED.to_csv(p, index=False),
    "x.xlsx": lambda p: NAMED.to_excel(p, index=False, startrow=1, startcol=1),
}
WITHOUT_IDS = {
    "x.npy": lambda p: np.save(p, X),
    "images.npy": lambda p: np.save(p, np.asfortranarray(X.reshape(-1, 2, 3).astype(">f8"))),
    "x.zarr": lambda p: zarr.create_array(p, data=X, chunks=(40, 6), zarr_format=2),
    "x.parquet": FRAME.to_parquet,
    "header.csv": lambda p: FRAME.to_csv(p, index=False),
    "numbered.csv": lambda p: pd.DataFrame(X).to_csv(p, index=False),
    "bare.csv": lambda p: np.savetxt(p, X, delimiter=","),
    "bare-commas.csv": lambda p: FRAME.to_csv(p, index=False, header=False, sep=";", decimal=","),
    "named.txt": lambda p: np.savetxt(p, X, header="a b c d e f"),
    "savetxt.txt": lambda p: np.savetxt(p, X),
}


@pytest.mark.parametrize(
    ("name", "save", "ids"),
    [(*case, IDS) for case in WITH_IDS.items()] + [(*case, None) for case in WITHOUT_IDS.items()],
    ids=[*WITH_IDS, *WITHOUT_IDS],
)
def test_every_format_gives_the_saved_array(tmp_path, chunking, name, save, ids):
    save(tmp_path / name)
    features = read_features(tmp_path / name)
    np.testing.assert_array_equal(features.array.compute(scheduler="sync"), X)
    assert ids == (None if features.ids is None else features.ids.tolist())
    assert features.array.numblocks[1] == 1
    assert (features.array.numblocks[0] > 1) == (chunking == "in parts")
    assert [len(block.compute(scheduler="sync")) for block in features.array.blocks] == [
        *features.array.chunks[0]
    ]


@pytest.mark.parametrize("chunking", ["in parts"], indirect=True)
@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "x.parquet", "header.csv"])
def test_workers_read_the_file_themselves(tmp_path, monkeypatch, chunking, client, name):
    monkeypatch.chdir(tmp_path)
    WITHOUT_IDS[name](tmp_path / name)
    array = read_features(name).array
    assert len(pickle.dumps(array)) < X.nbytes / 3
    np.testing.assert_array_equal(client.compute(array).result(), X)


def test_a_folder_of_parquet_parts_keeps_its_order(tmp_path):
    parts = dd.from_pandas(FRAME, npartitions=12)
    parts.to_parquet(tmp_path / "x.parquet", compute_kwargs={"scheduler": "sync"})
    features = read_features(tmp_path / "x.parquet")
    np.testing.assert_array_equal(features.array.compute(scheduler="sync"), X)
    assert features.ids is None


def test_an_absurdly_wide_table_is_refused(tmp_path):
    (tmp_path / "x.csv").write_text("1," * 1_000_000)
    with pytest.raises(InputError, match="line 1: too long"):
        read_features(tmp_path / "x.csv")


def test_text_and_labels_are_not_features(tmp_path):
    NAMED.rename(columns={"id": "scan"}).assign(note="x", Label=1).to_csv(
        tmp_path / "x.csv", index=False
    )
    with pytest.warns(UserWarning, match="left out 'note', 'Label'"):
        features = read_features(tmp_path / "x.csv", id_column="scan")
    np.testing.assert_array_equal(features.array.compute(scheduler="sync"), X)
    assert features.ids.tolist() == IDS


@pytest.mark.parametrize("row", [0, 250])
@pytest.mark.parametrize("cell", ["1,234", "12 kg"])
def test_a_bad_cell_is_named_before_any_work(tmp_path, chunking, row, cell):
    frame = NAMED.astype(str)
    frame.loc[row, "c"] = cell
    frame.to_csv(tmp_path / "x.csv", index=False)
    with pytest.raises(InputError, match=rf"x\.csv, line {row + 2}, column 'c'"):
        read_features(tmp_path / "x.csv")


def test_ids_must_be_unique(tmp_path):
    (tmp_path / "x.csv").write_text("id,a\nx,1\ny,2\nx,3\n")
    with pytest.raises(InputError, match=r"samples 1 and 3 .* 'x'"):
        read_features(tmp_path / "x.csv")


def test_lists_must_be_equally_long(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2.0], [1.0], [1.0, 2.0, 3.0]]}), tmp_path / "x.parquet")
    with pytest.raises(InputError, match="row 2, column 'v': 1 value,"):
        read_features(tmp_path / "x.parquet").array.compute(scheduler="sync")


@pytest.mark.parametrize(
    ("shape", "descr", "message"),
    [
        ((10**15, 4), "<f4", "limits"),
        ((4, 10**9), "<f4", "limits"),
        ((10**9, 4), "<f4", "cut short"),
        ((3, 2), "|O", "not numbers"),
        ((3, 2), "<c8", "not numbers"),
        ((3,), "<f4", "shape"),
        ((0, 3), "<f4", "shape"),
    ],
)
def test_a_bad_array_header_is_refused(tmp_path, shape, descr, message):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"shape": shape, "descr": descr, "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(bytes(100))
    with pytest.raises(InputError, match=message):
        read_features(tmp_path / "x.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.zarr", "x.parquet", "x.csv", "x.xlsx", "x.npz"])
@pytest.mark.parametrize(
    "content", [None, b"", pickle.dumps(X)], ids=["missing", "empty", "pickle"]
)
def test_what_is_no_features_file_is_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        read_features(tmp_path / name)
    assert (tmp_path / name).exists() == (content is not None)


def test_the_fingerprint_follows_the_content(tmp_path):
    def fingerprints(folder, values):
        zarr.create_array(tmp_path / folder / "x.zarr", data=values, overwrite=True)
        np.save(tmp_path / folder / "x.npy", values)
        return {read_features(tmp_path / folder / n).fingerprint for n in ("x.npy", "x.zarr")}

    first = fingerprints("a", X)
    assert fingerprints("copy", X) == first
    assert not fingerprints("a", X[::-1]) & first
