"""Detects a misspelled label, which would otherwise become a class of one example."""

import torch
from torch import Tensor

from fewshot_unsup.classify.examples import ExampleLabels
from fewshot_unsup.images.labels.spelling import find_misspelling_candidates
from fewshot_unsup.nn.functional import class_means

# An example farther from a class mean than this many times the largest class radius is not of that class.
_MAX_RELATIVE_DISTANCE = 3


def check_misspellings(labels: ExampleLabels, features: Tensor) -> None:
    """Raise ValueError if a singleton class is spelled almost like the larger class that its image is predicted as.

    The prediction is the nearest other class mean of `features` (m, ...).
    """
    candidates = find_misspelling_candidates([labels.classes[target] for target in labels.targets.tolist()])
    if not candidates:
        return
    features = features.flatten(1).to("cpu", torch.float32)
    means = class_means(features[None], labels.targets[None], len(labels.classes))[0]
    max_distance = _MAX_RELATIVE_DISTANCE * (features - means[labels.targets]).norm(dim=1).max()
    for index, similar_names in candidates.items():
        target = labels.targets[index]
        distances = (features[index] - means).norm(dim=1)
        distances[target] = torch.inf
        predicted = labels.classes[distances.argmin()]
        if predicted in similar_names and distances.min() <= max_distance:
            raise ValueError(
                f"Image {labels.names[index]} alone is labeled {labels.classes[target]!r}, and is predicted as "
                f"{predicted!r}. Correct the spelling or, if it is a separate class, label a second image of it."
            )
