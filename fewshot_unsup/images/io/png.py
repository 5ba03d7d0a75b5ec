"""Opens PNG files whose compressed metadata exceeds Pillow's limit, without changing that process-wide limit."""

import io
import struct
import zlib
from typing import BinaryIO

from PIL import Image

_MAX_PROFILE_BYTES = 2**26


def open_png(file: BinaryIO, header_only: bool) -> Image.Image:
    """Open a PNG file and, unless `header_only`, decode it."""
    try:
        image = Image.open(file)
        if not header_only:
            image.load()  # Metadata may also follow the pixels.
        return image
    except ValueError:
        file.seek(0)
        return _open_without_compressed_chunks(file)


def _open_without_compressed_chunks(file: BinaryIO) -> Image.Image:
    chunks = [file.read(8)]
    icc_profile = None
    while len(chunk_header := file.read(8)) == 8:
        length, chunk_type = struct.unpack(">I4s", chunk_header)
        body = file.read(length + 4)  # The data and its CRC.
        if chunk_type == b"iCCP":  # A name, a null byte, the compression method, and the profile.
            icc_profile = zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_PROFILE_BYTES)
        elif chunk_type not in (b"zTXt", b"iTXt"):
            chunks += [chunk_header, body]
    image = Image.open(io.BytesIO(b"".join(chunks)))
    image.info["icc_profile"] = icc_profile
    return image
