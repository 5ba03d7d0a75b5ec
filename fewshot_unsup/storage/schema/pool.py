"""The contents of a Pool file, and of a shard of its feature cache."""

from msgspec import field
from torch import Tensor

from fewshot_unsup.storage.schema.base import Record
from fewshot_unsup.storage.schema.model import ModelRecord


class EmbeddingRecord(Record):
    features: int
    views: int
    width: int


class EmbeddingWeightsRecord(Record):
    center: Tensor = field(name="centre")
    weight: Tensor


class PoolRecord(Record):
    model: ModelRecord
    features: Tensor
    embedding: EmbeddingRecord
    embedding_weights: EmbeddingWeightsRecord = field(name="embedding weights")
    ood_columns: tuple[int, int | None]
    paths: Tensor | None
    skipped: list[str]
    seed: int
    fitted_count: int
    hashes: Tensor | None
    directory: str | None

    def __post_init__(self) -> None:
        # The declared sizes are allocated on load, so they must be those of the stored weights.
        expected_shape = self.embedding.features, self.embedding.views * self.embedding.width
        if self.embedding_weights.weight.shape != expected_shape:
            raise ValueError(f"embedding declares {expected_shape}, which is not the shape of its weights")


class FeatureCacheRecord(Record):
    keys: list[str]
    reference: Tensor
    features: Tensor
