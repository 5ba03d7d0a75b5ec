import pytest
import torch

import fewshot_unsup as fu

WAYS, WIDTH = 3, 8

METHODS = {
    "protonet": lambda backbone, features: fu.ProtoNet(backbone),
    "cosine-protonet": lambda backbone, features: fu.ProtoNet(backbone, "cosine"),
    "matching": lambda backbone, features: fu.MatchingNet(backbone),
    "selecting": lambda backbone, features: fu.MatchingNet(backbone, selector=fu.AttentionalFeatureSelector(2)),
    "nearest": lambda backbone, features: fu.NearestNeighbour(backbone),
    "imp": lambda backbone, features: fu.InfiniteMixturePrototypes(backbone, variance=0.5),
    "maml": lambda backbone, features: fu.MAML(backbone, features, WAYS, inner_steps=2),
    "first-order-maml": lambda backbone, features: fu.MAML(backbone, features, WAYS, inner_steps=2, first_order=True),
    "maml++": lambda backbone, features: fu.MAMLPlusPlus(backbone, features, WAYS, inner_steps=2),
}

every_method = pytest.mark.parametrize("name", METHODS)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def make_small_method(name):
    return METHODS[name](fu.Conv4(1, WIDTH), WIDTH)


def make_random_task(tasks=2, ways=WAYS, shots=2, queries=2, shape=(1, 16, 16), dtype=torch.float32):
    def make_split(per_class):
        return torch.rand(tasks, ways * per_class, *shape, dtype=dtype), torch.arange(ways).repeat(tasks, per_class)

    return fu.Task(*make_split(shots), *make_split(queries))


def make_aal_sampler(images, **options):
    augmentation = fu.Augmentation(fu.augment.Crop(2), fu.augment.Warp((8, 12), 0.8))
    return fu.TaskSampler(images, augmentation, **{"ways": WAYS, "batch_size": 4} | options)


def make_labeled_sampler(images, **options):
    return fu.LabeledTaskSampler(images.images, images.labels, **{"ways": WAYS} | options)


def copy_state(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def compute_gradients(loss, module):
    weights = dict(module.named_parameters())
    return dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))
