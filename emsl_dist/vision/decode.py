"""Turn one image file or pixel array into an 8-bit grey or RGB picture, with black as 0."""

from io import BytesIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from emsl_dist.errors import require

MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM")
DICOM_PREAMBLE = 132
_BIT_DEPTHS = (8, 10, 12, 14, 16)


def is_dicom(head: bytes) -> bool:
    return head[DICOM_PREAMBLE - 4 : DICOM_PREAMBLE] == b"DICM"


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"{width:,} x {height:,} pixels is outside the limit of {MAX_PIXELS:,}")


def decode(data: bytes) -> Image.Image:
    """The picture in a file's bytes. Its size is checked before any pixel is unpacked."""
    if is_dicom(data):
        return _decode_dicom(data)
    try:
        image: Image.Image = Image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"not a {', '.join(FORMATS)} or DICOM file") from None
    check_size(image.height, image.width)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep grey at 255, which leaves a white page.
        return from_pixels(np.asarray(image))
    return _opaque(image)


def from_pixels(pixels: np.ndarray) -> Image.Image:
    """The picture in a (height, width) array, or one with up to 4 channels first or last."""
    if pixels.ndim == 3 and pixels.shape[-1] > 4:
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.ndim == 3 and pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = _to_bytes(_brightness(pixels))
    return _opaque(Image.fromarray(pixels))


def resize(image: Image.Image, shape: tuple[int, int, int]) -> np.ndarray:
    """The whole picture as bytes of shape (height, width, 1 or 3).

    It is squeezed and never cropped: a finding can lie at the very edge.
    """
    height, width, channels = shape
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.convert("L" if channels == 1 else "RGB")).reshape(shape)


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _brightness(pixels: np.ndarray) -> np.ndarray:
    """Pixels on a scale from 0 to 1. Scanners put 10, 12 or 14 bits into 16 without saying so."""
    values = pixels.astype(np.float32)
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    low, high = values.min(), values.max()
    if low >= 0:
        if high <= 1 and pixels.dtype.kind in "fb":
            return values
        for bits in _BIT_DEPTHS:
            if high < 2**bits:
                return values / (2**bits - 1)
    return _stretch(values)


def _stretch(values: np.ndarray) -> np.ndarray:
    values = values.astype(np.float32)
    return (values - values.min()) / (np.ptp(values) or 1)


def _to_bytes(brightness: np.ndarray) -> np.ndarray:
    return np.rint(255 * brightness.clip(0, 1)).astype(np.uint8)


def _decode_dicom(data: bytes) -> Image.Image:
    """Follow the standard's display pipeline: modality table, window, then polarity."""
    pydicom = require("pydicom", "vision")
    dataset = pydicom.dcmread(BytesIO(data))
    if "Rows" not in dataset:
        raise ValueError("this DICOM file holds no image")
    check_size(dataset.Rows, dataset.Columns)
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {dataset.NumberOfFrames} frames; save one file for each")
    pixels = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        pixels = pydicom.pixels.apply_color_lut(pixels, dataset)
    if pixels.ndim == 3:
        return from_pixels(pixels)
    pixels = pydicom.pixels.apply_modality_lut(pixels, dataset)
    if dataset.get("VOILUTSequence"):
        brightness = _stretch(pydicom.pixels.apply_voi(pixels.round().astype(np.int32), dataset))
    elif dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        centre, width = (float(np.ravel(v)[0]) for v in (dataset.WindowCenter, dataset.WindowWidth))
        brightness = (pixels - (centre - 0.5)) / max(width - 1, 1) + 0.5
    else:
        brightness = _brightness(pixels)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        brightness = 1 - brightness
    return Image.fromarray(_to_bytes(brightness))
