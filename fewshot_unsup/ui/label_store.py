"""The label CSV as the page sees it: labels by image ID."""

import threading
from operator import countOf
from pathlib import Path

from fewshot_unsup.images import LabelFile
from fewshot_unsup.images.labels.tables import is_full_listing
from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.protocol import AUDIT_PREFIX, SKIPPED, ImageId, LabelChanges


class LabelStore:
    """Reads the file on every call, so that edits by other programs are seen.

    Attributes:
        removed_labels: Labels that this store wrote and another program removed, as a spreadsheet does when it saves
            a copy that it opened earlier. The page offers to restore them.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.removed_labels: dict[ImageId, str] = {}
        self._written: LabelChanges = {}
        self._is_listing = False
        self._lock = threading.RLock()

    def set_catalog(self, catalog: ImageCatalog) -> None:
        """Match rows to these images from now on. An invalid file raises only when it is read."""
        file = LabelFile(self.path, catalog.pool.paths, catalog.ids)
        with self._lock:
            self._file = file
            self._catalog = catalog
            self._is_catalog_new = True

    def read_labels(self) -> dict[ImageId, str]:
        """Return each image's class name or `SKIPPED`, in row order."""
        with self._lock:
            rows = self._file.read()
            if self._is_catalog_new:  # A listing stays one when the pool grows.
                self._is_listing |= is_full_listing(countOf(rows.values(), SKIPPED), len(rows), len(self._catalog.ids))
                self._is_catalog_new = False
            labels: dict[ImageId, str] = {}
            for index, label in rows.items():
                image_id = self._catalog.ids[index]
                is_skipped = not self._is_listing or self._written.get(image_id) == SKIPPED
                if label or (is_skipped and image_id not in labels):
                    labels[image_id] = label
            self.removed_labels = {
                image_id: label for image_id, label in self._written.items() if label and not labels.get(image_id)
            }
            return labels

    def write_labels(self, changes: LabelChanges, expected: LabelChanges) -> LabelChanges:
        """Write `changes` to disk, except for images whose label differs from their entry in `expected`.

        Returns:
            The previous labels of the images that were written.
        """
        if not changes:  # Which must not create the file.
            return {}
        with self._lock:
            labels = self.read_labels()
            previous = {
                image_id: labels.get(image_id)
                for image_id in changes
                if image_id not in expected or (expected[image_id] or None) == (labels.get(image_id) or None)
            }
            accepted = {image_id: changes[image_id] for image_id in previous}
            self._file.update(self._index_changes(accepted))
            self._written |= accepted
            return previous

    def dismiss_removed_labels(self) -> None:
        with self._lock:
            self._written |= dict.fromkeys(self.removed_labels)

    def _index_changes(self, changes: LabelChanges) -> dict[int, str | None]:
        """Return the changes by pool index, for every file that has each image's content."""
        for image_id in changes:
            self._catalog.get_index(image_id)  # Raises for an unknown ID.
        return {index: label for image_id, label in changes.items() for index in self._catalog.indices_by_id[image_id]}


def join_audit_labels[T](labels: dict[ImageId, T], audit_labels: dict[ImageId, T]) -> dict[ImageId, T]:
    """Return one mapping for the page, which then needs no second code path for the audit CSV."""
    return labels | {AUDIT_PREFIX + image_id: label for image_id, label in audit_labels.items()}


def split_audit_labels[T](joined: dict[ImageId, T]) -> tuple[dict[ImageId, T], dict[ImageId, T]]:
    """Invert `join_audit_labels`."""
    labels = {key: label for key, label in joined.items() if not key.startswith(AUDIT_PREFIX)}
    return labels, {key.removeprefix(AUDIT_PREFIX): label for key, label in joined.items() if key not in labels}
