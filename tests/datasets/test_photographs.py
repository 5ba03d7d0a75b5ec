import pytest
from helpers import assert_equal
from PIL import Image

import fewshot_unsup as fu

SPLITS = {"train": ["n1", "n2"], "val": ["n3"], "test": ["n4"]}


def write_images(directory, get_subdirectory):
    for split, classes in SPLITS.items():
        for name in classes:
            (path := directory / get_subdirectory(split, name) / f"{name}.png").parent.mkdir(
                parents=True, exist_ok=True
            )
            Image.new("L", (9, 9), int(name[1])).save(path)


@pytest.mark.parametrize("row", ["{0}.png,{0}\n", '"{0}.png", "{0}" \r\n,\r\n'], ids=["clean", "from a spreadsheet"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_mini_imagenet_layouts_give_equal_splits(tmp_path, empty_cache, row, delimiter):
    write_images(tmp_path / "directories/mini-imagenet", lambda split, name: f"{split}/{name}")
    write_images(tmp_path / "tables/mini-imagenet", lambda split, name: "images")
    for split, classes in SPLITS.items():
        text = "filename,label\n" + "".join(map(row.format, classes))
        (tmp_path / f"tables/mini-imagenet/{split}.csv").write_text(text.replace(",", delimiter), encoding="utf-8-sig")
    directories, tables = (fu.datasets.mini_imagenet(tmp_path / name) for name in ("directories", "tables"))
    assert [list(part.classes) for part in tables] == [list(part.classes) for part in directories] == [*SPLITS.values()]
    assert tables.train.images.shape == (2, 3, 84, 84)
    assert_equal([(part.images, part.labels) for part in tables], [(part.images, part.labels) for part in directories])


def test_cifar_fs_has_superclasses_as_groups(tmp_path, empty_cache):
    write_images(tmp_path / "cifar100", lambda split, name: f"{split}/fish/{name}")
    assert fu.datasets.cifar_fs(tmp_path).train.group_names == ("fish",)


def test_mini_imagenet_raises_for_missing_data_or_overlapping_classes(tmp_path, empty_cache):
    with pytest.raises(FileNotFoundError, match="train, val and test"):
        fu.datasets.mini_imagenet(tmp_path)
    write_images(tmp_path / "mini-imagenet", lambda split, name: f"{split}/same")
    with pytest.raises(ValueError, match="no class in two splits"):
        fu.datasets.mini_imagenet(tmp_path)


def test_cifar_fs_reads_original_archive_layout(tmp_path, empty_cache):
    write_images(tmp_path / "cifar100", lambda split, name: f"data/{name}")
    (tmp_path / "cifar100/splits/bertinetto").mkdir(parents=True)
    for split, classes in SPLITS.items():
        (tmp_path / f"cifar100/splits/bertinetto/{split}.txt").write_text("\r\n".join(classes) + "\n\n")
    splits = fu.datasets.cifar_fs(tmp_path)
    assert [list(part.classes) for part in splits] == [*SPLITS.values()]
    assert splits.train.images[:, 0, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("rows", "message"), [("n1.png,n1\nn2.png,\n", r"n2\.png has none"), ("n1.png,n1\nn1.png,n1\n", "more than once")]
)
def test_mini_imagenet_raises_value_error_for_unlabeled_or_duplicate_row(tmp_path, empty_cache, rows, message):
    write_images(tmp_path / "mini-imagenet", lambda split, name: "images")
    for split in SPLITS:
        (tmp_path / f"mini-imagenet/{split}.csv").write_text(f"filename,label\n{rows}")
    with pytest.raises(ValueError, match=message):
        fu.datasets.mini_imagenet(tmp_path)
