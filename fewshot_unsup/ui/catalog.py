"""A pool's images, addressed by ID."""

import base64
import io
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageOps

from fewshot_unsup.images import ImageSource, as_images, hash_file, render_image
from fewshot_unsup.pool.pool import Pool
from fewshot_unsup.ui.protocol import ImageId, RenderedImage

# Up to this size PNG is as small and fast as JPEG, and small images are magnified, which would show JPEG's artifacts.
_MAX_PNG_PIXELS = 100 * 100


class ImageCatalog:
    """Maps IDs to pool indices and to pictures. Files with identical content share one ID, and so one tile."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.ids = pool.hashes
        self.images = None if pool.paths else as_images(pool.get_source())
        if self.images is not None and len(self.images.shape) == 2:
            raise ValueError("This pool holds feature vectors, which cannot be shown. Learn it from the images.")
        self.indices_by_id: dict[ImageId, list[int]] = {}
        for index, image_id in enumerate(self.ids):
            self.indices_by_id.setdefault(image_id, []).append(index)

    def get_index(self, image_id: ImageId) -> int:
        """Return the first pool index with this ID."""
        if image_id not in self.indices_by_id:
            raise ValueError(f"The pool has no image with the ID {image_id[:64]!r}. Reload the page.")
        return self.indices_by_id[image_id][0]

    def index_labels(self, labels: Mapping[ImageId, str]) -> dict[int, str]:
        """Return the labels keyed by pool index, as `Pool` takes them."""
        return {self.get_index(image_id): label for image_id, label in labels.items()}

    def get_source(self, image_id: ImageId) -> ImageSource:
        """Return a source that holds only this image."""
        index = self.get_index(image_id)
        if self.images is not None:
            return self.images.read_all(np.array([index]))
        assert self.pool.paths
        return [self.pool.paths[index]]

    def render_image(self, image_id: ImageId, max_side: int | None, is_enhanced: bool = False) -> RenderedImage:
        """Return a thumbnail, or full resolution if `max_side` is None. `is_enhanced` stretches its contrast."""
        index = self.get_index(image_id)
        name = self._get_name(index)
        try:
            image = self._load_image(index, max_side)
        except (OSError, ValueError):
            return RenderedImage(name, error="This file can no longer be read.")
        if image is None:
            return RenderedImage(name, error="This file has changed. Start again to load it.")
        if is_enhanced:
            image = ImageOps.autocontrast(image, cutoff=1, preserve_tone=True)
        return RenderedImage(name, encode_data_url(image))

    def _get_name(self, index: int) -> str:
        if not self.pool.paths:
            return f"Image {index}"
        path = self.pool.paths[index]
        # A name that is not valid UTF-8 cannot be sent as JSON.
        return f"{path.parent.name}/{path.name}".encode(errors="replace").decode()

    def _load_image(self, index: int, max_side: int | None) -> Image.Image | None:
        """Return None if the file has changed: showing it under the old ID would put a label on the wrong image."""
        if self.images is not None:
            return render_image(self.images.read_all(np.array([index]))[0], max_side)
        assert self.pool.paths
        path = self.pool.paths[index]
        return render_image(path, max_side) if hash_file(path) == self.ids[index] else None


def encode_data_url(image: Image.Image) -> str:
    image_format = "png" if image.width * image.height <= _MAX_PNG_PIXELS else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=90, subsampling=0, compress_level=1)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
