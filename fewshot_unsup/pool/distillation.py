"""Distills a pool's classifier into a faster one."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fewshot_unsup._utils.device import enable_training_context
from fewshot_unsup.classify import Accuracy, Classifier
from fewshot_unsup.images import as_images
from fewshot_unsup.images.labels.tables import MatchedLabels
from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.adaptation import LinearHead
from fewshot_unsup.pool.duplicates import find_original_indices, mask_originals
from fewshot_unsup.pool.encoder import Encoder
from fewshot_unsup.pool.extraction import embed_files
from fewshot_unsup.pool.rejection import fit_cluster_scorer
from fewshot_unsup.pool.student_features import StudentExtractor
from fewshot_unsup.pool.student_head import calibrate_head, fit_regression
from fewshot_unsup.pool.summary import summarize_pool

if TYPE_CHECKING:
    from fewshot_unsup.pool.pool import Pool

# Two cores embed this many in well under a minute, so on most machines the result does not depend on the clock.
_ROWS_PER_MINUTE = 5000
_MIN_ROWS, _MAX_ROWS = 256, 40_000
# A small pool's images are repeated as augmented copies, up to one view for each minute.
_MIN_VIEWS, _MAX_VIEWS = 2, 8
_EMBEDDING_TIME_FRACTION = 0.8
_MIN_IMAGES = 20
# Of the images with leave-one-out estimates, one part measures the agreement, and the rest calibrate the head.
_MAX_HELD_OUT, _AGREEMENT_FRACTION = 2000, 0.25


def check_has_images(pool: "Pool") -> None:
    if not pool.method.input_form().size:
        raise ValueError("distill_classifier needs images, but this pool holds feature vectors. Use adapt.")
    if pool.images is None and pool.paths is None:
        raise ValueError(
            "distill_classifier needs the pool's images, but it came from no files, and a saved pool holds no images. "
            "Call it on the result of Pool.learn."
        )


def distill_teacher(
    pool: "Pool", teacher: Classifier, matched: MatchedLabels, encoder: Encoder, minutes: float, progress: bool
) -> Classifier:
    """Return the student of `teacher`, which is `pool`'s classifier for the labels `matched`."""
    deadline = time.monotonic() + _EMBEDDING_TIME_FRACTION * 60 * minutes
    method = encoder.method.to(pool.device)
    images = as_images(pool.get_source(), method.input_form())
    method.form = images.form
    extractor = StudentExtractor(method, pool.device, images, pool.hashes)
    max_rows = int(np.clip(_ROWS_PER_MINUTE * minutes, _MIN_ROWS, _MAX_ROWS))
    indices = _sample_unlabeled_indices(pool, list(matched.by_index), max_rows)
    examples = _embed_examples(extractor, list(matched.by_index), list(matched.external_files))
    view_count = int(np.clip(np.ceil(minutes), _MIN_VIEWS, _MAX_VIEWS))
    max_rows = min(max_rows, view_count * len(indices))
    views = extractor.embed_views(indices, max_rows, deadline, progress)
    assert teacher.example_embeddings is not None
    embedded = torch.cat([teacher.example_embeddings, pool.embedded[indices[: len(views[0])]].flatten(1).cpu()])
    # The examples come first, and are not held out. In the augmented views their rows are the plain ones again.
    views = [torch.cat([examples, view]) for view in views]
    with enable_training_context(torch.device("cpu")):
        return _fit_student(teacher, encoder, views, embedded.clone(), pool.seed)


def _sample_unlabeled_indices(pool: "Pool", example_indices: list[int], max_count: int) -> np.ndarray:
    """Return shuffled indices. A near-duplicate would leak into the leave-one-out estimates, so there are none."""
    order = np.random.default_rng(pool.seed).permutation(len(pool))
    indices = np.array([*example_indices, *order[~np.isin(order, example_indices)][:max_count]])
    is_distinct = mask_originals(find_original_indices(l2_normalize(pool.embedded[indices].flatten(1).cpu()))).numpy()
    is_distinct[: len(example_indices)] = False
    if is_distinct.sum() < _MIN_IMAGES:
        raise ValueError(
            f"distill_classifier needs at least {_MIN_IMAGES} distinct unlabeled images, but the pool has "
            f"{is_distinct.sum()}. Add images, or use adapt."
        )
    return indices[is_distinct]


def _embed_examples(extractor: StudentExtractor, indices: list[int], external_paths: list[Path]) -> Tensor:
    parts = [extractor.embed_images(np.array(indices))] if indices else []
    if external_paths:
        parts.append(embed_files(extractor.method, external_paths, extractor.device))
    return torch.cat(parts)


def _fit_student(teacher: Classifier, encoder: Encoder, views: list[Tensor], embedded: Tensor, seed: int) -> Classifier:
    """Fit the head, the OOD scorer and the drift detector to the features `views` and the teacher's `embedded`."""
    teacher_head = LinearHead(teacher.adapted["weight"][0].cpu(), teacher.adapted["bias"][0].cpu())
    example_count = len(teacher.examples)
    held_out_count = min(_MAX_HELD_OUT, len(embedded) - example_count)
    embedding, held_out = fit_regression(views, embedded, teacher_head, held_out_count)
    embedded = embedded[-held_out_count:]
    test_count = round(_AGREEMENT_FRACTION * held_out_count)
    head = calibrate_head(held_out[test_count:], embedded[test_count:], teacher_head)
    is_equal = head(held_out[:test_count]).argmax(1) == teacher_head(embedded[:test_count]).argmax(1)

    summary = summarize_pool(views[0][-held_out_count:], held_out[:, None], encoder.ood_columns, seed)
    example_features = views[0][:example_count]
    examples = embedding(example_features)
    adapted = {"centre": embedding.centre, "projection": embedding.weight[:, None], **head.state_dict()}
    return replace(
        teacher,
        method=encoder.method,
        adapted={name: part[None].to(teacher.device) for name, part in adapted.items()},
        held_out=None,
        ood_scorer=fit_cluster_scorer(summary, example_features, examples).to(teacher.device),
        example_embeddings=examples.flatten(1),
        drift_detector=summary.drift_detector and summary.drift_detector.to(teacher.device),
        teacher_agreement=Accuracy(int(is_equal.sum()), test_count),
    )
