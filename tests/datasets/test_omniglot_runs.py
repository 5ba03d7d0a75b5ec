import shutil

import pytest
import torch
from PIL import Image
from torch import nn

import fewshot_unsup as fu


@pytest.fixture
def runs_directory(tmp_path):
    """An extracted copy, in which each character is a constant gray value."""
    directory = tmp_path / "omniglot-py/all_runs"
    for run in (f"run{number:02}" for number in range(1, 21)):
        lines = []
        for item, label in enumerate(torch.randperm(3).tolist()):
            names = [f"{run}/test/item{item:02}.png", f"{run}/training/class{label:02}.png"]
            for name in names:
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                Image.new("L", (9, 9), 255 - 51 * label).save(directory / name)
            lines.append(" ".join(names))
        (directory / run / "class_labels.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return directory


@pytest.mark.parametrize("zipped", [False, True])
def test_query_labels_match_support_images(runs_directory, tmp_path, zipped):
    if zipped:
        shutil.make_archive(runs_directory, "zip", runs_directory)
        shutil.rmtree(runs_directory)
    tasks = fu.datasets.omniglot_runs(tmp_path, size=4)
    joined = fu.Task.join(tasks)
    assert joined.support_x.shape == joined.query_x.shape == (20, 3, 1, 4, 4)
    torch.testing.assert_close(joined.query_x.mean((2, 3, 4)), 0.2 * joined.query_y)
    result = fu.MetaLearner(fu.ProtoNet(nn.Flatten())).evaluate(tasks)
    assert (result.accuracy, len(result.per_task)) == (1, 20)


def test_omniglot_runs_raises_value_error_for_corrupt_files(runs_directory, tmp_path):
    (runs_directory / "run07/test/item01.png").unlink()
    with pytest.raises(ValueError, match=r"all_runs is corrupt.*item01"):
        fu.datasets.omniglot_runs(tmp_path)
    runs_directory.with_suffix(".zip").write_text("<html>")
    with pytest.raises(ValueError, match=r"all_runs\.zip is corrupt"):
        fu.datasets.omniglot_runs(tmp_path)
