"""DICOM files decode as the standard's grayscale pipeline specifies."""

import sys

import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.pixels import pack_bits
from pydicom.uid import SecondaryCaptureImageStorage

import fewshot_unsup as fu
from fewshot_unsup.images import UnreadableImagesError

STORED = np.linspace(0, 4095, 16 * 16).reshape(16, 16).astype(np.uint16)


def write_dicom(path, pixels=STORED, photometric="MONOCHROME2", bit_count=12, **elements):
    dataset = Dataset()
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bit_count)
    dataset.update(elements)
    dataset.save_as(path, enforce_file_format=True)
    return path


def assert_decodes_to(path, brightness):
    assert np.abs(fu.read_images(path, 16).images[0, 0].numpy() - 255 * brightness).max() <= 1


@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
@pytest.mark.parametrize(("slope", "intercept"), [(0.5, -1024), (-1, 2000)])
def test_window_is_applied_to_modality_values(photometric, slope, intercept, tmp_path):
    elements = {"RescaleSlope": slope, "RescaleIntercept": intercept, "WindowCenter": [40, 0], "WindowWidth": [800, 9]}
    brightness = np.clip((STORED * float(slope) + intercept - 39.5) / 799 + 0.5, 0, 1)
    path = write_dicom(tmp_path / "a.dcm", photometric=photometric, **elements)
    assert_decodes_to(path, 1 - brightness if photometric == "MONOCHROME1" else brightness)


@pytest.mark.parametrize("bit_count", [8, 12])
def test_voi_lut_is_applied(bit_count, tmp_path):
    table = np.linspace(0, 1, 2000) ** 2
    lut = Dataset()
    lut.add_new("LUTDescriptor", "US", [2000, 1000, bit_count])
    lut.add_new("LUTData", "US", (table * (2**bit_count - 1)).round().astype(int).tolist())
    assert_decodes_to(write_dicom(tmp_path / "a.dcm", VOILUTSequence=[lut]), table[STORED.clip(1000, 2999) - 1000])


@pytest.mark.parametrize(("pixels", "bit_count"), [(STORED, 12), ((STORED >> 4).astype(np.uint8), 8)])
def test_monochrome1_without_window_is_inverted(pixels, bit_count, tmp_path):
    assert_decodes_to(write_dicom(tmp_path / "a.dcm", pixels, "MONOCHROME1", bit_count), 1 - STORED / 4095)


def test_1_bit_image_is_black_and_white(tmp_path):
    mask = STORED > 2000
    elements = {"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0, "PixelData": pack_bits(mask)}
    assert_decodes_to(write_dicom(tmp_path / "a.dcm", mask.astype(np.uint8), bit_count=8, **elements), mask)


def test_equal_modality_values_decode_equally(tmp_path):
    write_dicom(tmp_path / "a.dcm", RescaleSlope=1, RescaleIntercept=-1024)
    write_dicom(tmp_path / "b.dcm", 2 * STORED + 2000, bit_count=16, RescaleSlope=0.5, RescaleIntercept=-2024)
    first, second = fu.read_images(tmp_path, 16).images
    assert first.equal(second)
    assert len(first.unique()) > 200


def test_rgb_file_without_suffix_is_listed_and_decoded(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), dtype=np.uint8)
    for name in ("IM0001", "1.2.840.77", "DICOMDIR"):
        write_dicom(tmp_path / name, pixels, "RGB", 8)
    (tmp_path / "LICENSE").write_text("text")
    assert np.array_equal(fu.read_images(tmp_path, 16).images.permute(0, 2, 3, 1), [pixels, pixels])


def test_multi_frame_file_raises_error(tmp_path):
    with pytest.raises(UnreadableImagesError, match="stack of 3 images"):
        fu.read_images(write_dicom(tmp_path / "a.dcm", np.stack([STORED] * 3)))


def test_error_names_extra_if_pydicom_is_missing(tmp_path, monkeypatch):
    write_dicom(tmp_path / "a.dcm")
    Image.new("L", (8, 8)).save(tmp_path / "b.png")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnreadableImagesError, match=r"a\.dcm: .*\[dicom\]"):
        fu.read_images(tmp_path)
