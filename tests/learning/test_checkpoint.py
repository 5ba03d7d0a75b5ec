"""A checkpoint resumes its own run exactly, and raises for any other run."""

import signal

import pytest
import torch
from helpers import assert_equal, copy_state, make_aal_sampler, make_labeled_sampler, make_random_task
from torch.utils.data import DataLoader, TensorDataset

import fewshot_unsup as fu

IMAGES = torch.rand(200, 1, 16, 16, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(200) % 10


class SmoothedProtoNet(fu.ProtoNet):
    """Its `smoothing` affects only the loss."""

    smoothing = 0.0

    def loss(self, task):
        logits = self(task.support_x, task.support_y, task.query_x).flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, task.query_y.flatten(), label_smoothing=self.smoothing)


def make_learner(smoothing=0.0, method_type=SmoothedProtoNet, temperature=1.0, seed=0, **options):
    torch.manual_seed(seed)
    method = method_type(fu.Conv4(1, 4), temperature=temperature)
    method.smoothing = smoothing
    return fu.MetaLearner(method, device="cpu", **options)


def zero_one_image():
    return IMAGES.index_fill(0, torch.tensor([101]), 0)


def make_task_list(seed):
    torch.manual_seed(seed)
    return [make_random_task()]


TASKS = {
    "set of images": (lambda: make_aal_sampler(IMAGES), lambda: make_aal_sampler(zero_one_image())),
    "other images": (
        lambda: make_aal_sampler(TensorDataset(IMAGES)),
        lambda: make_aal_sampler(TensorDataset(1 - IMAGES)),
    ),
    "set of labels": (
        lambda: fu.LabeledTaskSampler(IMAGES, LABELS),
        lambda: fu.LabeledTaskSampler(IMAGES, LABELS.sort()[0]),
    ),
    "augmentation": (
        lambda: fu.TaskSampler(IMAGES, lambda x: x.flip(2)),
        lambda: fu.TaskSampler(IMAGES, lambda x: x.flip(3)),
    ),
    "ways: 3, not 4": (lambda: make_aal_sampler(IMAGES), lambda: make_aal_sampler(IMAGES, ways=4)),
    "another list": (
        lambda: DataLoader(make_task_list(0), batch_size=None),
        lambda: DataLoader(make_task_list(1), batch_size=None),
    ),
    "list of tasks": (lambda: make_task_list(0), lambda: make_task_list(1)),
}


@pytest.mark.parametrize("field", TASKS)
def test_resume_raises_for_different_tasks(field, tmp_path):
    make_same, make_other = TASKS[field]
    options = {"steps": 2, "checkpoint": tmp_path / "run.fsu", "progress": False}
    assert (
        make_learner().fit(make_same(), **options).training_loss
        == make_learner(seed=1).fit(make_same(), **options).training_loss
    )
    with pytest.raises(ValueError, match=field):
        make_learner().fit(make_other(), **options)


@pytest.mark.parametrize(
    ("defaults", "overrides", "field"),
    [
        ({}, {"weight_decay": 0.5}, "weight_decay: 0, not 0.5"),
        ({}, {"lr": 0.1}, "lr: 0.001, not 0.1"),
        ({}, {"smoothing": 0.3}, "loss on a fixed batch"),
        ({}, {"temperature": 2.0}, "with the same weights"),
        ({"method_type": fu.ProtoNet}, {"temperature": 2.0}, "temperature: 1.0, not 2.0"),
    ],
)
def test_resume_raises_for_different_settings_and_changes_nothing(defaults, overrides, field, tmp_path):
    options = {"steps": 2, "checkpoint": tmp_path / "run.fsu", "progress": False}
    make_learner(**defaults).fit(make_aal_sampler(IMAGES), **options)
    other, saved = make_learner(**defaults, **overrides), options["checkpoint"].read_bytes()
    before = copy_state(other.method)
    with pytest.raises(ValueError, match=field):
        other.fit(make_aal_sampler(IMAGES), **options)
    assert_equal(other.method.state_dict(), before)
    assert options["checkpoint"].read_bytes() == saved


def test_resume_raises_for_different_frozen_weights(tmp_path):
    def fit_learner(seed):
        partly_frozen = make_learner(seed=seed)
        partly_frozen.method.backbone.convs[0].requires_grad_(False)
        partly_frozen.fit(make_aal_sampler(IMAGES), steps=2, checkpoint=tmp_path / "run.fsu", progress=False)

    fit_learner(0)
    with pytest.raises(ValueError, match="frozen weights"):
        fit_learner(1)


def test_larger_budget_extends_run(tmp_path):
    options, log = {"checkpoint": tmp_path / "run.fsu", "progress": False}, []
    first = make_learner().fit(make_aal_sampler(IMAGES), steps=3, **options)
    tasks = make_aal_sampler(IMAGES)
    longer = make_learner().fit(tasks, steps=5, log=log.append, **options)
    assert longer.training_loss[:3] == first.training_loss
    assert ([metrics["step"] for metrics in log], tasks.position) == ([4, 5], 5)


def test_handwriting_recipe_resumes_with_saved_neighbors(tmp_path, monkeypatch):
    monkeypatch.setattr("fewshot_unsup.sampling.neighbors._FIRST_REFRESH_STEP", 3)
    monkeypatch.setattr(fu.NeighbourTaskSampler, "get_min_refresh_interval", lambda tasks: 3)

    def run_pretraining(**options):
        torch.manual_seed(0)
        options |= {"backbone": fu.Conv4(1, 4), "steps": 20, "progress": False}
        return fu.recipes.pretrain(IMAGES[:12], "handwriting", **options).method.cpu().state_dict()

    def exit_at_step_11(metrics):
        if metrics["step"] == 11:
            raise SystemExit

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        run_pretraining(checkpoint=tmp_path / "run.fsu", log=exit_at_step_11)
    assert_equal(run_pretraining(checkpoint=tmp_path / "run.fsu"), run_pretraining())


def send_sigint():
    signal.raise_signal(signal.SIGINT)


def raise_keyboard_interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("interrupt", [send_sigint, raise_keyboard_interrupt])
@pytest.mark.parametrize("interrupt_step", [7, 10])
def test_run_resumed_after_interrupt_in_backward_equals_uninterrupted_run(
    interrupt, interrupt_step, tmp_path, characters, request
):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous_handler))

    def fit_learner(stop_step=None, **options):
        learner, step_counter = make_learner(method_type=fu.ProtoNet), iter(range(1, 100))
        learner.method.backbone.convs[3].weight.register_hook(
            lambda _: interrupt() if next(step_counter) == stop_step else None
        )
        validation_options = {
            "validation": make_labeled_sampler(characters.test),
            "validation_tasks": 8,
            "validations": 2,
        }
        learner.fit(make_aal_sampler(IMAGES), steps=20, progress=False, **validation_options, **options)
        return learner

    assert fit_learner(interrupt_step, checkpoint=tmp_path / "run.fsu").history.interrupted
    resumed, uninterrupted = fit_learner(checkpoint=tmp_path / "run.fsu"), fit_learner()
    assert_equal(resumed.method.state_dict(), uninterrupted.method.state_dict())
    assert resumed.history.training_loss == uninterrupted.history.training_loss
    assert list(resumed.history.validation) == [10, 20]


def test_full_disk_warns_and_keeps_trained_model(tmp_path, monkeypatch):
    def raise_disk_full(file):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.warns(UserWarning, match="No space left"):
        trained = fu.recipes.pretrain(IMAGES[:4], "photo", steps=2, checkpoint=tmp_path / "run.fsu", progress=False)
    assert trained.history.steps == 2


def test_unwritable_path_raises_before_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        make_learner().fit(make_aal_sampler(IMAGES), steps=2, checkpoint=tmp_path / "file/run.fsu", log=pytest.fail)


def test_custom_sampler_named_like_builtin_sampler_resumes(tmp_path):
    class TaskSampler(fu.sampling.PoolSampler):
        def choose(self, rng):
            indices = rng.permutation(len(self.pool))[:6].reshape(1, 3, 2)
            return indices[..., :1], indices[..., 1:]

    options = {"checkpoint": tmp_path / "run.fsu", "progress": False}
    first = make_learner().fit(TaskSampler(IMAGES, batch_size=1), steps=2, **options)
    extended = make_learner(seed=1).fit(TaskSampler(IMAGES, batch_size=1), steps=3, **options)
    assert extended.training_loss[:2] == first.training_loss
