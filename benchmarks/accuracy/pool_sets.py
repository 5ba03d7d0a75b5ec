"""The domain data sets. Each is `domains/NAME/CLASS/FILE` under the data root, or is composed from those."""

import numpy as np
from PIL import Image
from scipy.sparse.csgraph import connected_components

from fewshot_unsup.datasets.locations import get_decoded_directory, resolve_data_root

TUNE = ["eurosat", "seedlings", "plankton", "oracle-bones"]
REPORT = ["blood-cells", "neu-steel", "trashnet", "quickdraw"]
# Tune sets that show each object several times, and are split by object.
GROUPED = ["gtsrb", "magnetic-tiles"]
OFF_CENTER = "off-centre-signs"
MANY_CLASSES = "cifar100"
ALL_SETS = [*TUNE, *REPORT, *GROUPED, OFF_CENTER, MANY_CLASSES]
LABELS_PER_CLASS = (1, 2, 4, 8)

_CANVAS_SIZE = 160
_OBJECT_SIZE = 56
_OFF_CENTER_CLASSES = [1, 10, 12, 13, 14, 17, 18, 25, 35, 38]
# A tile's exposures have frame numbers at most this far apart.
_MAX_FRAME_GAP = 150


def list_files(name):
    if name == MANY_CLASSES:  # 30 images a class leave about 20 in the pool.
        directories = sorted(resolve_data_root(None).glob("cifar100/*/*/*"))
        return [file for directory in directories for file in sorted(directory.iterdir())[:30]]
    if name == OFF_CENTER:
        return _compose_off_center_signs()
    return sorted(resolve_data_root(None).glob(f"domains/{name}/*/*"))


def get_class_indices(paths):
    return np.unique([path.parent.name for path in paths], return_inverse=True)[1]


def get_group_indices(name):
    """Return an index for each image, shared by the images of one sign or tile."""
    paths = list_files(name)
    if name in ("gtsrb", OFF_CENTER):
        return np.unique([f"{path.parent.name} {path.name.split('_')[0]}" for path in paths], return_inverse=True)[1]
    return _group_tiles(paths) if name == "magnetic-tiles" else np.arange(len(paths))


def _group_tiles(paths):
    """Join a class's consecutive frames, and also a defect's frames of equal size, which repeat one photograph."""
    classes = get_class_indices(paths)
    frames = np.array([int(path.stem.split("_")[-1]) for path in paths])
    sizes = np.array([Image.open(path).size for path in paths])
    has_defect = np.array([path.parent.name != "Free" for path in paths])
    is_consecutive = abs(frames[:, None] - frames) <= _MAX_FRAME_GAP
    is_repeated = (sizes[:, None] == sizes).all(2) & has_defect
    return connected_components((classes[:, None] == classes) & (is_consecutive | is_repeated))[1]


def _compose_off_center_signs():
    """Paste ten classes of traffic signs on satellite tiles, each at a random position and on an eighth of the area."""
    rng = np.random.default_rng(0)
    backgrounds = list_files("eurosat")
    signs = [path for path in list_files("gtsrb") if int(path.parent.name) in _OFF_CENTER_CLASSES]
    paths = [get_decoded_directory() / OFF_CENTER / sign.parent.name / f"{sign.stem}.png" for sign in signs]
    for sign, path in zip(signs, paths, strict=True):
        background = backgrounds[rng.integers(len(backgrounds))]
        position = tuple(rng.integers(_CANVAS_SIZE - _OBJECT_SIZE + 1, size=2))
        if not path.exists():
            canvas = Image.open(background).resize((_CANVAS_SIZE, _CANVAS_SIZE))
            canvas.paste(Image.open(sign).resize((_OBJECT_SIZE, _OBJECT_SIZE)), position)
            path.parent.mkdir(parents=True, exist_ok=True)
            canvas.save(path)
    return paths
