"""Classes are inferred from a directory layout, or an error explains the ambiguity."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fewshot_unsup as fu

PIXEL_LEARNER = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))


def write_images(directory, names):
    for intensity, name in enumerate(names):
        (directory / name).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), intensity).save(directory / name / f"{intensity}.png")


parametrize_source_type = pytest.mark.parametrize("make_source", [str, fu.read_images], ids=["directory", "ImageSet"])


@parametrize_source_type
def test_split_directories_have_common_classes(make_source, tmp_path):
    write_images(tmp_path, ["train/cat", "train/dog", "Val/cat", "Val/dog", "test/cat"])
    (tmp_path / "test/dog").mkdir()
    assert PIXEL_LEARNER.adapt(make_source(tmp_path)).classes == ("cat", "dog")


@parametrize_source_type
def test_class_names_repeated_across_groups_raise_value_error(make_source, tmp_path):
    write_images(tmp_path, ["monday/cat", "monday/dog", "tuesday/cat", "tuesday/dog"])
    with pytest.raises(ValueError, match="2 directories are named 'cat', which may be one class or 2"):
        PIXEL_LEARNER.adapt(make_source(tmp_path))
    assert PIXEL_LEARNER.adapt(make_source(tmp_path), ["cat", "dog"] * 2).classes == ("cat", "dog")


@parametrize_source_type
def test_empty_class_directory_raises_value_error(make_source, tmp_path):
    write_images(tmp_path, ["cat", "dog"])
    (tmp_path / "owl").mkdir()
    with pytest.raises(ValueError, match="no image in owl"):
        PIXEL_LEARNER.adapt(make_source(tmp_path))


def test_class_without_readable_image_raises_value_error(tmp_path):
    write_images(tmp_path, ["cat", "dog", "owl"])
    (tmp_path / "owl/2.png").write_text("damaged")
    with pytest.warns(UserWarning, match="skipped"), pytest.raises(ValueError, match="No image of owl"):
        PIXEL_LEARNER.adapt(fu.read_images(tmp_path, skip_unreadable=True))


@pytest.mark.parametrize("blank", [None, float("nan"), "", "  ", pd.NA])
@pytest.mark.parametrize("container", [list, pd.Series, lambda labels: np.array(labels, object)])
def test_blank_label_raises_value_error(blank, container):
    for call in (PIXEL_LEARNER.adapt, fu.LabeledTaskSampler):
        with pytest.raises(ValueError, match=r"labels\[2\] is .*, which is no class"):
            call(torch.eye(4), container(["a", "b", blank, "a"]))


def test_mixed_string_and_integer_labels_raise_value_error():
    with pytest.raises(ValueError, match="mix text and numbers"):
        PIXEL_LEARNER.adapt(torch.eye(3), [1, "1", 2])


@pytest.mark.parametrize(("names", "expected"), [((), (5, 7)), (tuple("abcdefgh"), ("f", "h"))])
def test_subset_keeps_label_indices(names, expected):
    subset = fu.ImageSet(torch.rand(6, 1, 8, 8), torch.tensor([3, 3, 5, 5, 7, 7]), names).subset(slice(2, 6))
    assert subset.labels.tolist() == [5, 5, 7, 7]
    assert PIXEL_LEARNER.adapt(subset).classes == expected
    assert subset.renumbered().labels.tolist() == [0, 0, 1, 1]


@parametrize_source_type
@pytest.mark.parametrize("names", [["train/Red fox", "val/red fox", "val/owl"], ["red  fox", "red fox", "owl"]])
def test_class_directories_differing_in_case_or_spacing_raise_value_error(names, make_source, tmp_path):
    write_images(tmp_path, names)
    with pytest.raises(ValueError, match="'red fox' differ only in case or spacing"):
        PIXEL_LEARNER.adapt(make_source(tmp_path))


def test_single_character_directories_are_case_sensitive(tmp_path):
    write_images(tmp_path, ["train/A", "val/a", "val/b"])
    assert fu.read_images(tmp_path).doubt is None
