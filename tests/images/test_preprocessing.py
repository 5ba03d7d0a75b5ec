"""Every call applies the model's preprocessing config."""

import pytest
import torch
from helpers import assert_equal, make_aal_sampler, make_labeled_sampler, make_small_method
from PIL import Image
from torchvision.transforms.v2 import Normalize

import fewshot_unsup as fu

LABELS = [0, 1, 2] * 4
GRAY = torch.randint(256, (12, 1, 16, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
SCALES = {"pixels": lambda x: x / 255, "standardized": lambda x: (x / 255 - 0.13) / 0.3, "0 to 255": lambda x: 1.0 * x}


def fit_learner(tasks, name="protonet"):
    learner = fu.MetaLearner(make_small_method(name))
    learner.fit(tasks, steps=1, progress=False)
    return learner


def list_image_calls(learner, examples):
    """Return every call that takes images, as a function of the images."""
    return [
        lambda x: learner.evaluate(fu.LabeledTaskSampler(x, LABELS, ways=3, queries=2), 8).per_task,
        lambda x: learner.evaluate([fu.LabeledTaskSampler(x, LABELS, ways=3, queries=2).draw(0)]).per_task,
        lambda x: learner.adapt(x, LABELS).held_out.probabilities,
        lambda x: learner.adapt(examples, LABELS).predict(x).probabilities,
        *([learner.embed] if isinstance(learner.method, fu.ProtoNet) else []),
    ]


@pytest.mark.parametrize("name", ["protonet", "maml"])
@pytest.mark.parametrize("training_scale", SCALES)
def test_every_call_raises_value_error_for_mismatched_value_range(training_scale, name):
    examples = SCALES[training_scale](GRAY)
    learner = fit_learner(make_aal_sampler(examples), name)
    others = [scale(GRAY) for key, scale in SCALES.items() if key != training_scale]
    for call in list_image_calls(learner, examples):
        assert call(examples).isfinite().all()
        for other in [*others, GRAY / 127.5 - 1 if training_scale == "pixels" else GRAY]:
            with pytest.raises(ValueError, match=r"not plain pixels|floats in \[0, 1\]"):
                call(other)


def test_normalization_in_augmentation_is_detected():
    augmentation = fu.Augmentation(fu.augment.Crop(2), Normalize([0.13], [0.3]))
    with pytest.raises(ValueError, match="rescales the queries"):
        fit_learner(fu.TaskSampler(GRAY, augmentation))
    learner = fit_learner(fu.TaskSampler(GRAY, augmentation, augment_support=True))
    with pytest.raises(ValueError, match="not plain pixels"):
        learner.evaluate(fu.LabeledTaskSampler(GRAY, LABELS, ways=3, queries=2))
    assert learner.embed(SCALES["standardized"](GRAY)).shape == (12, 8)


def test_noise_in_augmentation_keeps_unit_range():
    learner = fit_learner(fu.TaskSampler(GRAY, lambda x: x + 0.5 * torch.randn_like(x), augment_support=True))
    assert learner.embed(GRAY).shape == learner.embed(GRAY / 255 + 0.1 * torch.randn(GRAY.shape)).shape


@pytest.mark.parametrize("name", ["protonet", "maml"])
def test_every_call_converts_size_and_channels_identically(name):
    learner = fit_learner(make_aal_sampler(GRAY), name)
    large = GRAY.repeat_interleave(3, 2).repeat_interleave(2, 3)
    downscaled = [Image.fromarray(image[0].numpy()).resize((16, 16), Image.Resampling.BILINEAR) for image in large]
    for call in list_image_calls(learner, GRAY):
        # A GPU's kernels may differ in the last bit between calls.
        torch.testing.assert_close(call(large.expand(-1, 3, -1, -1)), call(downscaled), atol=1e-6, rtol=0)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_grayscale_model_reads_3d_array_as_batch(count):
    classifier = fit_learner(make_aal_sampler(GRAY)).adapt(GRAY, LABELS)
    assert_equal(classifier.predict(GRAY[:count, 0]).probabilities, classifier.predict(GRAY[:count]).probabilities)


def test_color_model_reads_three_planes_as_one_image():
    classifier = fu.MetaLearner(fu.ProtoNet(fu.Conv4(3, 4))).adapt(GRAY, LABELS)
    assert len(classifier.predict(GRAY[:3, 0])) == 1


def test_color_examples_raise_value_error_for_grayscale_model():
    with pytest.raises(ValueError, match="have colour, which would be lost"):
        fit_learner(make_aal_sampler(GRAY)).adapt(
            GRAY * torch.eye(3, dtype=torch.uint8)[LABELS][..., None, None], LABELS
        )


def test_grayscale_images_train_color_network(characters):
    learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(3, 4)))
    learner.fit(
        make_aal_sampler(characters.train.images),
        steps=2,
        validation=make_labeled_sampler(characters.test),
        progress=False,
    )
    assert learner.method.form.shape == (3, 16, 16)


@pytest.mark.parametrize("channels", [2, 4, 13])
def test_any_uint8_channel_count_works_in_fit_adapt_and_predict(channels):
    images = torch.randint(256, (12, channels, 16, 16), dtype=torch.uint8)
    learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(channels, 8)))
    learner.fit(make_aal_sampler(images), steps=1, progress=False)
    classifier = learner.adapt(images, LABELS)
    expected = classifier.predict(images / 255).probabilities
    for equivalent in (images, images.permute(0, 2, 3, 1).numpy(), list(images)):
        torch.testing.assert_close(classifier.predict(equivalent).probabilities, expected)
    assert len(classifier.predict(images.repeat(1, 1, 2, 2))) == 12
    with pytest.raises(ValueError, match="cannot be converted"):
        classifier.predict(GRAY)


def test_low_contrast_item_in_normalized_batch_is_accepted():
    images = SCALES["standardized"](GRAY)
    classifier = fit_learner(make_aal_sampler(images)).adapt(images, LABELS)
    images[0] = 0.2 + 0.7 * GRAY[0] / 255
    assert_equal(classifier.predict(list(images)).probabilities, classifier.predict(images).probabilities)
