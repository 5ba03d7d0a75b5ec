"""Ablation of each step of `Pool` on the tune sets, and the effect of `minutes=`."""

import argparse

import numpy as np
import torch

import fewshot_unsup as fu
from benchmarks.accuracy import pool_protocol as protocol
from benchmarks.accuracy.pool_data import CACHE_DIRECTORY, get_encoder, load_cached_features
from benchmarks.accuracy.pool_sets import OFF_CENTER, TUNE, get_class_indices, get_group_indices, list_files
from benchmarks.records import record_table
from fewshot_unsup.nn.functional import l2_normalize
from fewshot_unsup.pool.active_learning import select_samples
from fewshot_unsup.pool.adaptation import fit_pool_head
from fewshot_unsup.pool.embedding import fit_embedding

DRAW_COUNT = 3
GLOBAL, CLASS_TOKEN, CENTER, FOREGROUND = get_encoder().views
# Each row's options for `fit_embedding` and for `compute_accuracy`.
STEPS = {
    "Everything": ({}, {}),
    "Even weights for the views": ({}, {"weigh_views": False}),
    "The attentional selector on top": ({}, {"use_selector": True}),
    "No self-training": ({}, {"self_training_weight": 0}),
    "No centre view": ({"views": [GLOBAL, CLASS_TOKEN, FOREGROUND]}, {}),
    "No foreground view": ({"views": [GLOBAL, CLASS_TOKEN, CENTER]}, {}),
    "No closed-form map": ({"use_lda": False}, {}),
    "No AAL": ({"aal_steps": 0}, {}),
    "Neither map": ({"use_lda": False, "aal_steps": 0}, {}),
    "The class token alone": ({"views": [CLASS_TOKEN]}, {}),
}


def compute_accuracy(pool, test, targets, test_targets, selected, use_selector=False, **options):
    classes, labels = map(torch.from_numpy, np.unique(targets[selected], return_inverse=True))
    if use_selector:
        weights = fu.AttentionalFeatureSelector()(pool[selected].flatten(1), labels).view(pool.shape[1:])
        pool, test = l2_normalize(pool * weights), l2_normalize(test * weights)
    head = fit_pool_head(pool, pool[selected], labels, cross_validate=False, **options).head
    return np.mean(classes[head(test).argmax(1)].numpy() == test_targets)


def select_in_rounds(pool, targets, budget, rounds):
    selected = torch.zeros(0, dtype=torch.int64)
    for part in np.array_split(np.arange(budget), rounds):
        labels = torch.from_numpy(targets)[selected]
        selected = torch.cat([selected, select_samples(pool, len(part), pool[selected], labels)])
    return selected.numpy()


def measure_steps(name):
    classes = get_class_indices(list_files(name))
    features = torch.from_numpy(load_cached_features(name, "ours"))
    rows, test_rows, budget = protocol.split_pool(classes, 0, get_group_indices(name))
    all_targets = classes[rows], classes[test_rows]
    draws = [protocol.sample_random_indices(all_targets[0], budget, seed) for seed in range(DRAW_COUNT)]
    embedded, accuracies = {}, {}
    for step, (embedding_options, head_options) in STEPS.items():
        key = str(embedding_options)
        if key not in embedded:
            embedding = fit_embedding(features[rows], **{"views": get_encoder().views} | embedding_options)
            embedded[key] = embedding(features[rows]), embedding(features[test_rows])
        scores = [compute_accuracy(*embedded[key], *all_targets, selected, **head_options) for selected in draws]
        accuracies[step] = np.mean(scores)
    for step, rounds in {"Labels chosen at once": 1, "Labels chosen in four rounds": 4}.items():
        selected = select_in_rounds(embedded["{}"][0], all_targets[0], budget, rounds)
        accuracies[step] = compute_accuracy(*embedded["{}"], *all_targets, selected)
    return accuracies


def measure_own_network(name):
    paths = np.array(list_files(name))
    classes = get_class_indices(paths)
    rows, _, budget = protocol.split_pool(classes, 0)
    targets = classes[rows]
    accuracies = {}
    for step, minutes in {"The default": None, f"`minutes={args.minutes:g}`": args.minutes}.items():
        # Scored on the pool's unlabelled images, whose features are cached.
        pool = fu.Pool.learn(paths[rows], minutes=minutes, cache=CACHE_DIRECTORY, progress=False)
        draws = [protocol.sample_random_indices(targets, budget, seed) for seed in range(DRAW_COUNT)]
        label_sets = [{int(index): int(targets[index]) for index in selected} for selected in draws]
        predictions = [pool.adapt(labels).predict(pool) for labels in label_sets]
        accuracies[step] = np.mean([result.accuracy(dict(enumerate(targets))).accuracy for result in predictions])
    return accuracies


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sets", nargs="+", default=[*TUNE, OFF_CENTER])
parser.add_argument("--minutes", type=float, help="measure `Pool.learn` with this budget, instead of the ablation")
args = parser.parse_args()

columns = [(measure_own_network if args.minutes else measure_steps)(name) for name in args.sets]
scores = {step: [column[step] for column in columns] for step in columns[0]}
rows = [[step, *(f"{100 * score:.1f}" for score in [*row, np.mean(row)])] for step, row in scores.items()]
record_table("pool_own_network" if args.minutes else "pool_ablation", ["Accuracy in %", *args.sets, "Mean"], rows)
