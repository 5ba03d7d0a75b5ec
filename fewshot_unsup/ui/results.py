"""The files that the page saves."""

from datetime import datetime
from pathlib import Path

from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.protocol import ResultKind


def save_result(snapshot: ModelSnapshot, kind: ResultKind, output_directory: Path) -> Path:
    """Write one result under a time-stamped name, so that no earlier one is replaced, and return its path."""
    name, write = {
        "predictions": ("predictions_{}.csv", snapshot.predictions.to_csv),
        "directories": ("sorted_{}", snapshot.predictions.to_folders),
        "classifier": ("classifier_{}.fsu", snapshot.classifier.save),
        "onnx": ("classifier_{}.onnx", snapshot.classifier.export),
    }[kind]
    path = output_directory / name.format(f"{datetime.now():%Y-%m-%d_%H-%M-%S}")
    write(path)
    return path
