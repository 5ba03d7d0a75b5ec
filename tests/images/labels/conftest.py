from pathlib import Path

import pytest
from PIL import Image

from fewshot_unsup.images import read_table

NAMES = ["pool/a/1.png", "pool/b/1.png", "pool/a/oak leaf.png", "pool/b/é.png", "pool/b/=sum.png", "pool/a/9.png"]


@pytest.fixture(autouse=True)
def paths(tmp_path, monkeypatch):
    """Six distinct images below the working directory."""
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(NAMES):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 40 * index).save(name)
    return tuple(tmp_path / name for name in NAMES)


@pytest.fixture
def match_labels(paths):
    return lambda table: read_table(table, paths, len(paths))


@pytest.fixture
def write_table():
    def write_text(text, encoding="utf-8", name="labels.csv"):
        Path(name).write_bytes(text.encode(encoding))
        return name

    return write_text
