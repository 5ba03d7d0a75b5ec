"""Near-duplicate detection on the pixels of labeled examples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fewshot_unsup._utils.pixels import convert_to_float
from fewshot_unsup.images import Images

# The duplicate threshold, as a fraction of both an image's contrast and its distance to the nearest other class.
_RELATIVE_THRESHOLD = 0.08
_THUMBNAIL_SIZE = 32
_BATCH_SIZE = 1024


def find_duplicate_groups(images: Images, targets: Tensor) -> Tensor:
    """Return a group ID (n,) for each image. Vectors must be equal, and images may differ by JPEG artifacts."""
    thumbnails = torch.cat([_downsample_images(convert_to_float(batch).cpu()) for batch in images.iter_batches({})])
    groups = thumbnails.flatten(1).unique(dim=0, return_inverse=True)[1]
    if thumbnails.ndim != 4:
        return groups
    contrast = (thumbnails - thumbnails.mean((2, 3), keepdim=True)).flatten(1).norm(dim=1)
    centered = (thumbnails - thumbnails.mean(0)).flatten(1)
    for batch in torch.arange(len(centered)).split(_BATCH_SIZE):
        distances = torch.cdist(centered[batch], centered)
        other_class_distance = distances.masked_fill(targets[batch, None] == targets, torch.inf).amin(1)
        is_duplicate = distances < _RELATIVE_THRESHOLD * torch.minimum(contrast[batch], other_class_distance)[:, None]
        groups[batch] = torch.where(is_duplicate, groups, groups[batch, None]).amin(1)
    return groups


def _downsample_images(images: Tensor) -> Tensor:
    is_large = images.ndim == 4 and min(images.shape[2:]) > _THUMBNAIL_SIZE
    return F.adaptive_avg_pool2d(images, _THUMBNAIL_SIZE) if is_large else images
