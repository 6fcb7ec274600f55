"""DICOM's display pipeline (PS3.3 C.11): modality transform, values of interest, then polarity."""

import struct
from io import BytesIO
from typing import Any

import numpy as np

from emsl_dist.embedding.vision.contrast import keep_detail
from emsl_dist.errors import require

DICOM_PREAMBLE = 132
_SHORT_VALUE = 256


def is_dicom(head: bytes) -> bool:
    """Return whether a file starts with DICOM's preamble or, as from old scanners, an element."""
    if head[DICOM_PREAMBLE - 4 : DICOM_PREAMBLE] == b"DICM":
        return True
    head = head.removeprefix(b"DICM")
    if len(head) < 8:
        return False
    # Elements are sorted, and every image has some in the groups 2 or 8.
    if head[4:6].isalpha() and head[4:6].isupper():  # explicit VR, in either byte order
        return head[:2] in (b"\x02\x00", b"\x08\x00", b"\x00\x08")
    group, element, length = struct.unpack("<HHI", head[:8])
    is_command = (group, element, length) == (0, 0, 4)
    return is_command or (group in (2, 8) and element < 0x100 and length < _SHORT_VALUE)


def read_dataset(data: bytes) -> Any:
    """Return the pydicom data set of a file with one image, without unpacking its pixels."""
    pydicom = require("pydicom", "vision")
    has_preamble = data[DICOM_PREAMBLE - 4 : DICOM_PREAMBLE] == b"DICM"
    dataset = pydicom.dcmread(
        BytesIO(data if has_preamble else data.removeprefix(b"DICM")), force=True
    )
    if "Rows" not in dataset:
        raise ValueError("this DICOM file holds no image")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError(f"it holds {dataset.NumberOfFrames} frames; save one file for each")
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = {
            (True, True): pydicom.uid.ImplicitVRLittleEndian,
            (False, True): pydicom.uid.ExplicitVRLittleEndian,
            (False, False): pydicom.uid.ExplicitVRBigEndian,
        }[dataset.original_encoding]
    # An enhanced image keeps its rescaling and its window one level down.
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for group in dataset.get(groups) or []:
            for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
                if group.get(name):
                    dataset.update(group[name][0])
    return dataset


def brightness_of(dataset: Any) -> tuple[np.ndarray, bool]:
    """Return the picture as it would be shown, from 0 for black to 1, and if it was stretched."""
    pixels, is_stretched = dataset.pixel_array, False
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colours = require("pydicom", "vision").pixels.apply_color_lut(pixels, dataset)
        return colours / _top(dataset.RedPaletteColorLookupTableDescriptor[2], colours), False
    is_deep = pixels.itemsize > 1 and dataset.get("BitsStored", 32) > 8
    if pixels.ndim == 3:
        colours = pixels / (2**dataset.BitsStored - 1)
        return keep_detail(colours) if is_deep else (colours, False)
    values, low, high = _modality_values(pixels, dataset)
    if dataset.get("VOILUTSequence"):
        values, top = _look_up(values, dataset.VOILUTSequence[0], dataset, is_signed=low < 0)
        brightness = values / top
    elif _first(dataset, "WindowCenter") is not None and (_first(dataset, "WindowWidth") or 0) > 0:
        brightness = _window(values, dataset)
    else:
        brightness = (values - low) / (high - low or 1)
        if is_deep:
            brightness, is_stretched = keep_detail(brightness, _is_padding(pixels, dataset))
    # A MONOCHROME1 image may also say INVERSE, and is still inverted only once.
    is_inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    if is_inverse or dataset.PhotometricInterpretation == "MONOCHROME1":
        return 1 - brightness, is_stretched
    return brightness, is_stretched


def _is_padding(pixels: np.ndarray, dataset: Any) -> np.ndarray | None:
    """Return a mask of the pixels outside the field of view, or None if the file names none."""
    value = _first(dataset, "PixelPaddingValue")
    return None if value is None else pixels == np.array(int(value)).astype(pixels.dtype)


def _modality_values(pixels: np.ndarray, dataset: Any) -> tuple[np.ndarray, float, float]:
    """Return the values in the modality's units, and the least and greatest possible ones."""
    if dataset.get("ModalityLUTSequence"):
        values, top = _look_up(
            pixels, dataset.ModalityLUTSequence[0], dataset, pixels.dtype.kind == "i"
        )
        return values, 0, top
    if pixels.dtype.kind == "f":  # Floats declare no range.
        if not np.isfinite(pixels).all():
            raise ValueError("some pixels are NaN or infinite")
        ends = np.array([pixels.min(), pixels.max()])
    else:
        levels = 2**dataset.BitsStored
        ends = np.array([0, levels - 1]) - dataset.PixelRepresentation * levels // 2
    slope, intercept = _first(dataset, "RescaleSlope") or 1.0, _first(dataset, "RescaleIntercept")
    low, high = sorted(ends * slope + (intercept or 0))
    return pixels * slope + (intercept or 0), low, high


def _window(values: np.ndarray, dataset: Any) -> np.ndarray:
    pydicom = require("pydicom", "vision")
    function = dataset.get("VOILUTFunction") or "LINEAR"
    if function == "LINEAR" and (_first(dataset, "WindowWidth") or 0) < 1:
        function = "LINEAR_EXACT"  # the only one that defines so narrow a window
    # pydicom windows onto the range of the stored values, and one bit makes that 0 to 1.
    window = pydicom.Dataset()
    window.PhotometricInterpretation, window.VOILUTFunction = "MONOCHROME2", function
    window.BitsStored, window.PixelRepresentation = 1, 0
    window.WindowCenter, window.WindowWidth = dataset.WindowCenter, dataset.WindowWidth
    with np.errstate(over="ignore"):
        return pydicom.pixels.apply_windowing(values, window)


def _look_up(
    values: np.ndarray, table: Any, dataset: Any, is_signed: bool
) -> tuple[np.ndarray, int]:
    """Return the table's entry for each value, and the greatest entry that its depth allows.

    pydicom 3.0 holds the index in the entries' own type, so it wraps round in a long table.
    """
    length, first, bits = table.LUTDescriptor
    # C.11.2.1.1: the first value is signed if the table's input can be. pydicom goes by the pixels.
    if is_signed and first >= 2**15:
        first -= 2**16
    length, entries = length % 2**16 or 2**16, table.LUTData
    if isinstance(entries, bytes):
        order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, f"{order}u{2 if len(entries) >= 2 * length else 1}")
    entries = np.ravel(entries)
    if len(entries) < length:
        raise ValueError(f"its lookup table has {len(entries):,} of {length:,} entries")
    index = (np.rint(values.astype(np.float64)) - first).clip(0, length - 1).astype(np.intp)
    return entries[index], _top(bits, entries)


def _top(bits: int, entries: np.ndarray) -> int:
    """Return the greatest value of a lookup table's depth. Some claim fewer bits than they use."""
    return 2 ** max(bits, int(entries.max()).bit_length()) - 1


def _first(dataset: Any, name: str) -> float | None:
    value = dataset.get(name)
    return None if value is None or value == "" else float(np.ravel(value)[0])
