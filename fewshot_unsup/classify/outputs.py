"""Writes predictions as a CSV or as class directories."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from fewshot_unsup.images.identity import hash_file
from fewshot_unsup.images.io.copying import copy_files, make_class_directory_paths, prepare_output_directory
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.cells import HASH_COLUMN, format_hash
from fewshot_unsup.images.labels.output import write_csv
from fewshot_unsup.images.labels.values import REJECTION_LABEL

if TYPE_CHECKING:
    from fewshot_unsup.classify.predictions import Predictions


def write_predictions_csv(predictions: "Predictions", path: PathLike) -> None:
    columns = predictions.to_dict()
    for name in columns.keys() - {"image", "label"}:
        columns[name] = [round(number, 4) for number in columns[name]]
    if predictions.hashes:  # So that corrected predictions still work as labels after files are renamed.
        columns[HASH_COLUMN] = list(map(format_hash, predictions.hashes))
    write_csv(path, list(columns), zip(*columns.values(), strict=True))


def copy_to_class_directories(predictions: "Predictions", output_directory: Path) -> None:
    """Check every file before copying any."""
    if predictions.paths is None:
        raise ValueError("These images did not come from files, so there is nothing to copy. Use to_csv.")
    directories = make_class_directory_paths(output_directory, [*map(str, predictions.classes), REJECTION_LABEL])
    directories_by_label = dict(zip([*predictions.classes, None], directories, strict=True))
    existing_files = [file for directory in directories for file in directory.glob("*") if file.is_file()]
    existing_by_hash = {hash_file(file): file for file in existing_files}
    paths_by_directory = defaultdict(list)
    for index, (path, label) in enumerate(zip(predictions.paths, predictions.labels, strict=True)):
        content_hash = hash_file(path)
        if predictions.hashes and predictions.hashes[index] not in (content_hash, ""):
            raise ValueError(f"{path} has changed or was renumbered since it was embedded. Embed the images again.")
        existing = existing_by_hash.get(content_hash)
        if existing and existing.parent != directories_by_label[label]:
            raise FileExistsError(f"{existing} is there already, but is now {label!r}. Pass a new directory.")
        paths_by_directory[directories_by_label[label]].append(path)
    prepare_output_directory(output_directory, predictions.paths)
    for directory, paths in paths_by_directory.items():
        copy_files(directory, paths)
