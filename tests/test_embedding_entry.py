"""Embedding more samples beside earlier ones, and finding their pictures again."""

import dataclasses
import json
import os
import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from PIL import Image

from emsl_dist.embedding.embedder import Embedder
from emsl_dist.embedding.entry import embed
from emsl_dist.embedding.vision.fingerprint import fingerprint_images
from emsl_dist.embedding.vision.images import holds_images
from emsl_dist.embedding.vision.pictures import embedded_image_finder, image_finder
from emsl_dist.errors import InputError

PICTURES = np.random.default_rng(0).integers(0, 256, (12, 8, 8), dtype=np.uint8)
PIXELS = Embedder("images", "pixels")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(folder, pictures):
    """Files of one size and time, which differ in nothing but their pixels."""
    os.makedirs(folder, exist_ok=True)
    for name, row in pictures.items():
        Image.fromarray(PICTURES[row]).save(f"{folder}/{name}.bmp")
        os.utime(f"{folder}/{name}.bmp", (1e9, 1e9))


def stored(path):
    """Each id's row of PICTURES."""
    pixels = np.rint(255 * zarr.open_array(path, mode="r")[:])
    rows = [(x == PICTURES.reshape(12, -1)).all(axis=1).tolist().index(True) for x in pixels]
    return dict(zip(zarr.open_array(f"{path}/ids", mode="r")[:].tolist(), rows, strict=True))


def shown(images):
    return {name: PICTURES.tolist().index(np.asarray(x).tolist()) for name, x in images.items()}


def png(row):
    Image.fromarray(PICTURES[row]).save(file := BytesIO(), "PNG")
    return file.getvalue()


def test_the_embedder_survives_json_and_keeps_its_shape():
    write("first", {"a": 0})
    settled = embed("first", "0.zarr", PIXELS).embedder
    again = Embedder(**json.loads(json.dumps(dataclasses.asdict(settled))))
    assert again == settled
    Image.new("RGB", (20, 20), "red").save("red.png")
    assert embed("red.png", "1.zarr", again).n_features == 64


def test_later_pictures_are_known_by_name_and_content():
    write("first", {"a": 0, "b": 1, "c": 2})
    embed("first", "0.zarr", PIXELS)
    write("more", {"a": 3, "b": 1, "d": 4})
    embed("more", "1.zarr", PIXELS, earlier=["0.zarr"])
    assert stored("1.zarr") == {"more/a.bmp": 3, "d.bmp": 4}
    write("first/new", {"a": 5})  # The names now repeat within the folder.
    embed("first", "2.zarr", PIXELS, earlier=["0.zarr", "1.zarr"])
    assert stored("2.zarr") == {"new/a.bmp": 5}
    earlier = ["0.zarr", "1.zarr", "2.zarr"]
    assert (
        embed(shutil.make_archive("more", "zip", "more"), "3.zarr", PIXELS, earlier=earlier)[0] == 0
    )

    find = embedded_image_finder(list(zip(earlier, ["first", "more.zip", "first"], strict=True)))
    expected = {"a.bmp": 0, "c.bmp": 2, "more/a.bmp": 3, "new/a.bmp": 5}
    assert shown(find(list(expected))) == expected
    write("first", {"c": 6})
    assert shown(find(["b.bmp", "c.bmp"])) == {"b.bmp": 1}
    with pytest.raises(InputError, match=r"changed since.*c\.bmp"):
        embed("first", "3.zarr", PIXELS, earlier=earlier)


def test_rows_without_ids_are_numbered_on():
    def add(rows, output, *earlier):
        np.save("x.npy", PICTURES[rows])
        return embed("x.npy", output, PIXELS, earlier=earlier).n_rows

    add([0, 1, 2], "0.zarr")
    add([0, 1, 2, 3], "1.zarr", "0.zarr")
    assert stored("1.zarr") == {"3": 3}
    add([0, 5], "2.zarr", "0.zarr", "1.zarr")
    assert stored("2.zarr") == {"4": 0, "5": 5}
    assert shown(embedded_image_finder([("2.zarr", "x.npy")])(["5"])) == {"5": 5}
    assert add([0, 5], "3.zarr", "0.zarr", "1.zarr", "2.zarr") == 0
    with pytest.raises(InputError, match="but not row 2"):
        add([0, 7, 2, 3], "3.zarr", "0.zarr")


def test_a_fingerprint_survives_a_copy_and_no_change():
    write("first", {"a": 0, "b": 1})
    known = embed("first", "first/own.zarr", PIXELS).fingerprint
    assert fingerprint_images("first") == known
    assert fingerprint_images("first", known=known._replace(digest="unread")).digest == "unread"
    shutil.copytree("first", "copy", copy_function=shutil.copyfile)
    assert fingerprint_images("copy", known=known).digest == known.digest
    for pictures in ({"a": 1, "b": 0}, {"a": 0}, {"a": 0, "b": 1, "c": 2}, {"a": 0, "c": 1}):
        shutil.rmtree("first")
        write("first", pictures)
        assert fingerprint_images("first", known=known).digest != known.digest


def test_images_are_told_from_tables_and_features():
    write("folder", {"a": 0})
    os.mkdir("parts")
    np.save("images.npy", PICTURES)
    np.save("parts/0.npy", PICTURES[0])
    pq.write_table(pa.table({"image": [{"bytes": png(0), "path": None}]}), "images.parquet")
    pq.write_table(pa.table({"text": ["a"]}), "texts.parquet")
    embed("folder", "f.zarr", PIXELS)
    archives = [shutil.make_archive(name, "zip", name) for name in ("folder", "parts")]
    assert all(map(holds_images, ["folder", "images.npy", "images.parquet", archives[0]]))
    others = ["parts", "parts/0.npy", "texts.parquet", "f.zarr", "typo", archives[1]]
    assert not any(map(holds_images, others))


@pytest.mark.parametrize("has_ids", [False, True])
def test_images_in_parquet(has_ids, client):
    write("data", {"outside": 11})
    cells = [{"bytes": png(row), "path": "same.png"} for row in range(11)]
    cells += [{"bytes": None, "path": "outside.bmp"}]
    cells[4] = None
    ids = [f"s{row}" if has_ids else str(row) for row in range(12)]
    table = pa.table({"image": cells, "label": [0] * 12} | ({"id": ids} if has_ids else {}))
    pq.write_table(table[:7], "data/train-0.parquet", row_group_size=3)
    pq.write_table(table[7:], "data/train-1.parquet")
    done = embed("data", "f.zarr", PIXELS, client)
    assert stored("f.zarr") == {name: row for row, name in enumerate(ids) if row != 4}
    assert [image.id for image in done.skipped] == [ids[4]]
    assert shown(image_finder("data")([ids[9], ids[2]])) == {ids[9]: 9, ids[2]: 2}


def test_a_picture_in_another_folder_is_not_taken_for_a_samples():
    write("dogs", {"1": 0})
    assert shown(image_finder("dogs")(["dogs/1.bmp"])) == {"dogs/1.bmp": 0}
    assert image_finder("dogs")(["cats/1.bmp"]) == {}


def test_only_our_own_project_in_a_folder_of_images_is_passed_over():
    for folder, manifest in {"ours": {"format": 1, "written_by": "0"}, "theirs": {}}.items():
        write(f"photos/{folder}", {folder: 0})
        Path(f"photos/{folder}/project.json").write_text(json.dumps(manifest))
    assert embed("photos", "f.zarr", PIXELS).ids.tolist() == ["theirs.bmp"]
