"""Splits a listing into chunks, and stores each chunk's predictions until they are merged into one CSV."""

import csv
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import msgspec
import torch
from filelock import FileLock

from fewshot_unsup.classify.drift import MIN_DRIFT_BATCH_SIZE, DriftReport
from fewshot_unsup.classify.predictions import Predictions
from fewshot_unsup.images.io.cache import hash_file_stats
from fewshot_unsup.images.labels.csv_parser import format_records
from fewshot_unsup.images.labels.output import write_durably

_MIN_CHUNK_SIZE, _MAX_CHUNK_SIZE = 256, 2048


def iter_chunks(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """Split `paths` at boundaries that depend on the file names, so that adding a file shifts few chunks."""
    chunk = []
    for path in paths:
        chunk.append(path)
        is_boundary = len(chunk) >= _MIN_CHUNK_SIZE and zlib.crc32(os.fsencode(path.name)) % _MIN_CHUNK_SIZE == 0
        if is_boundary or len(chunk) == _MAX_CHUNK_SIZE:
            yield chunk
            chunk = []
    if chunk:
        yield chunk


class ChunkResult(msgspec.Struct):
    """What a summary needs from one chunk.

    Attributes:
        class_counts: The number of images by class index, which is -1 for "none of these".
        skipped_indices: The indices in the chunk of unreadable files.
        drift: The p-value, shift, tolerance and scores of the drift test, if the chunk was tested.
    """

    class_counts: dict[int, int]
    skipped_indices: list[int]
    drift: tuple[float, float, float, list[float]] | None = None

    @staticmethod
    def from_predictions(predictions: Predictions, paths: list[Path]) -> "ChunkResult":
        class_indices: dict[Any, int] = {name: index for index, name in enumerate(predictions.classes)}
        counts = Counter(class_indices.get(label, -1) for label in predictions.labels)
        skipped = set(predictions.skipped)
        result = ChunkResult(dict(counts), [index for index, path in enumerate(paths) if path in skipped])
        if predictions.drift_detector and len(predictions) >= MIN_DRIFT_BATCH_SIZE:
            report = predictions.detect_drift()
            result.drift = report.p_value, report.shift, report.tolerance, report.scores.tolist()
        return result

    def get_drift_report(self, paths: list[Path], first_row: int) -> DriftReport | None:
        """Return the report for the chunk of `paths`, whose rows in the CSV start at index `first_row`."""
        if self.drift is None:
            return None
        p_value, shift, tolerance, scores = self.drift
        skipped = set(self.skipped_indices)
        readable = tuple(path for index, path in enumerate(paths) if index not in skipped)
        rows = range(first_row, first_row + len(readable))
        return DriftReport(p_value, shift, tolerance, torch.tensor(scores), readable, rows)


@dataclass(frozen=True)
class StoredChunk:
    """The files of one chunk: its rows, and its result, which is written last and marks it as finished."""

    stem: Path

    @staticmethod
    def from_paths(directory: Path, paths: list[Path]) -> "StoredChunk":
        """The name depends on each file's path, size and timestamps, so a changed chunk is never reused."""
        spelling_checksum = zlib.crc32(b"\0".join(map(os.fsencode, paths)))  # Rows hold the paths as they were given.
        return StoredChunk(directory / f"{hash_file_stats(paths)}{spelling_checksum:08x}")

    def create_lock(self) -> FileLock:
        """Return a non-blocking lock, which the operating system releases if its process is killed."""
        return FileLock(self.stem.with_suffix(".lock"), blocking=False)

    def read_result(self) -> ChunkResult | None:
        path = self.stem.with_suffix(".json")
        return msgspec.json.decode(path.read_bytes(), type=ChunkResult) if path.exists() else None

    def write_result(self, result: ChunkResult, predictions: Predictions | None) -> None:
        if predictions is not None:
            predictions.to_csv(self.stem.with_suffix(".csv"))
        write_durably(self.stem.with_suffix(".json"), msgspec.json.encode(result))

    def copy_rows(self, output: TextIO, with_header: bool) -> None:
        with self.stem.with_suffix(".csv").open(encoding="utf-8-sig", newline="") as stream:
            header = next(csv.reader(stream))
            output.write(format_records([header] if with_header else []))
            shutil.copyfileobj(stream, output)
