"""Predicts any number of files to a CSV: in chunks, resumably, and shared among the ranks of `torchrun`."""

import os
import shutil
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from filelock import FileLock, Timeout
from torch import Tensor, nn

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup._utils.console import create_image_progress_bar
from fewshot_unsup.classify.chunk_store import ChunkResult, StoredChunk, iter_chunks
from fewshot_unsup.classify.predictions import Predictions
from fewshot_unsup.classify.summary import PredictionSummary
from fewshot_unsup.images import Label
from fewshot_unsup.images.io.errors import UnreadableImagesError
from fewshot_unsup.images.io.listing import PathLike, iter_image_paths, list_images
from fewshot_unsup.images.labels.output import check_overwrite
from fewshot_unsup.storage.architecture import serialize_structure
from fewshot_unsup.storage.archive import compute_checksum

if TYPE_CHECKING:
    from fewshot_unsup.classify.classifier import Classifier

# Checking an existing table for a person's labels loads all of it, so a larger one is never overwritten.
_MAX_REPLACED_BYTES = 2**25


def stream_predictions(
    classifier: "Classifier",
    images: PathLike | Iterable[PathLike],
    output_path: Path,
    reject: float,
    threshold: float,
    skip_unreadable: bool,
    progress: bool,
) -> PredictionSummary:
    """Store each chunk's rows, and then merge them on rank 0. `Classifier.predict_to_csv` describes the arguments."""
    _check_output(output_path)
    iter_paths, path_count = _open_listing(images)
    checksum = _compute_run_checksum(classifier, reject, threshold)
    distributed.join_process_group(nn.Identity(), classifier.device)
    if len(set(distributed.gather_objects(checksum))) > 1:
        raise ValueError("The ranks have different classifiers or arguments. Save one, and load it on every rank.")
    work_directory = output_path.with_name(f".{output_path.name}.chunks")
    classifier = replace(classifier, examples=[], example_hashes=[])  # Finding these would read every file twice.
    predict = partial(classifier.predict, reject=reject, threshold=threshold, progress=False)
    run = _Run(predict, classifier.classes, work_directory / checksum, skip_unreadable)
    is_first_rank = distributed.get_rank() == 0
    summary = None
    with _use_work_directory(work_directory, checksum) if is_first_rank else nullcontext():
        with create_image_progress_bar(path_count, progress and is_first_rank) as bar:
            for paths in iter_chunks(iter_paths()):
                # A chunk belongs to the first rank to lock it, so that a faster rank takes more.
                chunk = StoredChunk.from_paths(run.directory, paths)
                with suppress(Timeout), chunk.create_lock():
                    run.complete_chunk(chunk, paths)
                bar.update(len(paths))
        distributed.gather_objects(None)
        if is_first_rank:
            summary = run.write_output(iter_paths(), output_path)
    return distributed.gather_objects(summary)[0]  # type: ignore[return-value]


@dataclass(frozen=True)
class _Run:
    """One classifier with its arguments, and the directory of its finished chunks."""

    predict: Callable[..., Predictions]
    classes: tuple[Label, ...]
    directory: Path
    skip_unreadable: bool

    def complete_chunk(self, chunk: StoredChunk, paths: list[Path]) -> ChunkResult:
        """Return the stored result, after predicting `paths` if there is none."""
        result = chunk.read_result()
        if result and (self.skip_unreadable or not result.skipped_indices):
            return result
        try:
            predictions = self.predict(paths, skip_unreadable=self.skip_unreadable)
            result = ChunkResult.from_predictions(predictions, paths)
        except UnreadableImagesError as error:
            if not self.skip_unreadable:
                raise
            warnings.warn(f"Skipped a whole chunk. {error}", stacklevel=3)
            predictions, result = None, ChunkResult({}, list(range(len(paths))))
        chunk.write_result(result, predictions)
        return result

    def write_output(self, paths: Iterable[Path], output_path: Path) -> PredictionSummary:
        with (
            write_atomically(output_path) as temporary_path,
            temporary_path.open("w", encoding="utf-8-sig", newline="") as stream,
        ):
            summary = self._merge_chunks(paths, stream)
            if not summary:
                raise UnreadableImagesError(f"None of the {len(summary.skipped)} images can be read.")
            stream.flush()
            os.fsync(stream.fileno())
            _check_output(output_path)  # Hours may have passed.
        return summary

    def _merge_chunks(self, all_paths: Iterable[Path], stream: TextIO) -> PredictionSummary:
        """Copy every chunk's rows to `stream`. A chunk whose files have changed meanwhile is predicted again."""
        labels = [*self.classes, None]
        counts: Counter[Label | None] = Counter()
        skipped: list[Path] = []
        drift = None
        test_count = 0
        for paths in iter_chunks(all_paths):
            chunk = StoredChunk.from_paths(self.directory, paths)
            result = self.complete_chunk(chunk, paths)
            if result.class_counts:
                chunk.copy_rows(stream, with_header=not counts)
            if report := result.get_drift_report(paths, counts.total()):
                drift = report if drift is None or report.p_value < drift.p_value else drift
                test_count += 1
            counts.update({labels[index]: count for index, count in result.class_counts.items()})
            skipped += (paths[index] for index in result.skipped_indices)
        drift = drift and replace(drift, p_value=min(1.0, drift.p_value * test_count))  # Bonferroni's correction.
        return PredictionSummary(counts, tuple(skipped), drift)


def _open_listing(images: PathLike | Iterable[PathLike]) -> tuple[Callable[[], Iterator[Path]], int]:
    """Return a function that iterates over the files, and their number."""
    if isinstance(images, str | os.PathLike) and Path(images).expanduser().is_dir():
        iter_paths = partial(iter_image_paths, Path(images).expanduser())
        if path_count := sum(1 for _ in iter_paths()):
            return iter_paths, path_count
    paths = list_images(images).paths  # It raises for a missing or empty directory.
    return partial(iter, paths), len(paths)


def _check_output(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. Pass the path of a CSV file.")
    if path.is_file() and path.stat().st_size > _MAX_REPLACED_BYTES:
        raise FileExistsError(f"{path} exists, and is too large to check for labels. Pass another path, or delete it.")
    check_overwrite(path)


def _compute_run_checksum(classifier: "Classifier", reject: float, threshold: float) -> str:
    """Return a checksum of everything that determines an image's row."""
    method = classifier.method
    values = {"classes": classifier.classes, "temperature": classifier.temperature, "arguments": (reject, threshold)}
    values |= {"structure": serialize_structure(method), "layers": repr(method), "config": classifier.form}
    states = {"method": method.state_dict(), "adapted": classifier.adapted}
    states["scorer"] = classifier.ood_scorer.to_dict() if classifier.ood_scorer else {}
    values |= {f"{prefix}.{name}": value for prefix, state in states.items() for name, value in state.items()}
    tensors = {name: value for name, value in values.items() if isinstance(value, Tensor)}
    return compute_checksum(repr(sorted(item for item in values.items() if item[0] not in tensors)), tensors)


@contextmanager
def _use_work_directory(directory: Path, checksum: str) -> Iterator[None]:
    """Exclude other runs from `directory`, and delete it unless the block raises."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / "run.lock", blocking=False))
        except Timeout:
            raise FileExistsError(f"Another process is writing {directory}. Stop it, or pass another path.") from None
        if any(entry.is_dir() and entry.name != checksum for entry in directory.iterdir()):
            message = f"{directory} holds chunks from another classifier or other arguments, which are not reused."
            warnings.warn(message, stacklevel=4)
        yield
    shutil.rmtree(directory)
