"""One rank of the runs in test_distributed.py."""

import atexit
import os
import signal
import sys
from pathlib import Path

import torch

import fewshot_unsup as fu

IMAGES = torch.rand(60, 1, 16, 16, generator=torch.Generator().manual_seed(0))


def make_training_tasks():
    return fu.TaskSampler(IMAGES, fu.augment.Crop(2), ways=3, batch_size=2)


def make_test_tasks():
    return fu.LabeledTaskSampler(IMAGES, torch.arange(60) % 6, ways=3, batch_size=4)


def make_learner(seed):
    torch.manual_seed(seed)
    return fu.MetaLearner(fu.MAML(fu.Conv4(1, 4), 4, 3, inner_steps=2).double(), device="cpu")


def kill_at_step_7(metrics):
    if metrics["step"] == 7:
        os.kill(os.getpid(), signal.SIGKILL)


def list_threads():
    print("threads at exit:", *(name.read_text().strip() for name in Path("/proc/self/task").glob("*/comm")))


if __name__ == "__main__":
    atexit.register(list_threads)
    rank, log = int(os.environ["RANK"]), []
    # Each rank starts from other weights, and has its own directory, as on separate machines.
    maml = make_learner(seed=rank)
    maml.fit(
        make_training_tasks(),
        steps=10,
        checkpoint=f"rank{rank}/run.fsu",
        log=kill_at_step_7 if "kill" in sys.argv else log.append,
    )
    results = {"maml": maml.method.state_dict(), "resume_step": log[0]["step"]}
    results["scores"] = [maml.evaluate(make_test_tasks(), count).per_task for count in (1, 11)]

    timed = fu.MetaLearner(fu.InfiniteMixturePrototypes(fu.Conv4(1, 4)), device="cpu")
    results["steps"] = timed.fit(
        make_training_tasks(), minutes=0.01, validation=make_test_tasks(), validation_tasks=5, progress=False
    ).steps
    results["timed"] = timed.method.state_dict()
    results["recipe"] = fu.recipes.pretrain(IMAGES[:8], "handwriting", steps=115, progress=False).method.state_dict()
    encoder, embedded = torch.nn.Flatten(), []
    encoder.register_forward_hook(lambda module, inputs, output: embedded.append(len(output)))
    results["features"] = fu.Pool.learn(IMAGES[:8], encoder=encoder, device="cpu").features
    results["embedded"] = sum(embedded)
    torch.save(results, f"results{rank}.pt")
