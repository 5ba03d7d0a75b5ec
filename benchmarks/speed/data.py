"""The speed of reading, predicting and sampling, from small inputs to large. Run it on an idle machine."""

import argparse
import os
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import fewshot_unsup as fu
from benchmarks.records import record_table
from benchmarks.speed.timing import (
    format_duration,
    measure_cold_call,
    read_memory_megabytes,
    time_call,
    time_interleaved,
)

rng = np.random.default_rng(0)


def consume_iterable(items):
    deque(items, maxlen=0)


def write_photos(directory, count, size):
    """Write smooth colors with noise, which compress about as well as photographs. Twenty files are distinct."""
    for index in range(count):
        (path := directory / f"class{index % 8}" / f"{index}.jpg").parent.mkdir(parents=True, exist_ok=True)
        if index >= 20:
            os.link(directory / f"class{index % 20 % 8}" / f"{index % 20}.jpg", path)
            continue
        smooth = Image.fromarray(rng.integers(230, size=(24, 32, 3), dtype=np.uint8)).resize(size)
        Image.fromarray(smooth + rng.integers(16, size=(size[1], size[0], 1), dtype=np.uint8)).save(path, quality=90)
    return directory


def measure_reading(temp_directory):
    directory = write_photos(temp_directory / "camera", 40, (4000, 3000))
    dataset = ImageFolder(directory, v2.Compose([v2.Resize((64, 64)), v2.PILToTensor()]))
    times = time_interleaved(
        {
            "`read_images`": partial(fu.read_images, directory, progress=False),
            "`ImageFolder` loop": lambda: consume_iterable(dataset),
            "`ImageFolder`, 2 workers": lambda: consume_iterable(DataLoader(dataset, 4, num_workers=2)),
        }
    )
    ours = times["`read_images`"].seconds
    rows = [[name, format_duration(timing.seconds), f"{timing.seconds / ours:.1f}x"] for name, timing in times.items()]
    record_table("reading", ["40 JPEGs of 12 megapixels", "Time", "Against ours"], rows)

    classifier = fu.MetaLearner(fu.ProtoNet(fu.Conv4())).adapt(fu.read_images(directory, progress=False))
    rows = []
    for count in (2000, 20_000):
        directory = write_photos(temp_directory / str(count), count, (640, 480))
        runs = [
            measure_cold_call(partial(function, directory, progress=False))
            for function in (fu.read_images, classifier.predict)
        ]
        rows.append([f"{count:,}", *(f"{format_duration(seconds)}, {peak:,.0f} MB" for seconds, peak in runs)])
    record_table("folders", ["JPEGs of 640x480", "`read_images` at 64x64", "`predict` with Conv4 at 64x64"], rows)


def measure_adapters(temp_directory):
    images = torch.randint(256, (20_000, 1, 28, 28), dtype=torch.uint8)
    tasks = fu.TaskSampler(images, fu.Augmentation.aal("CHVW", "omniglot"), length=500)
    sources = {
        "The sampler itself": tasks,
        "`DataLoader`, no workers": DataLoader(tasks, batch_size=None),
        "`DataLoader`, 2 workers": DataLoader(tasks, batch_size=None, num_workers=2),
        "`learn2learn`, blocks": fu.interop.learn2learn(tasks, "blocks"),
        "`learn2learn`, interleaved": fu.interop.learn2learn(tasks, "interleaved"),
        **{f"`{name}`": getattr(fu.interop, name)(tasks) for name in ("torchmeta", "easyfsl", "maml_plus_plus")},
    }
    times = time_interleaved({name: partial(consume_iterable, source) for name, source in sources.items()})
    record_table(
        "adapters",
        ["Read through", "A batch of 8 tasks"],
        [[name, format_duration(t.seconds / 500)] for name, t in times.items()],
    )


def measure_large_pools(temp_directory):
    rows, chunk = [], rng.integers(256, size=(20_000, 1, 28, 28), dtype=np.uint8)
    learner = fu.recipes.pretrain(chunk, "handwriting", steps=1, progress=False)
    for count in (20_000, 1_000_000):
        with (temp_directory / "pool").open("wb") as file:
            for _ in range(count // len(chunk)):
                rng.permutation(chunk.reshape(len(chunk), -1), axis=1).tofile(file)
        pool = np.memmap(temp_directory / "pool", np.uint8, "r", shape=(count, 1, 28, 28))
        measure_cold_call(lambda: None)
        baseline = read_memory_megabytes("RssAnon")
        tasks = fu.TaskSampler(pool, fu.Augmentation.aal("CHVW", "omniglot"), length=500)
        batch = time_interleaved({"": partial(consume_iterable, tasks)}, 0)[""].seconds / 500
        private = read_memory_megabytes("RssAnon") - baseline
        tasks = fu.NeighbourTaskSampler(pool, fu.Augmentation(*fu.Augmentation.handwriting().ops, size=32))
        search = time_call(partial(tasks.refresh, learner.embed))
        step = time_call(partial(learner.fit, tasks, steps=50, progress=False)) / 50
        search_fraction = search / (search + step * tasks.get_min_refresh_interval())
        rows.append(
            [
                f"{count:,}",
                format_duration(batch),
                f"{private:.0f} MB",
                format_duration(search),
                f"{search_fraction:.0%}",
            ]
        )
    record_table(
        "large_pools",
        ["Images on disk", "A batch of 8 tasks", "Private memory", "One neighbour search", "Its share, at most"],
        rows,
    )


PARTS = {"reading": measure_reading, "adapters": measure_adapters, "scale": measure_large_pools}

if __name__ == "__main__":  # `DataLoader` workers import this module again.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as temp_directory:
            PARTS[name](Path(temp_directory))
