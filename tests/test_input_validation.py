"""Invalid input raises an error that names the cause, and common extensions give correct results."""

import numpy as np
import pytest
import torch
from helpers import (
    WAYS,
    WIDTH,
    assert_equal,
    make_aal_sampler,
    make_labeled_sampler,
    make_random_task,
    make_small_method,
)
from PIL import Image

import fewshot_unsup as fu


def write_classes(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(torch.randint(256, (70, 60, 3), dtype=torch.uint8).numpy()).save(directory / name)
    return directory


class NormalizedGradientMethod(fu.methods.GradientBasedMethod):
    def update(self, name, weight, gradient, step):
        return weight - gradient / gradient.norm()


@pytest.mark.parametrize(("kind", "shape"), [("handwriting", (3, 40, 48)), ("photo", (3, 40, 48))])
def test_classifier_uses_model_input_size_for_every_source(kind, shape, tmp_path):
    directory = write_classes(tmp_path, ["a/1.png", "a/2.png", "b/1.png"])
    learner = fu.recipes.pretrain(torch.rand(4, 3, 40, 48), kind, steps=1, progress=False)
    small, labels = fu.read_images(directory, 20), ["a", "a", "b"]
    sources = [(directory,), (small,), (small.images.permute(0, 2, 3, 1).numpy(), labels), (list(small.paths), labels)]
    assert {learner.adapt(*source).form.shape for source in sources} == {shape}


def test_non_elementwise_update_keeps_tasks_independent():
    method = NormalizedGradientMethod(fu.Conv4(1, WIDTH), WIDTH, WAYS, inner_steps=2).double().eval()
    task = make_random_task(dtype=torch.float64)
    torch.testing.assert_close(method(*task[:3])[0], method(*(part[0] for part in task[:3])))


def test_metric_method_subclass_cannot_override_predict():
    with pytest.raises(TypeError, match="Override embed"):
        type("Mine", (fu.methods.MetricMethod,), {"predict": lambda self, adapted, query_x: None})


@pytest.mark.parametrize("name", ["protonet", "maml"])
@pytest.mark.parametrize(
    ("transform_labels", "message"), [(lambda y: y[:, :1], "one label"), (lambda y: y + 1, "0 to 2")]
)
def test_invalid_query_labels_raise_value_error(name, transform_labels, message):
    task, method = make_random_task(), make_small_method(name)
    task = task._replace(query_y=transform_labels(task.query_y))
    for function in (method.loss, lambda task: fu.MetaLearner(method).evaluate([task])):
        with pytest.raises(ValueError, match=message):
            function(task)


def test_op_may_return_uint8_array():
    def convert_to_uint8_array(x):
        return (255 * x).round().byte().numpy()

    images = torch.randint(256, (6, 1, 8, 8), dtype=torch.uint8)
    assert_equal(fu.Augmentation(convert_to_uint8_array, fu.augment.Crop(0))(images), images)
    task = fu.TaskSampler(images, convert_to_uint8_array).draw(0)
    assert_equal(task.query_x, task.support_x)


def test_value_range_mismatch_raises_value_error(characters):
    learner, test = fu.MetaLearner(make_small_method("protonet")), characters.test
    learner.fit(make_aal_sampler(characters.train.images), steps=1, progress=False)
    test_tasks = fu.LabeledTaskSampler(test.images.float(), test.labels)
    for function, source in [
        (learner.evaluate, test_tasks),
        (learner.evaluate, [test_tasks.draw(0)]),
        (learner.embed, test.images.float()),
    ]:
        with pytest.raises(ValueError, match="Divide 0-255"):
            function(source)
    with pytest.raises(ValueError, match="Divide 0-255"):
        fu.recipes.pretrain(test.images.float(), "handwriting", steps=1)


def test_load_raises_for_different_method_class(tmp_path):
    fu.MetaLearner(NormalizedGradientMethod(fu.Conv4(1, WIDTH), WIDTH, WAYS)).save(tmp_path / "a.fsu")
    with pytest.raises(ValueError, match="holds a NormalizedGradientMethod"):
        fu.MetaLearner.load(tmp_path / "a.fsu", method=make_small_method("maml"))


def test_error_names_image_outside_class_directories(tmp_path):
    examples = fu.read_images(write_classes(tmp_path, ["a/1.png", "b/1.png", "stray.png"]), 16)
    with pytest.raises(ValueError, match=r"At another depth: .*stray\.png$"):
        fu.MetaLearner(make_small_method("protonet")).adapt(examples)


def test_method_accepts_arrays_and_lists():
    method, task = make_small_method("protonet").eval(), make_random_task()
    assert_equal(method(task.support_x.numpy(), task.support_y.tolist(), task.query_x.numpy()), method(*task[:3]))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda learner, images: learner.fit(images, steps=1), "iterable of tasks"),
        (lambda learner, images: learner.evaluate(images), "iterable of tasks"),
        (
            lambda learner, images: learner.fit(make_labeled_sampler(images), steps=1, validation=images),
            "iterable of tasks",
        ),
        (lambda learner, images: learner.embed([{"picture": 0}]), "got a dict"),
        (lambda learner, images: learner.adapt(images.images[:2], np.array(["a", None])), "None"),
        (lambda learner, images: fu.recipes.pretrain(images.images[:1], "photo", steps=1), "number of images"),
        (lambda learner, images: fu.Augmentation(lambda x: None)(images.images), "must return a tensor"),
        (lambda learner, images: fu.augment.Motion(shift=torch.zeros(4, 2)), r"shift \(n, 2, 1\)"),
    ],
)
def test_invalid_argument_error_names_cause(invalid_call, message, characters):
    with pytest.raises((TypeError, ValueError), match=message):
        invalid_call(fu.MetaLearner(make_small_method("protonet")), characters.test)
