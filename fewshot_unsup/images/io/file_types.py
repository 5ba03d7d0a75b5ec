"""Recognizes image files by their suffix or signature."""

HEADER_LENGTH = 132


def _make_suffixes(extensions: str) -> frozenset[str]:
    return frozenset(f".{extension}" for extension in extensions.split())


SUFFIXES = _make_suffixes(
    "jpg jpeg jpe jfif mpo png apng bmp dib gif tif tiff btf lsm svs ndpi webp avif heic heif hif jxl pbm pgm ppm pnm "
    "pfm jp2 j2k j2c jpc jpf jpx tga pcx qoi sgi ras dds dcm dicom ima"
)
CAMERA_RAW_SUFFIXES = _make_suffixes("arw cr2 cr3 dng nef orf pef raf rw2 srw")
UNSUPPORTED_SUFFIXES = (
    *CAMERA_RAW_SUFFIXES,
    *_make_suffixes("czi nd2 lif oib oir vsi ims dm3 dm4 mrc nii nii.gz nrrd mha mhd exr"),
)
"""Image formats that cannot be decoded. They are listed, so that their files are reported rather than ignored."""


def detect_format(name: str, header: bytes) -> str | None:
    """Return the format of a file from its first `HEADER_LENGTH` bytes, if it needs more than `Image.open`."""
    if header[128:132] == b"DICM":
        return "DICOM"
    if header.startswith(b"\x89PNG"):
        return "PNG"
    if header.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "TIFF"
    if header.startswith((b"\xff\x0a", b"\0\0\0\x0cJXL ")):
        return "JXL"
    if header[4:8] == b"ftyp" and b"avif" not in header[8:32] and b"avis" not in header[8:32]:
        return "HEIF"
    return "DICOM" if name.lower().endswith((".dcm", ".dicom")) else None
