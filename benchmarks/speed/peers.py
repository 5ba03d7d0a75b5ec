"""Our workloads on the same networks in other libraries, with every option that can make them faster.

Each `make_` function for a workload returns builder functions by peer name. The MAML peers do less work: fixed
learning rates, one set of norm weights, and queries normalized by their own batch, which saves the final pass over the
support set that an inductive prediction needs.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import higher
import timm
import torch
import torch.nn.functional as F
import torchopt
from easyfsl.methods import PrototypicalNetworks
from easyfsl.utils import evaluate
from torch import nn
from torch.func import functional_call, grad, replace_all_batch_norm_modules_, vmap
from torch.utils.data import DataLoader
from torchvision.datasets.folder import default_loader

from fewshot_unsup._utils.device import resolve_autocast_dtype, resolve_device

INNER_STEPS = 5
INNER_LR = 0.01
DEVICE = resolve_device(None)


class PeerOptions(NamedTuple):
    bfloat16: bool
    channels_last: bool
    compiled: bool
    cuda_graph: bool

    def format_name(self, library):
        labels = ["bfloat16", "channels-last", "compiled", "CUDA graph"]
        return ", ".join([library, *(label for label, on in zip(labels, self, strict=True) if on)])

    def make_autocast(self):
        return torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    def prepare_network(self, network):
        return network.to(DEVICE, memory_format=torch.channels_last if self.channels_last else torch.contiguous_format)

    def prepare_images(self, x):
        """Return `x` (..., C, H, W) in the selected memory format."""
        return x.movedim(-3, -1).contiguous().movedim(-1, -3) if self.channels_last else x

    def compile_function(self, function):
        return torch.compile(function, dynamic=False) if self.compiled else function


def expand_options(build_peer, libraries, compilable, graphs=True):
    """Omit emulated bfloat16, which is slower. Compiling is slow, so it is tried only with the other options on."""
    has_bfloat16 = resolve_autocast_dtype("auto", DEVICE) is not None
    peers = {}
    for library, *settings in product(libraries, *4 * [(False, True)]):
        options = PeerOptions(*settings)
        if (options.bfloat16 and not has_bfloat16) or (options.cuda_graph and not (graphs and DEVICE.type == "cuda")):
            continue
        is_fastest = options.channels_last and options.bfloat16 == has_bfloat16
        if options.compiled and not (library in compilable and is_fastest):
            continue
        peers[options.format_name(library)] = partial(build_peer, library, options)
    return peers


def make_training_step(model, backward, options):
    optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=options.cuda_graph)

    def run_step():
        optimizer.zero_grad()
        backward()
        optimizer.step()

    return capture_cuda_graph(run_step) if options.cuda_graph else run_step


def capture_cuda_graph(step):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()

    def replay_graph(kept_alive=step):
        graph.replay()

    return replay_graph


class Maml:
    """The query losses of a batch of tasks after adapting, by one of the `LIBRARIES`."""

    LIBRARIES = ("higher", "TorchOpt", "autograd loop", "torch.func loop", "vmap(grad)")
    COMPILABLE = ("torch.func loop", "vmap(grad)")

    def __init__(self, make_model, library, options, loss_steps, training):
        self.model = options.prepare_network(replace_all_batch_norm_modules_(make_model()))
        self.library = library
        self.options = options
        self.loss_steps = loss_steps
        self.training = training
        self.inner_weights = {
            f"{prefix}.{name}": weight
            for prefix, layer in self.model.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Linear)
            for name, weight in layer.named_parameters()
        }
        updates = {"TorchOpt": self.update_with_torchopt, "autograd loop": self.update_with_autograd}
        update = updates.get(library, self.update_with_func)
        map_over_tasks = vmap if library == "vmap(grad)" else lambda function: function
        # One inner step is compiled and used five times. Autograd differentiates it once, so this is second order.
        self.update = options.compile_function(map_over_tasks(update))
        self.query_loss = options.compile_function(map_over_tasks(self.compute_loss))

    def iter_losses(self, batch):
        support_x, support_y, query_x, query_y = batch
        batch = self.options.prepare_images(support_x), support_y, self.options.prepare_images(query_x), query_y
        if self.library == "vmap(grad)":
            weights = {name: torch.stack([weight] * len(query_y)) for name, weight in self.inner_weights.items()}
            yield self.unroll_inner_loop(weights, *batch).sum()
            return
        for task in zip(*batch, strict=True):
            if self.library == "higher":
                yield self.unroll_with_higher(*task)
            else:  # Not the parameters themselves, which would be compiled for separately.
                weights = {name: weight.view_as(weight) for name, weight in self.inner_weights.items()}
                yield self.unroll_inner_loop(weights, *task)

    def unroll_inner_loop(self, weights, support_x, support_y, query_x, query_y):
        total = 0
        for step in range(INNER_STEPS):
            with torch.set_grad_enabled(self.training or self.library not in self.COMPILABLE):
                weights = self.update(weights, support_x, support_y)
            if step in self.loss_steps:
                with torch.set_grad_enabled(self.training):
                    total = total + self.query_loss(weights, query_x, query_y)
        return total

    def compute_loss(self, weights, x, y):
        if self.library == "vmap(grad)" and self.options.bfloat16:  # Autocast fails there, so it casts explicitly.
            all_weights = dict(self.model.named_parameters()) | weights
            cast = {name: weight.bfloat16() for name, weight in all_weights.items()}
            return F.cross_entropy(functional_call(self.model, cast, x.bfloat16()).float(), y)
        with self.options.make_autocast():
            return F.cross_entropy(functional_call(self.model, weights, x), y)

    def update_with_autograd(self, weights, x, y):
        loss = self.compute_loss(weights, x, y)
        gradients = torch.autograd.grad(loss, list(weights.values()), create_graph=self.training)
        pairs = zip(weights, gradients, strict=True)
        return {name: weights[name].sub(gradient, alpha=INNER_LR) for name, gradient in pairs}

    def update_with_func(self, weights, x, y):
        gradients = grad(self.compute_loss)(weights, x, y)
        return {name: weights[name].sub(gradient, alpha=INNER_LR) for name, gradient in gradients.items()}

    def update_with_torchopt(self, weights, x, y):
        optimizer = torchopt.FuncOptimizer(torchopt.sgd(INNER_LR))
        updated = optimizer.step(self.compute_loss(weights, x, y), tuple(weights.values()))
        return dict(zip(weights, updated, strict=True))

    def unroll_with_higher(self, support_x, support_y, query_x, query_y):
        def compute_loss(network, x, y):
            with self.options.make_autocast():
                return F.cross_entropy(network(x), y)

        inner = torch.optim.SGD(self.inner_weights.values(), INNER_LR)
        loop_options = {"copy_initial_weights": not self.training, "track_higher_grads": self.training}
        total = 0
        with higher.innerloop_ctx(self.model, inner, **loop_options) as (functional_model, optimizer):
            for step in range(INNER_STEPS):
                optimizer.step(compute_loss(functional_model, support_x, support_y))
                if step in self.loss_steps:
                    with torch.set_grad_enabled(self.training):
                        total = total + compute_loss(functional_model, query_x, query_y)
        return total


def make_maml_steps(make_model, batch, multi_step):
    """A second-order meta-training step. With `multi_step`, the query loss after every inner step counts."""

    def build_peer(library, options):
        loss_steps = range(INNER_STEPS) if multi_step else [INNER_STEPS - 1]
        peer = Maml(make_model, library, options, loss_steps, training=True)
        return make_training_step(peer.model, lambda: [loss.backward() for loss in peer.iter_losses(batch)], options)

    return expand_options(build_peer, Maml.LIBRARIES, Maml.COMPILABLE)


def make_maml_evaluations(make_model, batches):
    def build_peer(library, options):
        peer = Maml(make_model, library, options, [INNER_STEPS - 1], training=False)

        def adapt_and_score():
            return [loss for batch in batches for loss in peer.iter_losses(batch)]

        return capture_cuda_graph(adapt_and_score) if options.cuda_graph else adapt_and_score

    # TorchOpt always keeps the graph for a second derivative.
    return expand_options(build_peer, [name for name in Maml.LIBRARIES if name != "TorchOpt"], Maml.COMPILABLE)


def make_protonet_steps(make_backbone, ways, batch):
    """A training step on one task, whose support is in class blocks."""

    def build_peer(library, options):
        support_x, support_y, query_x, query_y = (part[0] for part in batch)
        backbone = options.prepare_network(make_backbone())
        easyfsl_model = PrototypicalNetworks(backbone)

        def predict_with_easyfsl(images):
            easyfsl_model.process_support_set(images[: len(support_x)], support_y)
            return easyfsl_model(images[len(support_x) :])

        def predict_with_torch(images):
            support, queries = backbone(images).split([len(support_x), len(query_x)])
            prototypes = support.unflatten(0, (ways, -1)).mean(1)
            return -(queries.unsqueeze(1) - prototypes).square().sum(2)

        compute_logits = options.compile_function(predict_with_easyfsl if library == "EasyFSL" else predict_with_torch)

        def run_backward():
            with options.make_autocast():
                loss = F.cross_entropy(compute_logits(options.prepare_images(torch.cat([support_x, query_x]))), query_y)
            loss.backward()

        return make_training_step(backbone, run_backward, options)

    # EasyFSL reads its labels on the host, which a CUDA graph cannot do.
    easyfsl = expand_options(build_peer, ["EasyFSL"], [], graphs=False)
    return easyfsl | expand_options(build_peer, ["plain PyTorch"], ["plain PyTorch"])


def make_protonet_evaluations(make_backbone, episodes):
    def build_peer(library, options):
        model = PrototypicalNetworks(options.prepare_network(make_backbone()))
        return options.make_autocast()(partial(evaluate, model, episodes, DEVICE, False))

    return expand_options(build_peer, ["EasyFSL"], [], graphs=False)


def read_batch(transform, paths):
    return torch.stack([transform(default_loader(path)) for path in paths])


def make_timm_embeddings(name, size, paths, worker_counts=(0, 2), pretrained=True):
    """The model's own preprocessing, with each number of `DataLoader` workers."""
    workers = {f"timm with {count} workers" if count else "timm": count for count in worker_counts}

    def build_peer(library, options):
        model = timm.create_model(name, pretrained=pretrained, img_size=size).eval()
        transform = timm.data.create_transform(
            **timm.data.resolve_data_config({"input_size": (3, size, size)}, model=model)
        )
        # Casting the weights once is faster than autocast.
        dtype = torch.bfloat16 if options.bfloat16 else torch.float32
        model = options.compile_function(options.prepare_network(model).to(dtype))

        batch_size = 16 if DEVICE.type == "cpu" else 64
        collate = partial(read_batch, transform)  # Not a closure, which a worker process could not unpickle.

        @torch.inference_mode()
        def embed_images():
            loader = DataLoader(
                paths, batch_size, num_workers=workers[library], collate_fn=collate, pin_memory=DEVICE.type == "cuda"
            )
            batches = (options.prepare_images(batch.to(DEVICE, non_blocking=True).to(dtype)) for batch in loader)
            return torch.cat([model(batch).float() for batch in batches]).cpu()

        return embed_images

    return expand_options(build_peer, workers, workers, graphs=False)
