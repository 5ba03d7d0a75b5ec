"""Copies inside the input directory are not listed as new images."""

import shutil

import pytest
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images.io.copying import copy_files, prepare_output_directory


@pytest.fixture
def paths(tmp_path):
    paths = [tmp_path / "survey" / "raw" / name for name in ("ash/1.png", "ash/2.png", "elm/1.png", "elm/2.png")]
    for index, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), index).save(path)
    return tuple(paths)


def copy_images(output_directory, paths):
    prepare_output_directory(output_directory, paths)
    copy_files(output_directory, paths)


def test_copies_are_omitted_after_sorting_and_moving(paths, tmp_path):
    output = tmp_path / "survey/raw/review"
    copy_images(output, paths)
    (output / "ash").mkdir()
    (output / "1.png").rename(output / "ash/renamed.png")
    moved = shutil.move(tmp_path / "survey", tmp_path / "moved")
    images = fu.read_images(moved / "raw")
    assert (len(images), images.classes, images.doubt) == (4, ("ash", "elm"), None)
    assert len(fu.read_images(moved / "raw/review")) == 4


def test_copies_beside_only_subdirectory_of_input_are_omitted(paths, tmp_path):
    copy_images(tmp_path / "survey/review", fu.read_images(tmp_path / "survey").paths)
    assert fu.read_images(tmp_path / "survey").paths == paths


def test_file_without_original_is_listed(paths, tmp_path):
    copy_images(tmp_path / "survey/raw/review", paths)
    paths[0].unlink()
    assert fu.read_images(tmp_path / "survey").paths == (*paths[1:], tmp_path / "survey/raw/review/1.png")


@pytest.mark.parametrize("name", ["survey/raw", "survey/raw/elm"])
def test_output_directory_with_input_images_raises_value_error(name, paths, tmp_path):
    with pytest.raises(ValueError, match="contains input images"):
        copy_images(tmp_path / name, paths)
    assert fu.read_images(tmp_path).paths == paths


def test_output_directory_outside_input_holds_only_one_copy_of_each_file(paths, tmp_path):
    for _ in range(2):
        copy_images(tmp_path / "review", paths)
    assert {path.name for path in (tmp_path / "review").iterdir()} == {"1.png", "1 (2).png", "2.png", "2 (2).png"}
