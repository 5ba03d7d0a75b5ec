"""The logic behind the page, shared by the notebook widget and the server."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, assert_never

import msgspec

from fewshot_unsup.images import Picks
from fewshot_unsup.images.labels.values import REJECTION_LABEL
from fewshot_unsup.pool.pool import Pool
from fewshot_unsup.ui import audit, protocol
from fewshot_unsup.ui.batches import create_batch_report
from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.explanations import create_explanation_report
from fewshot_unsup.ui.label_store import LabelStore, join_audit_labels, split_audit_labels
from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.protocol import AUDIT_PREFIX, SKIPPED, ImageId, Item, LabelChanges, ModelStatus, Status
from fewshot_unsup.ui.results import save_result
from fewshot_unsup.ui.trainer import BackgroundTrainer

_logger = logging.getLogger(__name__)


class LabelingSession:
    """Answers the page's requests, from any thread. The label CSV is its only persistent state.

    Args:
        pool: The images to label.
        label_path: The label CSV, which need not exist.
        title: The heading of the page.
        total_image_count: How many images there will be, if the pool is still growing.
        grow_pool: Returns the pool with the images that have been added to its directory, if it has one.

    Raises:
        ValueError: If a label CSV is invalid, or the pool has no images to show.
    """

    def __init__(
        self,
        pool: Pool,
        label_path: Path,
        title: str,
        total_image_count: int | None = None,
        grow_pool: Callable[[Pool], Pool] | None = None,
    ) -> None:
        self._title = title
        self.grow_pool = grow_pool
        self._loading_error: str | None = None
        self._store = LabelStore(label_path.expanduser().absolute())
        self._audit_store = LabelStore(audit.get_audit_path(self._store.path))
        self._trainer = BackgroundTrainer()
        self.set_pool(pool, total_image_count)
        self._audit_store.read_labels()
        self._read_labels()

    def set_pool(self, pool: Pool, total_image_count: int | None = None) -> None:
        """Serve this pool from now on. It must hold every image of the previous one."""
        catalog = ImageCatalog(pool)
        self._audit_store.set_catalog(catalog)
        self._store.set_catalog(catalog)
        self._catalog = catalog
        self._total_image_count = total_image_count or len(pool)

    def follow_pools(self, pools: Iterable[tuple[Pool, int]]) -> None:
        """Serve each pool of `Pool.learn_incrementally` as it arrives. The page reports a failure."""
        try:
            for pool, total_image_count in pools:
                self.set_pool(pool, total_image_count)
        except Exception as error:  # This runs on a thread of its own, which has no caller.
            self._loading_error = f"The remaining images could not be loaded: {error}"

    def handle_request(self, message: object) -> dict[str, Any]:
        """Return `{"result": ...}` or `{"error": text}` for a `protocol.Request`, both as JSON values."""
        try:
            request = msgspec.convert(message, protocol.Request)
            return {"result": msgspec.to_builtins(self._dispatch_request(request))}
        except (ValueError, OSError, ImportError, msgspec.ValidationError) as error:
            return {"error": str(error)}
        except Exception as error:  # The page must not wait for a reply that never comes.
            _logger.exception("A request from the labelling page failed.")
            return {"error": f"{type(error).__name__}: {error}"}

    def _dispatch_request(self, request: protocol.Request) -> object:
        catalog = self._catalog
        match request:
            case protocol.GetStatus(labels_version):
                return self._get_status(labels_version)
            case protocol.SetLabels(changes, expected):
                return self._write_labels(changes, expected)
            case protocol.DismissRemovedLabels():
                self._audit_store.dismiss_removed_labels()
                self._store.dismiss_removed_labels()
                return None
            case protocol.ChooseImages(count):
                return self._select_images(catalog, partial(catalog.pool.choose, count))
            case protocol.FindImages(class_name, count):
                return self._select_images(catalog, partial(catalog.pool.find_images, class_name, count))
            case protocol.DrawAuditImages(count):
                predictions = self._wait_for_final_model().predictions
                return audit.draw_audit_items(catalog, predictions, self._audit_store.read_labels(), count)
            case protocol.GetAuditReport():
                predictions = self._wait_for_final_model().predictions
                return audit.create_audit_report(catalog, predictions, self._audit_store.read_labels())
            case protocol.ListPredictions(class_name, is_ascending):
                snapshot = self._trainer.snapshot
                items = snapshot.list_predictions(class_name, self._read_labels()) if snapshot else []
                return items[::-1] if is_ascending else items
            case protocol.GetSuggestions(ids):
                return self._get_suggestions(ids)
            case protocol.RenderImages(ids, max_side, is_enhanced):
                return [
                    catalog.render_image(image_id.removeprefix(AUDIT_PREFIX), max_side, is_enhanced) for image_id in ids
                ]
            case protocol.ExplainPrediction(image_id):
                return create_explanation_report(self._trainer.wait_for_snapshot(), image_id)
            case protocol.AddImages():
                return self._add_images(catalog.pool)
            case protocol.SaveResult(kind):
                return str(save_result(self._wait_for_final_model(), kind, self._store.path.parent))
            case _:
                assert_never(request)

    def _read_labels(self) -> dict[ImageId, str]:
        """Return the labels in the file, and retrain if they have changed."""
        labels = self._store.read_labels()
        self._trainer.request_training(self._catalog, labels)
        return labels

    def _write_labels(self, changes: LabelChanges, expected: LabelChanges) -> LabelChanges:
        changes, audit_changes = split_audit_labels(changes)
        expected, audit_expected = split_audit_labels(expected)
        previous = self._store.write_labels(changes, expected)
        audit_previous = self._audit_store.write_labels(audit_changes, audit_expected)
        self._read_labels()
        return join_audit_labels(previous, audit_previous)

    def _get_status(self, known_version: str | None) -> Status:
        labels: dict[ImageId, str] | None = None
        error = self._loading_error
        try:
            labels = join_audit_labels(self._read_labels(), self._audit_store.read_labels())
        except (ValueError, OSError) as read_error:  # The page keeps its labels until the file is repaired.
            error = str(read_error)
        version = str(hash(tuple((labels or {}).items())))
        pool = self._catalog.pool
        return Status(
            title=self._title,
            label_path=str(self._store.path),
            image_count=len(pool),
            total_image_count=self._total_image_count,
            unreadable_count=len(pool.skipped),
            can_add_images=self.grow_pool is not None,
            error=error,
            labels_version=version,
            labels=None if version == known_version else labels,
            removed_labels=join_audit_labels(self._store.removed_labels, self._audit_store.removed_labels),
            model=self._get_model_status(labels or {}),
        )

    def _get_model_status(self, labels: dict[ImageId, str]) -> ModelStatus:
        trainer = self._trainer
        # Read in the reverse of the order in which the trainer writes, so that no version is newer than its snapshot.
        is_training = trainer.is_training
        version = trainer.version
        snapshot = trainer.snapshot
        return ModelStatus(
            version=version,
            is_training=is_training,
            error=trainer.error,
            predicted_counts=snapshot.count_predictions(labels) if snapshot else [],
            likely_mistakes=snapshot.likely_mistakes if snapshot else [],
            advice=str(snapshot.progress) if snapshot else None,
        )

    def _select_images(self, catalog: ImageCatalog, select: Callable[..., Picks]) -> list[Item]:
        labels = self._read_labels()
        # A skipped image is not selected again, and counts as a negative in a search.
        indexed_labels = {index: label or REJECTION_LABEL for index, label in catalog.index_labels(labels).items()}
        picks = select(labels=indexed_labels)
        ids = dict.fromkeys(catalog.ids[index] for index in picks.indices)
        return self._get_suggestions([image_id for image_id in ids if image_id not in labels])

    def _get_suggestions(self, ids: list[ImageId]) -> list[Item]:
        snapshot = self._trainer.snapshot
        # A model that predates a class would be confidently wrong about it.
        if snapshot is None or set(snapshot.labels.values()) != set(self._read_labels().values()) - {SKIPPED}:
            return [Item(image_id) for image_id in ids]
        return [snapshot.get_suggestion(image_id) for image_id in ids]

    def _add_images(self, pool: Pool) -> protocol.BatchReport:
        if self.grow_pool is None:
            raise ValueError("This pool has no directory to search. Call pool.add_images in the notebook instead.")
        self._check_loaded()
        snapshot = self._trainer.snapshot
        self.set_pool(self.grow_pool(pool))
        return create_batch_report(snapshot, self._catalog, len(pool))

    def _wait_for_final_model(self) -> ModelSnapshot:
        """Return the model of the latest labels and all the images."""
        self._check_loaded()
        self._read_labels()
        return self._trainer.wait_for_snapshot()

    def _check_loaded(self) -> None:
        ready_count = len(self._catalog.pool)
        if ready_count < self._total_image_count:
            progress = f"Only {ready_count:,} of {self._total_image_count:,} images are ready."
            raise ValueError(f"{progress} {self._loading_error or 'Try again later.'}")
