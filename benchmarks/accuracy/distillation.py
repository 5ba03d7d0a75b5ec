"""The accuracy and speed of `Pool.distill_classifier`'s student, against its teacher and the script.

Each set is split once, with four chosen labels a class. Times are CPU time, so run it with OMP_NUM_THREADS=1.
"""

import argparse
import time
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import torch

from benchmarks.accuracy.pool_data import PrecomputedFeatures, get_encoder, load_cached_features, make_pool
from benchmarks.accuracy.pool_protocol import split_pool
from benchmarks.accuracy.pool_sets import GROUPED, REPORT, TUNE, get_class_indices, get_group_indices, list_files
from benchmarks.records import record_table
from fewshot_unsup.images import as_images

HEADER = ["Set", "Teacher", "Student", "Agreement", "Reported agreement", "CPU time to distil"]


def measure_cpu_seconds(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def make_labeled_pool(name, max_pool_size=None):
    """Return the pool of files, its labels, and the test images' paths, features and classes."""
    paths = np.array(list_files(name))
    classes = get_class_indices(paths)
    features = torch.from_numpy(load_cached_features(name, "ours"))
    problem = split_pool(classes, 0, get_group_indices(name))
    indices = problem.pool[:max_pool_size]
    method = get_encoder().method
    method.form = None  # The encoder is shared among the sets.
    method.form = as_images(list(paths[indices]), method.input_form()).form
    pool = replace(make_pool(features[indices]), paths=tuple(paths[indices]))
    labels = {index: int(classes[indices[index]]) for index in pool.choose(problem.budget).indices}
    return pool, labels, list(paths[problem.test]), features[problem.test], classes[problem.test]


def measure_accuracy(name):
    pool, labels, paths, features, classes = make_labeled_pool(name)
    teacher_labels = np.array(pool.adapt(labels).predict(PrecomputedFeatures(features)).labels)
    # The deadline runs on this process's share of two cores, so that other load does not change the result.
    with mock.patch("time.monotonic", lambda: time.process_time() / 2):
        seconds, student = measure_cpu_seconds(partial(pool.distill_classifier, labels, progress=False))
    student_labels = np.array(student.predict(paths, progress=False).labels)
    matches = [teacher_labels == classes, student_labels == classes, student_labels == teacher_labels]
    percentages = [
        round(100 * fraction, 1) for fraction in [*map(np.mean, matches), student.teacher_agreement.accuracy]
    ]
    title = f"{name} ({'report' if name in REPORT else 'tune'})"
    record_table("distillation", HEADER, [[title, *percentages, f"{seconds:.0f} s"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=[*TUNE, *GROUPED, *REPORT])
    for name in parser.parse_args().sets:
        measure_accuracy(name)
