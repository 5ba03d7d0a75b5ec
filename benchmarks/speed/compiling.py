"""Whether `torch.compile` could replace the hand-written derivatives, on one block or on a whole step.

Run it on an idle machine, with $TORCHINDUCTOR_CACHE_DIR naming an empty directory, and then again with `--cached`.
"""

import argparse
import copy
from functools import partial

import torch
from torch import nn

import fewshot_unsup as fu
from benchmarks.records import load_rows_by_key, record_table
from benchmarks.speed import peers
from benchmarks.speed.timing import format_duration, time_call, time_interleaved
from fewshot_unsup.nn.features import extract_features

OPTIONS = peers.PeerOptions(bfloat16=True, channels_last=True, compiled=False, cuda_graph=False)


def run_backward(forward, block, images, order):
    with OPTIONS.make_autocast():
        loss = forward(images).float().square().mean()
    if order == 2:
        gradients = torch.autograd.grad(loss, list(block.parameters()), create_graph=True)
        loss = sum(gradient.square().sum() for gradient in gradients)
    loss.backward()


def make_block_job(channels, side, order):
    layers = [nn.Conv2d(channels, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    block = OPTIONS.prepare_network(nn.Sequential(*layers))
    block_copy = copy.deepcopy(block)
    images = OPTIONS.prepare_images(torch.rand(100, channels, side, side, device=peers.DEVICE))
    ours = partial(run_backward, partial(extract_features, block), block, images, order)
    return ours, partial(run_backward, torch.compile(block_copy), block_copy, images, order)


def make_maml_step_job():
    """All five inner steps and the query loss, as one graph."""
    images = torch.rand(100, 1, 28, 28)
    batch = fu.LabeledTaskSampler(images, torch.arange(100) % 5, queries=1).to(peers.DEVICE).draw(0)
    method = fu.MAML(fu.Conv4(1), 64, 5).to(peers.DEVICE)
    peer = peers.Maml(lambda: nn.Sequential(fu.Conv4(1), nn.Linear(64, 5)), "vmap(grad)", OPTIONS, [4], training=True)
    compiled = torch.compile(lambda: sum(peer.iter_losses(batch)), dynamic=False)
    return lambda: OPTIONS.make_autocast()(method.loss)(batch).backward(), lambda: compiled().backward()


JOBS = {
    "A first block, 100 images of 3x32x32, first derivative": partial(make_block_job, 3, 32, 1),
    "A later block, 100 maps of 64x16x16, first derivative": partial(make_block_job, 64, 16, 1),
    "The same, second derivative": partial(make_block_job, 64, 16, 2),
    "A whole MAML step, Conv4, 1x28x28, 8 x 5-way 1-shot": make_maml_step_job,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cached", action="store_true", help="add the warm-up time with a populated cache")
args = parser.parse_args()
torch.manual_seed(0)

for name, job in JOBS.items():
    ours, compiled = job()
    try:
        warm_up = format_duration(time_call(compiled))
        cells = [
            format_duration(timing.seconds)
            for timing in time_interleaved({"ours": ours, "compiled": compiled}, 2).values()
        ]
    except RuntimeError as error:
        print(error)
        warm_up = ""
        cells = [format_duration(time_interleaved({"ours": ours}, 2)["ours"].seconds), "Raises an error"]
    warm_ups = [load_rows_by_key("compiling")[name]["row"]["Its first call"], warm_up] if args.cached else [warm_up, ""]
    header = ["Work", "Hand-written", "Compiled", "Its first call", "The same, from the cache"]
    record_table("compiling", header, [[name, *cells, *warm_ups]])
