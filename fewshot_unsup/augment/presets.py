"""The augmentation codes and settings of "Assume, Augment and Learn" (Antoniou and Storkey 2019)."""

import re

from fewshot_unsup._utils.transforms import Transform
from fewshot_unsup._utils.validation import check_choice
from fewshot_unsup.augment.base import Op
from fewshot_unsup.augment.color import Grayscale
from fewshot_unsup.augment.geometric import Crop, HorizontalFlip, Rotate, VerticalFlip, Warp
from fewshot_unsup.augment.occlusion import Cutout, PixelDropout

# The image side length that each dataset's pixel sizes refer to.
REFERENCE_SIZES = {"omniglot": 28, "mini_imagenet": 84}
# In the order applied. The paper gives no warp strength, so this library chooses those two values.
_SETTINGS: dict[str, dict[str, Op]] = {
    "omniglot": {
        "C": Crop(7),
        "H": HorizontalFlip(),
        "V": VerticalFlip(),
        "R": Rotate((1, 30)),
        "W": Warp((14, 20), strength=2.0),
        "G": Grayscale(),
        "DROP": PixelDropout(0.3),
        "CUT": Cutout(5, (4, 14)),
    },
    "mini_imagenet": {
        "C": Crop(21),
        "H": HorizontalFlip(),
        "V": VerticalFlip(),
        "R": Rotate((1, 270)),
        "W": Warp((42, 83), strength=6.0),
        "G": Grayscale(),
        "DROP": PixelDropout(0.7),
        "CUT": Cutout(5, (11, 42)),
    },
}


def get_paper_ops(codes: str, dataset: str) -> list[Op]:
    """Return the ops named by `codes`, geometric ones first."""
    check_choice("dataset", dataset, _SETTINGS)
    ops = _SETTINGS[dataset]
    requested = re.findall(r"DROP|CUT|[^+\s]", codes.upper())
    if not requested or not set(requested) <= ops.keys():
        raise ValueError(f"codes must be made of {', '.join(ops)}, as in 'CHVR+DROP', but got {codes!r}.")
    return [op for code, op in ops.items() if code in requested]


def scale_op(op: Transform, factor: float) -> Transform:
    """Return `op` with any sizes in pixels multiplied by `factor`. Integer sizes are rounded down."""
    if isinstance(op, Crop):
        return Crop(int(op.padding * factor))
    if isinstance(op, Cutout):
        return Cutout(op.holes, (int(op.size[0] * factor), int(op.size[1] * factor)))
    if isinstance(op, Warp):
        return Warp((max(1, op.size[0] * factor), max(1, op.size[1] * factor)), op.strength * factor)
    return op
