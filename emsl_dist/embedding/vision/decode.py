"""Turn one image file or pixel array into an 8-bit grey or RGB picture, with black as 0."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image, ImageOps, ImageSequence, UnidentifiedImageError

from emsl_dist.embedding.vision.contrast import keep_detail, to_brightness
from emsl_dist.embedding.vision.dicom import brightness_of, is_dicom, read_dataset

# Increase this whenever decoding changes for any file, so that stored rows are not reused.
DECODING = 2
MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM", "AVIF", "JPEG2000")
_OTHER_BYTE_ORDER = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
_SUBFILE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # a TIFF tag, and its bits for what is not a page
_keeps_depth = ContextVar("keeps_depth", default=False)


@contextmanager
def keeping_depth() -> Iterator[None]:
    """Let a picture of over 8 bits keep its exact values, from 0 to 1, as `info["brightness"]`."""
    token = _keeps_depth.set(True)
    try:
        yield
    finally:
        _keeps_depth.reset(token)


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is outside the limit of {MAX_PIXELS:,}")


def decode(data: bytes, least_side: int | None = None) -> Image.Image:
    """Return the picture in a file's bytes. Its size is checked before any pixel is unpacked.

    With `least_side`, a large JPEG is decoded at down to an eighth of its size, but no smaller
    than that.
    """
    if is_dicom(data):
        dataset = read_dataset(data)
        check_size(dataset.Rows, dataset.Columns)
        return _from_brightness(*brightness_of(dataset))
    try:
        image: Image.Image = Image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"not a {', '.join(FORMATS)} or DICOM file") from None
    _seek_only_page(image)
    check_size(image.height, image.width)
    if least_side:
        image.draft(None, (least_side, least_side))
    low_bytes = _low_bytes(image, data)
    ImageOps.exif_transpose(image, in_place=True)
    if low_bytes is not None:
        colours, stretched = keep_detail((256.0 * np.asarray(image) + low_bytes) / 65_535)
        if stretched or _keeps_depth.get():
            return _from_brightness(colours, stretched)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep grey at 255, which leaves a white page.
        return from_pixels(np.asarray(image))
    return _opaque(image)


def from_pixels(pixels: np.ndarray) -> Image.Image:
    """Return the picture in a (height, width) array, with up to 4 channels first or last."""
    if pixels.ndim == 3 and pixels.shape[-1] > 4:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8:
        return _from_brightness(*to_brightness(pixels))
    return _opaque(Image.fromarray(pixels))


def is_stretched(image: Image.Image) -> bool:
    """Return whether decoding stretched the picture to the range of its own values."""
    return image.info.get("stretched") is True


def resize(
    image: Image.Image, shape: tuple[int, int, int], margin: int | None = None
) -> np.ndarray:
    """Return the whole picture as a uint8 array of shape (height, width, 1 or 3).

    It is squeezed and never cropped: a finding can lie at the very edge. With `margin`, a
    large picture is first averaged down to no less than that many times the size, which is quicker.
    """
    height, width, channels = shape
    resized = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=margin)
    return np.asarray(resized.convert("L" if channels == 1 else "RGB")).reshape(shape)


def _seek_only_page(image: Image.Image) -> None:
    """Go to the only page, or raise. A TIFF's previews and a phone JPEG's extras do not count."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return
    if image.format != "TIFF":
        raise ValueError(f"it holds {image.n_frames} frames; save one file for each")  # type: ignore[attr-defined]
    pages = [
        page.tell()
        for page in ImageSequence.Iterator(image)
        if not page.tag_v2.get(_SUBFILE_TYPE, 0) & _PREVIEW_OR_MASK  # type: ignore[attr-defined]
    ]
    if len(pages) > 1:
        raise ValueError(f"it holds {len(pages)} pages; save one file for each")
    image.seek(pages[0] if pages else 0)


def _low_bytes(image: Any, data: bytes) -> np.ndarray | None:
    """Return the low bytes of a picture in 16-bit colour, or None for any other picture.

    Pillow keeps only the high bytes, so the file is decoded again with the byte order swapped.
    """
    modes = {
        tile.args if isinstance(tile.args, str) else str(tile.args[0])
        for tile in image.tile
        if tile.args
    }
    if len(modes) != 1 or (other := _OTHER_BYTE_ORDER.get(modes.pop())) is None:
        return None
    again: Any = Image.open(BytesIO(data), formats=FORMATS)
    again.seek(image.tell())
    again.tile = [
        tile._replace(args=other if isinstance(tile.args, str) else (other, *tile.args[1:]))
        for tile in again.tile
    ]
    return np.asarray(ImageOps.exif_transpose(again))


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _from_brightness(brightness: np.ndarray, stretched: bool) -> Image.Image:
    image = _opaque(Image.fromarray(np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)))
    image.info["stretched"] = stretched
    if _keeps_depth.get() and brightness.shape == np.asarray(image).shape:
        image.info["brightness"] = brightness.astype(np.float32)
    return image
