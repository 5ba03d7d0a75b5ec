"""Tells the page how images that were added to the directory compare with the earlier ones."""

from fewshot_unsup.classify.drift import MIN_DRIFT_BATCH_SIZE
from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.model import ModelSnapshot
from fewshot_unsup.ui.protocol import BatchReport

_SHOWN_COUNT = 5
_THUMBNAIL_SIDE = 160


def create_batch_report(snapshot: ModelSnapshot | None, catalog: ImageCatalog, earlier_count: int) -> BatchReport:
    """Test the images of `catalog` from `earlier_count` on for drift, if there is a model and they are enough."""
    added_indices = range(earlier_count, len(catalog.pool))
    if snapshot is None or snapshot.classifier.drift_detector is None or len(added_indices) < MIN_DRIFT_BATCH_SIZE:
        return BatchReport(len(added_indices), None, [])
    report = snapshot.classifier.predict(catalog.pool).detect_drift(added_indices)
    top_rows = report.scores.topk(_SHOWN_COUNT).indices.tolist() if report.is_drifted else []
    images = [catalog.render_image(catalog.ids[report.indices[row]], _THUMBNAIL_SIDE) for row in top_rows]
    return BatchReport(len(added_indices), report.is_drifted, images)
