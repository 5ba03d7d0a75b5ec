"""Our recipe beside a pretrained ResNet-18, for a user with 20,000 photos of 8 unbalanced classes and 5 labels each."""

import argparse

import timm
import torch

import fewshot_unsup as fu
from benchmarks.records import format_seed_intervals, record_table

SIZES = {
    "flowers": 3000,
    "people": 3000,
    "trees": 3000,
    "fish": 3000,
    "insects": 3000,
    "household_furniture": 2500,
    "large_carnivores": 1500,
    "vehicles_1": 1000,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=5, help="for our recipe")
parser.add_argument("--resnet-steps", type=int, default=150, help="for training the ResNet further")
parser.add_argument("--draws", type=int, default=10, help="of the labelled examples")
args = parser.parse_args()
torch.manual_seed(0)

splits, parts = fu.datasets.cifar_fs(), []
for name, size in SIZES.items():
    class_images = torch.cat([s.images[s.groups == s.group_names.index(name)] for s in splits if name in s.group_names])
    parts.append(class_images[torch.randperm(len(class_images))[:size]])
images, labels = torch.cat(parts), torch.arange(8).repeat_interleave(torch.tensor([*SIZES.values()]))
test_indices, remaining_indices = torch.randperm(len(images)).split([2000, len(images) - 2000])


def make_resnet_learner(frozen):
    backbone = fu.Pretrained(timm.create_model("resnet18.a1_in1k", pretrained=True), size=96, frozen=frozen)
    return fu.MetaLearner(fu.ProtoNet(backbone, "cosine"), lr=1e-4)


def measure_learner(learner, distance="cosine"):
    """Accuracy, calibration error and the held-out estimate, for each draw. Features are computed once."""
    candidates = [remaining_indices[labels[remaining_indices] == label][: 5 * args.draws] for label in range(8)]
    rows = torch.cat([test_indices, *candidates])
    features, targets = learner.embed(images[rows]), labels[rows]
    feature_learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Identity(), distance))
    runs = []
    for examples in torch.arange(len(test_indices), len(rows)).view(8, args.draws, 5).transpose(0, 1).flatten(1):
        classifier = feature_learner.adapt(features[examples], targets[examples])
        predictions, test_targets = classifier.predict(features[: len(test_indices)]), targets[: len(test_indices)]
        accuracy = (torch.tensor(predictions.labels) == test_targets).float().mean().item()
        runs.append([accuracy, classifier.held_out.accuracy, predictions.calibration_error(test_targets)])
    return format_seed_intervals(runs)


rows = [["Raw pixels", *measure_learner(fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())), "euclidean")]]
rows.append(
    [
        f"`pretrain`, {args.minutes:g} minutes",
        *measure_learner(fu.recipes.pretrain(images, "photo", minutes=args.minutes)),
    ]
)
rows.append(["ResNet-18, frozen", *measure_learner(make_resnet_learner(frozen=True))])
fine_tuned = make_resnet_learner(frozen=False)
tasks = fu.TaskSampler(images, fu.Augmentation.photo(), ways=32, augment_support=True, batch_size=1)
fine_tuned.fit(tasks, steps=args.resnet_steps)
rows.append([f"ResNet-18, {args.resnet_steps} more steps without labels", *measure_learner(fine_tuned)])
record_table("own_images", ["Backbone", "Accuracy", "Leave-one-out estimate", "Calibration error"], rows)
