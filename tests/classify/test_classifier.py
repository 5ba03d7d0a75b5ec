import csv
import io
import weakref

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import assert_equal, every_device, every_method, make_aal_sampler, make_random_task, make_small_method
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import fewshot_unsup as fu
from fewshot_unsup.classify import Predictions
from fewshot_unsup.images import UnreadableImagesError

PIXELS = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))


def write_class_directories(directory, images, names, scale=1):
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        (directory / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).resize((16 * scale, 16 * scale)).save(directory / name / f"{index:02}.png")
    return directory


@every_device
@every_method
def test_every_method_adapts_to_uneven_named_classes(name, device, examples, characters):
    (images, names), queries = examples, characters.test.images[-7:]
    method = make_small_method(name).eval()
    y = torch.tensor([sorted(set(names)).index(label) for label in names])
    classifier = fu.MetaLearner(method, device=device).adapt(images, names)
    method.cpu().balance_classes = True  # As `adapt` sets it on its copy of a metric method.
    logits = method(images, y, queries).detach()
    assert classifier.classes == ("ash", "elm", "fir", "oak", "yew")
    expected = (logits / classifier.temperature).softmax(1)
    torch.testing.assert_close(classifier.predict(queries).probabilities, expected, atol=2e-3, rtol=0)


@every_method
def test_a_classifier_is_a_snapshot_in_any_context(name, examples):
    learner = fu.MetaLearner(make_small_method(name))
    classifier = learner.adapt(*examples)
    expected = classifier.predict(examples[0]).probabilities
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            torch.testing.assert_close(learner.adapt(*examples).predict(examples[0]).probabilities, expected)
    learner.fit([make_random_task()], steps=2, progress=False)
    assert_equal(classifier.predict(examples[0]).probabilities, expected)


def test_a_transductive_method_gives_an_inductive_classifier(examples):
    classifier = fu.MetaLearner(fu.MAML(fu.Conv4(1, 8), 8, 3, transductive=True)).adapt(*examples)
    alone, together = (classifier.predict(examples[0][:count]).probabilities[0] for count in (1, 9))
    torch.testing.assert_close(alone, together)


def test_integer_labels_are_returned_unchanged():
    classifier = PIXELS.adapt(torch.tensor([[0.0, 0], [5, 5], [9, 0]]), torch.tensor([70, -3, 4]))
    assert classifier.predict(torch.tensor([[8.0, 1], [4, 4]])).labels == [4, -3]
    assert classifier.predict(np.zeros(2)).labels == [70]


def test_every_kind_of_input_gets_the_same_preprocessing(tmp_path, examples):
    directory = write_class_directories(tmp_path, *examples, scale=3)
    image_set = fu.read_images(directory, 16)
    classifier = fu.MetaLearner(make_small_method("protonet")).adapt(image_set)
    expected = classifier.predict(image_set.images).probabilities
    pil_images = [Image.open(path).convert("RGB") for path in image_set.paths]
    last = np.stack(pil_images)
    first = torch.from_numpy(last).permute(0, 3, 1, 2)
    batches = [
        directory,
        str(directory),
        image_set.paths,
        map(str, image_set.paths),
        image_set,
        pil_images,
        last,
        list(last),
        last[..., 0],
    ]
    for batch in [*batches, first, first / 255, last / 255, image_set.images.double() / 255, image_set.images[:, 0]]:
        torch.testing.assert_close(classifier.predict(batch).probabilities, expected)
    for one in [image_set.paths[0], pil_images[0], last[0], last[0, ..., 0], image_set.images[0]]:
        torch.testing.assert_close(classifier.predict(one).probabilities, expected[:1])


def test_examples_use_the_preprocessing_config_of_training(tmp_path, examples):
    learner, directory = fu.MetaLearner(fu.ProtoNet(fu.Conv4(3, 4))), write_class_directories(tmp_path, *examples)
    learner.fit(make_aal_sampler(torch.rand(9, 3, 20, 24)), steps=1, progress=False)
    for classifier in (learner.adapt(directory), learner.adapt(*examples)):
        assert classifier.form.shape == (3, 20, 24)


def test_an_unfitted_learner_raises_for_images_of_mixed_sizes(tmp_path, examples):
    directory = write_class_directories(tmp_path, *examples)
    paths = sorted(directory.glob("*/*"))
    assert PIXELS.adapt(directory).form.shape == (1, 16, 16)
    Image.new("L", (30, 20)).save(paths[0])
    resizing = fu.MetaLearner(fu.ProtoNet(torch.nn.Sequential(fu.nn.Resize(20), torch.nn.Flatten())))
    for source in [(directory,), (paths, [path.parent.name for path in paths])]:
        assert resizing.adapt(*source).form.shape[1:] == (20, 20)
        with pytest.raises(ValueError, match="what size of image"):
            PIXELS.adapt(*source)


def test_a_model_of_normalized_floats_raises_for_uint8_pixels(examples):
    images, names = examples
    classifier = PIXELS.adapt(images / 25.5 - 5, names)
    assert classifier.predict(images[-1] / 25.5 - 5).labels == ["yew"]
    with pytest.raises(ValueError, match="not plain pixels"):
        classifier.predict(images)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (torch.full((2, 1, 16, 16), 255.0), "Divide 0-255 floats by 255"),
        (torch.full((2, 1, 16, 16), torch.nan), "NaN"),
        (torch.rand(2, 7, 16, 16), "An image must be"),
        ([], "no images"),
        (None, "Expected paths"),
    ],
)
def test_predict_raises_for_invalid_images(images, message, examples):
    with pytest.raises((ValueError, TypeError), match=message):
        PIXELS.adapt(*examples).predict(images)


def test_adapt_raises_for_invalid_labels(examples):
    images, names = examples
    for labels, message in [(None, "no labels"), (names[1:], "each of the 13"), (["oak"] * 13, "two classes")]:
        with pytest.raises(ValueError, match=message):
            PIXELS.adapt(images, labels)


def test_predictions_carry_content_hashes_of_in_memory_images(examples):
    images = examples[0]
    classifier = PIXELS.adapt(*examples)
    hashes = classifier.predict(images).hashes
    assert len(set(hashes)) == len(images)
    assert classifier.predict(iter(images.flip(0))).hashes == hashes[::-1]


def test_predictions_stay_aligned_with_paths_when_a_file_is_skipped(tmp_path, examples):
    image_set = fu.read_images(write_class_directories(tmp_path, *examples), 16)
    classifier = fu.MetaLearner(fu.NearestNeighbour(torch.nn.Flatten())).adapt(image_set)
    image_set.paths[2].write_text("damaged")
    with pytest.raises(UnreadableImagesError, match=image_set.paths[2].name):
        classifier.predict(tmp_path)
    with pytest.warns(UserWarning, match="1 of 13"):
        predictions = classifier.predict(tmp_path, skip_unreadable=True)
    assert predictions.labels == [path.parent.name for path in predictions.paths]
    assert (len(predictions), predictions.skipped) == (12, image_set.paths[2:3])


def test_prediction_holds_a_bounded_number_of_images(examples):
    alive, max_alive_count = weakref.WeakValueDictionary(), 0

    def generate_images():
        nonlocal max_alive_count
        for index in range(1500):
            alive[index] = image = Image.new("L", (16, 16))
            max_alive_count = max(max_alive_count, len(alive))
            yield image

    assert len(PIXELS.adapt(*examples).predict(generate_images())) == 1500
    assert max_alive_count < 300


def test_held_out_is_leave_one_out_with_wilsons_interval(examples):
    images, names = examples
    held_out, confusion = PIXELS.adapt(images, names).held_out, torch.zeros(5, 5, dtype=torch.int64)
    for index in range(12):  # The last example is alone in its class.
        others = [other for other in range(13) if other != index]
        [predicted] = PIXELS.adapt(images[others], [names[other] for other in others]).predict(images[index]).labels
        confusion[held_out.classes.index(names[index]), held_out.classes.index(predicted)] += 1
    assert_equal(held_out.confusion, confusion)
    wilson = scipy.stats.binomtest(int(confusion.trace()), 12).proportion_ci(method="wilson")
    assert held_out.interval == pytest.approx(tuple(wilson), abs=1e-4)
    assert "leave-one-out on 12 examples" in repr(held_out)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_probabilities_are_calibrated_whatever_the_scale_of_the_features(scale):
    labels = torch.arange(3000) % 4
    features = scale * (1.5 * torch.eye(4)[labels] + torch.randn(3000, 4))
    classifier = PIXELS.adapt(features[:160], labels[:160])
    assert classifier.predict(features[160:]).calibration_error(labels[160:]) < 0.07
    classifier.temperature = 1
    assert classifier.predict(features[160:]).calibration_error(labels[160:]) > 0.2


def test_confidence_is_bounded_with_few_examples():
    features = torch.tensor([[0.0], [0.1], [9], [9.1]])
    assert 0.8 < PIXELS.adapt(features, [0, 0, 1, 1]).predict(features).confidence.max() < 0.95


def test_assess_compares_the_model_with_baselines(characters):
    learner, test = fu.MetaLearner(fu.ProtoNet(fu.Conv4(1, 32)), lr=3e-3), characters.test
    learner.fit(make_aal_sampler(characters.train.images, ways=32, batch_size=1), steps=150, progress=False)
    table = learner.assess(test)
    assert table["raw pixels"].accuracy == PIXELS.adapt(test).held_out.accuracy
    assert table["this model"].accuracy == learner.adapt(test).held_out.accuracy
    assert table["this model"].accuracy > table["untrained network"].accuracy + 0.05
    assert "raw pixels" in repr(table)


def test_threshold_and_calibration_error():
    predictions = Predictions(torch.tensor([[0.95, 0.05], [0.45, 0.55], [0.05, 0.95]]), ("a", "b"), threshold=0.6)
    assert predictions.labels == ["a", None, "b"]
    assert predictions.calibration_error(["a", "b", "a"]) == pytest.approx((2 * 0.45 + 0.45) / 3)


def test_to_csv_escapes_spreadsheet_formulas(tmp_path):
    paths = ("=cmd().png", 'é, "x";=1\n.png', "\t@a.png")
    Predictions(torch.tensor([[0.75, 0.25], [0, 1], [0.5, 0.5]]), ("+1", "-x"), 0.6, paths).to_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["image", "label", "confidence", "p(+1)", "p(-x)"],
            ["'=cmd().png", "'+1", "0.75", "0.75", "0.25"],
            [paths[1], "'-x", "1.0", "0.0", "1.0"],
            ["'\t@a.png", "", "0.5", "0.5", "0.5"],
        ]


@given(st.integers(2, 4), st.sampled_from(["the same", "JPEG"]))
def test_near_duplicates_are_held_out_together_and_count_once(times, saved_as):
    def reencode_image(image):
        Image.fromarray(image[0].numpy()).save(file := io.BytesIO(), "jpeg", quality=90)
        return image if saved_as == "the same" else torch.tensor(np.array(Image.open(file)))[None]

    noise, labels = torch.randint(256, (20, 1, 28, 28), dtype=torch.uint8), [0, 1, 2, 3] * 5
    duplicates = torch.stack([reencode_image(image) for image in noise]).repeat(times - 1, 1, 1, 1)
    held_out = PIXELS.adapt(torch.cat([noise, duplicates]), labels * times).held_out
    assert held_out.names == list(range(20))
    assert held_out.accuracy <= 0.55  # Chance is 0.25, and a duplicate in the support would give 1.


def test_held_out_is_none_for_classes_of_duplicates():
    assert PIXELS.adapt(torch.eye(2).repeat(3, 1), [0, 1] * 3).held_out is None


@given(st.lists(st.integers(2, 30), min_size=2, max_size=4))
def test_the_balanced_accuracy_is_scikit_learns(counts):
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    held_out = PIXELS.adapt(torch.randn(len(labels), 3) + labels[:, None], labels).held_out
    expected = balanced_accuracy_score(held_out.truth, held_out.probabilities.argmax(1))
    assert held_out.balanced_accuracy == pytest.approx(expected)
    assert ("balanced" in held_out.summary()) == (len(set(counts)) > 1)


def test_a_diverged_method_raises_floating_point_error():
    network = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.ReLU(), torch.nn.Linear(32, 32))
    learner, vectors = fu.MetaLearner(fu.MAML(network, 32, 4)), torch.randn(8, 4)
    for count in (4, 8):
        with pytest.raises(FloatingPointError, match="inner_lr"):
            learner.adapt(1e6 * vectors[:count], torch.arange(count) % 4)
    with pytest.raises(FloatingPointError):
        PIXELS.adapt(vectors, torch.arange(8) % 4).predict(3e38 * vectors.sign())


def test_a_thousand_classes_print_briefly_and_take_few_folds():
    vectors = torch.randn(3000, 8)
    classifier = PIXELS.adapt(vectors, torch.arange(3000) % 1000)
    assert max(len(repr(classifier)), len(repr(classifier.predict(vectors)))) < 2000
    assert classifier.held_out.folds * len(vectors) <= 100_000
