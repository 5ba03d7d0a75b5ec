"""The container: nested JSON data and tensors in one safetensors file, with a format version and a checksum."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.output import check_overwrite
from fewshot_unsup.storage.migration import MIGRATIONS
from fewshot_unsup.storage.schema import validate_contents
from fewshot_unsup.storage.schema.base import check_keys

VERSION = len(MIGRATIONS) + 1

SerializedDict = dict[str, Any]
"""A dict of JSON values and tensors."""


def write_archive(path: PathLike, kind: str, contents: SerializedDict) -> None:
    """Write `contents` to `path` atomically. In a process group, only rank 0 writes."""
    if distributed.get_rank() == 0:
        write_archive_on_any_rank(path, kind, contents)


def write_archive_on_any_rank(path: PathLike, kind: str, contents: SerializedDict) -> None:
    """Write `contents` to `path` atomically, or raise `ValueError` if it does not match the schema of `kind`."""
    check_overwrite(path)
    tensors: dict[str, Tensor] = {}
    text = json.dumps(_extract_tensors(contents, tensors))
    tensors = {name: x.detach().cpu().clone(memory_format=torch.contiguous_format) for name, x in tensors.items()}
    try:
        validate_contents(kind, _parse_contents(text, tensors))
    except ValueError as error:
        raise ValueError(f"This {kind} does not match the file schema, so {path} was not written: {error}.") from error
    checksum = compute_checksum(text, tensors)
    metadata = {"fewshot_unsup": kind, "version": str(VERSION), "contents": text, "checksum": checksum}
    with write_atomically(Path(path).expanduser()) as temporary_path, temporary_path.open("wb") as file:
        file.write(safetensors.torch.save(tensors, metadata))
        file.flush()
        os.fsync(file.fileno())


def read_archive(path: PathLike, kind: str) -> SerializedDict:
    """Return the contents in the current format, with lists in place of tuples and with tensors on the CPU.

    Raises:
        ValueError: If the file is damaged, is of another `kind` or a newer format, or does not match the schema.
    """
    message = f"{path} is truncated, damaged or not a saved {kind}. Copy or save it again."
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            metadata = file.metadata() or {}
            _check_header(path, kind, metadata)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(message) from error
    try:
        return _decode_contents(kind, metadata, tensors)
    except KeyError as error:
        raise ValueError(f"{message} Cause: missing key {error}.") from error
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError(f"{message} Cause: {error}.") from error


def compute_checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    """Return the CRC-32 of `text` and of each tensor's name, dtype, shape and bytes."""
    digest = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), digest)
        digest = zlib.crc32(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data, digest)
    return f"{digest:08x}"


def _check_header(path: PathLike, kind: str, metadata: dict[str, str]) -> None:
    if metadata.get("fewshot_unsup") != kind:
        actual = f"a {metadata['fewshot_unsup']}" if "fewshot_unsup" in metadata else "another library's data"
        raise ValueError(f"{path} should hold a {kind}, but holds {actual}. Load it with the class that saved it.")
    version = metadata.get("version")
    if version not in [str(number) for number in range(1, VERSION + 1)]:
        raise ValueError(
            f"{path} has format version {version}, but this fewshot_unsup reads 1 to {VERSION}. Upgrade fewshot_unsup."
        )


def _decode_contents(kind: str, metadata: dict[str, str], tensors: dict[str, Tensor]) -> SerializedDict:
    """Verify, parse, migrate and validate a file's contents."""
    version = int(metadata["version"])
    has_checksum = version > 1 or "checksum" in metadata
    if has_checksum and metadata["checksum"] != compute_checksum(metadata["contents"], tensors):
        raise ValueError("the checksum does not match")
    contents = _parse_contents(metadata["contents"], tensors)

    # Tensors are named by their key paths, so even an optional key cannot go missing. Formats 1 and 2 numbered them.
    referenced: dict[str, Tensor] = {}
    _extract_tensors(contents, referenced)
    names = list(referenced) if version > 2 else [str(index) for index in range(len(referenced))]
    check_keys("the header's set of tensors", names, required=tensors)

    for migrate in MIGRATIONS[version - 1 :]:
        contents = migrate(kind, contents)
    validate_contents(kind, contents)
    return contents


def _extract_tensors(value: object, tensors: dict[str, Tensor], key_path: str = "") -> object:
    """Return `value` as JSON data. Each tensor is added to `tensors` under its key path, and becomes a reference."""
    if isinstance(value, Tensor):
        tensors[key_path] = value
        return {"$tensor": key_path}
    if isinstance(value, dict):
        return {key: _extract_tensors(item, tensors, f"{key_path}/{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_extract_tensors(item, tensors, f"{key_path}/{index}") for index, item in enumerate(value)]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"Only JSON values and tensors can be saved, but {key_path} is a {type(value).__name__}.")


def _parse_contents(text: str, tensors: dict[str, Tensor]) -> SerializedDict:
    return json.loads(text, object_hook=lambda item: tensors[item["$tensor"]] if "$tensor" in item else item)
