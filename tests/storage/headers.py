"""Reads and edits the JSON header of a saved file, independently of the package's reader."""

import json
import zlib
from contextlib import contextmanager

from safetensors import safe_open
from safetensors.torch import save_file


@contextmanager
def edit_header(path):
    """Yield the header's contents, then write them back with a valid checksum."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in sorted(file.keys())}
    contents = json.loads(metadata["contents"])
    yield contents
    text = json.dumps(contents)
    checksum = zlib.crc32(text.encode())
    for name, tensor in tensors.items():
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        checksum = zlib.crc32(tensor.numpy().tobytes(), checksum)
    save_file(tensors, path, metadata | {"contents": text, "checksum": f"{checksum:08x}"})
