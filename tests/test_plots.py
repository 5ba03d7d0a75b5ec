import io
from dataclasses import replace

import pytest
import torch
from helpers import make_aal_sampler, make_labeled_sampler, make_small_method
from PIL import Image

import fewshot_unsup as fu


def get_plotted_images(figure):
    figure.savefig(io.BytesIO())
    return [torch.tensor(image.get_array().data) for axis in figure.axes for image in axis.images]


def test_task_plot_has_one_column_per_class(characters):
    task = make_labeled_sampler(characters.test, queries=2).draw(0)
    plotted = torch.stack(get_plotted_images(fu.plots.task(task, index=1)))
    assert torch.equal(plotted, torch.cat([task.support_x[1], task.query_x[1, ::2], task.query_x[1, 1::2]])[:, 0])


def test_views_plot_puts_views_below_originals():
    images = torch.rand(2, 1, 8, 8)
    assert torch.equal(
        torch.stack(get_plotted_images(fu.plots.views(lambda x: x / 2, images, 1))),
        torch.cat([images, images / 2])[:, 0],
    )


def test_history_plot_separates_loss_and_validation(characters):
    options = {
        "steps": 4,
        "validation": make_labeled_sampler(characters.validation),
        "validations": 2,
        "progress": False,
    }
    history = fu.MetaLearner(make_small_method("protonet")).fit(make_aal_sampler(characters.train.images), **options)
    loss, accuracy = fu.plots.history(history).axes
    assert list(loss.lines[0].get_ydata()) == history.training_loss
    assert list(accuracy.lines[0].get_xdata()) == [2, 4]


def test_weights_plot_draws_one_bar_per_feature():
    assert [bar.get_height() for bar in fu.plots.weights(torch.tensor([0.5, 1]), ["a", "b"]).axes[0].patches] == [
        0.5,
        1,
    ]
    with pytest.raises(ValueError, match="one task"):
        fu.plots.weights(torch.ones(2, 2))


def test_class_names_are_not_parsed_as_math(examples):
    classifier = fu.MetaLearner(make_small_method("protonet")).adapt(
        examples[0], [f"$\\{name}^$" for name in examples[1]]
    )
    assert torch.equal(get_plotted_images(fu.plots.confusion(classifier.held_out))[0], classifier.held_out.confusion)
    predictions = classifier.predict(examples[0])
    figure = fu.plots.predictions(predictions, examples[0])
    assert len(get_plotted_images(figure)) == 13
    assert [axis.get_title().split("\n")[0] for axis in figure.axes[:13]] == predictions.labels


def test_classes_plot_has_one_row_per_predicted_class():
    intensities = torch.tensor([0.0, 1.0, 1.0, 1.0, 0.5, 0.0])
    predictions = fu.classify.Predictions(
        torch.stack([1 - intensities, intensities], 1), ("dark", "$light"), threshold=0.6
    )
    figure = fu.plots.classes(predictions, intensities.view(-1, 1, 1, 1).expand(-1, 1, 4, 4), count=2)
    assert [axis.get_ylabel() for axis in figure.axes[::2]] == ["$light\n3", "dark\n2", "none of these\n1"]
    assert [float(image.mean()) for image in get_plotted_images(figure)] == [1, 1, 0, 0, 0.5]
    with pytest.raises(ValueError, match="6 predictions but 2 images"):
        fu.plots.classes(predictions, torch.rand(2, 1, 4, 4))


def make_held_out(class_count):
    targets = torch.arange(class_count).repeat(3)
    predicted = torch.cat([targets[: 2 * class_count], targets[:class_count].roll(1)])
    names = tuple(f"species {index}" for index in range(class_count))
    return fu.classify.HeldOut(torch.eye(class_count)[predicted], targets, names, len(targets))


def test_confusion_of_chosen_labels_omits_diagonal_and_says_how_to_estimate_accuracy():
    held_out = make_held_out(4)
    assert sorted(text.get_text() for text in fu.plots.confusion(held_out).axes[0].texts) == list("11112222")
    figure = fu.plots.confusion(replace(held_out, picked=True))
    assert [text.get_text() for text in figure.axes[0].texts] == list("1111")
    assert (figure.axes[0].images[0].get_array().mask == torch.eye(4).bool().numpy()).all()
    assert "predictions.audit()" in figure.get_suptitle()


def test_confusion_size_is_bounded_for_many_classes():
    held_out = make_held_out(600)
    figure = fu.plots.confusion(held_out)
    assert torch.equal(get_plotted_images(figure)[0], held_out.confusion)
    assert (figure.get_size_inches() * figure.dpi).max() < 2000


def test_image_plots_show_unique_file_names_with_their_images(tmp_path):
    names = ["site_a/0.png", "site_b/0.png", "site_b/plate1_well_A01_field_2_channel_1.png"]
    for index, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (8, 8), 100 * index).save(tmp_path / name)
    paths = tuple(tmp_path / name for name in names)
    predictions = fu.classify.Predictions(torch.eye(2)[[0, 1, 1]], ("oak", "elm"), paths=paths)
    picks = fu.images.Picks([2, 0, 1], paths, 3)
    for figure in (fu.plots.picks(picks), fu.plots.predictions(predictions), fu.plots.classes(predictions, count=2)):
        titles = [axis.get_title().replace("\n", "") for axis in figure.axes if axis.images]
        indices = [round(2.55 * float(image.mean())) for image in get_plotted_images(figure)]
        assert sorted(indices) == [0, 1, 2]
        assert all(title.endswith(names[index]) for title, index in zip(titles, indices, strict=True))


def test_predictions_plot_stays_aligned_after_skipped_file(tmp_path):
    (tmp_path / "0.png").write_bytes(b"corrupt")
    for index in (1, 2):
        Image.new("L", (8, 8), 100 * index).save(tmp_path / f"{index}.png")
    classifier = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())).adapt([tmp_path / "1.png", tmp_path / "2.png"], [1, 2])
    with pytest.warns(UserWarning, match="0.png"):
        predictions = classifier.predict(tmp_path, skip_unreadable=True)
    figure = fu.plots.predictions(predictions, tmp_path)
    assert [round(2.55 * float(image.mean())) for image in get_plotted_images(figure)] == predictions.labels == [1, 2]


def test_proportions_plot_shows_each_groups_estimates_and_intervals():
    predictions = fu.classify.Predictions(torch.randn(200, 2).softmax(1), ("oak", "elm"))
    audit = {index: predictions.labels[index] for index in predictions.audit(50).indices}
    estimate = predictions.estimate_proportions(audit, groups=["north", "south"] * 100)
    points, _, [bars] = fu.plots.proportions(estimate).axes[0].containers[1]
    assert list(points.get_xdata() / 100) == pytest.approx(list(estimate.groups["south"].proportions.values()))
    assert tuple(bars.get_segments()[1][:, 0] / 100) == pytest.approx(estimate.groups["south"].intervals["elm"])
    metrics = predictions.compute_metrics(audit)
    assert get_plotted_images(fu.plots.confusion(metrics))[0].tolist() == metrics.confusion.tolist()
