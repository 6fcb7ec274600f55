"""`emsl embed` from the images to the zarr array."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest
import zarr
from PIL import Image

from emsl_dist.cli.main import main
from emsl_dist.embedding import output
from emsl_dist.embedding.vision import job as embed
from emsl_dist.errors import ClusterError, InputError
from emsl_dist.io.features import read_features
from emsl_dist.io.origin import origin_mismatch
from emsl_dist.vision.embed import EmbedJob

PICTURES = np.random.default_rng(0).integers(0, 256, (40, 16, 16), dtype=np.uint8)
EXPECTED = PICTURES.reshape(40, -1) / np.float32(255)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(embed, "IMAGES_PER_TASK", 1)
    monkeypatch.setattr(output, "CHUNK_BYTES", 7 * 4 * 256)
    (tmp_path / "images").mkdir()
    for row, picture in enumerate(PICTURES):
        Image.fromarray(picture).save(tmp_path / "images" / f"{row:03}.png")
    return tmp_path / "images"


@pytest.fixture
def embedded(monkeypatch):
    """The ids of the images that tasks are given."""
    seen, run = [], embed._embed

    def watched(model, compute, images, keys):
        seen.extend(images.ids)
        return run(model, compute, images, keys)

    monkeypatch.setattr(embed, "_embed", watched)
    return seen


def saved(path):
    return zarr.open_array(str(path), mode="r")[:]


def test_workers_write_features_and_ids_that_the_reader_accepts(folder, tmp_path, client):
    folder = folder.rename(tmp_path / "scans::2024")
    EmbedJob(folder, tmp_path / "f.zarr", "pixels").run(client)
    features = read_features(tmp_path / "f.zarr")
    np.testing.assert_array_equal(features.array.compute(), EXPECTED)
    assert list(features.ids) == [f"{row:03}.png" for row in range(40)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.zarr", folder.name]


def test_a_worker_that_cannot_reach_the_images_is_named(folder, tmp_path, client):
    job = EmbedJob(folder, tmp_path / "f.zarr", "pixels")
    folder.rename(tmp_path / "gone")
    with pytest.raises(ClusterError, match=r"tcp://127.0.0.1:\d+: cannot reach .*images"):
        job.run(client)


def test_unreadable_images_are_named_and_skipped(folder, tmp_path, capsys):
    broken = [3, *range(32, 40)]  # the last batch is lost whole
    for row in broken:
        path = folder / f"{row:03}.png"
        path.write_bytes(path.read_bytes()[: 4 * row])
    assert main(["embed", str(folder), "-o", str(tmp_path / "f.zarr"), "--model", "pixels"]) == 0
    assert "skipped 003.png" in capsys.readouterr().err
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), np.delete(EXPECTED, broken, 0))
    assert saved(tmp_path / "f.zarr" / "ids")[3] == "004.png"

    Image.fromarray(PICTURES[3]).save(folder / "003.png")
    main(["embed", str(folder), "-o", str(tmp_path / "f.zarr"), "--model", "pixels"])
    assert "31 of 40 images are done" in capsys.readouterr().err
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[:32])


def test_resuming_redoes_only_what_is_missing_damaged_or_changed(folder, tmp_path, embedded):
    job = EmbedJob(folder, tmp_path / "f.zarr", "pixels")
    save, batches = job.output.save, []

    def interrupt_the_fourth(batch):
        if len(batches) == 3:
            raise KeyboardInterrupt
        save(batch)
        batches.append(batch)

    job.output.save = interrupt_the_fourth
    with pytest.raises(KeyboardInterrupt):
        job.run()
    assert not (tmp_path / "f.zarr").exists()
    for file in (tmp_path / "f.zarr.partial").iterdir():
        if batches[1].keys.tobytes() in file.read_bytes():
            file.write_bytes(b"PK\x03\x04 cut short")
    Image.fromarray(~PICTURES[0]).save(folder / "000.png")
    embedded.clear()
    EmbedJob(folder, tmp_path / "f.zarr", "pixels").run()
    assert len(embedded) == 40 - len(batches[0].keys) - len(batches[2].keys) + 1
    np.testing.assert_allclose(
        saved(tmp_path / "f.zarr"), [1 - EXPECTED[0], *EXPECTED[1:]], 0, 1e-6
    )


@pytest.mark.parametrize("container", ["folder", "zip", "gztar", "npy", "zarr"])
def test_only_added_images_are_embedded(folder, tmp_path, embedded, container):
    def embed_rows(rows):
        source = tmp_path / f"images.{container}"
        if container == "npy":
            np.save(source, PICTURES[rows])
        elif container == "zarr":
            zarr.create_array(source, data=PICTURES[rows], overwrite=True)
        else:
            source = tmp_path / "chosen"
            shutil.rmtree(source, ignore_errors=True)
            source.mkdir()
            for row in rows:
                shutil.copy2(folder / f"{row:03}.png", source)
            if container != "folder":
                source = shutil.make_archive(source, container, source)
        embedded.clear()
        EmbedJob(source, tmp_path / "f.zarr", "pixels").run()
        np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[rows])
        return len(embedded)

    assert embed_rows([row for row in range(40) if row % 8]) == 35
    assert embed_rows(list(range(40))) == 5
    assert embed_rows(list(range(3, 30))) == 0


def test_ids_that_turn_into_paths_cost_nothing(folder, tmp_path, embedded):
    EmbedJob(folder, tmp_path / "f.zarr", "pixels").run()
    (tmp_path / "more").mkdir()
    Image.fromarray(PICTURES[5]).save(tmp_path / "more" / "000.png")
    EmbedJob([folder, tmp_path / "more"], tmp_path / "f.zarr", "pixels").run()
    assert embedded[40:] == []  # The new file is a copy of 005.png.
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[[*range(40), 5]])


def write_pgm(path, row):
    """Files that differ in nothing but their pixels."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"P5 16 16 255 " + PICTURES[row].tobytes())
    os.utime(path, (1e9, 1e9))


def test_files_of_one_name_size_and_time_are_told_apart(tmp_path):
    for row, name in enumerate("ab"):
        write_pgm(tmp_path / name / "x.pgm", row)
    EmbedJob([tmp_path / "a", tmp_path / "b"], tmp_path / "f.zarr", "pixels").run()
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[:2])
    for row, name in enumerate("ab"):
        with tarfile.open(tmp_path / "x.tar", "w") as archive:
            archive.add(tmp_path / name / "x.pgm", "x.pgm")
        EmbedJob(tmp_path / "x.tar", tmp_path / "f.zarr", "pixels").run()
        np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[[row]])


def test_another_size_is_embedded_afresh(folder, tmp_path):
    for size in (16, 4):
        EmbedJob(folder, tmp_path / "f.zarr", "pixels", size=size).run()
        array = zarr.open_array(tmp_path / "f.zarr", mode="r")
        assert array.shape == (40, size * size)
        assert array.attrs["model_settings"] == {"image_shape": [size, size, 1]}


def test_a_finished_array_is_kept_until_it_is_damaged(folder, tmp_path):
    job, chunk = EmbedJob(folder, tmp_path / "f.zarr", "pixels"), tmp_path / "f.zarr/c/1/0"
    job.run()
    written = chunk.stat().st_mtime_ns
    job.run()
    assert chunk.stat().st_mtime_ns == written
    chunk.write_bytes(chunk.read_bytes()[::-1])
    job.run()
    chunk.unlink()
    assert np.isnan(saved(tmp_path / "f.zarr")[7:14]).all()
    job.run()
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED)


def test_other_files_are_never_overwritten(folder):
    for taken in (folder, folder / "000.png"):
        with pytest.raises(InputError, match="was not written by"):
            EmbedJob(folder, taken, "pixels")


@pytest.mark.parametrize("root", ["memory://embedding", "s3://data/embedding"])
def test_urls(folder, s3, root, embedded):
    files = fsspec.url_to_fs(root)[0]
    for row in range(8):  # which fill two chunks
        files.put_file(str(folder / f"{row:03}.png"), f"{root}/images/{row:03}.png")
    for _ in range(2):
        EmbedJob(f"{root}/images", f"{root}/f.zarr", "pixels").run()
    np.testing.assert_array_equal(saved(f"{root}/f.zarr"), EXPECTED[:8])
    assert len(embedded) == 8


def test_pixels_imports_no_torch(folder, tmp_path):
    code = (
        "import sys; from emsl_dist.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    arguments = ["embed", folder, "-o", tmp_path / "f.zarr", "--model", "pixels"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


def embed_pixels(source, output):
    return main(["embed", str(source), "-o", str(output), "--model", "pixels"])


def test_a_persons_files_in_and_beside_the_output_stay(folder, tmp_path):
    source, path = folder.rename(tmp_path / "f.partial"), tmp_path / "f"
    assert embed_pixels(source, path) == 0
    names = ["labels.csv", "batches.json", "c/notes.txt", "ids/mine/zarr.json", "lock"]
    mine = [*(path / x for x in names), source / f"{'a' * 32}.npz", source / "features/zarr.json"]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    for row in range(20, 40):
        (source / f"{row:03}.png").unlink()
    assert embed_pixels(source, path) == 0
    np.testing.assert_array_equal(saved(path), EXPECTED[:20])
    assert not (path / "c/5").exists() and len(list(source.glob("*.png"))) == 20
    output.remove_features(path)
    assert all(file.read_text() == "mine" for file in mine)
    assert sum(file.is_file() for file in path.rglob("*")) == len(names)


@pytest.mark.parametrize("name", ["batches.json", "keys.npz", "zarr.json"])
def test_a_folder_is_not_ours_for_the_name_of_one_file(folder, tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert embed_pixels(folder, tmp_path) == 2
    assert (tmp_path / name).read_text() == "{}"


def test_features_of_the_first_release_are_replaced(folder, tmp_path):
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "first-release.zip") as archive:
        archive.extractall(tmp_path, [x for x in archive.namelist() if "embedded.zarr" in x])
    assert embed_pixels(folder, tmp_path / "embedded.zarr") == 0
    np.testing.assert_array_equal(saved(tmp_path / "embedded.zarr"), EXPECTED)
    assert not (tmp_path / "embedded.zarr" / "batches.json").exists()


def test_swapped_files_behind_links_get_their_own_rows(tmp_path):
    (tmp_path / "links").mkdir()
    for name in "ab":
        (tmp_path / "links" / f"{name}.pgm").symlink_to(tmp_path / "real" / name)
    for rows in ([0, 1], [1, 0], [2, 0]):
        for name, row in zip("ab", rows, strict=True):
            write_pgm(tmp_path / "real" / name, row)
        assert embed_pixels(tmp_path / "links", tmp_path / "f.zarr") == 0
        np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[rows])


def test_one_name_and_size_in_a_folder_and_in_archives_are_several_pictures(tmp_path):
    for row, kind in enumerate(["zip", "gztar", "tar", None]):
        write_pgm(tmp_path / "one" / "x.pgm", row)
        if kind:
            shutil.make_archive(tmp_path / "all" / str(row), kind, tmp_path / "one")
    shutil.copy(tmp_path / "one" / "x.pgm", tmp_path / "all")
    assert embed_pixels(tmp_path / "all", tmp_path / "f.zarr") == 0
    np.testing.assert_array_equal(saved(tmp_path / "f.zarr"), EXPECTED[[3, 0, 1, 2]])
    ids = saved(tmp_path / "f.zarr" / "ids").tolist()
    assert ids == ["x.pgm", "0.zip/x.pgm", "1.tar.gz/x.pgm", "2.tar/x.pgm"]


def test_every_picture_is_embedded_or_named(tmp_path, capsys):
    photos = tmp_path / "photos"
    photos.mkdir()
    for row, (name, kind) in enumerate([("a.avif", "AVIF"), ("b.jp2", "JPEG2000"), ("c", "PNG")]):
        Image.fromarray(PICTURES[row]).save(photos / name, kind, quality=100)
    (photos / "d.HEIC").write_bytes(b"unread")
    (photos / "e.png").symlink_to("nowhere")
    (photos / "f.nef").write_bytes(b"unread")
    assert embed_pixels(photos, tmp_path / "f.zarr") == 0
    np.testing.assert_allclose(saved(tmp_path / "f.zarr"), EXPECTED[:3], atol=0.02)
    said = capsys.readouterr().err
    assert all(f"skipped {name}" in said for name in ("d.HEIC", "e.png", "f.nef"))


def test_stretched_pictures_are_not_mixed_with_an_earlier_releases(tmp_path):
    earlier = {"model": "pixels", "model_version": ""}
    for pixels, is_alike in [(PICTURES, True), (PICTURES + np.uint16(30_000), False)]:
        np.save(tmp_path / "x.npy", pixels)
        assert embed_pixels(tmp_path / "x.npy", tmp_path / "f.zarr") == 0
        origin = read_features(tmp_path / "f.zarr").origin
        assert (origin_mismatch(earlier, origin) is None) == is_alike
