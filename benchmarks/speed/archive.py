"""The CPU time of a student against its teacher and the script, and the memory of streaming. Use OMP_NUM_THREADS=1."""

import argparse
import os
import resource
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import timm
from PIL import Image
from torch import nn

import fewshot_unsup as fu
from benchmarks.accuracy.distillation import make_labeled_pool, measure_cpu_seconds
from benchmarks.accuracy.pool_data import compute_baseline_features
from benchmarks.accuracy.pool_sets import list_files
from benchmarks.records import record_table
from benchmarks.speed.data import write_photos
from fewshot_unsup.pool.encoder import DEFAULT_ENCODER

_FILE_COUNT = 24
_ROUNDS = 2


def measure_student_speed(temp_directory, _):
    """A student's cost does not depend on how many images it learned from, so its pool is small."""
    pool, labels, *_ = make_labeled_pool("trashnet", max_pool_size=60)
    functions = {
        "student": partial(pool.distill_classifier(labels, progress=False).predict, progress=False),
        "teacher": partial(pool.adapt(labels).predict, progress=False),
        "script": compute_baseline_features,
    }
    baseline_model = timm.create_model(DEFAULT_ENCODER, pretrained=True, img_size=224)
    photos = write_photos(temp_directory, _FILE_COUNT, (4000, 3000))
    files = {"JPEGs of 512x384": list_files("trashnet")[:_FILE_COUNT], "JPEGs of 12 megapixels": [*photos.glob("*/*")]}
    rows = []
    for title, paths in files.items():
        with mock.patch("timm.create_model", return_value=baseline_model):  # Loading the weights is not timed.
            calls = [partial(function, paths) for function in functions.values()]
            rounds = [[measure_cpu_seconds(call)[0] for call in calls] for _ in range(_ROUNDS)]
        student, *others = 1000 * np.min(rounds, axis=0) / len(paths)
        rows.append([title, f"{student:.0f} ms", *(f"{other:.0f} ms ({other / student:.1f}x)" for other in others)])
    record_table("student_speed", ["CPU time for each file", "Student", "Teacher", "The script"], rows)


def measure_streaming(temp_directory, file_count):
    """The classifier reads raw pixels, so that only listing, decoding and writing count."""
    pixels = np.random.default_rng(0).integers(256, size=(100, 8, 8, 3), dtype=np.uint8)
    for index in range(file_count):
        path = temp_directory / "archive" / str(index // 10_000) / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < len(pixels):
            Image.fromarray(pixels[index]).save(path)
        else:
            os.link(temp_directory / "archive" / "0" / f"{index % len(pixels)}.png", path)
    classifier = fu.Pool.learn(pixels, encoder=nn.Flatten()).adapt({index: index for index in range(10)})
    initial_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    start = time.process_time()
    summary = classifier.predict_to_csv(temp_directory / "archive", temp_directory / "out.csv", progress=False)
    seconds = time.process_time() - start
    growth = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_peak) / 1024
    row = [f"{len(summary):,}", f"{seconds:.0f} s", f"{growth:.0f} MB"]
    record_table("streaming", ["Files of 8x8 pixels", "CPU time", "Growth of peak memory"], [row])


PARTS = {"streaming": measure_streaming, "student": measure_student_speed}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--files", type=int, default=1_000_000, help="The number of files to stream.")
    args = parser.parse_args()
    for name in args.only:
        with tempfile.TemporaryDirectory() as temp_directory:
            PARTS[name](Path(temp_directory), args.files)
