"""DICOM files against the formulas of PS3.3 C.11."""

from io import BytesIO

import numpy as np
import pytest

from emsl_dist.embedding.vision.decode import decode
from emsl_dist.embedding.vision.images import open_images

pydicom = pytest.importorskip("pydicom")

RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
X = RAMP.astype(float)


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return dataset


def table(entries, first, bits, dtype="<u2"):
    lut = pydicom.Dataset()
    lut.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 2**16, first, bits])
    lut.add_new("LUTData", "OW", np.asarray(entries).astype(dtype).tobytes())
    return [lut]


def image(pixels=RAMP, bits=12, interpretation="MONOCHROME2", **tags):
    dataset = item(SOPClassUID=pydicom.uid.SecondaryCaptureImageStorage)
    dataset.set_pixel_data(pixels, interpretation, bits)
    dataset.update(tags)
    return dataset


def written(dataset, **options):
    dataset.save_as(buffer := BytesIO(), **(options or {"enforce_file_format": True}))
    return buffer.getvalue()


WINDOW = {"WindowCenter": 100, "WindowWidth": 10}
FALLING = np.arange(4096)[::-1]
SIGNED = RAMP.astype(np.int16) - 2048
CASES = {
    "linear": (WINDOW, (X - 99.5) / 9 + 0.5),
    "an empty function": ({**WINDOW, "VOILUTFunction": ""}, (X - 99.5) / 9 + 0.5),
    "linear exact": ({**WINDOW, "VOILUTFunction": "LINEAR_EXACT"}, (X - 100) / 10 + 0.5),
    "sigmoid": ({**WINDOW, "VOILUTFunction": "SIGMOID"}, 1 / (1 + np.exp(-4 * (X - 100) / 10))),
    "a threshold": ({"WindowCenter": 100, "WindowWidth": 1}, X > 99.5),
    "a window of no width": ({"WindowCenter": 0, "WindowWidth": 0}, X / 4095),
    "a narrow window": (
        {"RescaleSlope": 1e-4, "RescaleIntercept": 0, "WindowCenter": 0.2, "WindowWidth": 0.4},
        X / 4000,
    ),
    "a dark image": ({"pixels": RAMP // 3}, X // 3 / 4095),
    "a dark inverted image": (
        {"pixels": RAMP // 3, "interpretation": "MONOCHROME1"},
        1 - X // 3 / 4095,
    ),
    "signed": ({"pixels": SIGNED // 2}, (SIGNED // 2 + 2048) / 4095),
    "rescaled": ({"RescaleSlope": -2, "RescaleIntercept": 9}, 1 - X / 4095),
    "inverse": ({"PresentationLUTShape": "INVERSE"}, 1 - X / 4095),
    "inverse said twice": (
        {"PresentationLUTShape": "INVERSE", "interpretation": "MONOCHROME1"},
        1 - X / 4095,
    ),
    "a long table of 8 bits": ({"VOILUTSequence": table(FALLING // 16, 0, 8)}, 1 - X // 16 / 255),
    "a table packed in bytes": (
        {"VOILUTSequence": table(FALLING // 16, 0, 8, "u1")},
        1 - X // 16 / 255,
    ),
    "a table of 65,536": ({"VOILUTSequence": table(np.arange(2**16)[::-1], 0, 16)}, 1 - X / 65535),
    "a table from below 0": (
        {"pixels": SIGNED, "VOILUTSequence": table(np.arange(1024), -500, 12)},
        (SIGNED + 500).clip(0, 1023) / 4095,
    ),
    "a modality table": ({"ModalityLUTSequence": table(FALLING * 8, 0, 16)}, (4095 - X) / 8192),
    "enhanced": (
        {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**WINDOW)])]},
        (X - 99.5) / 9 + 0.5,
    ),
    "dark colour": (
        {"pixels": np.dstack([RAMP // 3] * 3), "interpretation": "RGB"},
        X // 3 / 4095,
    ),
    "a palette": (
        {
            "pixels": (RAMP // 16).astype(np.uint8),
            "bits": 8,
            "interpretation": "PALETTE COLOR",
            **{
                f"{colour}PaletteColorLookupTable{part}": value
                for colour in ("Red", "Green", "Blue")
                for part, value in [
                    ("Descriptor", [256, 0, 16]),
                    ("Data", (np.arange(256) * 40).astype("<u2").tobytes()),
                ]
            },
        },
        X // 16 * 40 / 65535,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_display_pipeline(case):
    tags, brightness = CASES[case]
    shown = decode(written(image(**tags))).convert("L")
    np.testing.assert_allclose(shown, 255 * brightness.clip(0, 1), atol=0.51)


def test_files_need_no_preamble_and_no_extension(tmp_path):
    whole, bare = written(image()), image()
    del bare.file_meta
    files = {
        "1.2.840.1": whole,
        "scan.img": whole,
        "from the magic": whole[128:],
        "from the meta": whole[132:],
        "implicit.dcm": written(bare, implicit_vr=True),
        "IM0001": written(bare, implicit_vr=True),
        "IM0002": written(bare, implicit_vr=False),
    }
    bare.PixelData = RAMP.astype(">u2").tobytes()
    files["IM0003"] = written(bare, implicit_vr=False, little_endian=False)
    for name, content in {
        **files,
        "LICENSE": b"some words",
        "dicomdir": whole,
        "none": b"",
    }.items():
        (tmp_path / name).write_bytes(content)
    source = open_images(tmp_path)
    assert source.ids == sorted(files)
    for shown in source.read():
        np.testing.assert_allclose(shown, 255 * X / 4095, atol=0.51)


def test_several_frames_are_refused():
    with pytest.raises(ValueError, match="2 frames"):
        decode(written(image(np.stack([RAMP, RAMP]))))


@pytest.mark.parametrize("syntax", ["ImplicitVRLittleEndian", "ExplicitVRLittleEndian"])
def test_a_table_starts_below_0_if_rescaled_values_can(syntax):
    lut = table(np.arange(1024), -500, 10)
    dataset = image(RescaleSlope=1, RescaleIntercept=-1024, VOILUTSequence=lut)
    dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    expected = (X - 1024 + 500).clip(0, 1023) / 1023
    np.testing.assert_allclose(decode(written(dataset)), 255 * expected, atol=0.51)
