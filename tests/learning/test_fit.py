import copy
import math
from itertools import islice

import pytest
import torch
from helpers import (
    assert_equal,
    copy_state,
    every_device,
    every_method,
    make_aal_sampler,
    make_labeled_sampler,
    make_random_task,
    make_small_method,
)

import fewshot_unsup as fu


def test_self_supervised_training_improves_accuracy_on_unseen_classes(characters):
    learner, test = fu.MetaLearner(fu.ProtoNet(fu.Conv4(1, 32)), lr=3e-3), make_labeled_sampler(characters.test)
    before = learner.evaluate(test)
    learner.fit(make_aal_sampler(characters.train.images, ways=32, batch_size=1), steps=150, progress=False)
    assert learner.evaluate(test).accuracy > before.accuracy + 0.08


@every_device
@every_method
def test_every_method_can_fit_one_batch(name, device):
    history = fu.MetaLearner(make_small_method(name), lr=1e-2, device=device).fit(
        [make_random_task()], steps=20, progress=False
    )
    assert history.steps == 20
    assert history.training_loss[-1] < 0.7 * history.training_loss[0]


def test_fit_matches_adam_with_cosine_schedule():
    method, batches = make_small_method("protonet").double(), [make_random_task(dtype=torch.float64) for _ in range(5)]
    reference = copy.deepcopy(method)
    optimizer = torch.optim.Adam(reference.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5, eta_min=1e-5)
    for batch in batches:
        optimizer.zero_grad(), reference.loss(batch).backward(), optimizer.step(), schedule.step()
    fu.MetaLearner(method, device="cpu").fit(batches, steps=5, progress=False)
    torch.testing.assert_close(method.state_dict(), reference.state_dict())


def test_gradient_accumulation_matches_full_batch(monkeypatch):
    unchunked, batch = make_small_method("maml").double(), make_random_task(tasks=5, dtype=torch.float64)
    chunked = copy.deepcopy(unchunked)
    monkeypatch.setattr(chunked, "tasks_per_pass", lambda task: 2)
    losses = [
        fu.MetaLearner(method).fit([batch], steps=3, progress=False).training_loss for method in (unchunked, chunked)
    ]
    assert losses[0] == pytest.approx(losses[1])
    torch.testing.assert_close(chunked.state_dict(), unchunked.state_dict())


def test_minutes_budget_ends_run_and_drives_schedule(monkeypatch):
    clock, log = iter(range(0, 1000, 10)), []
    monkeypatch.setattr("fewshot_unsup.learning.trainer.perf_counter", lambda: next(clock))
    history = fu.MetaLearner(make_small_method("protonet")).fit(
        [make_random_task()], minutes=1, progress=False, log=log.append
    )
    assert history.seconds == [10, 20, 30, 40, 50, 60]
    assert log[3]["lr"] == pytest.approx((1e-3 + 1e-5) / 2)


def test_fit_keeps_weights_with_best_validation_accuracy(characters):
    learner, validation = (
        fu.MetaLearner(make_small_method("protonet"), lr=1e-2),
        make_labeled_sampler(characters.validation),
    )

    def corrupt_weights_after_step_20(metrics):
        if metrics["step"] > 20:
            learner.method.backbone.norms[3].bias.data.fill_(-100)

    options = {"validation": validation, "validations": 3, "log": corrupt_weights_after_step_20, "progress": False}
    history = learner.fit(make_aal_sampler(characters.train.images), steps=30, **options)
    assert list(history.validation) == [10, 20, 30]
    assert history.best_step < 30
    assert_equal(learner.evaluate(validation, 300).per_task, history.validation[history.best_step].per_task)


def test_keyboard_interrupt_leaves_validated_model_in_eval_mode(characters):
    def generate_until_interrupt():
        yield from islice(make_aal_sampler(characters.train.images), 5)
        raise KeyboardInterrupt

    learner, validation = fu.MetaLearner(make_small_method("maml++")), make_labeled_sampler(characters.validation)
    history = learner.fit(
        generate_until_interrupt(), steps=1000, validation=validation, validation_tasks=8, progress=False
    )
    assert (history.interrupted, history.steps, history.best_step, learner.method.training) == (True, 5, 5, False)
    assert learner.evaluate(validation, 8).accuracy == history.validation[5].accuracy


@every_device
@every_method
def test_nan_loss_keeps_last_finite_weights(name, device):
    learner, finite_states = fu.MetaLearner(make_small_method(name), device=device), []

    def generate_batches():
        yield from (make_random_task(), make_random_task())
        finite_states.append(copy_state(learner.method))
        yield make_random_task()._replace(support_x=torch.full((2, 6, 1, 16, 16), torch.nan))
        yield from (make_random_task() for _ in range(7))

    with pytest.raises(FloatingPointError, match=r"not finite at step 3.*NaN in the images"):
        learner.fit(generate_batches(), steps=10, progress=False)
    assert_equal(learner.method.state_dict(), finite_states[0])
    assert math.isfinite(learner.fit([make_random_task()], steps=2, progress=False).training_loss[-1])


def test_divergence_error_names_inner_lr():
    method = fu.MAML(torch.nn.Linear(4, 4), 4, 3, inner_lr=1e20)
    before = copy_state(method)
    with pytest.raises(FloatingPointError, match="inner_lr"):
        fu.MetaLearner(method, device="cpu").fit([make_random_task(shape=(4,))], steps=2, progress=False)
    assert_equal(method.state_dict(), before)


def test_self_supervised_accuracy_is_never_reported_as_real_accuracy(characters, capsys):
    learner, tasks = fu.MetaLearner(make_small_method("protonet")), make_aal_sampler(characters.train.images)
    history = learner.fit(tasks, steps=30)
    log = capsys.readouterr().err
    assert (log.count("training loss"), log.count("\n"), log.count("\r")) == (10, 10, 0)
    assert "accuracy" not in log + repr(history)
    learner.fit(tasks, steps=1, validation=make_labeled_sampler(characters.validation))
    assert "validation accuracy" in capsys.readouterr().err
    assert "self-supervised tasks" in str(learner.evaluate(tasks, 8))
    with pytest.raises(ValueError, match="needs real labels"):
        learner.fit(tasks, steps=1, validation=tasks)


def test_terminal_gets_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    fu.MetaLearner(make_small_method("protonet")).fit([make_random_task()], steps=3)
    assert "\r100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tasks", "budget", "message"),
    [
        ([make_random_task()], {}, "one of steps= and minutes="),
        ([make_random_task()], {"steps": 1, "minutes": 1}, "one of steps= and minutes="),
        ([make_random_task()], {"steps": 0}, "steps must be"),
        (iter([make_random_task()]), {"steps": 2}, "exhausted"),
        (torch.rand(4, 1, 16, 16), {"steps": 1}, "must be a Task"),
    ],
)
def test_fit_raises_for_invalid_tasks_or_budget(tasks, budget, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fu.MetaLearner(make_small_method("protonet")).fit(tasks, progress=False, **budget)
