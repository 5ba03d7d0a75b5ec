"""The time that sampling adds to a step, and a step's peak memory. Run it on an idle machine."""

from functools import partial

import torch

import fewshot_unsup as fu
from benchmarks.records import record_table
from benchmarks.speed.timing import format_duration, measure_cold_call, time_interleaved


def measure_sampling_fraction():
    rows = []
    for name, channels, side, method, batch_size in [
        ("ProtoNet", 1, 28, fu.ProtoNet(fu.Conv4(1)), 8),
        ("MAML++", 1, 28, fu.MAMLPlusPlus(fu.Conv4(1), 64, 5), 8),
        ("ProtoNet", 3, 84, fu.ProtoNet(fu.Conv4(3)), 4),
    ]:
        images = torch.randint(256, (2000, channels, side, side), dtype=torch.uint8)
        augmentation = fu.Augmentation.aal("CHVW", "omniglot" if side == 28 else "mini_imagenet")
        tasks = fu.TaskSampler(images, augmentation, batch_size=batch_size)
        learner = fu.MetaLearner(method)
        steps = 5 if learner.device.type == "cpu" else 200
        fit = partial(learner.fit, tasks, steps=steps, progress=False)
        times = time_interleaved({"draw": partial(tasks.to(learner.device).draw, 0), "fit": fit}, 2, min_rounds=5)
        draw = times["draw"].seconds
        step = times["fit"].seconds / steps
        rows.append(
            [
                f"{name}, {side}x{side}, {batch_size} tasks",
                format_duration(draw),
                format_duration(step),
                f"{draw / step:.0%}",
            ]
        )
    record_table("sampling_share", ["5-way 1-shot, CHVW", "Sampling and augmenting", "Whole step", "Share"], rows)


def measure_peak_memory():
    rows = []
    for channels, side, ways, queries, tasks in [(1, 28, 20, 5, 8), (3, 84, 5, 15, 4)]:
        images = torch.rand(ways * 20, channels, side, side)
        options = {"ways": ways, "shots": 5, "queries": queries, "batch_size": tasks}
        batch = fu.LabeledTaskSampler(images, torch.arange(len(images)) % ways, **options).draw(0)
        learner = fu.MetaLearner(fu.MAMLPlusPlus(fu.Conv4(channels), 64 * (side // 16) ** 2, ways))
        _, megabytes = measure_cold_call(partial(learner.fit, [batch], steps=1, progress=False))
        rows.append([f"{channels}x{side}x{side}, {tasks} x {ways}-way 5-shot, {queries} q", f"{megabytes:,.0f} MB"])
    record_table("memory", ["MAML++ step", "Peak"], rows)


torch.manual_seed(0)
measure_sampling_fraction()
measure_peak_memory()
