"""The contents of a MetaLearner file or a checkpoint."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fewshot_unsup.nn import Muon
from fewshot_unsup.storage.schema.base import Record, check_keys
from fewshot_unsup.storage.schema.model import ModelRecord

_TORCH_OPTIMIZERS = (
    *("ASGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "LBFGS", "Muon", "NAdam", "RAdam"),
    *("RMSprop", "Rprop", "SGD", "SparseAdam"),
)
OPTIMIZERS = {name: getattr(torch.optim, name) for name in _TORCH_OPTIMIZERS} | {"fewshot_unsup.Muon": Muon}
# Any other optimizer's `kind` is this prefix and its class name.
CUSTOM_OPTIMIZER_PREFIX = "custom "


class SamplerSchema(NamedTuple):
    """A sampler's keys in `settings()`, `fingerprint()` and `state_dict()`, besides those that all samplers have."""

    settings: tuple[str, ...]
    fingerprint: tuple[str, ...] = ()
    state: tuple[str, ...] = ()


SAMPLERS = {
    "BooleanTaskSampler": SamplerSchema(("bits", "active", "repeats")),
    "HierarchicalTaskSampler": SamplerSchema(
        ("images", "ways", "subgroups", "shots", "queries", "unseen_subgroups"), ("set of images", "set of labels")
    ),
    "LabeledTaskSampler": SamplerSchema(("images", "ways", "shots", "queries"), ("set of images", "set of labels")),
    "NeighbourTaskSampler": SamplerSchema(
        ("images", "ways", "views", "neighbours", "smoothing", "working_set", "refreshes", "quarter_turns", "mirror"),
        ("set of images",),
        ("neighbours", "due"),
    ),
    "PolytheticMNISTSampler": SamplerSchema(("variant", "rule", "shots", "queries")),
    "TaskSampler": SamplerSchema(
        ("images", "ways", "shots", "views", "queries", "augment_support"), ("set of images",)
    ),
}
_IDENTITY_KEYS = ("lr", "weight_decay", "optimiser", "optimiser's lr", "set of frozen weights")


def _get_sampler_schema(stream: dict[str, Any]) -> SamplerSchema | None:
    """Return None for a user's class, which defines its own keys. "custom" marks it, since names may collide."""
    return None if stream.get("custom") else SAMPLERS.get(stream["sampler"])


class OptionsRecord(Record):
    lr: float
    weight_decay: float
    optimizer: str
    precision: str


class OptimizerRecord(Record):
    kind: str
    weights: list[list[str]]
    groups: list[dict[str, Any]]
    state: list[tuple[int, dict[str, Any]]]

    def __post_init__(self) -> None:
        if self.kind not in OPTIMIZERS and not self.kind.startswith(CUSTOM_OPTIMIZER_PREFIX):
            raise ValueError(f"optimizer has the unknown kind {self.kind!r}")
        if OPTIMIZERS.get(self.kind) is Muon:
            for _, state in self.state:
                check_keys("optimizer.state", state, (), ("velocity",))


class BudgetRecord(Record):
    steps: int | None
    minutes: float | None


class EvaluationRecord(Record):
    per_task: Tensor
    transductive: bool | int
    made_up: bool | int
    omitted_class_count: int


class HistoryRecord(Record):
    training_loss: Tensor
    seconds: Tensor
    validation: list[tuple[int, EvaluationRecord]]
    interrupted: bool


class RunRecord(Record):
    budget: BudgetRecord
    stream: dict[str, Any] | None
    first_position: int
    sampler_state: dict[str, Any]
    history: HistoryRecord
    best_weights: dict[str, Any]
    latest_weights: dict[str, Any]
    unplanned_validation: int | None
    random_state: Tensor

    def __post_init__(self) -> None:
        if self.stream is None:
            return
        check_keys("stream", self.stream, ("sampler",), self.stream)
        if schema := _get_sampler_schema(self.stream):
            # "unrecorded" lists the settings that the older format of a migrated file did not store.
            keys = [*self.stream, *self.stream.get("unrecorded", ())]
            check_keys("stream", keys, ("sampler", "batch_size", "seed", *schema.settings), ("unrecorded",))
            if self.sampler_state:
                check_keys("sampler_state", self.sampler_state, ("seed", "position", *schema.state))
            if "due" in self.sampler_state:
                check_keys("sampler_state.due", self.sampler_state["due"], ("step", "progress"))


class CheckpointRecord(Record):
    identity: dict[str, Any]
    loss: float
    progress: float
    device: str


class LearnerRecord(Record):
    model: ModelRecord
    options: OptionsRecord
    optimizer: OptimizerRecord | None
    run: RunRecord | None
    checkpoint: CheckpointRecord | None

    def __post_init__(self) -> None:
        if self.checkpoint is None or self.run is None:
            return
        identity = self.checkpoint.identity
        required = list(_IDENTITY_KEYS)
        optional = [f"optimiser's {name}" for name in self.optimizer.groups[0]] if self.optimizer else list(identity)
        if self.run.stream is None:
            optional.append("list of tasks")
        elif schema := _get_sampler_schema(self.run.stream):
            required += ["augmentation or kind of task", *schema.fingerprint]
        else:
            optional += identity
        check_keys("checkpoint.identity", identity, required, optional)
