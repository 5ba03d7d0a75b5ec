import gzip
import struct

import pytest
import torch
import torchvision
from helpers import assert_equal

import fewshot_unsup as fu


@pytest.fixture
def root(tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for split, count in [("train", 5), ("t10k", 3)]:
        pixels = torch.randint(256, (count * 28 * 28,)).tolist()
        (tmp_path / f"MNIST/raw/{split}-images-idx3-ubyte").write_bytes(
            struct.pack(">4i", 2051, count, 28, 28) + bytes(pixels)
        )
        (tmp_path / f"MNIST/raw/{split}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2i", 2049, count) + bytes(range(count))
        )
    return tmp_path


def test_mnist_matches_torchvision_for_gzip_and_raw_files(root):
    expected = [torchvision.datasets.MNIST(root, train) for train in (True, False)]
    file = root / "MNIST/raw/train-images-idx3-ubyte"
    file.with_suffix(".gz").write_bytes(gzip.compress(file.read_bytes()))
    file.unlink()
    for actual, reference in zip(fu.datasets.mnist(root), expected, strict=True):
        assert_equal((actual.images[:, 0], actual.labels), (reference.data, reference.targets))


def test_mnist_raises_value_error_for_truncated_file(root):
    file = root / "MNIST/raw/t10k-images-idx3-ubyte"
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(ValueError, match="t10k-images-idx3-ubyte is corrupt"):
        fu.datasets.mnist(root)
