"""Keeps a distilled classifier, so that a resumed `predict` continues with exactly the same one."""

from contextlib import suppress
from pathlib import Path

import xxhash

import fewshot_unsup as fu
from fewshot_unsup._utils import distributed
from fewshot_unsup.pool.encoder import compute_encoder_checksum


def load_or_distill_classifier(pool: fu.Pool, labels: Path, cache_directory: Path) -> fu.Classifier:
    """Return the student for these images, labels and encoder. Distilling again could give another, by its deadline."""
    teacher = pool.adapt(labels)
    assert teacher.example_targets is not None
    examples = teacher.classes, teacher.example_hashes, teacher.example_targets.tolist()
    key = repr((compute_encoder_checksum(pool.method), pool.hashes, examples))
    path = cache_directory.expanduser() / f"student-{xxhash.xxh3_64_hexdigest(key.encode())}.fsu"
    student = None
    with suppress(OSError, ValueError):  # The file is missing or damaged.
        student = fu.Classifier.load(path)
    if all(distributed.gather_objects(student is not None)) and student:
        return student
    student = pool.distill_classifier(labels)
    if distributed.get_rank() == 0:
        student.save(path)
    return student
