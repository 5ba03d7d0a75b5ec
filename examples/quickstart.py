"""Self-supervised few-shot learning on synthetic characters. It needs no download and takes about a minute."""

import argparse

import torch

import fewshot_unsup as fu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=0.75)
minutes = parser.parse_args().minutes
torch.manual_seed(0)

train, _, test = fu.datasets.synthetic_characters()

# Assume that random images are of different classes, augment them, and learn to match each view to its source.
learner = fu.recipes.pretrain(train.images, kind="handwriting", minutes=minutes)

# Real classes that training never saw, with one labeled example of each.
test_tasks = fu.LabeledTaskSampler(test.images, test.labels, ways=20, shots=1)
print("Synthetic characters, 20-way 1-shot, held-out classes")
print("raw pixels        ", fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).evaluate(test_tasks))
print("untrained network ", fu.MetaLearner(fu.ProtoNet(fu.Conv4(channels=1))).evaluate(test_tasks))
print("trained, no labels", learner.evaluate(test_tasks))
