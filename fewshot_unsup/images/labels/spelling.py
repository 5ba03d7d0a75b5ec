"""Finds classes of one example whose names look like misspellings of larger classes."""

import re
from collections import Counter
from collections.abc import Sequence

from rapidfuzz.distance import OSA

from fewshot_unsup.images.labels.values import Label, normalize_label

# Numbers, single letters and signs distinguish classes on purpose: type1 and type2, B cell and T cell, +ve and -ve.
_DISCRIMINATOR = re.compile(r"\d+|(?<![^\W_])(?:[^\W_]|[ivx]+)(?![^\W_])|(?<!\w)[+-]|[+-](?!\w)")
_MIN_LENGTH = 3
_MIN_LENGTH_FOR_TWO_EDITS = 9


def find_misspelling_candidates(labels: Sequence[Label]) -> dict[int, list[str]]:
    """Map the index of each label that occurs once to the larger classes that are spelled almost like it.

    Spelling alone is no proof ("cat" and "bat"), so callers also require that the image is predicted as that class.
    """
    counts = Counter(labels)
    larger_classes = [name for name, count in counts.items() if count > 1 and isinstance(name, str)]
    candidates = {
        index: [name for name in larger_classes if _is_similar(label, name)]
        for index, label in enumerate(labels)
        if counts[label] == 1 and isinstance(label, str)
    }
    return {index: names for index, names in candidates.items() if names}


def _is_similar(label: str, class_name: str) -> bool:
    max_edit_count = 2 if len(class_name) >= _MIN_LENGTH_FOR_TWO_EDITS else 1
    return (
        len(class_name) >= _MIN_LENGTH
        and OSA.distance(normalize_label(label), normalize_label(class_name)) <= max_edit_count
        and _DISCRIMINATOR.findall(label.casefold()) == _DISCRIMINATOR.findall(class_name.casefold())
    )
