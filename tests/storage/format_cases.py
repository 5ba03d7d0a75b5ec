"""Small models that together use every stored key and class name, built on the public API alone.

Run it at a release to write that release's fixtures: `python tests/storage/format_cases.py tests/fixtures/format_N`.
"""

import gzip
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

import fewshot_unsup as fu


def make_waves(*shape):
    """Return deterministic uint8 values that depend on no random generator."""
    phase = torch.arange(np.prod(shape), dtype=torch.float64) ** 1.3 / 90
    return (127 + 120 * phase.sin()).byte().view(shape)


IMAGES = make_waves(24, 1, 16, 16)
LABELS = [*"aaaaabbcc"]
EXAMPLES = IMAGES[: len(LABELS)]
QUERIES = make_waves(4, 1, 20, 48)
COLUMNS = ["length", "width", "mass"]
STEP_COUNT = 6
INTERRUPTED_STEP = 3


class CustomBackbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 5, stride=4)

    def forward(self, images):
        return self.conv(images).tanh().flatten(1)


class CustomMethod(fu.methods.MetricMethod):
    def compare(self, support, labels, queries, ways):
        return -torch.cdist(queries, fu.nn.class_means(support, labels, ways), p=1)


def make_conv4():
    return fu.Conv4(1, 3)


def make_tied_layers(frozen_scale=1e-3):
    tied = nn.Linear(4, 4)
    frozen = nn.Linear(256, 4, bias=False).requires_grad_(False)
    frozen.weight.copy_(frozen_scale * (make_waves(4, 256) - 127.0))
    return nn.Sequential(nn.Flatten(), frozen, nn.BatchNorm1d(4), tied, nn.ReLU(), tied, nn.Identity())


def make_vit():
    """Return timm's smallest ViT, with periodic weights so that its file compresses."""
    vit = fu.Pretrained("test_vit", size=32, weights=False)
    for weight in vit.parameters():
        if weight.ndim > 1:
            pattern = (torch.arange(weight.numel()) % 251).square() % 251
            weight.data.copy_((pattern / 251 - 0.5).view(weight.shape) / 4)
    return vit


def make_table(images, columns=COLUMNS):
    return pd.DataFrame(images.flatten(1)[:, 40:43].float().numpy(), columns=COLUMNS)[columns]


def make_16_bit_images(images):
    return [Image.fromarray(image[0].numpy() * np.uint16(9) + np.uint16(700)) for image in images]


def adapt_method(method, examples=EXAMPLES):
    return fu.MetaLearner(method, device="cpu", precision="float32").adapt(examples, LABELS)


def adapt_recipe(kind):
    options = {"steps": 2, "progress": False, "device": "cpu", "precision": "float32"}
    return fu.recipes.pretrain(IMAGES, kind, backbone=make_conv4(), **options).adapt(EXAMPLES, LABELS)


def learn_pool():
    """Return a pool of files, with one skipped file, on a named ViT."""
    with TemporaryDirectory() as directory:
        for index, image in enumerate(IMAGES):
            Image.fromarray(image[0].numpy()).save(Path(directory, f"{index:02}.png"))
        Path(directory, "truncated.png").write_bytes(b"")
        return fu.Pool.learn(directory, encoder=make_vit(), skip_unreadable=True, device="cpu", precision="float32")


def adapt_pool(pool):
    return pool.adapt(dict(enumerate(LABELS)))


CLASSIFIERS = {
    "protonet": lambda: adapt_method(fu.ProtoNet(make_conv4(), selector=fu.AttentionalFeatureSelector(2, power=2))),
    "matching_net": lambda: adapt_method(fu.MatchingNet(fu.ResNet12(1, (2, 2, 2, 4)), "cosine")),
    "nearest_neighbour": lambda: adapt_method(fu.NearestNeighbour(make_tied_layers(), "cosine")),
    "mixture": lambda: adapt_method(fu.InfiniteMixturePrototypes(nn.Flatten(), variance=0.5)),
    "maml": lambda: adapt_method(fu.MAML(make_conv4(), 3, 3, inner_steps=2, first_order=True)),
    "maml_plus_plus": lambda: adapt_method(
        fu.MAMLPlusPlus(make_conv4(), 3, 3, inner_steps=2, per_step_statistics=True)
    ),
    "linear_probe": lambda: adapt_method(fu.methods.LinearProbe(fu.nn.Joined(make_conv4(), nn.Flatten()))),
    "custom_backbone": lambda: adapt_method(fu.ProtoNet(CustomBackbone())),
    "custom_method": lambda: adapt_method(CustomMethod(make_conv4())),
    "table": lambda: adapt_method(fu.ProtoNet(nn.Identity()), make_table(EXAMPLES)),
    "16_bit": lambda: adapt_method(fu.ProtoNet(nn.Flatten()), make_16_bit_images(EXAMPLES)),
    "handwriting": lambda: adapt_recipe("handwriting"),
    "photo": lambda: adapt_recipe("photo"),
    "pool_classifier": lambda: adapt_pool(learn_pool()),
}
LOAD_OPTIONS = {
    "custom_backbone": lambda: {"backbone": CustomBackbone()},
    "custom_method": lambda: {"method": CustomMethod(make_conv4())},
}


def select_queries(name):
    return {"table": make_table(QUERIES, COLUMNS[::-1]), "16_bit": make_16_bit_images(QUERIES)}.get(name, QUERIES)


def predict_queries(classifier, name):
    """Return the probabilities and OOD scores of the queries, as (n, classes + 1)."""
    predictions = classifier.predict(select_queries(name))
    return torch.column_stack([predictions.probabilities, predictions.scores])


def make_learner(method=None, **options):
    return fu.MetaLearner(method or fu.ProtoNet(make_conv4()), device="cpu", precision="float32", **options)


def make_aal_tasks(images=IMAGES, augmentation=None):
    return fu.TaskSampler(images, augmentation or fu.augment.HorizontalFlip(1), ways=3, batch_size=2)


def make_labeled_tasks(labels=None):
    return fu.LabeledTaskSampler(IMAGES, torch.arange(24) % 6 if labels is None else labels, ways=3, queries=2)


def make_neighbor_tasks():
    tasks = fu.NeighbourTaskSampler(IMAGES, fu.augment.VerticalFlip(1), ways=4, neighbours=2, mirror=True)
    tasks.refresh(lambda images: images.flatten(1))
    return tasks


# Each returns the learner and its training tasks.
RUNS = {
    "aal": lambda: (make_learner(fu.MAMLPlusPlus(make_conv4(), 3, 3, inner_steps=1)), make_aal_tasks()),
    "neighbours": lambda: (make_learner(lr=0.02, weight_decay=0.01, optimizer="muon"), make_neighbor_tasks()),
    "labeled": lambda: (make_learner(fu.ProtoNet(make_tied_layers())), make_labeled_tasks()),
    "hierarchical": lambda: (
        make_learner(),
        fu.HierarchicalTaskSampler(
            IMAGES, torch.arange(24) % 6, torch.arange(24) % 2, ways=2, subgroups=2, shots=1, queries=1
        ),
    ),
    "boolean": lambda: (make_learner(fu.MatchingNet(nn.Linear(4, 4))), fu.sampling.BooleanTaskSampler(4, 2)),
    "polythetic": lambda: (
        make_learner(),
        fu.sampling.PolytheticMNISTSampler(IMAGES, torch.arange(24) % 3, variant="colourless", shots=2, queries=1),
    ),
    "task_list": lambda: (make_learner(), [make_aal_tasks().draw(0)]),
}


def fit_run(name, learner, tasks, checkpoint, log=None):
    validation = {"validation": make_labeled_tasks(), "validation_tasks": 4, "validations": 3} if name == "aal" else {}
    return learner.fit(tasks, steps=STEP_COUNT, checkpoint=checkpoint, progress=False, log=log, **validation)


def interrupt_run(metrics):
    if metrics["step"] == INTERRUPTED_STEP and "training_loss" in metrics:
        raise KeyboardInterrupt


def write_fixtures(output_directory):
    """Write each case's file, compressed, and `expected.json` with the results of this version of the package."""
    expected = {}
    output_directory.mkdir(parents=True)
    with TemporaryDirectory() as directory:
        path = Path(directory, "case.fsu")

        def store_file(name):
            (output_directory / f"{name}.fsu.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))

        for name, make_classifier in CLASSIFIERS.items():
            torch.manual_seed(0)
            classifier = make_classifier()
            classifier.save(path)
            store_file(name)
            expected[name] = {
                "predictions": predict_queries(classifier, name).tolist(),
                "held_out_accuracy": classifier.held_out.accuracy,
                "limit": classifier.predict(select_queries(name), reject=0.05).limit,
            }

        pool = learn_pool()
        pool.save(path)
        store_file("pool")
        expected["pool"] = {"predictions": predict_queries(adapt_pool(pool), "pool").tolist()}

        for name, make_run in RUNS.items():
            path.unlink()
            torch.manual_seed(0)
            fit_run(name, *make_run(), path, interrupt_run)
            store_file(f"checkpoint_{name}")
            expected[f"checkpoint_{name}"] = {"losses": fit_run(name, *make_run(), path).training_loss}
    (output_directory / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
