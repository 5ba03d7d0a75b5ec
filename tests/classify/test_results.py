"""OOD rejection, audits, label error detection and prediction outputs."""

import filecmp
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from helpers import every_method, make_small_method
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.classify import Accuracy, Predictions

VECTOR_LEARNER = fu.MetaLearner(fu.ProtoNet(torch.nn.Identity()))


def make_clusters(count):
    labels = torch.arange(count) % 4
    return 4 * torch.eye(16)[labels] + torch.randn(count, 16), labels


@pytest.mark.parametrize(("count", "fraction"), [(40, 0.05), (40, 0.2), (200, 0.05)])
def test_false_rejection_rate_matches_reject(count, fraction):
    rejected_fractions = []
    for _ in range(10):
        classifier = VECTOR_LEARNER.adapt(*make_clusters(count))
        rejected_fractions.append(classifier.predict(make_clusters(500)[0], reject=fraction).labels.count(None) / 500)
    assert np.mean(rejected_fractions) == pytest.approx(fraction, rel=0.4)
    assert set(classifier.predict(make_clusters(50)[0] + 5, reject=fraction).labels) == {None}


def test_ood_scores_are_nearest_neighbor_distances():
    examples, labels = make_clusters(12)
    queries = torch.cat([make_clusters(5)[0], examples[:2]])
    distances = torch.cdist(queries, examples, compute_mode="donot_use_mm_for_euclid_dist")
    expected = distances.masked_fill(distances == 0, torch.inf).amin(1)
    torch.testing.assert_close(VECTOR_LEARNER.adapt(examples, labels).predict(queries).scores, expected)


@every_method
def test_every_method_rejects_noise_also_after_loading(name, characters, tmp_path):
    fu.MetaLearner(make_small_method(name)).adapt(characters.test.subset(slice(36))).save(tmp_path / "a.fsu")
    predictions = fu.Classifier.load(tmp_path / "a.fsu").predict(torch.rand(20, 1, 16, 16), reject=0.05)
    assert set(predictions.labels) == {None}


def test_reject_raises_value_error_for_invalid_fraction_or_few_examples():
    classifier = VECTOR_LEARNER.adapt(*make_clusters(3))
    for fraction, message in [(0.05, "at least 4 different examples"), (5, "such as 0.05")]:
        with pytest.raises(ValueError, match=message):
            classifier.predict(make_clusters(3)[0], reject=fraction)


@pytest.mark.parametrize("count", [20, 30, 100])
def test_accuracy_interval_has_nominal_coverage(count):
    intervals = np.array([Accuracy(correct_count, count).interval for correct_count in range(count + 1)])
    for true_accuracy in np.linspace(0.05, 0.95, 19):
        covers = (intervals[:, 0] <= true_accuracy) & (true_accuracy <= intervals[:, 1])
        assert scipy.stats.binom.pmf(range(count + 1), count, true_accuracy) @ covers >= 0.9


def test_audit_is_uniform_and_excludes_examples():
    probabilities = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.5, 0.5], [0.5, 0.5], [0.9, 0.1]])
    predictions = Predictions(probabilities, (7, 8), threshold=0.6, examples=frozenset({0}))
    first_indices = [predictions.audit(2, seed).indices[0] for seed in range(500)]
    assert np.bincount(first_indices).tolist() == pytest.approx([0, 100, 100, 100, 100, 100], abs=35)
    assert predictions.accuracy({0: "7", 1: "7", 2: "7", 3: "8", 4: "stranger"}) == (2, 4)
    with pytest.raises(ValueError, match="apart from the classifier's own"):
        predictions.accuracy({0: 7})


def test_likely_mistakes_ranks_flipped_labels_first():
    vectors, labels = make_clusters(60)
    flipped = list(range(0, 60, 11))
    labels[flipped] = (labels[flipped] + 1) % 4
    mistakes = VECTOR_LEARNER.adapt(vectors, labels).held_out.likely_mistakes()
    assert sorted(mistake.image for mistake in mistakes[:6]) == flipped
    assert all(mistake.likelier == mistake.image % 4 for mistake in mistakes[:6])


def test_repr_omits_accuracy_for_labels_selected_from_collection():
    vectors, labels = make_clusters(60)
    assert "accuracy" in repr(VECTOR_LEARNER.adapt(vectors[:20], labels[:20]))
    assert "accuracy" not in repr(VECTOR_LEARNER.adapt(vectors, dict(enumerate(labels[:20].tolist()))))


UNSAFE_CLASS_NAMES = [
    "..",
    "../up",
    "/abs",
    "a/b",
    "a_b",
    "A_B",
    "CON",
    ".hidden",
    "x" * 300,
    "none of these",
    "c:\\d",
    "link",
]


@given(st.lists(st.sampled_from(UNSAFE_CLASS_NAMES) | st.text(min_size=1), min_size=2, max_size=6, unique=True))
def test_to_folders_never_overwrites_or_leaves_output_directory(tmp_path_factory, classes):
    root = tmp_path_factory.mktemp("sorting")
    paths = tuple(root / "pool" / str(index) / "same.png" for index in range(2 * len(classes)))
    for intensity, path in enumerate(paths):
        path.parent.mkdir(parents=True)
        Image.new("L", (2, 2), intensity).save(path)
    (root / "sorted").mkdir()
    (root / "sorted/link").symlink_to(root / "pool")
    predictions = Predictions(torch.eye(len(classes)).repeat(2, 1), tuple(classes), paths=paths)
    for _ in range(2):
        predictions.to_folders(root / "sorted")
    directories = [
        directory for directory in (root / "sorted").iterdir() if directory.is_dir() and not directory.is_symlink()
    ]
    intensities = sorted(
        sorted(Image.open(file).getpixel((0, 0)) for file in directory.iterdir()) for directory in directories
    )
    assert intensities == [[index, index + len(classes)] for index in range(len(classes))]
    assert sorted(path.name for path in root.iterdir()) == ["pool", "sorted"]
    assert sorted((root / "pool").rglob("*.png")) == sorted(paths)


def test_near_duplicates_do_not_change_rejection_threshold(characters):
    examples = characters.test.subset(slice(0, 60, 3))
    learner, near_duplicates = fu.MetaLearner(fu.ProtoNet(torch.nn.Flatten())), examples.images.clamp_min(1)
    with_duplicates = learner.adapt(torch.cat([examples.images, near_duplicates]), examples.labels.repeat(2))
    assert (
        with_duplicates.predict(near_duplicates, reject=0.05).limit
        == learner.adapt(examples).predict(near_duplicates, reject=0.05).limit
    )
    vectors = make_clusters(100)[0]
    pool = fu.Pool.learn(vectors.repeat(3, 1) + 0.01 * torch.randn(300, 16))
    assert pool.adapt({0: 0, 1: 1}).predict(make_clusters(400)[0], reject=0.05).labels.count(None) < 50


def test_audit_of_array_excludes_examples():
    vectors, labels = make_clusters(20)
    classifier = VECTOR_LEARNER.adapt(vectors, dict(enumerate(labels[:8].tolist())))
    assert sorted(classifier.predict(vectors).audit(20).indices) == list(range(8, 20))
    assert len(classifier.predict(make_clusters(12)[0]).audit(20)) == 12


def test_to_folders_raises_file_exists_error_for_changed_class(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    Predictions(torch.eye(2)[:1], ("oak", "elm"), paths=(tmp_path / "a.png",)).to_folders(tmp_path / "sorted")
    with pytest.raises(FileExistsError, match="is now 'elm'"):
        Predictions(torch.eye(2)[1:], ("oak", "elm"), paths=(tmp_path / "a.png",)).to_folders(tmp_path / "sorted")
    assert [path.name for path in (tmp_path / "sorted").iterdir() if path.is_dir()] == ["oak"]


@pytest.mark.parametrize("name", ["{}/same.bmp", "{}.bmp"])
def test_to_folders_compares_linear_number_of_files(name, tmp_path, monkeypatch):
    paths = [tmp_path / "pool" / name.format(intensity) for intensity in range(60)]
    for intensity, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), intensity).save(path)
    compare = Mock(wraps=filecmp.cmp)
    monkeypatch.setattr(filecmp, "cmp", compare)
    for batch in (paths[:30], paths[30:], paths[::-1]):
        Predictions(torch.ones(len(batch), 1), ("oak",), paths=tuple(batch)).to_folders(tmp_path / "sorted")
    assert sorted(Image.open(file).getpixel((0, 0)) for file in (tmp_path / "sorted/oak").iterdir()) == list(range(60))
    assert compare.call_count <= 2 * 60


def test_to_folders_copies_files_that_differ_in_one_pixel(tmp_path):
    paths = tuple(tmp_path / side / "same.bmp" for side in "ab")
    for intensity, path in enumerate(paths):
        path.parent.mkdir()
        image = Image.new("L", (512, 512))
        image.putpixel((0, 0), intensity)
        image.save(path)
    Predictions(torch.ones(2, 1), ("oak",), paths=paths).to_folders(tmp_path / "sorted")
    assert sorted(file.name for file in (tmp_path / "sorted/oak").iterdir()) == ["same (2).bmp", "same.bmp"]


def test_to_csv_matches_to_dict(tmp_path):
    predictions = Predictions(torch.tensor([[0.25, 0.75], [0.5, 0.5]]), ("oak", "elm"), threshold=0.6)
    table = predictions.to_dict()
    assert table == {
        "image": [0, 1],
        "label": ["elm", None],
        "confidence": [0.75, 0.5],
        "p(oak)": [0.25, 0.5],
        "p(elm)": [0.75, 0.5],
    }
    predictions.to_csv(tmp_path / "a.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv").fillna(""), pd.DataFrame(table).fillna(""))


@pytest.mark.parametrize("names", [list("abcdefghijklmnop"), range(400, 560, 10), range(16)])
@pytest.mark.parametrize("use_pool", [False, True])
def test_dataframe_columns_are_matched_by_name(use_pool, names, tmp_path):
    vectors, labels = make_clusters(40)
    table = pd.DataFrame(vectors.numpy(), columns=names)
    label_table = dict(enumerate(labels[:12].tolist()))
    classifier = fu.Pool.learn(table).adapt(label_table) if use_pool else VECTOR_LEARNER.adapt(table, label_table)
    classifier.save(tmp_path / "a.fsu")
    classifier = fu.Classifier.load(tmp_path / "a.fsu")
    expected = classifier.predict(vectors).probabilities
    reversed_table = table[table.columns[::-1]]
    for same in (reversed_table, reversed_table.rename(columns=str), pd.DataFrame(vectors.numpy())):
        torch.testing.assert_close(classifier.predict(same).probabilities, expected)
    torch.testing.assert_close(classifier.predict(reversed_table.iloc[3]).probabilities, expected[3:4])


@pytest.mark.parametrize("names", [list("abcdefghijklmnop"), range(400, 560, 10), range(16)])
def test_renamed_column_raises_value_error(names):
    vectors, labels = make_clusters(12)
    table = pd.DataFrame(vectors.numpy(), columns=names)
    with pytest.raises(ValueError, match=rf"lacks \['{names[0]}'\] and adds \['z'\]"):
        VECTOR_LEARNER.adapt(table, labels).predict(table.rename(columns={names[0]: "z"}))


def test_learner_keeps_training_column_order():
    table = pd.DataFrame(torch.randn(20, 3).numpy(), columns=["a", "b", "c"])
    learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Linear(3, 3)))
    learner.fit(fu.TaskSampler(table, torch.sin), steps=1, progress=False)
    torch.testing.assert_close(learner.embed(table[["c", "a", "b"]]), learner.embed(table.to_numpy()))
