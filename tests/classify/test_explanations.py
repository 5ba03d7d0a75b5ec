import io
import shutil
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_equal, every_device, every_method, make_small_method
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.images import UnreadableImagesError

PIXEL_LEARNER = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten()))


def write_images(directory, images, names):
    paths = [directory / name / f"{index}.png" for index, name in enumerate(names)]
    for path, image in zip(paths, images, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(path)
    return paths


def count_drawn_images(figure):
    figure.savefig(io.BytesIO())
    return [len(axis.images) for axis in figure.axes]


@every_device
@every_method
def test_every_method_explains_its_own_predictions(name, device, examples):
    images, names = examples
    classifier = fu.MetaLearner(make_small_method(name), device=device).adapt(images, names)
    predictions = classifier.predict(images[4:8])
    with torch.inference_mode():
        results = classifier.explain_predictions(images[4:8])
    assert [result.label for result in results] == list(predictions.labels)
    assert [result.probability for result in results] == pytest.approx(predictions.confidence.tolist(), abs=1e-3)
    assert [result.neighbors[0][:2] for result in results] == list(enumerate(names))[4:8]
    assert all(result.heat_map.shape == (4, 4) and result.heat_map.abs().sum() > 0 for result in results)
    assert all(weight.grad is None for weight in classifier.method.parameters())


def test_heat_map_of_a_linear_classifier_is_the_sum_of_each_patch_contribution():
    images = torch.rand(3, 1, 8, 12)
    [result] = PIXEL_LEARNER.adapt(images[:2], ["a", "b"]).explain_predictions(images[2:])
    predicted, other = images[:2] if result.label == "a" else images[:2].flip(0)
    contributions = 2 * (predicted - other) * (images[2] - images[2].mean())
    torch.testing.assert_close(result.heat_map, F.avg_pool2d(contributions, 4, divisor_override=1)[0])


def test_neighbors_are_sorted_by_distance_and_limited_to_the_examples():
    vectors = torch.tensor([[0.0, 0], [10, 0], [3, 0]])
    classifier = fu.MetaLearner(fu.ProtoNet(torch.nn.Identity())).adapt(vectors, ["a", "b", "c"])
    [result] = classifier.explain_predictions(torch.tensor([[4.0, 0]]), neighbor_count=9)
    assert [example.label for example in result.neighbors] == ["c", "a", "b"]
    with pytest.raises(ValueError, match="no heat map"):
        fu.plots.explanations([result])


@pytest.mark.parametrize("backbone", [torch.nn.Flatten, lambda: fu.Conv4(1, 8), lambda: fu.nn.ResNet12(1)])
def test_blank_image_has_a_zero_heat_map(backbone, examples):
    classifier = fu.MetaLearner(fu.ProtoNet(backbone())).adapt(*examples)
    [result] = classifier.explain_predictions(torch.zeros(1, 1, 16, 16))
    assert_equal(result.heat_map, torch.zeros(4, 4))


def test_classifier_without_stored_embeddings_gives_a_heat_map_and_no_neighbors(examples):
    classifier = replace(PIXEL_LEARNER.adapt(*examples), example_embeddings=None, example_targets=None)
    results = classifier.explain_predictions(examples[0][:2])
    assert count_drawn_images(fu.plots.explanations(results)) == [1, 2, 1, 2]


def test_unreadable_file_raises(tmp_path, examples):
    paths = write_images(tmp_path, *examples)
    paths[1].write_bytes(b"damaged")
    with pytest.raises(UnreadableImagesError, match=r"1\.png"):
        PIXEL_LEARNER.adapt(*examples).explain_predictions(paths[:3])


def test_pool_classifier_gives_the_same_explanations_after_save_and_load(tmp_path, examples, tiny_encoders):
    paths = write_images(tmp_path / "images", *examples)
    classifier = fu.Pool.learn(paths, size=32, progress=False).adapt(dict(zip(paths, examples[1], strict=True)))
    [expected] = classifier.explain_predictions(paths[5])
    assert (expected.path, expected.neighbors[0].name, expected.neighbors[0].label) == (paths[5], paths[5], "elm")
    assert count_drawn_images(fu.plots.explanations([expected])) == [1, 2, 1, 1, 1]

    classifier.save(tmp_path / "model.fsu")
    [loaded] = fu.Classifier.load(tmp_path / "model.fsu").explain_predictions(paths[5])
    torch.testing.assert_close(loaded.heat_map, expected.heat_map)
    assert [example[1:] for example in loaded.neighbors] == [example[1:] for example in expected.neighbors]
    moved = shutil.move(tmp_path / "images", tmp_path / "moved")
    assert count_drawn_images(fu.plots.explanations([loaded])) == [1, 2, 0, 0, 0]
    assert count_drawn_images(fu.plots.explanations([loaded], moved)) == [1, 2, 1, 1, 1]


def test_vit_heat_map_matches_finite_differences_of_the_tokens(examples, tiny_encoders):
    images, names = examples
    pool = fu.Pool.learn(images[:7], size=48, progress=False, device="cpu")
    classifier = pool.adapt(dict(enumerate(names[:7])))
    [result] = classifier.explain_predictions(images[8:9])
    blocks = classifier.method.backbone.vit.model.blocks

    def compute_log_odds(step):
        def scale_patch(_, args):
            tokens = args[0].clone()
            tokens[:, 6] += step * (tokens[:, 6] - tokens[:, 1:].mean(1))
            return tokens, *args[1:]

        with blocks[2 * len(blocks) // 3].register_forward_pre_hook(scale_patch), torch.no_grad():
            logits = classifier.method.predict(classifier.adapted, result.image[None, None])[0, 0]
        return float(2 * logits[classifier.classes.index(result.label)] - logits.sum())

    expected = (compute_log_odds(0.05) - compute_log_odds(-0.05)) / 0.1
    assert result.heat_map.shape == (3, 3)
    assert float(result.heat_map[1, 2]) == pytest.approx(expected, rel=0.05)


def test_plot_shows_in_memory_examples_and_colors_patches_by_sign(examples):
    images, names = examples
    [result] = PIXEL_LEARNER.adapt(images, names).explain_predictions(images[6:7], neighbor_count=1)
    _, heat_map_axis, neighbor_axis = fu.plots.explanations([result], images).axes
    assert_equal(torch.tensor(neighbor_axis.images[0].get_array().data), images[6, 0] / 255)
    assert_equal(torch.tensor(heat_map_axis.images[1].get_array().data[..., 0] == 1), result.heat_map > 0)
