import shutil
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from color_images import COLORS, make_pixel_encoder, read_label_rows, write_color_images
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images.io.errors import UnreadableImagesError
from fewshot_unsup.images.io.listing import iter_image_paths, list_images

WORKER = Path(__file__).with_name("streaming_worker.py")
IMAGE_COUNT = 150


@pytest.fixture
def classifier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fewshot_unsup.classify.chunk_store._MIN_CHUNK_SIZE", 8)
    write_color_images(Path("images"), IMAGE_COUNT)
    pool = fu.Pool.learn("images", encoder=make_pixel_encoder())
    return pool.adapt({f"{COLORS[index % 3]}_{index}.png": COLORS[index % 3] for index in range(6)})


@pytest.fixture
def predicted_paths(monkeypatch):
    """The files that `Classifier.predict` has been given in chunks."""
    paths = []
    predict = fu.Classifier.predict

    def record_paths(classifier, images, **options):
        paths.extend(images if isinstance(images, list) else ())
        return predict(classifier, images, **options)

    monkeypatch.setattr(fu.Classifier, "predict", record_paths)
    return paths


def interrupt_before_merging(classifier):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("fewshot_unsup.classify.chunk_store.StoredChunk.copy_rows", raise_interrupt)
        classifier.predict_to_csv("images", "out.csv")
    assert not Path("out.csv").exists()


def assert_output_equals_in_memory_csv(classifier, **options):
    classifier.predict("images", **options).to_csv("expected.csv")
    assert Path("out.csv").read_bytes() == Path("expected.csv").read_bytes()
    assert not Path(".out.csv.chunks").exists()


def test_csv_and_counts_equal_those_of_predict(classifier):
    classifier = replace(classifier, classes=("=blue", "gr\r\neen", 'réd "1"'))
    summary = classifier.predict_to_csv("images", "out.csv", reject=0.2)
    assert_output_equals_in_memory_csv(classifier, reject=0.2)
    assert summary.label_counts == Counter(classifier.predict("images", reject=0.2).labels)
    assert summary.label_counts[None] > 0


def test_iterator_of_paths_keeps_its_order(classifier):
    paths = sorted(Path("images").iterdir(), reverse=True)
    classifier.predict_to_csv(iter(paths), "out.csv")
    assert list(read_label_rows(Path("out.csv"))) == [path.name for path in paths]


def test_lazy_listing_equals_eager_listing(classifier):
    for name in ["a/b.png", "a.png", "a b/é.png", "a b/f.png", "a/c/d.JPG", "a/c/d.nef", "a/e.nef", "a/.hidden.png"]:
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        Path("images", name).write_text(name)
    classifier.predict(sorted(Path("images").glob("red_*"))).to_folders("images/sorted")
    paths = list(iter_image_paths(Path("images")))
    assert paths == list_images("images").paths
    assert len(paths) == IMAGE_COUNT + 6


@pytest.mark.parametrize("name", ["red_99.png", "blue_0.png", None], ids=["changed", "added", "deleted"])
def test_resuming_predicts_only_the_chunks_around_a_modified_file(classifier, predicted_paths, name):
    interrupt_before_merging(classifier)
    predicted_paths.clear()
    if name:
        shutil.copy("images/green_1.png", f"images/{name}")
    else:
        Path("images/green_100.png").unlink()
    classifier.predict_to_csv("images", "out.csv")
    assert 0 < len(predicted_paths) < IMAGE_COUNT / 3
    assert_output_equals_in_memory_csv(classifier)


@pytest.mark.parametrize("change", ["head", "temperature", "classes", "reject"])
def test_chunks_of_another_classifier_are_not_reused(classifier, change):
    interrupt_before_merging(classifier)
    fields = {
        "head": {"adapted": classifier.adapted | {"weight": -classifier.adapted["weight"]}},
        "temperature": {"temperature": 50.0},
        "classes": {"classes": ("a", "b", "c")},
    }
    other = replace(classifier, **fields.get(change, {}))
    reject = 0.3 if change == "reject" else 0
    with pytest.warns(UserWarning, match="another classifier"):
        other.predict_to_csv("images", "out.csv", reject=reject)
    assert_output_equals_in_memory_csv(other, reject=reject)


def test_unreadable_files_raise_unless_skipped_even_if_they_fill_a_chunk(classifier):
    damaged = sorted(Path("images").glob("blue_*"))
    for path in damaged:
        path.write_text("damaged")
    with pytest.raises(UnreadableImagesError, match=damaged[0].name):
        classifier.predict_to_csv("images", "out.csv")
    with pytest.warns(UserWarning, match="cannot be read"):
        assert classifier.predict_to_csv("images", "out.csv", skip_unreadable=True).skipped == tuple(damaged)
        assert_output_equals_in_memory_csv(classifier, skip_unreadable=True)
        with pytest.raises(UnreadableImagesError, match="None of the 50"):
            classifier.predict_to_csv(damaged, "out.csv", skip_unreadable=True)


def test_label_file_is_rejected_as_output_before_any_prediction(classifier, predicted_paths):
    Path("out.csv").write_text("image,label\na.png,oak\n")
    with pytest.raises(FileExistsError, match="labels"):
        classifier.predict_to_csv("images", "out.csv")
    assert not predicted_paths


def test_second_run_into_the_same_output_raises(classifier, monkeypatch):
    def start_second_run(*_, **__):
        classifier.predict_to_csv("images", "out.csv")

    monkeypatch.setattr(fu.Classifier, "predict", start_second_run)
    with pytest.raises(FileExistsError, match="Another process"):
        classifier.predict_to_csv("images", "out.csv")


def test_drift_in_one_part_of_the_listing_is_detected(classifier, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.classify.chunk_store._MIN_CHUNK_SIZE", 25)
    monkeypatch.setattr("fewshot_unsup.classify.chunk_store._MAX_CHUNK_SIZE", 25)
    assert not classifier.predict_to_csv("images", "out.csv").drift.is_drifted
    for path in Path("images").glob("red_*"):
        image = Image.open(path)
        image.paste("white", (0, 0, 4, 4))
        image.save(path)
    report = classifier.predict_to_csv("images", "out.csv").drift
    assert report.is_drifted
    assert all(path.name.startswith("red_") for path in report.list_top_images())


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_resume_after_sigkill_and_predict_each_remaining_file_once(classifier, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    classifier.save("colors.fsu")
    assert subprocess.run([sys.executable, WORKER, "kill"], timeout=200).returncode == -9
    finished = " ".join(Path("rank0.log").read_text().splitlines()[:3]).split()
    Path("rank0.log").unlink()
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run([sys.executable, *launch, WORKER], check=True, timeout=200)
    first, second = (Path(f"rank{rank}.log").read_text().split() for rank in (0, 1))
    assert sorted(finished + first + second) == sorted(map(str, Path("images").iterdir()))
    assert Path("count0.txt").read_text() == Path("count1.txt").read_text() == str(IMAGE_COUNT)
    assert_output_equals_in_memory_csv(fu.Classifier.load("colors.fsu", device="cpu"))
