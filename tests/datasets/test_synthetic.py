import torch
from helpers import assert_equal, make_labeled_sampler

import fewshot_unsup as fu


def test_seed_determines_characters():
    first, repeated, other = (fu.datasets.synthetic_characters((2, 2, 2), seed=seed).test.images for seed in (0, 0, 1))
    assert_equal(first, repeated)
    assert not torch.equal(first, other)


def test_splits_have_disjoint_classes(characters):
    assert [len(part.classes) for part in characters] == [60, 10, 20]
    assert len({name for part in characters for name in part.classes}) == 90


def test_raw_pixel_accuracy_is_low():
    test = fu.datasets.synthetic_characters().test
    result = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).evaluate(make_labeled_sampler(test, ways=20), 200)
    assert 0.05 < result.accuracy < 0.35
