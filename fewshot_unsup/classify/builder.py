"""Builds a `Classifier` from labeled examples."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.classify.calibration import fit_temperature
from fewshot_unsup.classify.classifier import Classifier
from fewshot_unsup.classify.cross_validation import CrossValidation, check_finite, cross_validate_method
from fewshot_unsup.classify.drift import DriftDetector
from fewshot_unsup.classify.duplicates import find_duplicate_groups
from fewshot_unsup.classify.example_identity import hash_examples
from fewshot_unsup.classify.examples import ExampleLabels, Examples
from fewshot_unsup.classify.held_out import HeldOut
from fewshot_unsup.classify.misspellings import check_misspellings
from fewshot_unsup.classify.ood import MAX_REFERENCES, NeighborScorer, OODScorer
from fewshot_unsup.classify.transduction import detect_transduction
from fewshot_unsup.images.containers import get_spaced_indices
from fewshot_unsup.methods import Method, MetricMethod
from fewshot_unsup.methods.base import Adapted
from fewshot_unsup.nn.inference import InferenceRunner


def build_classifier(
    method: Method,
    adapted: Adapted,
    labels: ExampleLabels,
    features: Tensor,
    validation: CrossValidation | None,
    ood_scorer: OODScorer,
    device: torch.device,
    temperature: float = 1.0,
    hashes: Sequence[str] = (),
    drift_detector: DriftDetector | None = None,
) -> Classifier:
    """Assemble a classifier, which takes ownership of `method`, `adapted` and `ood_scorer`.

    `temperature` divides the logits of both the classifier and `validation`. `features` (m, ...) are the examples'.
    `hashes` are the content hashes of the first examples, and the files of the others are hashed here.

    Raises:
        ValueError: If a label is a misspelling of another class.
    """
    check_misspellings(labels, features)
    held_out = None
    if validation is not None and validation.is_validated.any():
        indices = validation.is_validated.nonzero()[:, 0]
        held_out = HeldOut(
            probabilities=(validation.logits[indices] / temperature).softmax(1).float(),
            truth=labels.targets[indices],
            classes=labels.classes,
            folds=validation.fold_count,
            names=[labels.names[index] for index in indices.tolist()],
            picked=labels.collection_size is not None,
        )
    return Classifier(
        method,
        adapted,
        labels.classes,
        temperature,
        held_out,
        device,
        ood_scorer,
        labels.names,
        labels.collection_size,
        example_hashes=[*hashes, *hash_examples(labels.names[len(hashes) :])],
        example_embeddings=features.flatten(1).to("cpu", copy=True),
        example_targets=labels.targets,
        drift_detector=drift_detector,
    )


def adapt_method(method: Method, examples: Examples, device: torch.device) -> Classifier:
    """Adapt a copy of `method` to `examples`, and calibrate it by cross-validation."""
    images, labels = examples
    with InferenceRunner(method, device).use_eval_mode():
        method = copy.deepcopy(method).to(device).eval()
    method.transductive = False
    if isinstance(method, MetricMethod) and method.balance_classes is None:
        method.balance_classes = True  # The class sizes of the examples are arbitrary, not a prior.
    method.form = images.form
    inference = InferenceRunner(method, device)
    targets = labels.targets.to(device)
    with inference.use_eval_mode():
        if isinstance(method, MetricMethod):
            inputs = features = inference.map_images(method.features, images)
            adapted = method.adapt_features(inputs[None], targets[None], len(labels.classes))
        else:
            inputs = method.as_input(convert_to_float(images.read_all().to(device)))
            adapted = method.adapt(inputs[None], targets[None])
            features = method.predict_with_features(adapted, inputs[None])[1][0]
        adapted = {name: tensor.detach().contiguous().clone() for name, tensor in adapted.items()}
        _check_predictions(method, adapted, images.take(get_spaced_indices(len(targets), 4), device))
        groups = find_duplicate_groups(images, labels.targets)
        validation = cross_validate_method(method, inputs, labels.targets, groups)
        temperature = fit_temperature(validation, labels.targets)
        distinct = np.sort(np.unique(groups.numpy(), return_index=True)[1])
        ood_scorer = NeighborScorer(features[distinct[get_spaced_indices(len(distinct), MAX_REFERENCES)]])
    return build_classifier(method, adapted, labels, features, validation, ood_scorer, device, temperature)


def _check_predictions(method: Method, adapted: Adapted, images: Tensor) -> None:
    check_finite(method.predict(adapted, method.as_input(images)[None]))
    if detect_transduction(method, adapted, images):
        raise ValueError(
            f"The predictions of {type(method).__name__} depend on the other images in the batch, even with "
            "transductive=False, so it cannot be a classifier. Remove any layer or step that uses batch statistics."
        )
