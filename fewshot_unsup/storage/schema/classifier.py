"""The contents of a Classifier file."""

from typing import Any

from msgspec import field
from torch import Tensor

from fewshot_unsup.storage.schema.base import Record, check_keys
from fewshot_unsup.storage.schema.model import ModelRecord
from fewshot_unsup.storage.schema.modules import CUSTOM_KIND

_SUPPORT_KEYS = ("features", "labels", "empty")
_SELECTOR_KEYS = ("centre", "scale")
_HEAD_KEYS = ("head.weight", "head.bias")

# The (required, optional) keys of each method's adapted state. One that ends in "." is a prefix.
ADAPTED_KEYS = {
    "ContrastiveProtoNet": (_SUPPORT_KEYS, ("offsets",)),
    "FineTune": (("weight", "bias", "empty"), ()),
    "InfiniteMixturePrototypes": (_SUPPORT_KEYS, ("offsets", "clusters", "owners")),
    "LinearProbe": (("weight", "bias"), ("centre", "projection")),
    "MAML": (_HEAD_KEYS, ("backbone.", "statistics.")),
    "MAMLPlusPlus": (_HEAD_KEYS, ("backbone.", "statistics.")),
    "MatchingNet": (_SUPPORT_KEYS, ("offsets",)),
    "NearestNeighbour": (_SUPPORT_KEYS, ("offsets",)),
    "ProtoNet": (_SUPPORT_KEYS, ("offsets",)),
    "RidgeRegression": (("weight", "empty"), ()),
    "TIM": (_SUPPORT_KEYS, ("offsets",)),
}


class NeighborScorerRecord(Record):
    references: Tensor
    start: int
    reference_scores: Tensor | None = field(name="usual")  # Format 1 did not record them.


class ClusterScorerRecord(Record):
    start: int
    centers: Tensor
    label_gaps: Tensor
    distance_scale: float
    coverage_weight: Tensor
    cluster_coverage: Tensor
    reference_scores: Tensor


class DriftDetectorRecord(Record):
    start: int
    center: Tensor
    projection: Tensor
    tolerance: float
    eigenvalues: Tensor


class HeldOutRecord(Record):
    probabilities: Tensor
    truth: Tensor
    classes: list[Any]
    folds: int
    names: list[str | int]
    picked: bool


class ClassifierRecord(Record):
    model: ModelRecord
    adapted: dict[str, Tensor]
    classes: list[Any]
    temperature: float
    held_out: HeldOutRecord | None
    neighbor_scorer: NeighborScorerRecord | None = field(name="strangeness")
    cluster_scorer: ClusterScorerRecord | None
    drift_detector: DriftDetectorRecord | None
    examples: list[str | int]
    picked_from: int | None
    example_hashes: list[str]
    example_embeddings: Tensor | None
    example_targets: Tensor | None
    teacher_agreement: tuple[int, int] | None

    def __post_init__(self) -> None:
        method = self.model.structure
        if method["kind"] == CUSTOM_KIND:
            return
        required, optional = ADAPTED_KEYS[method["kind"]]
        selector_keys = _SELECTOR_KEYS if method["arguments"].get("selector") else ()
        prefixes = tuple(key for key in optional if key.endswith("."))
        keys = [key for key in self.adapted if key in required or not key.startswith(prefixes)]
        check_keys("adapted", keys, (*required, *selector_keys), optional)
