"""Retraining in the background."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.protocol import ImageId

# Lets a burst of labels share one training run.
_DEBOUNCE_SECONDS = 0.2


class BackgroundTrainer:
    """Trains on one thread, always on the latest labels. Requests that are superseded before they start are dropped.

    Attributes:
        snapshot: The latest model. None while there are fewer than two classes.
        error: Why the latest training run failed.
        version: Increases with each finished run.
    """

    def __init__(self) -> None:
        self.snapshot: ModelSnapshot | None = None
        self.error: str | None = None
        self.version = 0
        self._request: tuple[ImageCatalog, dict[ImageId, str]] | None = None
        self._executor = ThreadPoolExecutor(1, "fewshot-unsup-training")
        self._future: Future[None] | None = None
        self._lock = threading.Lock()

    @property
    def is_training(self) -> bool:
        return self._future is not None and not self._future.done()

    def request_training(self, catalog: ImageCatalog, labels: Mapping[ImageId, str]) -> None:
        """Schedule a run, unless the latest request was the same."""
        request = (catalog, {image_id: label for image_id, label in labels.items() if label})
        with self._lock:
            if request == self._request:
                return
            self._request = request
            # In this order, so that `is_training` is never false between the two runs.
            superseded, self._future = self._future, self._executor.submit(self._train_model)
            if superseded is not None:
                superseded.cancel()

    def wait_for_snapshot(self) -> ModelSnapshot:
        """Return the model for the latest request.

        Raises:
            ValueError: If training failed, or there are fewer than two classes.
        """
        while self.is_training:
            time.sleep(0.02)
        if self.snapshot is None:
            raise ValueError(self.error or "A model needs labelled images of at least two classes.")
        return self.snapshot

    def _train_model(self) -> None:
        time.sleep(_DEBOUNCE_SECONDS)
        assert self._request
        catalog, labels = self._request
        if self.snapshot and (self.snapshot.catalog, self.snapshot.labels) == (catalog, labels):
            return
        try:
            self.snapshot = ModelSnapshot(catalog, labels) if len(set(labels.values())) > 1 else None
            self.error = None
        except Exception as error:  # This thread has no caller, so the page reports it.
            self.snapshot = None
            self.error = str(error)
        self.version += 1
