"""`add_images` against learning from scratch, for the largest addition that reuses the embedding: a new class."""

import argparse

import numpy as np
import torch
from torchvision.datasets.folder import default_loader

from benchmarks.accuracy import pool_protocol as protocol
from benchmarks.accuracy.pool_data import FeatureSet, load_cached_features, make_pool
from benchmarks.accuracy.pool_sets import GROUPED, REPORT, TUNE, get_class_indices, get_group_indices, list_files
from benchmarks.accuracy.pools import Trial
from benchmarks.records import record_set_result

MAX_POOL_SIZE = 1500
GROWTH = 0.02
DRAW_COUNT = 4


def measure_growth(name):
    paths = list_files(name)
    data = FeatureSet(get_class_indices(paths), torch.from_numpy(load_cached_features(name, "ours")), None)
    pool_rows, test_rows, budget = protocol.split_pool(data.classes, 0, get_group_indices(name))
    is_new = data.classes == np.argsort(-np.bincount(data.classes))[1]  # The second largest has enough images.
    old_rows = pool_rows[~is_new[pool_rows]][:MAX_POOL_SIZE]
    new_rows = pool_rows[is_new[pool_rows]][: int(GROWTH * len(old_rows))]
    old_tests = test_rows[~is_new[test_rows]]
    new_tests = test_rows[is_new[test_rows]][: int(GROWTH * len(old_tests))]
    problem = protocol.Problem(np.concatenate([old_rows, new_rows]), np.concatenate([old_tests, new_tests]), budget)

    new_images = [default_loader(paths[row]) for row in new_rows]
    grown = make_pool(data.pool_features[old_rows]).add_images(new_images, progress=False)
    pools = {"`add_images` (%)": grown, "From scratch (%)": make_pool(grown.features)}
    trials = {key: [Trial(data, problem, seed, pool) for seed in range(DRAW_COUNT)] for key, pool in pools.items()}
    return {
        key: 100 * np.mean([trial.score_pool(trial.select_randomly(budget)) for trial in draws])
        for key, draws in trials.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=[*TUNE, *GROUPED, *REPORT])
    for name in parser.parse_args().sets:
        record_set_result("pool_growth", name, measure_growth(name))
