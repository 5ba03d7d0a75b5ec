"""A classifier trained on the labels at one moment, with its predictions for the pool."""

from collections import Counter
from collections.abc import Mapping

from fewshot_unsup.ui.catalog import ImageCatalog
from fewshot_unsup.ui.protocol import ImageId, Item


class ModelSnapshot:
    """Everything is computed in the constructor, on the training thread, so that requests only look it up."""

    def __init__(self, catalog: ImageCatalog, labels: Mapping[ImageId, str]) -> None:
        self.catalog = catalog
        self.labels = labels
        indexed_labels = catalog.index_labels(labels)
        self.classifier = catalog.pool.adapt(indexed_labels)
        predictions = self.classifier.predict(catalog.pool)
        self.predictions = predictions.apply_labels(indexed_labels)
        self.class_names = [str(name) for name in self.classifier.classes]
        confidences, class_indices = self.predictions.probabilities.max(1)
        self._confidences = confidences.double().round(decimals=3).tolist()
        self._class_indices = class_indices.tolist()
        self._ids_by_class: dict[str, list[ImageId]] = {name: [] for name in self.class_names}
        for index in confidences.argsort(descending=True, stable=True).tolist():
            image_id = catalog.ids[index]
            if catalog.get_index(image_id) == index:
                self._ids_by_class[self.class_names[self._class_indices[index]]].append(image_id)
        self.progress = catalog.pool.assess_labels(indexed_labels)
        self.likely_mistakes = self._list_likely_mistakes()

    def get_suggestion(self, image_id: ImageId) -> Item:
        if image_id not in self.catalog.indices_by_id:  # The pool has grown since.
            return Item(image_id)
        index = self.catalog.get_index(image_id)
        return Item(image_id, self.class_names[self._class_indices[index]], self._confidences[index])

    def list_predictions(self, class_name: str, labels: Mapping[ImageId, str]) -> list[Item]:
        """Return the images without a row in `labels` that are predicted as `class_name`, the most confident first."""
        ids = self._ids_by_class.get(class_name, [])
        return [self.get_suggestion(image_id) for image_id in ids if image_id not in labels]

    def count_predictions(self, labels: Mapping[ImageId, str]) -> list[tuple[str, int]]:
        """Return the length of `list_predictions` for each class."""
        labeled_counts = Counter(self.get_suggestion(image_id).suggestion for image_id in labels)
        return [(name, len(ids) - labeled_counts[name]) for name, ids in self._ids_by_class.items()]

    def _list_likely_mistakes(self) -> list[Item]:
        held_out = self.classifier.held_out
        if held_out is None:
            return []
        paths = self.catalog.pool.paths
        ids_by_name = {
            paths[index] if paths else index: self.catalog.ids[index]
            for index in self.catalog.index_labels(self.labels)
        }
        return [Item(ids_by_name[mistake.image], str(mistake.likelier)) for mistake in held_out.likely_mistakes()]
