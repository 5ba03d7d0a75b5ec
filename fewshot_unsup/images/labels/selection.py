"""The images that are selected for labeling, and their export to a label CSV or a directory."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from fewshot_unsup.images.containers import Images
from fewshot_unsup.images.identity import hash_images
from fewshot_unsup.images.io.copying import copy_files, prepare_output_directory
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.images.labels.label_file import LabelFile
from fewshot_unsup.images.preprocessing import UNIT_RANGE

_MAX_REPR_NAMES = 8


@dataclass(frozen=True, eq=False, repr=False)
class Picks:
    """The images of a collection that are selected for labeling.

    Attributes:
        indices: Their indices in the collection.
        all_paths: The file of each image in the collection, if they came from files.
        count: The size of the collection.
        images: The collection, if it is available.
        all_hashes: The content hash of each image in the collection. By default they are computed when needed.
    """

    indices: list[int]
    all_paths: tuple[Path, ...] | None
    count: int
    images: Images | None = None
    all_hashes: tuple[str, ...] | None = None

    @property
    def paths(self) -> tuple[Path, ...] | None:
        """The files of the selected images, if they came from files."""
        return self.all_paths and tuple(self.all_paths[index] for index in self.indices)

    def to_csv(self, path: PathLike) -> None:
        """Append a row with a blank label for each image that the label CSV does not list. It is created if needed.

        A row holds the image's path relative to the CSV (or its index, if it has no file) and its content hash.

        Raises:
            ValueError: If the file exists and is not a label CSV of this collection. The file is then unchanged.

        Example:
            >>> pool.choose(4).to_csv("labels.csv")
        """
        hashes = self.all_hashes
        if hashes is None and self.all_paths is None:
            hashes = ("",) * self.count if self.images is None else hash_images(self.images)
        LabelFile(path, self.all_paths, hashes).add_blank_rows(self.indices)

    def copy_to(self, folder: PathLike) -> None:
        """Copy the images into `folder`. Sort them into one subdirectory per class, and pass `folder` as labels.

        Raises:
            ValueError: If they are feature vectors.

        Example:
            >>> pool.choose(4).copy_to("to_label/")
        """
        output_directory = Path(folder).expanduser()
        prepare_output_directory(output_directory, self.all_paths or ())
        with TemporaryDirectory() as temporary_directory:
            files = self.paths or [self._write_png(index, Path(temporary_directory)) for index in self.indices]
            copy_files(output_directory, files)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        names = [path.name for path in self.paths] if self.paths else list(map(str, self.indices))
        ellipsis = ", ..." if len(self) > _MAX_REPR_NAMES else ""
        return f"Picks({len(self)} images: {', '.join(names[:_MAX_REPR_NAMES])}{ellipsis})"

    def _write_png(self, index: int, directory: Path) -> Path:
        if self.images is None or self.images.form.values != UNIT_RANGE or self.images.form.channels not in (1, 3):
            raise ValueError("copy_to needs files or in-memory images, but these picks have neither. Use .indices.")
        [image] = self.images.take(np.array([index]), torch.device("cpu"))
        pixels = image.clamp(0, 1).mul(255).round().byte().permute(1, 2, 0).squeeze(2)
        path = directory / f"{index}.png"
        Image.fromarray(pixels.numpy()).save(path)
        return path
