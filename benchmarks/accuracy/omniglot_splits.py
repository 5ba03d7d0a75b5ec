"""Omniglot by alphabets, as Lake's test needs it."""

import torch

import fewshot_unsup as fu

BACKGROUND_CLASS_COUNT = 964
# Six background alphabets of over 20 characters each, on which the handwriting recipe's settings were chosen.
VALIDATION_ALPHABETS = [3, 9, 13, 19, 21, 26]


def load_background_and_evaluation(size=28):
    characters = fu.datasets.omniglot_characters(size=size)
    is_background = characters.labels < BACKGROUND_CLASS_COUNT
    return characters.subset(is_background).renumbered(), characters.subset(~is_background).renumbered()


def load_tuning_split(size=28):
    """24 background alphabets to train on, and the other six."""
    background, _ = load_background_and_evaluation(size)
    is_validation = torch.isin(background.groups, torch.tensor(VALIDATION_ALPHABETS))
    return background.subset(~is_validation).renumbered(), background.subset(is_validation).renumbered()


def make_within_alphabet_tasks(characters):
    """20-way 1-shot tasks of 20 trials, each from one alphabet, with a random drawer for every image."""
    return fu.LabeledTaskSampler(characters, ways=20, shots=1, queries=1, within=characters.groups, seed=1)


def add_rotated_classes(characters):
    """Return images and labels in which each 90-degree rotation of a character is a separate class."""
    images = torch.cat([characters.images.rot90(turns, (2, 3)) for turns in range(4)])
    labels = torch.cat([4 * characters.labels + turns for turns in range(4)])
    return images, labels
