"""Matching rows to images by path, name, index and content hash."""

import csv
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
import torch
import xxhash
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images import Picks, as_images, read_table
from fewshot_unsup.images.identity import hash_file, hash_files, hash_images
from fewshot_unsup.images.labels.label_file import LabelFile
from fewshot_unsup.images.labels.reader import read_labels
from fewshot_unsup.images.labels.tables import list_table_files


def swap_files(first, second):
    temporary_path = first.rename(first.with_suffix(".tmp"))
    second.rename(first)
    temporary_path.rename(second)


@pytest.mark.parametrize(
    "name",
    [
        "pool/a/oak leaf.png",
        "a\\oak leaf.png",
        "OAK LEAF.PNG",
        "oak leaf",
        "D:\\moved\\a\\oak leaf.png",
        "oak%20leaf.png",
        "/data/upload/3/0a1b2c3d-oak_leaf.png",
        "/data/local-files/?d=pool/a/oak%20leaf.png",
        "s3://bucket/batch/oak%20leaf.png?signature=x",
        "oak_leaf_png.rf.0123456789abcdef.jpg",
    ],
)
def test_exported_names_match_the_original_file(name, match_labels):
    assert match_labels({name: "oak"}).by_index == {2: "oak"}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        *[
            ({name: "oak"}, "not among the images")
            for name in ("pool/b/9.png", "other/a/9.png", "/mnt/c/9.png", "20240131-9.png", "9.jpg")
        ],
        ({"1.png": "oak"}, r"may be .*a/1.png or .*b/1.png"),
        ({"9.png": "oak", 5: "elm"}, r"labels\[5\] labels an image 'elm', but labels\['9.png'\]"),
        ({-1: "oak"}, "numbered from 0 to 5"),
        (pd.Series(["oak", "elm"], index=[4, 2]), "image_column='index'"),
        (pd.DataFrame({"label": ["oak", "elm"]}), "image_column='index'"),
    ],
)
def test_unmatched_row_raises_value_error(table, message, match_labels):
    with pytest.raises(ValueError, match=message):
        match_labels(table)


def test_number_is_a_file_name_unless_the_column_is_index(match_labels, write_table):
    table = pd.DataFrame({"sample": [9], "label": ["oak"]})
    for source in (table, table.set_index("sample").label, write_table("id,label\n9,oak")):
        assert match_labels(source).by_index == {5: "oak"}
    assert match_labels(write_table("index,label\n1,oak")).by_index == {1: "oak"}
    assert match_labels(read_labels(pd.Series({4: "oak"}), image_column="index")).by_index == {4: "oak"}


def test_identifiers_are_not_indices_of_in_memory_images(write_table):
    assert read_table(write_table("image,label\n1,oak"), None, 3).by_index == {1: "oak"}
    with pytest.raises(ValueError, match="Name a column of indices 'index'"):
        read_table(write_table("id,label\n1,oak"), None, 3)


def test_existing_file_matches_only_an_image_with_its_content(paths, match_labels, write_table):
    Path("other").mkdir()
    Image.new("L", (8, 8), 1).save("other/9.png")
    shutil.copy(paths[3], "other/copy.png")
    assert match_labels({"other/copy.png": "oak"}).by_index == {3: "oak"}
    with pytest.raises(ValueError, match="not among the images"):
        match_labels(write_table("image,label\n9.png,oak", name="other/labels.csv"))


def test_class_directories_match_by_content(paths, match_labels):
    for name, index in {"oak/1.png": 1, "elm/9.png": 0, "none of these/x.png": 4, "unsorted.png": 2}.items():
        Path("sorted", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(paths[index], Path("sorted", name))
    Image.new("L", (8, 8), 1).save("sorted/oak/9.png")
    matched = match_labels("sorted")
    assert (matched.by_index, matched.blank_indices, matched.rejected_indices) == ({0: "elm", 1: "oak"}, [2, 4], [4])
    assert matched.external_files == {Path("sorted/oak/9.png"): "oak"}


def test_ambiguous_class_directories_raise_value_error(paths):
    for path, directory in zip(paths, ("x/cat", "x/dog", "y/cat", "y/dog"), strict=False):
        Path("sorted", directory).mkdir(parents=True)
        shutil.copy(path, Path("sorted", directory))
    with pytest.raises(ValueError, match="'cat'"):
        fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt("pool", "sorted")


def test_copies_of_picks_with_one_name_match_their_originals(paths, match_labels):
    Picks([0, 1], paths, 6).copy_to("to_label")
    for name, label in {"1.png": "oak", "1 (2).png": "elm"}.items():
        Path("to_label", label).mkdir()
        Path("to_label", name).rename(Path("to_label", label, name))
    assert match_labels("to_label").by_index == {0: "oak", 1: "elm"}


def test_learner_accepts_parsed_labels_with_or_without_images(paths):
    learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))
    expected = learner.adapt(paths[:3], ["oak", "elm", "oak"]).predict(paths).probabilities
    table = read_labels(pd.DataFrame({"scan": paths[:3], "tree": ["oak", "elm", "oak"]}), label_column="tree")
    for classifier in (learner.adapt("pool", table), learner.adapt(table)):
        torch.testing.assert_close(classifier.predict(paths).probabilities, expected)


def test_learner_does_not_match_an_indexed_series_by_position(paths):
    learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))
    series = pd.Series({"oak leaf.png": "oak", "9.png": "elm", "1.png": "ash"})
    assert learner.adapt("pool/a", series).predict([paths[0], paths[2]]).labels == ["ash", "oak"]
    with pytest.raises(ValueError, match="match by its index"):
        learner.adapt("pool/a", series.rename(lambda name: name.removesuffix(".png")))


def test_changed_image_raises_value_error(paths, match_labels):
    LabelFile("labels.csv", paths, None).update({5: "oak"})
    Image.new("L", (8, 8), 1).save(paths[5])
    with pytest.raises(ValueError, match=r"row 2 .* content has changed"):
        match_labels("labels.csv")


def test_row_without_hash_raises_value_error_after_renumbering(paths, match_labels, write_table):
    hashes = hash_files(paths)
    LabelFile(write_table("image,label\npool/a/9.png,elm\n"), paths, hashes).update({0: "oak"})
    swap_files(paths[0], paths[5])
    with pytest.raises(ValueError, match=r"row 2 .* has no content hash"):
        match_labels("labels.csv")
    with pytest.raises(ValueError, match="changed since the image was embedded"):
        read_table({"9.png": "oak"}, paths, 6, hashes)


def test_table_lists_its_renamed_files(paths):
    LabelFile("labels.csv", paths, None).update({0: "oak", 3: "elm"})
    renamed = paths[0].rename("pool/a/renamed.png").absolute()
    assert list_table_files(read_labels("labels.csv")) == [paths[3], renamed]


def test_identical_files_keep_separate_rows_after_renaming(paths):
    shutil.copy(paths[0], paths[1])
    LabelFile("labels.csv", paths[:2], None).update({1: "oak", 0: "elm"})
    assert LabelFile("labels.csv", paths[:2], None).read() == {1: "oak", 0: "elm"}
    renamed = [path.rename(path.with_stem("renamed")) for path in paths[:2]]
    label_file = LabelFile("labels.csv", renamed, None)
    assert label_file.update({0: None}) == {0: "oak"}
    assert label_file.read() == {1: "elm"}


def test_file_hash_is_the_xxh3_digest_of_all_bytes():
    data = np.random.default_rng(0).bytes(700_000)
    Path("large.bin").write_bytes(data)
    assert hash_file("large.bin") == xxhash.xxh3_128_hexdigest(data)


def test_in_memory_hash_is_independent_of_container_and_preprocessing():
    pixels = np.random.default_rng(0).integers(0, 256, (4, 8, 9, 3), dtype=np.uint8)
    expected = hash_images(as_images(pixels))
    assert len(set(expected)) == 4
    for source in (torch.from_numpy(pixels).permute(0, 3, 1, 2), list(pixels), list(map(Image.fromarray, pixels))):
        assert hash_images(as_images(source, fu.images.InputForm(3, (4, 4)))) == expected


def test_labels_of_in_memory_images_survive_reordering():
    images = as_images(torch.rand(5, 1, 8, 8))
    Picks([0, 3], None, 5, images).to_csv("labels.csv")
    LabelFile("labels.csv", None, hash_images(images)).update({0: "oak"})
    matched = read_table("labels.csv", None, 5, hash_images(images)[::-1])
    assert (matched.by_index, matched.blank_indices) == ({4: "oak"}, [1])


NUMBERS = st.integers(0, 99)
OPERATIONS = ["swap", "rename", "move", "move_project", "reorder", "add", "copy", "pick", "label", "unlabel", "sort"]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(OPERATIONS), NUMBERS, NUMBERS), min_size=5, max_size=25))
def test_no_sequence_of_file_operations_puts_a_label_on_another_image(operations):
    """Each file's bytes are its correct label, so the reference is independent of the hashes."""
    with TemporaryDirectory() as directory:
        root = Path(directory, "project")
        root.mkdir()
        names = [f"{index}.png" for index in range(4)]
        for index, name in enumerate(names):
            (root / name).write_text(f"content{index}")
        Picks([0], tuple(root / name for name in names), len(names)).to_csv(root / "labels.csv")
        label_counts = {}
        for step, (operation, first, second) in enumerate([("label", 0, 0), *operations]):
            paths = tuple(root / name for name in names)
            first, second = first % len(names), second % len(names)
            content = paths[first].read_text()
            if operation == "swap" and first != second:
                swap_files(paths[first], paths[second])
            elif operation in ("rename", "move"):
                names[first] = f"new{step}.png" if operation == "rename" else f"dir{step}/{paths[second].name}"
                (root / names[first]).parent.mkdir(exist_ok=True)
                paths[first].rename(root / names[first])
            elif operation == "move_project":
                root = root.rename(root.with_name(f"project{step}"))
            elif operation == "reorder":
                names.insert(second, names.pop(first))
            elif operation in ("add", "copy"):
                # Reuse a name that an earlier rename has freed, if there is one.
                names.insert(second, next(f"{n}.png" for n in range(99) if f"{n}.png" not in names))
                (root / names[second]).write_text(content if operation == "copy" else f"added{step}")
            elif operation == "pick":
                Picks([first, second], paths, len(paths)).to_csv(root / "labels.csv")
            elif operation in ("label", "unlabel"):
                label = content if operation == "label" else None
                previous = LabelFile(root / "labels.csv", paths, hash_files(paths)).update({first: label})
                label_counts[content] = label_counts.get(content, 0) + bool(label) - bool(previous[first])
            elif operation == "sort":
                header, *rows = csv.reader((root / "labels.csv").read_text("utf-8-sig").splitlines())
                with (root / "labels.csv").open("w", newline="") as stream:
                    csv.writer(stream).writerows([header, *rows[::-1]])
            paths = [root / name for name in names]
            labels = read_table(root / "labels.csv", paths, len(paths)).by_index
            assert labels == {index: paths[index].read_text() for index in labels}
            assert sorted(labels.values()) == sorted(name for name, n in label_counts.items() for _ in range(n))
