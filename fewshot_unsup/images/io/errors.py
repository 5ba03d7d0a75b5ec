"""Reports all unreadable files in one error or warning."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, UnidentifiedImageError

DecodeErrors = dict[int, str]
"""The error message of each unreadable file, by index."""


class UnreadableImagesError(OSError):
    """Some files could not be decoded. The message lists all of them."""


def describe_error(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return f"{error} Downscale it, or raise PIL.Image.MAX_IMAGE_PIXELS if the file is trusted."
    if isinstance(error, UnidentifiedImageError):
        return "The file is corrupt, or its format is not supported. Export the image as TIFF or PNG."
    return str(error)


def report_decode_errors(paths: Sequence[Path], errors: DecodeErrors, skip: bool = False) -> None:
    """Raise UnreadableImagesError if there are `errors`. With `skip`, only warn, unless no file is readable."""
    if not errors:
        return
    summary = f"{len(errors)} of {len(paths)} images cannot be read"
    details = "".join(f"\n  {paths[index]}: {errors[index]}" for index in sorted(errors))
    if not skip or len(errors) == len(paths):
        raise UnreadableImagesError(f"{summary}. Repair or remove them, or pass skip_unreadable=True:{details}")
    warnings.warn(f"{summary}, and were skipped:{details}", stacklevel=3)
