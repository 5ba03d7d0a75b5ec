"""The training loop behind `MetaLearner.fit`."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from statistics import fmean
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from fewshot_unsup._utils import distributed
from fewshot_unsup._utils.console import get_stderr, is_interactive
from fewshot_unsup._utils.device import enable_training_context
from fewshot_unsup._utils.interrupts import defer_keyboard_interrupt
from fewshot_unsup.images.io.listing import PathLike
from fewshot_unsup.learning.budget import Budget
from fewshot_unsup.learning.checkpoint import Checkpoint
from fewshot_unsup.learning.data import convert_channels, cycle_batches, get_sampler, infer_input_config
from fewshot_unsup.learning.state import History, TrainingState
from fewshot_unsup.learning.step import TrainingStep, copy_weights, set_training_mode
from fewshot_unsup.methods import MetricMethod
from fewshot_unsup.nn.layers.whitening import Whitening
from fewshot_unsup.sampling import PoolSampler, Sampler
from fewshot_unsup.storage.serialization import load_weights
from fewshot_unsup.task import Task

if TYPE_CHECKING:
    from fewshot_unsup.learning.learner import MetaLearner

LogCallback = Callable[[dict[str, float]], object]

_CHECKPOINT_INTERVAL_SECONDS = 60
# Reading a loss synchronizes with the GPU, so losses are read once in this many steps.
_GPU_SYNC_INTERVAL = 25
_WHITENING_SAMPLE_SIZE = 512


@dataclass
class Trainer:
    """One call of `MetaLearner.fit`, which documents the arguments."""

    learner: "MetaLearner"
    validation: Iterable[Task] | None
    validation_task_count: int
    validation_count: int
    show_progress: bool
    log: LogCallback | None
    pending_metrics: list[tuple[Tensor, dict[str, float]]] = field(default_factory=list)

    def fit(self, tasks: Iterable[Task], steps: int | None, minutes: float | None, path: PathLike | None) -> History:
        """Train until the budget ends, and leave the method in eval mode with its best weights."""
        learner = self.learner
        method = learner.method
        with enable_training_context(learner.device), self._roll_back_on_early_error(get_sampler(tasks)):
            self.state = state = self._select_state(get_sampler(tasks), steps, minutes)
            self.checkpoint = None if path is None else Checkpoint(path, learner, tasks)
            if self.checkpoint:
                self.state = state = self.checkpoint.resume_run(state)

            source = tasks.to(learner.device) if isinstance(tasks, Sampler) else tasks
            self.sampler = get_sampler(source)
            with closing(cycle_batches(source)) as batches:  # Closing it stops a DataLoader's workers.
                self.first_batch = next(batches)
                method.form = config = infer_input_config(method, self.first_batch, self.sampler)
                learner.training_state = state
                training_step = TrainingStep(method, learner.optimizer, learner.device, learner.autocast)
                self._restore_latest_state()
                try:
                    converted = (convert_channels(batch, config) for batch in chain([self.first_batch], batches))
                    with closing(ProgressReporter(self.show_progress, state.history)) as reporter:
                        self._run_steps(training_step, converted, reporter)
                    self._fit_whitening()
                except KeyboardInterrupt:
                    self._handle_interrupt()
                finally:
                    self._load_best_weights()
                    self._record_sampler_state()
                    learner.optimizer.zero_grad()
                    method.eval()
            self._save_checkpoint()
        return state.history

    def _run_steps(self, training_step: TrainingStep, batches: Iterator[Task], reporter: "ProgressReporter") -> None:
        state = self.state
        step, progress = state.history.steps, state.progress
        last_save_seconds = state.elapsed_seconds
        start_time = perf_counter() - state.elapsed_seconds
        if step == 0:
            self._update_sampler(step, progress)
        while progress < 1:
            batch = next(batches)
            with defer_keyboard_interrupt():  # A partial step could not be resumed.
                lr = self._apply_cosine_schedule(progress)
                loss = training_step(batch.to(self.learner.device))
                step += 1
                seconds = perf_counter() - start_time
                if state.budget.minutes:  # All ranks must stop at the same step.
                    seconds = distributed.gather_objects(seconds)[0]
                progress = state.budget.get_progress(step, seconds)
                self.pending_metrics.append((loss, {"step": step, "progress": progress, "lr": lr, "seconds": seconds}))
                self._update_sampler(step, progress)

            is_validation_due = self._is_validation_due(progress)
            if not (is_validation_due or loss.is_cpu or len(self.pending_metrics) == _GPU_SYNC_INTERVAL):
                continue
            self._flush_metrics()
            if is_validation_due:
                self._run_validation(is_scheduled=True)
            reporter.report_progress(progress)
            is_save_due = is_validation_due or seconds - last_save_seconds >= _CHECKPOINT_INTERVAL_SECONDS
            if self.checkpoint and is_save_due and progress < 1:
                self._fit_whitening()
                self._save_checkpoint()
                last_save_seconds = seconds

    @contextmanager
    def _roll_back_on_early_error(self, sampler: Sampler | None) -> Iterator[None]:
        """Restore the learner and the sampler if an exception is raised before the first step completes."""
        learner = self.learner
        previous_state = learner.training_state
        previous_config = learner.method.form
        sampler_state = sampler.state_dict() if sampler else {}
        try:
            yield
        except Exception:
            if learner.training_state is previous_state or learner.history.steps == 0:
                learner.training_state = previous_state
                learner.method.form = previous_config
                if sampler:
                    sampler.load_state_dict(sampler_state)
            raise

    def _select_state(self, sampler: Sampler | None, steps: int | None, minutes: float | None) -> TrainingState:
        """Return the learner's unfinished run if no budget is given, and otherwise a new run."""
        previous = self.learner.training_state
        if steps is None and minutes is None and previous and previous.progress < 1:
            previous.restore_sampler(sampler)
            return previous
        budget = Budget(steps, minutes)
        if sampler is None:
            return TrainingState(budget)
        if previous and sampler.position == 0:  # A new copy of the previous sampler skips the tasks already used.
            previous.restore_sampler(sampler)
        settings = sampler.settings()
        if not type(sampler).__module__.startswith("fewshot_unsup."):
            settings["custom"] = True  # The schema must not check it against a built-in sampler of the same name.
        return TrainingState(budget, settings, sampler.position)

    def _restore_latest_state(self) -> None:
        """Undo what ending the run changed, so that a resumed run equals an uninterrupted one."""
        state = self.state
        set_training_mode(self.learner.method)
        if state.latest_weights:
            load_weights(self.learner.method, state.latest_weights)
        if state.unscheduled_validation_step is not None:
            del state.history.validation[state.unscheduled_validation_step]
        state.latest_weights = {}
        state.unscheduled_validation_step = None
        state.history.interrupted = False
        if state.history.steps > 0 and distributed.get_rank() == 0:
            torch.set_rng_state(state.rng_state)

    def _apply_cosine_schedule(self, progress: float) -> float:
        """Set each parameter group's learning rate, from 100% of its initial value to 1%, and return the last."""
        self.learner.method.progress = progress
        factor = 0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2
        for group in self.learner.optimizer.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor
        return group["lr"]

    def _update_sampler(self, step: int, progress: float) -> None:
        """Give the current embedding to a sampler whose tasks depend on it."""
        if self.sampler:
            is_metric = isinstance(self.learner.method, MetricMethod)
            self.sampler.follow(partial(self.learner._embed, for_training=True) if is_metric else None, step, progress)

    def _is_validation_due(self, progress: float) -> bool:
        """Return whether the latest step, from `method.progress` to `progress`, ended a validation interval."""
        return int(progress * self.validation_count) > int(self.learner.method.progress * self.validation_count)

    def _flush_metrics(self) -> None:
        self.state.rng_state = torch.get_rng_state()
        while self.pending_metrics:
            loss, metrics = self.pending_metrics.pop(0)
            value = float(loss)
            if math.isnan(value):
                raise FloatingPointError(
                    f"The loss or its gradient is not finite at step {metrics['step']}. Training stopped with the last "
                    "finite weights. Lower inner_lr or lr, or check for NaN in the images and the augmented views."
                )
            self.state.history.training_loss.append(value)
            self.state.history.seconds.append(metrics["seconds"])
            if self.log:
                self.log(metrics | {"training_loss": value})

    def _run_validation(self, is_scheduled: bool) -> None:
        if self.validation is None:
            return
        self._fit_whitening()
        history = self.state.history
        with torch.random.fork_rng(devices=[]):  # Training's random stream must not depend on when validation runs.
            result = self.learner.evaluate(self.validation, self.validation_task_count)
        history.validation[history.steps] = result
        if not is_scheduled:
            self.state.unscheduled_validation_step = history.steps
        elif history.best_step == history.steps:
            self.state.best_weights = copy_weights(self.learner.method)
        if self.log:
            self.log({"step": history.steps, "validation_accuracy": result.accuracy})

    def _fit_whitening(self) -> None:
        """Fit each `Whitening` layer to the current weights, on unaugmented images if the sampler has them."""
        if not isinstance(self.learner.method, MetricMethod):
            return  # Its features depend on the task.
        for layer in self.learner.method.modules():
            if not isinstance(layer, Whitening):
                continue
            images = self.first_batch.support_x.flatten(0, 1)
            if isinstance(self.sampler, PoolSampler):
                pool = self.sampler.pool
                sample_size = min(_WHITENING_SAMPLE_SIZE, len(pool))
                indices = np.random.default_rng(0).choice(len(pool), sample_size, replace=False)
                images = pool.take(np.sort(indices), torch.device("cpu"))
            layer.measure(partial(self.learner.embed, images))

    def _handle_interrupt(self) -> None:
        history = self.state.history
        history.interrupted = True
        self._flush_metrics()
        self._fit_whitening()
        # Validation needs every rank, and the others may have exited.
        if history.steps not in history.validation and distributed.get_world_size() == 1:
            self._run_validation(is_scheduled=history.steps > 0 and self._is_validation_due(self.state.progress))

    def _load_best_weights(self) -> None:
        state = self.state
        if state.best_weights and state.history.best_step != state.history.steps:
            state.latest_weights = copy_weights(self.learner.method)
            load_weights(self.learner.method, state.best_weights)

    def _record_sampler_state(self) -> None:
        self.state.sampler_state = self.sampler.state_dict() if self.sampler else {}

    def _save_checkpoint(self) -> None:
        if self.checkpoint:
            self._record_sampler_state()
            self.checkpoint.save_run()


class ProgressReporter:
    """Shows rank 0's progress: a bar in a terminal or notebook, and otherwise a line for each 10%."""

    def __init__(self, enabled: bool, history: History) -> None:
        self.enabled = enabled and distributed.get_rank() == 0
        self.history = history
        self.last_decile = 0
        if self.enabled and history.steps:
            print(f"Continuing from step {history.steps:,}.", file=get_stderr())
        bar_format = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining} {desc}"
        self.bar = tqdm(
            total=1.0, bar_format=bar_format, file=get_stderr(), disable=not (self.enabled and is_interactive())
        )

    def report_progress(self, progress: float) -> None:
        if not self.enabled:
            return
        history = self.history
        text = f"step {history.steps:,}, training loss {fmean(history.training_loss[-50:]):.3f}"
        if history.validation:
            text += f", validation accuracy {next(reversed(history.validation.values())).accuracy:.1%}"
        if not self.bar.disable:
            self.bar.set_description_str(text, refresh=False)
            self.bar.update(progress - self.bar.n)
        elif int(10 * progress) > self.last_decile:
            self.last_decile = int(10 * progress)
            print(f"{progress:4.0%} {history.seconds[-1]:5.0f} s  {text}", file=get_stderr(), flush=True)

    def close(self) -> None:
        self.bar.close()
