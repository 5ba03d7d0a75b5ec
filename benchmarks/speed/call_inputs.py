"""What `calls` times: how to prepare each public call for an input of size n."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from PIL import Image

import fewshot_unsup as fu

_TEMP_DIRECTORY = tempfile.TemporaryDirectory()
TEMP_PATH = Path(_TEMP_DIRECTORY.name)
CHVW = fu.Augmentation.aal("CHVW", "omniglot")


def make_images(count, channels=1, side=28):
    return torch.randint(256, (count, channels, side, side), dtype=torch.uint8)


def make_labeled_sampler(count, **options):
    return fu.LabeledTaskSampler(make_images(count), torch.arange(count) // 20, **options)


def make_protonet():
    return fu.MetaLearner(fu.ProtoNet(fu.Conv4(1)))


def make_maml():
    return fu.MetaLearner(fu.MAML(fu.Conv4(1), 64, 5))


def make_classifier(count=25, learner=make_protonet):
    return learner().adapt(make_images(count), torch.arange(count) % 5)


def make_directory():
    return Path(tempfile.mkdtemp(dir=TEMP_PATH))


def write_jpegs(count):
    path = make_directory()
    for index, image in enumerate(make_images(count, 3, 64)):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(path / f"{index}.jpg")
    return path


def save_model(model):
    model.save(TEMP_PATH / "saved.fsu")
    return TEMP_PATH / "saved.fsu"


def train_learner(steps):
    learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Linear(8, 8)))
    learner.fit(fu.TaskSampler(torch.rand(100, 8), torch.sin, batch_size=1), steps=steps, progress=False)
    return learner


def prepare_first_batch(kind, *arguments, **options):
    return lambda: kind(*arguments, **options).draw(0)


def prepare_training_step(kind):
    def prepare_step(ways):
        batch, learner = make_labeled_sampler(4000, ways=ways, batch_size=1).draw(0), fu.MetaLearner(kind(ways))
        return partial(learner.fit, [batch], steps=1, progress=False)

    return prepare_step


def prepare_plot(plot, *arguments):
    return lambda: plot(*arguments).savefig(TEMP_PATH / "plot.png")


def write_16_bit_tiffs(count):
    path = make_directory()
    for index in range(count):
        Image.fromarray(torch.randint(4096, (64, 64)).numpy().astype("uint16")).save(path / f"{index}.tif")
    return path


def make_vectors(count, classes=10):
    """Row i is of class i % classes."""
    return torch.randn(count, 384) + 0.3 * torch.randn(classes, 384)[torch.arange(count) % classes]


def make_labels(count, classes=10):
    return {index: index % classes for index in range(count)}


def make_pool(count, classes=10):
    return fu.Pool.learn(make_vectors(count, classes), progress=False)


def make_file_pool(count):
    """On a tiny encoder, for the calls that embed nothing."""
    return fu.Pool.learn(write_jpegs(count), encoder=fu.Conv4(3), progress=False)


def predict_pool(pool):
    return pool.adapt(make_labels(40)).predict(pool)


def prepare_cached_learn(count):
    learn = partial(fu.Pool.learn, write_jpegs(count), cache=make_directory(), progress=False)
    learn()
    return learn


def prepare_adapt_from_csv(count):
    pool = make_file_pool(count)
    rows = [f"{path},{index % 10 if index < 40 else ''}" for index, path in enumerate(pool.paths)]
    (TEMP_PATH / "labels.csv").write_text("\n".join(["image,label", *rows]), "utf-8")
    return partial(pool.adapt, TEMP_PATH / "labels.csv")


def prepare_adapt_from_directories(count):
    pool = make_file_pool(count)
    path = make_directory()
    for label in range(10):
        fu.images.Picks(list(range(label, 40, 10)), pool.paths, count).copy_to(path / str(label))
    return partial(pool.adapt, path)


def prepare_write(write, name=""):
    return lambda: write(make_directory() / name)


def prepare_second_sort(count):
    sort = partial(predict_pool(make_file_pool(count)).to_folders, make_directory())
    sort()
    return sort


def prepare_audit(count):
    predictions = predict_pool(make_pool(count))
    return lambda: predictions.accuracy(dict.fromkeys(predictions.audit(100).indices, 0))


# The call's name, the unit of its size, a typical size, and a function from a size to the prepared call.
CALLS = [
    ("read_images", "files", 500, lambda n: partial(fu.read_images, write_jpegs(n), progress=False)),
    ("synthetic_characters", "classes", 60, lambda n: partial(fu.datasets.synthetic_characters, (n - 2, 1, 1))),
    ("Augmentation.aal", "images", 500, lambda n: partial(CHVW, make_images(n))),
    ("Augmentation.handwriting", "images", 500, lambda n: partial(fu.Augmentation.handwriting(), make_images(n))),
    ("Augmentation.photo", "images", 100, lambda n: partial(fu.Augmentation.photo(), make_images(n, 3, 84))),
    ("TaskSampler", "images", 20_000, lambda n: prepare_first_batch(fu.TaskSampler, make_images(n), CHVW)),
    (
        "LabeledTaskSampler",
        "images",
        20_000,
        lambda n: prepare_first_batch(fu.LabeledTaskSampler, make_images(n), torch.arange(n) // 20),
    ),
    (
        "HierarchicalTaskSampler",
        "images",
        20_000,
        lambda n: prepare_first_batch(
            fu.HierarchicalTaskSampler,
            make_images(n),
            torch.arange(n) // 20,
            torch.arange(n) // 400,
            ways=3,
            subgroups=3,
        ),
    ),
    (
        "NeighbourTaskSampler.refresh",
        "images",
        2300,
        lambda n: partial(fu.NeighbourTaskSampler(make_images(n), CHVW).refresh, make_protonet().embed),
    ),
    (
        "BooleanTaskSampler",
        "tasks",
        100,
        lambda n: prepare_first_batch(fu.sampling.BooleanTaskSampler, 10, 3, batch_size=n),
    ),
    (
        "PolytheticMNISTSampler",
        "tasks",
        2,
        lambda n: prepare_first_batch(
            fu.sampling.PolytheticMNISTSampler, make_images(1000), torch.arange(1000) % 10, batch_size=n
        ),
    ),
    (
        "AttentionalFeatureSelector",
        "examples",
        500,
        lambda n: partial(fu.AttentionalFeatureSelector(), torch.randn(n, 64), torch.arange(n) % 5),
    ),
    *(
        (f"fit, one {kind.__name__} step", "ways", 5, prepare_training_step(lambda ways, kind=kind: kind(fu.Conv4(1))))
        for kind in (fu.ProtoNet, fu.MatchingNet, fu.NearestNeighbour, fu.InfiniteMixturePrototypes)
    ),
    *(
        (
            f"fit, one {kind.__name__} step",
            "ways",
            5,
            prepare_training_step(partial(lambda k, n: k(fu.Conv4(1), 64, n), kind)),
        )
        for kind in (fu.MAML, fu.MAMLPlusPlus)
    ),
    (
        "pretrain",
        "steps",
        3,
        lambda n: partial(fu.recipes.pretrain, make_images(2000), "handwriting", steps=n, progress=False),
    ),
    ("evaluate, ProtoNet", "tasks", 1000, lambda n: partial(make_protonet().evaluate, make_labeled_sampler(8000), n)),
    ("evaluate, MAML", "tasks", 24, lambda n: partial(make_maml().evaluate, make_labeled_sampler(8000), n)),
    (
        "compare",
        "tasks",
        1000,
        lambda n: partial(fu.compare, {"a": make_protonet(), "b": make_protonet()}, make_labeled_sampler(2000), n),
    ),
    ("embed", "images", 2000, lambda n: partial(make_protonet().embed, make_images(n))),
    ("adapt, ProtoNet", "examples", 50, lambda n: partial(make_classifier, n)),
    ("adapt, MAML", "examples", 25, lambda n: partial(make_classifier, n, make_maml)),
    ("assess", "examples", 50, lambda n: partial(make_protonet().assess, make_images(n), torch.arange(n) % 5)),
    ("predict, tensors", "images", 1000, lambda n: partial(make_classifier().predict, make_images(n))),
    ("predict, a folder", "files", 500, lambda n: partial(make_classifier().predict, write_jpegs(n), progress=False)),
    ("to_csv", "rows", 1000, lambda n: partial(make_classifier().predict(make_images(n)).to_csv, TEMP_PATH / "a.csv")),
    ("Classifier.save", "examples", 50, lambda n: partial(save_model, make_classifier(n))),
    ("Classifier.load", "examples", 50, lambda n: partial(fu.Classifier.load, save_model(make_classifier(n)))),
    ("Classifier.export", "examples", 50, lambda n: partial(make_classifier(n).export, TEMP_PATH / "a.pt2")),
    ("MetaLearner.save", "steps done", 200, lambda n: partial(save_model, train_learner(n))),
    ("MetaLearner.load", "steps done", 200, lambda n: partial(fu.MetaLearner.load, save_model(train_learner(n)))),
    ("plots.task", "ways", 5, lambda n: prepare_plot(fu.plots.task, make_labeled_sampler(2000, ways=n).draw(0))),
    ("plots.views", "images", 8, lambda n: prepare_plot(fu.plots.views, CHVW, make_images(n))),
    ("plots.history", "steps", 200, lambda n: prepare_plot(fu.plots.history, train_learner(n).history)),
    ("plots.weights", "features", 64, lambda n: prepare_plot(fu.plots.weights, torch.rand(n))),
    (
        "plots.predictions",
        "images",
        24,
        lambda n: prepare_plot(fu.plots.predictions, make_classifier().predict(x := make_images(n)), x),
    ),
    (
        "plots.confusion",
        "classes",
        5,
        lambda n: prepare_plot(
            fu.plots.confusion, make_protonet().adapt(make_images(3 * n), torch.arange(3 * n) % n).held_out
        ),
    ),
    (
        "read_images, 16-bit TIFFs",
        "files",
        500,
        lambda n: partial(fu.read_images, write_16_bit_tiffs(n), progress=False),
    ),
    ("fit, one ResNet12 step", "ways", 5, prepare_training_step(lambda ways: fu.ProtoNet(fu.ResNet12(1)))),
    (
        "pretrain, photo",
        "steps",
        3,
        lambda n: partial(fu.recipes.pretrain, make_images(2000, 3, 32), "photo", steps=n, progress=False),
    ),
    ("Classifier.export, ONNX", "examples", 50, lambda n: partial(make_classifier(n).export, TEMP_PATH / "a.onnx")),
    ("Pool.learn, a folder", "files", 50, lambda n: partial(fu.Pool.learn, write_jpegs(n), progress=False)),
    ("Pool.learn, all cached", "files", 50, prepare_cached_learn),
    ("Pool.learn, vectors", "vectors", 2000, lambda n: partial(make_pool, n)),
    ("Pool.choose", "picks", 20, lambda n: partial(make_pool(4000).choose, n)),
    ("Pool.choose, 20 more", "labels", 40, lambda n: partial(make_pool(4000).choose, 20, make_labels(n))),
    ("Pool.choose, 20", "vectors", 2000, lambda n: partial(make_pool(n).choose, 20)),
    ("Pool.adapt, 4 labels each", "classes", 10, lambda n: partial(make_pool(4000, n).adapt, make_labels(4 * n, n))),
    ("Pool.adapt, a sheet of all files", "files", 500, prepare_adapt_from_csv),
    ("Pool.adapt, class folders", "files", 500, prepare_adapt_from_directories),
    ("Pool.save", "vectors", 2000, lambda n: partial(save_model, make_pool(n))),
    ("Pool.load", "vectors", 2000, lambda n: partial(fu.Pool.load, save_model(make_pool(n)))),
    (
        "predict, a pool",
        "vectors",
        2000,
        lambda n: partial(make_pool(2000).adapt(make_labels(40)).predict, make_pool(n)),
    ),
    ("predict, reject=", "images", 1000, lambda n: partial(make_classifier().predict, make_images(n), reject=0.05)),
    ("to_folders", "files", 500, lambda n: prepare_write(predict_pool(make_file_pool(n)).to_folders)),
    ("to_folders, again", "files", 500, prepare_second_sort),
    ("audit and accuracy", "vectors", 2000, prepare_audit),
    ("likely_mistakes", "labels", 40, lambda n: make_pool(2000).adapt(make_labels(n)).held_out.likely_mistakes),
    ("Picks.to_csv", "picks", 20, lambda n: prepare_write(make_file_pool(500).choose(n).to_csv, "a.csv")),
    ("Picks.copy_to", "picks", 20, lambda n: prepare_write(make_file_pool(500).choose(n).copy_to)),
    ("plots.picks", "picks", 20, lambda n: prepare_plot(fu.plots.picks, make_file_pool(500).choose(n))),
    ("plots.classes", "files", 500, lambda n: prepare_plot(fu.plots.classes, predict_pool(make_file_pool(n)))),
    ("plots.pool", "vectors", 500, lambda n: prepare_plot(fu.plots.pool, make_pool(n), make_labels(40))),
    (
        "evaluate, TransductivePool",
        "tasks",
        2,
        lambda n: partial(
            fu.MetaLearner(fu.TransductivePool(fu.Conv4(1))).evaluate,
            make_labeled_sampler(400, queries=15, batch_size=1),
            n,
        ),
    ),
]
