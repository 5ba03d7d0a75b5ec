"""Our speed against each peer's at its best settings, on a GPU if there is one. Run it on an idle machine.

Every peer is tried with every combination of options, and the fastest few are then timed against ours.
"""

import argparse
import time
import timeit
import traceback
from functools import partial

import kornia.augmentation as K
import torch
from torch import nn
from torchvision.transforms import v2

import fewshot_unsup as fu
from benchmarks.accuracy.pool_sets import list_files
from benchmarks.records import record_table
from benchmarks.speed import peers
from benchmarks.speed.networks import NETWORKS
from benchmarks.speed.peers import DEVICE
from benchmarks.speed.profiling import KINDS, OperatorProfile, measure_peak_flop_rate
from benchmarks.speed.timing import format_duration, measure_cold_call, time_call, time_interleaved
from fewshot_unsup.learning.step import TrainingStep
from fewshot_unsup.pool.encoder import DEFAULT_ENCODER, DEFAULT_SIZE

FINALIST_COUNT = 3
PROTONET_STEPS = 10
# For `--quick`: the eager float32 peers that were fastest in a full run, by the row's first matching keyword.
SHORTLISTS = {
    "ResNet": ["TorchOpt"],
    "MAML": ["autograd loop", "autograd loop, channels-last"],
    "ProtoNet steps": ["EasyFSL, channels-last", "plain PyTorch, channels-last"],
}
METHODS = {"MAML": fu.MAML, "MAML++": fu.MAMLPlusPlus}
# A network, and (channels, side, ways, shots, queries, tasks). The code was tuned on other pairs.
MAML_JOBS = [
    ("Conv4", (1, 28, 10, 1, 2, 6)),
    ("Conv4", (3, 64, 5, 2, 3, 2)),
    ("hand-written", (3, 40, 5, 2, 3, 4)),
    ("ResNet-12", (3, 40, 4, 1, 2, 2)),
    ("ResNet-18", (3, 64, 5, 1, 3, 2)),
]
PROTONET_JOBS = [
    ("Conv4", (1, 28, 30, 1, 5, 1)),
    ("Conv4", (3, 64, 10, 2, 5, 1)),
    ("hand-written", (3, 40, 20, 2, 4, 1)),
]


def make_random_tasks(channels, side, ways, shots, queries, tasks):
    images = torch.rand(4 * ways * (shots + queries), channels, side, side)
    options = {"ways": ways, "shots": shots, "queries": queries, "batch_size": tasks}
    return fu.LabeledTaskSampler(images, torch.arange(len(images)) % ways, **options).to(DEVICE)


def describe_shape(channels, side, ways, shots, queries, tasks):
    return f"{channels}x{side}x{side}, {tasks} x {ways}-way {shots}-shot, {queries} q"


def make_our_steps(method, batch, steps=1):
    learner = fu.MetaLearner(method)
    if DEVICE.type == "cpu":
        return partial(learner.fit, [batch] * steps, steps=steps, progress=False)
    # Each `fit` captures its own CUDA graph, so a GPU is timed on the step that one `fit` repeats.
    return repeat_step(partial(TrainingStep(learner.method, learner.optimizer, DEVICE, learner.autocast), batch), steps)


def repeat_step(step, steps):
    return lambda: [step() for _ in range(steps)]


def make_maml_and_peer_factory(kind, network, shape):
    """Return our method, and a function that builds the peers' model."""
    channels, side, ways, *_ = shape
    backbone = partial(NETWORKS[network], channels)
    features = backbone()(torch.rand(2, channels, side, side)).shape[1]
    method = kind(backbone(), features, ways, inner_steps=peers.INNER_STEPS, inner_lr=peers.INNER_LR)
    return method, lambda: nn.Sequential(backbone(), nn.Linear(features, ways))


def iter_maml_jobs():
    for network, shape in MAML_JOBS:
        batch = make_random_tasks(*shape).draw(0)
        for name, kind in METHODS.items():
            method, make_model = make_maml_and_peer_factory(kind, network, shape)
            peer_builders = peers.make_maml_steps(make_model, batch, multi_step=name == "MAML++")
            yield f"{name} step, {network}, {describe_shape(*shape)}", make_our_steps(method, batch), peer_builders


def iter_protonet_jobs():
    for network, shape in PROTONET_JOBS:
        channels, _, ways, *_ = shape
        batch = make_random_tasks(*shape).draw(0)
        backbone = partial(NETWORKS[network], channels)
        builders = peers.make_protonet_steps(backbone, ways, batch)
        peer_builders = {
            name: lambda build=build: repeat_step(build(), PROTONET_STEPS) for name, build in builders.items()
        }
        ours = make_our_steps(fu.ProtoNet(backbone()), batch, PROTONET_STEPS)
        yield f"{PROTONET_STEPS} ProtoNet steps, {network}, {describe_shape(*shape)}", ours, peer_builders


def iter_evaluation_jobs():
    for network, shape in [("Conv4", (1, 28, 5, 1, 15, 8)), ("hand-written", (3, 40, 5, 2, 10, 4))]:
        tasks = make_random_tasks(*shape)
        batches = [tasks.draw(index) for index in range(8)]
        method, make_model = make_maml_and_peer_factory(fu.MAML, network, shape)
        ours = partial(fu.MetaLearner(method).evaluate, batches)
        name = f"MAML evaluation, {network}, 8 batches of {describe_shape(*shape)}"
        yield name, ours, peers.make_maml_evaluations(make_model, batches)
    # As many classes and images as Omniglot's test split.
    images = torch.randint(256, (8460, 1, 28, 28), dtype=torch.uint8)
    test_tasks = fu.LabeledTaskSampler(images, torch.arange(8460) // 20, ways=5, shots=1, queries=5, length=125)
    ours = partial(fu.MetaLearner(fu.ProtoNet(fu.Conv4(1))).evaluate, test_tasks)
    peer_builders = peers.make_protonet_evaluations(partial(fu.Conv4, 1), fu.interop.easyfsl(test_tasks))
    yield "ProtoNet evaluation, Conv4, 1,000 tasks from 8,460 images", ours, peer_builders


def iter_directory_jobs():
    paths = list_files("trashnet")[::19][:128]
    ours = partial(fu.Pool.learn, paths, progress=False)
    name = f"`Pool.learn` at {DEFAULT_SIZE} pixels against DINOv2-small at 224, 128 photos"
    yield name, ours, peers.make_timm_embeddings(DEFAULT_ENCODER, 224, paths)
    learner = fu.MetaLearner(fu.ProtoNet(fu.Pretrained(DEFAULT_ENCODER, size=224)))
    name = "`embed` with DINOv2-small, both at 224 pixels, 128 photos"
    yield name, partial(learner.embed, paths), peers.make_timm_embeddings(DEFAULT_ENCODER, 224, paths)


def iter_augmentation_jobs():
    for count, channels, side in [(40, 1, 28), (4096, 1, 28), (100, 3, 84)]:
        images = torch.rand(count, channels, side, side, device=DEVICE)
        degrees = (1, 30) if side == 28 else (1, 270)
        flips = K.RandomHorizontalFlip(), K.RandomVerticalFlip()
        kornia = nn.Sequential(K.RandomCrop((side, side), side // 4), *flips, K.RandomRotation(degrees, p=1))
        rotation = v2.RandomRotation(degrees, v2.InterpolationMode.BILINEAR)
        vision = v2.Compose(
            [v2.RandomCrop(side, side // 4), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), rotation]
        )
        peer_builders = {"Kornia": kornia, "torchvision": fu.augment.PerImage(vision)}
        ours = fu.Augmentation.aal("CHVR", "omniglot" if side == 28 else "mini_imagenet")
        builders = {name: partial(partial, transform, images) for name, transform in peer_builders.items()}
        yield f"CHVR, {count:,} images of {channels}x{side}x{side}", partial(ours, images), builders


def screen_peers(builders):
    """Return each peer's first two call times or its error, and the fastest peers plus the fastest at defaults."""
    trials = {}
    finalists = {}
    for name, build in builders.items():
        try:
            work = build()
            trials[name] = {"first": time_call(work), "second": time_call(work)}
        except Exception as error:
            trials[name] = {"failed": type(error).__name__}
            traceback.print_exception(error, limit=0)
            continue
        finalists[name] = work
        ranked = sorted(finalists, key=lambda name: trials[name]["second"])
        at_defaults = [name for name in ranked if "," not in name]
        finalists = {name: finalists[name] for name in [*ranked[:FINALIST_COUNT], *at_defaults[:1]]}
    return trials, finalists


def record_comparison(work, times, trials):
    """Record a summary row and one row per peer, and return the speed-up."""
    name = "speed" if DEVICE.type == "cpu" else "gpu_speed"
    ours = times.pop("ours")
    best = min(times, key=times.get)
    speed_up = times[best].seconds / ours.seconds
    at_defaults = min(timing for peer, timing in times.items() if "," not in peer)
    first_calls = map(format_duration, (ours.first_seconds, trials[best]["first"]))
    row = {
        "Work": work,
        "Ours": format_duration(ours.seconds),
        "Best peer": f"{format_duration(times[best].seconds)}: {best}",
        "Speed-up": f"{speed_up:.2f}x",
        "Over peers' defaults": f"{at_defaults.seconds / ours.seconds:.1f}x",
        "First call, ours / theirs": " / ".join(first_calls),
        "MB, ours / theirs": f"{ours.peak_megabytes:,.0f} / {times[best].peak_megabytes:,.0f}",
    }
    rows = []
    for peer, trial in trials.items():
        calls = (
            [trial["failed"], ""]
            if "failed" in trial
            else [format_duration(trial["first"]), format_duration(trial["second"])]
        )
        rows.append([f"{work}: {peer}", *calls])
    record_table(f"{name}_trials", ["Peer", "First call", "Second call"], rows)
    record_table(name, list(row), [list(row.values())])
    return speed_up


def compare_with_all_peers(work, ours, builders, seconds):
    """Record the comparison, and return the seconds of our call and of the best peer's."""
    torch.compiler.reset()
    trials, finalists = screen_peers(builders)
    # On a GPU, the median must exclude the two rounds before CUDA graph replay starts.
    min_rounds = 7 if DEVICE.type == "cuda" else 5
    times = time_interleaved({"ours": ours} | finalists, seconds, min_rounds)
    our_seconds = times["ours"].seconds
    return our_seconds, our_seconds * record_comparison(work, times, trials)


def compare_with_shortlist(work, ours, builders):
    """As `compare_with_all_peers`, by the CPU time of each side's second call, against the peers in `SHORTLISTS`."""
    names = next(names for keyword, names in SHORTLISTS.items() if keyword in work)
    candidates = {"ours": ours} | {name: builders[name]() for name in names}
    for run in candidates.values():
        measure_cold_call(run)
    times = {name: timeit.timeit(run, timer=time.process_time, number=1) for name, run in candidates.items()}
    our_seconds = times.pop("ours")
    best = min(times, key=times.get)
    row = {
        "Work": work,
        "Ours": format_duration(our_seconds),
        "Best eager peer": f"{format_duration(times[best])}: {best}",
        "Speed-up": f"{times[best] / our_seconds:.2f}x",
    }
    record_table("speed_shortlist", list(row), [list(row.values())])
    return our_seconds, times[best]


def record_profile(work, ours, our_seconds, peer_seconds, clock):
    """Record our time by kind of operator, and the speed-up if our FLOPs ran at the peak rate with no other cost."""
    with OperatorProfile(clock) as profile:
        ours()
    kernel_seconds = sum(profile.seconds.values())
    total = max(our_seconds, kernel_seconds)  # They are from different calls.
    row = {"Work": work} | {kind: f"{profile.seconds[kind] / total:.0%}" for kind in KINDS}
    row["Overhead"] = f"{1 - kernel_seconds / total:.0%}"
    peak_rate = measure_peak_flop_rate(clock)
    seconds_at_peak = profile.flop_count / peak_rate
    row["GFLOP / peak GFLOP/s"] = f"{profile.flop_count / 1e9:.1f} / {peak_rate / 1e9:.0f}"
    row["Limit"] = f"{peer_seconds / seconds_at_peak:.1f}x"
    record_table("speed_profile", list(row), [list(row.values())])


GROUPS = {
    "maml": iter_maml_jobs,
    "protonet": iter_protonet_jobs,
    "evaluation": iter_evaluation_jobs,
    "folder": iter_directory_jobs,
    "augmentation": iter_augmentation_jobs,
}
FEW_SHOT_GROUPS = ["maml", "protonet", "evaluation"]

if __name__ == "__main__":  # `DataLoader` workers import this module again.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--rows", default="", help="run only the rows whose name contains this")
    parser.add_argument("--seconds", type=float, default=4, help="minimum duration of each comparison")
    parser.add_argument("--quick", action="store_true", help="few-shot rows only: CPU time on one thread, few peers")
    args = parser.parse_args()
    torch.manual_seed(0)
    if args.quick:
        torch.set_num_threads(1)

    for group in [name for name in args.only if name in FEW_SHOT_GROUPS or not args.quick]:
        for work, ours, builders in GROUPS[group]():
            if args.rows not in work or (args.quick and not any(keyword in work for keyword in SHORTLISTS)):
                continue
            if args.quick:
                durations = compare_with_shortlist(work, ours, builders)
            else:
                durations = compare_with_all_peers(work, ours, builders, args.seconds)
            if DEVICE.type == "cpu" and group in FEW_SHOT_GROUPS:
                record_profile(work, ours, *durations, time.process_time if args.quick else time.perf_counter)
