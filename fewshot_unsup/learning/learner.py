"""Trains, evaluates, adapts and saves a method."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal, final, get_args

import torch
from torch import Tensor, nn

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.device import Precision, resolve_autocast_dtype, resolve_device
from fewshot_unsup._utils.validation import check_choice, check_counts, check_positive
from fewshot_unsup.classify.assessment import Assessment, assess_method
from fewshot_unsup.classify.builder import adapt_method
from fewshot_unsup.classify.classifier import Classifier
from fewshot_unsup.classify.examples import read_examples
from fewshot_unsup.images import ImageSource, LabelSource, LabelTable, as_images
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.learning.data import prepare_validation_tasks
from fewshot_unsup.learning.evaluation import Evaluation, evaluate_method
from fewshot_unsup.learning.state import History, TrainingState
from fewshot_unsup.learning.trainer import LogCallback, Trainer
from fewshot_unsup.methods import Method, MetricMethod
from fewshot_unsup.nn import Muon
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.storage.archive import SerializedDict, read_archive, write_archive
from fewshot_unsup.storage.serialization import (
    deserialize_model,
    deserialize_optimizer,
    serialize_model,
    serialize_optimizer,
)
from fewshot_unsup.task import Task

OptimizerName = Literal["adamw", "muon"]


@final
class MetaLearner:
    """Owns a method's optimizer, device and precision. Under `torchrun`, it trains and evaluates on all ranks.

    Args:
        method: The method to train, in place. It is moved to the device.
        lr: The initial learning rate. Each run decays it to 1% on a cosine schedule.
        weight_decay: The optimizer's weight decay.
        optimizer: "adamw", or "muon" for a network with a normalization layer after each convolution. Muon converges
            in fewer steps, at an `lr` of about 0.03.
        device: By default a GPU if there is one.
        precision: The backbone's compute precision. "auto" is bfloat16 where the hardware supports it, else float32.
            Weights, distances and losses always stay in full precision.

    Attributes:
        optimizer: May be replaced by any other from `torch.optim`, over the method's parameters.

    Raises:
        TypeError: If `method` is a bare backbone.

    Example:
        >>> learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(channels=1)), lr=3e-3)
    """

    def __init__(
        self,
        method: Method,
        *,
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        optimizer: OptimizerName = "adamw",
        device: torch.device | str | None = None,
        precision: Precision = "auto",
    ) -> None:
        if not isinstance(method, Method):
            raise TypeError(
                f"MetaLearner needs a few-shot method, but got a {type(method).__name__}. Wrap a backbone, as in "
                "ProtoNet(backbone), or derive your own method from fewshot_unsup.methods.Method."
            )
        check_positive(lr=lr)
        check_choice("optimizer", optimizer, get_args(OptimizerName))
        self.lr = float(lr)
        self.weight_decay = float(weight_decay)
        self.optimizer_name = optimizer
        self.precision = precision
        self.device = resolve_device(device)
        self.autocast = resolve_autocast_dtype(precision, self.device)
        self.method = method.to(self.device)
        self.training_state: TrainingState | None = None

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        if not any(weight.requires_grad for weight in self.method.parameters()):
            raise ValueError(f"This {type(self.method).__name__} has no weights to train. It can be used as it is.")
        if self.optimizer_name == "muon":
            return Muon(self.method.parameters(), self.lr, weight_decay=self.weight_decay)
        return torch.optim.AdamW(self.method.parameters(), self.lr, weight_decay=self.weight_decay, fused=True)

    @property
    def history(self) -> History:
        """The metrics of the latest run."""
        return self.training_state.history if self.training_state else History()

    def fit(
        self,
        tasks: Iterable[Task],
        *,
        steps: int | None = None,
        minutes: float | None = None,
        validation: Iterable[Task] | None = None,
        validation_tasks: int = 300,
        validations: int = 10,
        checkpoint: PathLike | None = None,
        progress: bool = True,
        log: LogCallback | None = None,
    ) -> History:
        """Train for `steps` batches or for `minutes`, and leave the method in eval mode.

        Ctrl-C ends the run early, with a usable method; `fit` with no budget then resumes it.

        Args:
            tasks: A sampler, or any iterable of task batches. A finite one is repeated.
            steps: The budget in batches.
            minutes: The budget in wall-clock time, validation included.
            validation: Labeled tasks. The weights with the highest accuracy on them are kept.
            validation_tasks: The number of validation tasks, which are the same every time.
            validations: The number of validations, evenly spaced over the budget.
            checkpoint: A file to save to at least once a minute. If it exists, its run is resumed, or extended to a
                larger budget.
            progress: Show a progress bar.
            log: Receives a dict for each step (step, progress, lr, seconds, training_loss) and for each validation
                (step, validation_accuracy), on every rank.

        Returns:
            The losses and validation results of the run.

        Raises:
            FloatingPointError: If a loss is not finite. The last finite weights are kept.
            ValueError: If the checkpoint is another run's, or the tasks do not suit the method. Nothing is changed.

        Example:
            >>> history = learner.fit(tasks, minutes=3, validation=fu.LabeledTaskSampler(validation))
        """
        check_counts(validation_tasks=validation_tasks, validations=validations)
        if validation is not None:
            validation = prepare_validation_tasks(validation, validation_tasks)
        distributed.join_process_group(self.method, self.device)
        trainer = Trainer(self, validation, validation_tasks, validations, progress, log)
        return trainer.fit(tasks, steps, minutes, checkpoint)

    def evaluate(self, source: Iterable[Task], tasks: int = 1000) -> Evaluation:
        """Measure accuracy on the first `tasks` tasks of `source`. Neither the method nor a sampler is changed.

        A sampler is always read from its start, so every model that is given it sees the same tasks. Tasks may
        differ in ways and shots. Each task's queries are shuffled, so that their order does not leak their labels.

        Returns:
            The mean and its 95% confidence interval as fractions, and the accuracy of each task.

        Raises:
            ValueError: If there are no tasks, or their images do not suit the method.
            FloatingPointError: If the method returns NaN logits.

        Example:
            >>> result = learner.evaluate(test_tasks, tasks=1000)
            >>> low, high = result.accuracy - result.ci95, result.accuracy + result.ci95
        """
        distributed.join_process_group(self.method, self.device)
        return evaluate_method(self.method, InferenceRunner(self.method, self.device, self.autocast), source, tasks)

    def embed(self, images: ImageSource) -> Tensor:
        """Compute a metric method's features for any source of images.

        Returns:
            (n, d), on the learner's device.

        Raises:
            TypeError: For MAML, whose features depend on the task.

        Example:
            >>> learner.embed("unlabelled/").shape
            torch.Size([30, 64])
        """
        return self._embed(images, for_training=False)

    def adapt(self, examples: ImageSource | LabelTable, labels: LabelSource | LabelTable | None = None) -> Classifier:
        """Build a classifier from a few labeled examples. Later training does not change it.

        Args:
            examples: Any source of images. They get the preprocessing that the method was trained with.
            labels: A string or integer for each example, or a label CSV, dict, DataFrame or directory of class
                directories. None if `examples` includes labels: such a table, an `ImageSet`, or a dataset of pairs.

        Returns:
            The classifier, with its cross-validation results.

        Raises:
            ValueError: If there are fewer than two classes, or the labels do not match the images.

        Example:
            >>> from_directories = learner.adapt("labelled/")
            >>> from_files = learner.adapt(["a.jpg", "b.png"], ["oak", "birch"])
        """
        return adapt_method(self.method, read_examples(examples, labels, self.method), self.device)

    def assess(self, examples: ImageSource | LabelTable, labels: LabelSource | LabelTable | None = None) -> Assessment:
        """Cross-validate on the examples that `adapt` takes, with raw pixels and the untrained network as baselines.

        Returns:
            The three results by name. It prints as a table.

        Raises:
            ValueError: If no class has two examples.

        Example:
            >>> list(learner.assess("labelled/"))
            ['raw pixels', 'untrained network', 'this model']
        """
        return assess_method(self.method, read_examples(examples, labels, self.method), self.device)

    def save(self, path: PathLike) -> None:
        """Write the weights, optimizer, schedule and the sampler's state to one file.

        Example:
            >>> learner.save("learner.fsu")
        """
        write_archive(path, "MetaLearner", self._to_dict())

    @staticmethod
    def load(
        path: PathLike,
        *,
        backbone: nn.Module | None = None,
        method: Method | None = None,
        device: torch.device | str | None = None,
    ) -> "MetaLearner":
        """Read a saved learner. If its `backbone` or `method` is a custom class, pass a new instance of it.

        Returns:
            The learner. If its run was interrupted, `fit` with no budget resumes it.

        Raises:
            ValueError: If the file is corrupt, or the rebuilt model's outputs differ from the saved ones.

        Example:
            >>> learner.save("learner.fsu")
            >>> learner = fu.MetaLearner.load("learner.fsu")
        """
        saved = read_archive(path, "MetaLearner")
        method = deserialize_model(saved["model"], backbone, method)
        options = saved["options"]
        learner = MetaLearner(
            method,
            lr=options["lr"],
            weight_decay=options["weight_decay"],
            optimizer=options["optimizer"],
            device=device,
            precision=options["precision"],
        )
        if saved["optimizer"]:
            learner.optimizer = deserialize_optimizer(saved["optimizer"], method)
        learner.training_state = saved["run"] and TrainingState.from_dict(saved["run"])
        return learner

    def __repr__(self) -> str:
        return f"MetaLearner({type(self.method).__name__} on {self.device}, {self.history})"

    def _embed(self, images: ImageSource, for_training: bool) -> Tensor:
        method = self.method
        if not isinstance(method, MetricMethod):
            raise TypeError(f"Only metric methods have fixed features, but this is a {type(method).__name__}.")
        extract = method.training_features if for_training else method.features
        runner = InferenceRunner(method, self.device, self.autocast)
        return runner.map_images(extract, as_images(images, method.input_form()))

    def _to_dict(self) -> SerializedDict:
        options = {"lr": self.lr, "weight_decay": self.weight_decay, "optimizer": self.optimizer_name}
        return {
            "model": serialize_model(self.method),
            "options": options | {"precision": self.precision},
            "optimizer": serialize_optimizer(self.optimizer, self.method) if "optimizer" in vars(self) else None,
            "run": self.training_state and self.training_state.to_dict(),
            "checkpoint": None,
        }
