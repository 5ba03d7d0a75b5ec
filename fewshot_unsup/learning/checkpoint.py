"""Saves a run periodically, and resumes a saved run after verifying that it is the same one."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.utils.data import DataLoader

from fewshot_unsup._utils import distributed
from fewshot_unsup.images import InputForm
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.learning.data import convert_to_task, get_sampler
from fewshot_unsup.learning.state import TrainingState, find_mismatch
from fewshot_unsup.learning.step import copy_weights, set_training_mode
from fewshot_unsup.methods import Method
from fewshot_unsup.nn.inference import preserve_training_modes
from fewshot_unsup.sampling.base import summarize_task
from fewshot_unsup.sampling.seeding import seed_global_generators
from fewshot_unsup.storage.architecture import find_structure_mismatch, serialize_structure
from fewshot_unsup.storage.archive import SerializedDict, compute_checksum, read_archive, write_archive
from fewshot_unsup.storage.serialization import find_model_mismatch, load_optimizer_state, load_weights
from fewshot_unsup.storage.verification import make_deterministic_noise
from fewshot_unsup.task import Task

if TYPE_CHECKING:
    from fewshot_unsup.learning.learner import MetaLearner


class Checkpoint:
    """The checkpoint file of one run of `learner` on `tasks`."""

    def __init__(self, path: PathLike, learner: "MetaLearner", tasks: Iterable[Task]) -> None:
        self.path = Path(path).expanduser()
        self.learner = learner
        self.sampler = get_sampler(tasks)
        self.fingerprint = _fingerprint_learner(learner) | _fingerprint_tasks(tasks)

    def resume_run(self, state: TrainingState) -> TrainingState:
        """Load the saved run and return its state with the budget of `state`, or `state` if no step was saved.

        Raises:
            ValueError: If the file is from a different run.
        """
        saved = self._read_file()
        if saved is None or (saved["run"] and len(saved["run"]["history"]["training_loss"]) == 0):
            return state
        mismatch = self._find_settings_mismatch(saved, state) or self._find_output_mismatch(saved)
        if mismatch:
            raise ValueError(
                f"{self.path} is from a run with another {mismatch}. Pass another checkpoint path, or delete that file."
            )
        load_weights(self.learner.method, saved["model"]["weights"])
        load_optimizer_state(self.learner.optimizer, saved["optimizer"])
        state = replace(TrainingState.from_dict(saved["run"]), budget=state.budget)
        state.restore_sampler(self.sampler)
        return state

    def save_run(self) -> None:
        """Write the file on rank 0. A failure only warns, since an exception would discard the trained weights."""
        if distributed.get_rank() != 0:
            return
        method = self.learner.method
        metadata = {
            "identity": self.fingerprint,
            "loss": self._compute_reference_loss(method.input_form().shape),
            "progress": method.progress,
            "device": self.learner.device.type,
        }
        try:
            write_archive(self.path, "MetaLearner", self.learner._to_dict() | {"checkpoint": metadata})
        except OSError as error:
            warnings.warn(f"{self.path} was not saved ({error}). Training continues: save it elsewhere.", stacklevel=2)

    def _read_file(self) -> SerializedDict | None:
        """Read the file on rank 0, whose disk has it, and broadcast the contents."""
        saved = None
        if distributed.get_rank() == 0:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.path.parent).close()  # An unwritable directory must fail before training.
            saved = read_archive(self.path, "MetaLearner") if self.path.exists() else None
        return distributed.gather_objects(saved)[0]

    def _find_settings_mismatch(self, saved: SerializedDict, state: TrainingState) -> str | None:
        if not saved["run"]:
            return "history: it has never been fitted"
        saved_state = TrainingState.from_dict(saved["run"])
        if not state.budget.is_at_least(saved_state.budget):
            return f"budget: {saved_state.budget}, not {state.budget}. Only a larger one extends a run"
        no_sampler = {"sampler": None}
        mismatch = find_mismatch(saved_state.sampler_settings or no_sampler, state.sampler_settings or no_sampler)
        if mismatch:
            return mismatch if mismatch.startswith("sampler") else f"sampler, with other {mismatch}"
        fingerprint = saved["options"] | (saved["checkpoint"]["identity"] if saved["checkpoint"] else {})
        mismatch = find_structure_mismatch(saved["model"]["structure"], serialize_structure(self.learner.method))
        return mismatch or find_mismatch(fingerprint, self.fingerprint)

    def _find_output_mismatch(self, saved: SerializedDict) -> str | None:
        """Compare logits and loss, which reveal settings that are not stored, such as a subclass's."""
        method = self.learner.method
        metadata = saved["checkpoint"]
        with _preserve_method_state(method):
            load_weights(method, saved["model"]["weights"])
            mismatch = find_model_mismatch(saved["model"], method)
            # Dropout masks differ between device types.
            if mismatch or not metadata or metadata["device"] != self.learner.device.type:
                return mismatch
            method.progress = metadata["progress"]
            loss = self._compute_reference_loss(InputForm.from_dict(saved["model"]["form"]).shape)
            return find_mismatch({"loss on a fixed batch": metadata["loss"]}, {"loss on a fixed batch": loss})

    def _compute_reference_loss(self, input_shape: Sequence[int]) -> float:
        """Return the training loss on a fixed task of noise, or NaN if the method raises on that task."""
        method, device = self.learner.method, self.learner.device
        labels = torch.arange(getattr(method, "ways", 2)).repeat(1, 2)
        support, queries = make_deterministic_noise(2, *labels.shape, *input_shape)
        task = Task(support, labels, queries, labels).to(device)
        with _preserve_method_state(method), seed_global_generators(np.random.default_rng(0), device):
            set_training_mode(method)
            with suppress(Exception):
                return float(method.loss(task).detach())
        return math.nan


def _fingerprint_learner(learner: "MetaLearner") -> SerializedDict:
    group = learner.optimizer.param_groups[0]
    options = {f"optimiser's {name}": value for name, value in group.items() if isinstance(value, float)}
    options["optimiser's lr"] = options.pop("optimiser's initial_lr", group["lr"])
    frozen = {name: weight for name, weight in learner.method.named_parameters() if not weight.requires_grad}
    settings = {"lr": learner.lr, "weight_decay": learner.weight_decay, "optimiser": type(learner.optimizer).__name__}
    return settings | options | {"set of frozen weights": compute_checksum("", frozen)}


def _fingerprint_tasks(tasks: Iterable[Task]) -> SerializedDict:
    """Return values that identify a source of tasks. An arbitrary iterable has none, since it may not repeat."""
    if sampler := get_sampler(tasks):
        return sampler.fingerprint()
    if isinstance(tasks, DataLoader) and tasks.batch_size is None:
        return _fingerprint_tasks(tasks.dataset)  # type: ignore[arg-type]
    if isinstance(tasks, Sequence):
        return {"list of tasks": np.mean([summarize_task(convert_to_task(batch)) for batch in tasks], axis=0).tolist()}
    return {}


@contextmanager
def _preserve_method_state(method: Method) -> Iterator[None]:
    weights = copy_weights(method)
    progress = method.progress
    try:
        with preserve_training_modes(method):
            yield
    finally:
        load_weights(method, weights)
        method.progress = progress
