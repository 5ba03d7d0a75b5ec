"""Times MAML++ and `Pool.learn` against their peers on a GPU. It needs no data set and no pretrained weights."""

import argparse
import os
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import fewshot_unsup as fu
from benchmarks.records import record_table
from benchmarks.speed import peers
from benchmarks.speed.against_peers import (
    describe_shape,
    make_maml_and_peer_factory,
    make_our_steps,
    make_random_tasks,
    repeat_step,
)
from benchmarks.speed.timing import format_duration, time_call, time_interleaved
from fewshot_unsup.pool.encoder import DEFAULT_ENCODER, DEFAULT_SIZE

# The MAML++ paper's settings, as (channels, side, ways, shots, queries, tasks).
MAML_SHAPES = {"omniglot": (1, 28, 5, 1, 1, 16), "mini-imagenet": (3, 84, 5, 1, 15, 4)}
# (file count, width, height)
JPEG_SETS = {"small": (16_384, 500, 375), "large": (4096, 2048, 1536)}
STEPS_PER_CALL = 5


def select_fastest_peer(work, builders):
    """Return the name and function of the peer with the fastest call after a warm-up. Record every peer's time."""
    rows = []
    finalists = []
    for name, build in builders.items():
        try:
            function = build()
            time_call(function)
            seconds = min(time_call(function) for _ in range(2))
        except Exception as error:
            traceback.print_exception(error, limit=0)
            rows.append([f"{work}: {name}", type(error).__name__])
            continue
        rows.append([f"{work}: {name}", format_duration(seconds)])
        finalists = [min([*finalists, (seconds, name, function)])]
    record_table("gpu_trials", ["Peer", "One step"], rows)
    return finalists[0][1:]


def measure_maml(shape):
    torch.compiler.reset()
    work = f"MAML++ step, Conv4, {describe_shape(*shape)}"
    batch = make_random_tasks(*shape).draw(0)
    method, make_model = make_maml_and_peer_factory(fu.MAMLPlusPlus, "Conv4", shape)
    builders = peers.make_maml_steps(make_model, batch, multi_step=True)
    groups = {"eager": {}, "CUDA graph": {}, "compiled CUDA graph": {}}
    for name, build in builders.items():
        if "compiled" not in name:
            groups["CUDA graph" if "CUDA graph" in name else "eager"][name] = build
        elif "CUDA graph" in name and "vmap" in name:  # Compiling is slow, so only the fastest library is compiled.
            groups["compiled CUDA graph"][name] = build

    ours = make_our_steps(method, batch, STEPS_PER_CALL)
    for group, members in groups.items():
        name, step = select_fastest_peer(work, members)
        times = time_interleaved({"ours": ours, "peer": repeat_step(step, STEPS_PER_CALL)}, 0.5, 5)
        row = {
            "Work": f"{work}: {group}",
            "Ours": format_duration(times["ours"].seconds / STEPS_PER_CALL),
            "Best peer": f"{format_duration(times['peer'].seconds / STEPS_PER_CALL)}: {name}",
            "Speed-up": f"{times['peer'].seconds / times['ours'].seconds:.1f}x",
        }
        record_table("gpu_maml", list(row), [list(row.values())])


def write_jpeg_files(directory, count, width, height):
    """Write distinct crops of a texture with detail at every scale, which compresses about as a photograph does."""
    generator = np.random.default_rng(0)
    size = 2 * width, 2 * height
    texture = np.full((size[1], size[0], 3), 128, np.float32)
    for scale in (1, 4, 16, 64):
        noise = generator.integers(256, size=(size[1] // scale, size[0] // scale, 3), dtype=np.uint8)
        layer = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC), np.float32)
        texture += (layer - 128) * scale**0.5 / 16
    image = Image.fromarray(texture.clip(0, 255).astype(np.uint8))

    def write_file(index, offset):
        top, left = divmod(offset, width)
        image.crop((left, top, left + width, top + height)).save(directory / f"{index:06}.jpg", quality=90)

    with ThreadPoolExecutor(os.cpu_count()) as executor:
        list(executor.map(write_file, range(count), generator.choice(width * height, count, replace=False).tolist()))
    return sorted(directory.iterdir())


def measure_pool(count, width, height):
    with tempfile.TemporaryDirectory() as directory:
        paths = write_jpeg_files(Path(directory), count, width, height)
        kilobytes = np.mean([path.stat().st_size for path in paths]) / 1000
        encoder = fu.Pretrained(DEFAULT_ENCODER, size=DEFAULT_SIZE, weights=False)
        builders = peers.make_timm_embeddings(DEFAULT_ENCODER, 224, paths, [os.cpu_count()], pretrained=False)
        script = builders[f"timm with {os.cpu_count()} workers, bfloat16, channels-last"]()
        ours = partial(fu.Pool.learn, directory, encoder=encoder, progress=False)
        times = time_interleaved({"ours": ours, "script": script}, 0, 1)
    row = {
        "Files": f"{count:,} of {width}x{height}, {kilobytes:,.0f} kB each",
        "`Pool.learn`": format_duration(times["ours"].seconds),
        "timm script": format_duration(times["script"].seconds),
        "Speed-up": f"{times['script'].seconds / times['ours'].seconds:.1f}x",
        "First call, ours / script": " / ".join(format_duration(timing.first_seconds) for timing in times.values()),
    }
    record_table("gpu_pool", list(row), [list(row.values())])


JOBS = {
    **{f"maml-{name}": partial(measure_maml, shape) for name, shape in MAML_SHAPES.items()},
    **{f"pool-{name}": partial(measure_pool, *settings) for name, settings in JPEG_SETS.items()},
}

if __name__ == "__main__":  # `DataLoader` workers import this module again.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("A GPU is required, but torch.cuda.is_available() is False.")
    torch.manual_seed(0)
    for job in args.only:
        JOBS[job]()
