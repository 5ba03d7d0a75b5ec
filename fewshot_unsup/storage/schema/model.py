"""The stored model, which a Classifier, a MetaLearner and a Pool all contain."""

import math
from typing import Any, Literal

from msgspec import field
from torch import Tensor

from fewshot_unsup.storage.schema.base import Record
from fewshot_unsup.storage.schema.modules import MAX_IMAGE_SIZE, check_structure


class PreprocessingRecord(Record):
    channels: int | None
    size: list[int] | None
    values: tuple[float, float] | None
    largest: int | None
    stretch: float | None
    levels: tuple[float | list[float], float | list[float]] | None  # A list has one value for each band.
    columns: list[Any] | None


class ReferenceOutputsRecord(Record):
    shape: list[int]
    outputs: dict[Literal["features", "logits"], Tensor] = field(name="answers")
    min_tolerance: float = field(name="least tolerance")

    def __post_init__(self) -> None:
        if not 0 < math.prod(self.shape) <= 4 * MAX_IMAGE_SIZE**2:
            raise ValueError(f"probe has shape={self.shape}, but the limit is that of a {MAX_IMAGE_SIZE}-pixel image")


class ModelRecord(Record):
    structure: dict[str, Any]
    ties: dict[str, str] | None  # Format 1 did not record tied weights.
    frozen: list[str]
    weights: dict[str, Any]  # `load_state_dict` checks these keys against the rebuilt module.
    form: PreprocessingRecord | None
    probe: ReferenceOutputsRecord | None

    def __post_init__(self) -> None:
        check_structure(self.structure)
        if self.form and self.probe and self.probe.shape != [self.form.channels, *(self.form.size or ())]:
            raise ValueError(f"probe has shape={self.probe.shape}, which does not match the channels and size of form")
