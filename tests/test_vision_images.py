"""Every way of storing the same pictures gives the same pixels."""

import pickle
import shutil
import struct
import tarfile
import zlib
from io import BytesIO

import numpy as np
import pytest
import zarr
from PIL import Image, TiffImagePlugin

from emsl_dist.embedding.vision.decode import decode
from emsl_dist.embedding.vision.images import Unreadable, open_images
from emsl_dist.errors import InputError

PICTURES = np.random.default_rng(0).integers(0, 256, (7, 12, 10), dtype=np.uint8)
GREY = PICTURES[0]


def encoded(pixels, format="PNG", mode=None, **options):
    image, buffer = Image.fromarray(pixels), BytesIO()
    (image.convert(mode) if mode else image).save(buffer, format, **options)
    return buffer.getvalue()


def dicom(pixels, interpretation="MONOCHROME2", bits=8, **tags):
    pydicom = pytest.importorskip("pydicom")
    dataset, buffer = pydicom.Dataset(), BytesIO()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, interpretation, bits)
    dataset.update(tags)
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def pixels_of(source):
    return np.stack([np.asarray(image.convert("L")) for image in source.read()])


def deep(bits):
    return np.rint(GREY / 255 * (2**bits - 1)).astype(np.uint16)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(np.rot90(GREY), exif=exif)


@pytest.fixture
def folder(tmp_path):
    for row, picture in enumerate(PICTURES):
        path = tmp_path / "images" / f"part {row // 4}" / f"é{row}.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(picture))
    (tmp_path / "images" / "notes.txt").write_text("not an image")
    (tmp_path / "images" / "._é0.PNG").write_bytes(b"left by macOS")
    return tmp_path / "images"


ENCODINGS = {
    "rgba": lambda: encoded(GREY, mode="RGBA"),
    "grey with alpha": lambda: encoded(GREY, mode="LA"),
    "palette": lambda: encoded(GREY, mode="P"),
    "16 bits": lambda: encoded(deep(16)),
    "12 bits in 16": lambda: encoded(deep(12)),
    "float tiff": lambda: encoded(GREY / np.float32(255), "TIFF"),
    "turned by exif": turned,
    "dicom": lambda: dicom(GREY),
    "dicom inverted": lambda: dicom(4095 - deep(12), "MONOCHROME1", 12),
    "dicom rgb": lambda: dicom(np.stack([GREY] * 3, -1), "RGB"),
    "dicom rescaled and windowed": lambda: dicom(
        GREY.astype(np.uint16) + 300,
        bits=16,
        RescaleSlope=2,
        RescaleIntercept=-1000,
        WindowCenter=[-144.5, 0],
        WindowWidth=[511, 10],
    ),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encodings_agree(encoding):
    np.testing.assert_array_equal(decode(ENCODINGS[encoding]()).convert("L"), GREY)


def several(format, pictures, **options):
    first, *others = map(Image.fromarray, pictures)
    first.save(buffer := BytesIO(), format, save_all=True, append_images=others, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["TIFF", "GIF", "PNG", "WEBP"])
def test_several_pages_or_frames_are_refused(format):
    with pytest.raises(ValueError, match=r"holds 3 (pages|frames); save one file for each"):
        decode(several(format, PICTURES[:3]))


def test_previews_are_not_pages():
    with TiffImagePlugin.AppendingTiffWriter(buffer := BytesIO()) as tiff:
        for pixels, subfile_type in [(GREY[::2, ::2], 1), (GREY, 0), (GREY[::4, ::4], 1)]:
            Image.fromarray(pixels).save(tiff, "TIFF", tiffinfo={254: subfile_type})
            tiff.newFrame()
    np.testing.assert_array_equal(decode(buffer.getvalue()), GREY)
    assert decode(several("MPO", [GREY, GREY[::2, ::2]])).size == (10, 12)


def test_a_drawing_held_in_the_alpha_channel_survives():
    ink = np.dstack([np.zeros((*GREY.shape, 3), np.uint8), 255 - GREY])
    np.testing.assert_array_equal(decode(encoded(ink)).convert("L"), GREY)


@pytest.mark.parametrize("container", ["folder", "zip", "tar", "gztar", "xztar"])
def test_containers_agree_and_parts_travel(folder, container):
    if container != "folder":
        folder = shutil.make_archive(folder, container, folder)
    source = open_images(folder)
    assert source.ids == [f"é{row}.PNG" for row in range(7)]
    np.testing.assert_array_equal(pixels_of(source), PICTURES)
    part = pickle.loads(pickle.dumps(source.select([5, 1])))
    assert part.ids == ["é5.PNG", "é1.PNG"]
    np.testing.assert_array_equal(pixels_of(part), PICTURES[[5, 1]])


def test_a_folder_of_archives_some_of_them_unpacked(folder):
    for part in ("part 0", "part 1"):
        with tarfile.open(folder / f"{part}.tar.gz", "w:gz") as archive:
            archive.add(folder / part, "images")
    shutil.rmtree(folder / "part 1")
    np.testing.assert_array_equal(pixels_of(open_images(folder)), PICTURES)


def test_links_are_followed_but_not_in_circles(folder, tmp_path):
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "all").symlink_to(folder)
    (folder / "part 0" / "up").symlink_to(folder)
    (folder / "part 1" / "é6.PNG").rename(tmp_path / "elsewhere")
    (folder / "part 1" / "é6.PNG").symlink_to(tmp_path / "elsewhere")
    np.testing.assert_array_equal(pixels_of(open_images(tmp_path / "linked")), PICTURES)


def test_repeated_names_become_paths(folder):
    shutil.copy(folder / "part 0" / "é0.PNG", folder / "part 1")
    ids = open_images(folder).ids
    assert {"part 0/é0.PNG", "part 1/é0.PNG"} < set(ids)
    assert open_images([folder / "part 0", folder / "part 1"]).ids == ids


@pytest.mark.parametrize(
    "array",
    [
        PICTURES,
        np.asfortranarray(PICTURES),
        PICTURES / 255,
        PICTURES.astype(">i4"),
        PICTURES[..., None],
        np.stack([PICTURES] * 3, 1),
    ],
)
@pytest.mark.parametrize("suffix", ["npy", "npz", "zarr"])
def test_arrays_agree(tmp_path, array, suffix):
    path = tmp_path / f"images.{suffix}"
    if suffix == "zarr":
        zarr.create_array(path, data=array, chunks=(3, *array.shape[1:]))
    elif suffix == "npz":
        np.savez_compressed(path, labels=np.arange(7), images=array)
    else:
        np.save(path, array)
    part = open_images(path).select([6, 0, 3])
    assert part.ids == ["6", "0", "3"]
    np.testing.assert_array_equal(pixels_of(part), PICTURES[[6, 0, 3]])


def test_a_missing_chunk_is_not_a_black_image(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=PICTURES, chunks=(3, 6, 10))
    (tmp_path / "a.zarr" / "c" / "1" / "1" / "0").unlink()
    lost = [x for x in open_images(tmp_path / "a.zarr").read() if isinstance(x, Unreadable)]
    assert [x.id for x in lost] == ["3", "4", "5"]
    assert "c/1/1/0 is missing" in lost[0].reason


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 1_000_000])
def test_absurd_dimensions_are_refused_from_the_header(tmp_path, side):
    png = bytearray(encoded(GREY))
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "huge.png").write_bytes(png)
    (image,) = open_images(tmp_path).read()
    assert "limit" in image.reason


def test_mistakes_name_their_cause(tmp_path, folder):
    np.save(tmp_path / "flat.npy", np.zeros((5, 64)))
    np.save(tmp_path / "cut.npy", PICTURES)
    np.savez(tmp_path / "two.npz", train=PICTURES, test=PICTURES[:2])
    zarr.create_array(tmp_path / "huge.zarr", shape=(2, 10**6, 10**6), dtype="u1")
    zarr.create_group(tmp_path / "group.zarr")
    for name in (tmp_path / "cut.npy", shutil.make_archive(tmp_path / "cut", "gztar", folder)):
        with open(name, "r+b") as file:
            file.truncate(600)
    (tmp_path / "empty").mkdir()
    for name, cause in {
        "typo": "does not exist",
        "empty": "holds no images",
        "flat.npy": r"shape is \(5, 64\)",
        "cut.npy": "cut short",
        "cut.tar.gz": "damaged or incomplete",
        "two.npz": "train, test; choose one with --key",
        "huge.zarr": "outside the limit",
        "group.zarr": "group",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            open_images(tmp_path / name)
    assert len(open_images(tmp_path / "two.npz", key="test")) == 2


SCENE = np.random.default_rng(1).integers(0, 600, (40, 40)).astype(np.uint16)


@pytest.mark.parametrize("marker", [np.s_[:0], np.s_[0, 0], np.s_[:10, :10]])
@pytest.mark.parametrize("offset", [0, 30_000])
@pytest.mark.parametrize("kind", ["png", "float tiff", "dicom", "signed dicom"])
def test_deep_pictures_keep_their_detail(kind, offset, marker):
    pixels, is_scene = SCENE + np.uint16(offset), np.ones(SCENE.shape, bool)
    pixels[marker], is_scene[marker] = 65_535, False
    file = {
        "png": lambda: encoded(pixels),
        "float tiff": lambda: encoded(pixels / np.float32(65_535), "TIFF"),
        "dicom": lambda: dicom(pixels, bits=16),
        "signed dicom": lambda: dicom((pixels.astype(int) - 2**15).astype(np.int16), bits=16),
    }[kind]()
    shown = np.asarray(decode(file))[is_scene]
    assert len(np.unique(shown)) > 128 and np.corrcoef(shown, SCENE[is_scene])[0, 1] > 0.999


def test_a_png_of_16_bit_colour_keeps_its_detail():
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    colours = np.dstack([SCENE, SCENE.T, SCENE[::-1]]) + 30_000
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in colours)
    parts = b"IHDR" + struct.pack(">IIBBxxx", 40, 40, 16, 2), b"IDAT" + zlib.compress(rows), b"IEND"
    shown = np.asarray(decode(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))))
    assert np.corrcoef(shown.ravel(), colours.ravel())[0, 1] > 0.999


def test_a_dim_picture_of_8_bits_stays_dim_in_any_type():
    for pixels in (GREY // 8, (GREY // 8).astype(np.int32), GREY // 8 / np.float32(255)):
        np.testing.assert_array_equal(decode(encoded(pixels, "TIFF")), GREY // 8)


def test_a_second_name_in_a_tar_is_a_picture_too(folder, tmp_path):
    (folder / "second.png").hardlink_to(folder / "part 0" / "é2.PNG")
    source = open_images(shutil.make_archive(tmp_path / "x", "gztar", folder))
    np.testing.assert_array_equal(pixels_of(source), PICTURES[[*range(7), 2]])
