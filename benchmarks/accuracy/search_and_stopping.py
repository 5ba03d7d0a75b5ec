"""`find_images`, `assess_labels` and `explain_predictions`, each beside its baseline."""

import argparse
from functools import cache, partial
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

import fewshot_unsup as fu
from benchmarks.accuracy.pool_data import PrecomputedFeatures, get_class_token_columns, load_cached_features, make_pool
from benchmarks.accuracy.pool_sets import GROUPED, REPORT, TUNE, get_class_indices, list_files
from benchmarks.records import record_set_result

SEED = 10
MAX_POOL_SIZE = 2000
RARE_FRACTION = 0.015
START_COUNT = 5
ROUND_COUNT, ROUND_SIZE = 4, 10
LOGISTIC_PENALTIES = (100, 10, 1, 0.1)
# Each count is twice the one two rounds earlier.
LABEL_COUNTS = (10, 14, 20, 28, 40, 56, 80, 112, 160, 224, 320, 448, 640)
EXPLAINED_IMAGE_COUNT = 8
MASKED_FRACTION = 0.15
RANDOM_MASK_COUNT = 3
RESNET_SETS = ("eurosat", "seedlings", "blood-cells")
RESNET_SIZE = 128


def load_set(name):
    return torch.from_numpy(load_cached_features(name, "ours")), get_class_indices(list_files(name))


def draw_rare_class_pool(targets):
    """Return the indices of a pool in which a third of the classes (2 to 6) are rare, and those classes."""
    rng = np.random.default_rng(SEED)
    class_sizes = np.bincount(targets)
    is_eligible = (class_sizes >= RARE_FRACTION * MAX_POOL_SIZE) & (class_sizes < len(targets) / 2)
    rare_classes = rng.permutation(np.flatnonzero(is_eligible))[: np.clip(len(class_sizes) // 3, 2, 6)]
    common = rng.permutation(np.flatnonzero(~np.isin(targets, rare_classes)))
    size = min(MAX_POOL_SIZE, int(len(common) / (1 - RARE_FRACTION * len(rare_classes))))
    rare_size = round(RARE_FRACTION * size)
    rare = [rng.permutation(np.flatnonzero(targets == label))[:rare_size] for label in rare_classes]
    return rng.permutation(np.concatenate([*rare, common])[:size]), rare_classes


def select_by_logistic_feedback(tokens, penalty, labels):
    """Return the baseline's next round. It ranks by cosine similarity until there is a negative."""
    indices, is_positive = list(labels), np.array(list(labels.values())) == "positive"
    if is_positive.all():
        normalized = tokens / np.linalg.norm(tokens, axis=1, keepdims=True)
        scores = normalized @ normalized[indices].mean(0)
    else:
        model = LogisticRegression(alpha=penalty, max_iter=500).fit(tokens[indices], is_positive)
        scores = model.decision_function(tokens)
    scores[indices] = -np.inf
    return np.argsort(-scores)[:ROUND_SIZE].tolist()


def compute_missed_percent(select_images, targets, rare_classes):
    """Return the mean percentage of a rare class that `select_images(labels)` does not find from one example."""
    missed = []
    for rare_class in rare_classes:
        members = np.flatnonzero(targets == rare_class)
        for start in members[:START_COUNT].tolist():
            labels = {start: "positive"}
            for _ in range(ROUND_COUNT):
                labels |= {index: "positive" if index in members else "negative" for index in select_images(labels)}
            missed.append(len(set(members) - set(labels)) / (len(members) - 1))
    return 100 * np.mean(missed)


def measure_search(name):
    features, targets = load_set(name)
    indices, rare_classes = draw_rare_class_pool(targets)
    pool = make_pool(features[indices])
    tokens = pool.features[:, get_class_token_columns()].numpy()
    measure_missed = partial(compute_missed_percent, targets=targets[indices], rare_classes=rare_classes)
    baselines = [partial(select_by_logistic_feedback, tokens, penalty) for penalty in LOGISTIC_PENALTIES]
    return {
        "Missed by `find_images` (%)": measure_missed(lambda x: pool.find_images("positive", ROUND_SIZE, x).indices),
        "Missed by logistic feedback (%)": min(map(measure_missed, baselines)),
    }


class LabelingRun:
    """Active learning on 70% of a set, with the rest held out."""

    def __init__(self, name):
        self.features, self.targets = load_set(name)
        order = np.random.default_rng(SEED).permutation(len(self.targets))
        self.pool_indices, self.test_indices = np.split(order, [min(MAX_POOL_SIZE, int(0.7 * len(order)))])
        self.pool = make_pool(self.features[self.pool_indices])
        self.labels = {}

    def get_labels(self, count):
        """Return the first `count` labels, after running the rounds that they need."""
        for total in LABEL_COUNTS:
            if len(self.labels) < total <= count:
                selected = self.pool.choose(total - len(self.labels), self.labels).indices
                self.labels |= {index: int(self.targets[self.pool_indices[index]]) for index in selected}
        return dict(islice(self.labels.items(), count))

    def get_fixed_budget(self):
        """Return the first label count that reaches four for each class, or 200."""
        return next(count for count in LABEL_COUNTS if count >= min(200, 4 * (self.targets.max() + 1)))

    def compute_accuracy(self, count):
        classifier = self.pool.adapt(self.get_labels(count))
        predictions = classifier.predict(PrecomputedFeatures(self.features[self.test_indices]))
        return 100 * np.mean(np.array(predictions.labels) == self.targets[self.test_indices])


def measure_stopping(run):
    counts = LABEL_COUNTS[:-2]
    stop_count = next((count for count in counts if run.pool.assess_labels(run.get_labels(count)).should_stop), None)
    last_count, fixed_count = stop_count or counts[-1], run.get_fixed_budget()
    compute_accuracy = cache(run.compute_accuracy)
    return {
        "Advice": f"stop at {stop_count}" if stop_count else f"continue at {last_count}",
        "Accuracy there (%)": compute_accuracy(last_count),
        "Gain from twice the labels": compute_accuracy(2 * last_count) - compute_accuracy(last_count),
        "Fixed budget": str(fixed_count),
        "Gain from twice that budget": compute_accuracy(2 * fixed_count) - compute_accuracy(fixed_count),
    }


def mask_top_patches(image, scores):
    """Return `image` (C, H, W) with its mean color in the patches of highest `scores` (rows, columns)."""
    is_top = scores >= scores.flatten().topk(round(MASKED_FRACTION * scores.numel())).values[-1]
    mask = F.interpolate(is_top[None, None].float(), image.shape[1:], mode="nearest-exact")[0]
    return image.lerp(image.mean((1, 2), keepdim=True), mask)


def measure_explanations(classifier, files):
    generator = torch.Generator().manual_seed(SEED)
    rows = []
    for result in classifier.explain_predictions(files, progress=False):
        image, shape = result.image, result.heat_map.shape
        contrast = F.adaptive_avg_pool2d((image - image.mean((1, 2), keepdim=True)).abs(), shape).mean(0)
        rankings = [result.heat_map, contrast, *torch.rand(RANDOM_MASK_COUNT, *shape, generator=generator)]
        predictions = classifier.predict(torch.stack([mask_top_patches(image, x) for x in rankings]), progress=False)
        top, by_contrast, *random = predictions.probabilities[:, classifier.classes.index(result.label)].tolist()
        rows.append([result.probability, top, np.mean(random), by_contrast])
    header = ["Probability (%)", "Top patches masked", "Random patches masked", "Highest contrast masked"]
    return dict(zip(header, 100 * np.mean(rows, 0), strict=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=[*TUNE, *GROUPED, *REPORT])
    for name in parser.parse_args().sets:
        record_set_result("search", name, measure_search(name))
        run = LabelingRun(name)
        record_set_result("stopping", name, measure_stopping(run), has_mean=False)
        paths = list_files(name)
        labels = run.get_labels(run.get_fixed_budget())
        files = [paths[index] for index in run.test_indices[:EXPLAINED_IMAGE_COUNT]]
        record_set_result("explanations", name, measure_explanations(run.pool.adapt(labels), files))
        if name in RESNET_SETS:
            learner = fu.MetaLearner(fu.ProtoNet(fu.nn.Pretrained("resnet18", size=RESNET_SIZE)))
            classifier = learner.adapt([paths[run.pool_indices[index]] for index in labels], list(labels.values()))
            record_set_result("explanations_resnet", name, measure_explanations(classifier, files))
