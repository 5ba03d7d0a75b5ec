"""MNIST (LeCun and Cortes): 70,000 handwritten digits."""

import gzip
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from torch import Tensor

from fewshot_unsup.datasets.download import download_missing
from fewshot_unsup.datasets.locations import resolve_data_root
from fewshot_unsup.images import ImageSet
from fewshot_unsup.images.io.listing import PathLike

URL = "https://ossci-datasets.s3.amazonaws.com/mnist"


def mnist(root: PathLike | None = None) -> tuple[ImageSet, ImageSet]:
    """The 60,000 training and 10,000 test digits, 1x28x28, white on black. Both have all ten classes.

    Args:
        root: The directory that holds `MNIST/raw/`, as for torchvision. What is missing is downloaded there.

    Returns:
        The training set and the test set.

    Raises:
        FileNotFoundError: If the files are missing and cannot be downloaded.
        ValueError: If one is corrupt.

    Example:
        >>> digits, test_digits = fu.datasets.mnist()
    """
    from torchvision.datasets import MNIST  # It takes a second to import.

    files = download_missing(URL, resolve_data_root(root) / "MNIST" / "raw", dict(MNIST.resources))
    train_x, train_y, test_x, test_y = map(_read_idx_file, files)
    digits = tuple("0123456789")
    return ImageSet(train_x[:, None], train_y.long(), digits), ImageSet(test_x[:, None], test_y.long(), digits)


def _read_idx_file(path: Path) -> Tensor:
    from torchvision.datasets.mnist import read_sn3_pascalvincent_tensor

    try:
        with TemporaryDirectory() as temporary_directory:  # The data root may be read-only.
            idx_path = Path(temporary_directory, path.stem) if path.suffix == ".gz" else path
            if idx_path != path:
                idx_path.write_bytes(gzip.decompress(path.read_bytes()))
            return read_sn3_pascalvincent_tensor(str(idx_path))
    except (AssertionError, ValueError, RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is corrupt. Delete it to download it again.") from error
