import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import (
    METHODS,
    assert_equal,
    every_method,
    make_aal_sampler,
    make_labeled_sampler,
    make_random_task,
    make_small_method,
)
from torch import nn
from torch.utils.data import DataLoader

import fewshot_unsup as fu
from fewshot_unsup.storage import archive

FIXTURES = Path(__file__).parents[1] / "fixtures"
GRADIENT = torch.linspace(0, 1, 3 * 16 * 16).view(3, 1, 16, 16)


def make_custom_backbone():
    return nn.Sequential(
        nn.Conv2d(1, 2, 1), nn.Conv2d(2, 2, 5, stride=4), nn.BatchNorm2d(2), nn.Dropout(0.2), nn.Flatten()
    )


def make_learner(name):
    torch.manual_seed(0)
    return fu.MetaLearner(make_small_method(name), device="cpu")


def raise_at_step(step, error):
    def log_metrics(metrics):
        if metrics["step"] == step and "training_loss" in metrics:
            raise error

    return log_metrics


def test_new_process_reproduces_predictions_from_saved_and_exported_files(tmp_path, examples):
    expected = {}
    for name in METHODS:
        classifier = make_learner(name).adapt(*examples)
        classifier.save(tmp_path / f"{name}.fsu"), classifier.export(tmp_path / f"{name}.pt2")
        expected[name] = classifier.predict(examples[0]).probabilities
        assert repr(fu.Classifier.load(tmp_path / f"{name}.fsu")) == repr(classifier)
    torch.save(examples[0], tmp_path / "images.pt")
    program = f"""
import json, sys, torch
images, exported, extra_files = torch.load("images.pt"), {{}}, {{"classifier.json": ""}}
for name in {list(METHODS)}:
    model = torch.export.load(name + ".pt2", extra_files=extra_files).module()
    exported[name] = torch.cat([model(images[:1] / 255), model(images[1:] / 255)]).detach()
assert "fewshot_unsup" not in sys.modules
import fewshot_unsup as fu
loaded = {{name: fu.Classifier.load(name + ".fsu", device="cpu").predict(images).probabilities for name in exported}}
torch.save((exported, loaded, extra_files["classifier.json"]), "outputs.pt")
"""
    with zipfile.ZipFile(tmp_path / "maml.pt2") as exported:
        assert not any(b".py" in exported.read(name) for name in exported.namelist() if name.endswith(".json"))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    exported, loaded, extra_files = torch.load(tmp_path / "outputs.pt")
    torch.testing.assert_close(loaded, expected)
    torch.testing.assert_close(exported, expected, atol=1e-3, rtol=0)
    assert json.loads(extra_files) == {"classes": ["ash", "elm", "fir", "oak", "yew"], "shape": [1, 16, 16]}


@every_method
def test_10_steps_save_load_10_steps_equals_20_steps(name, tmp_path, characters):
    def fit_learner(learner, **options):
        validation = {
            "validation": make_labeled_sampler(characters.validation),
            "validation_tasks": 8,
            "validations": 4,
        }
        return learner.fit(make_aal_sampler(characters.train.images), progress=False, **validation, **options)

    uninterrupted, interrupted = make_learner(name), make_learner(name)
    expected = fit_learner(uninterrupted, steps=20)
    assert fit_learner(interrupted, steps=20, log=raise_at_step(10, KeyboardInterrupt)).steps == 10
    interrupted.save(tmp_path / "half.fsu")
    resumed = fu.MetaLearner.load(tmp_path / "half.fsu", device="cpu")
    assert fit_learner(resumed).training_loss == expected.training_loss
    assert_equal(resumed.method.state_dict(), uninterrupted.method.state_dict())


def test_second_run_after_load_continues_stream_and_optimizer(tmp_path, characters):
    learner, tasks = make_learner("protonet"), make_aal_sampler(characters.train.images)
    learner.optimizer = torch.optim.SGD(learner.method.backbone.norms.parameters(), 0.1, momentum=0.9)
    learner.fit(tasks, steps=5, progress=False)
    learner.save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu", device="cpu")
    expected = learner.fit(tasks, steps=5, progress=False).training_loss
    assert loaded.fit(make_aal_sampler(characters.train.images), steps=5, progress=False).training_loss == expected


@pytest.mark.parametrize("workers", [0, 2])
def test_checkpoint_resumes_after_crash_with_same_dropout_masks(tmp_path, characters, workers):
    def fit_learner(**options):
        torch.manual_seed(0)
        learner = fu.MetaLearner(
            fu.ProtoNet(make_custom_backbone()).to(memory_format=torch.channels_last), device="cpu"
        )
        tasks = DataLoader(make_aal_sampler(characters.train.images), batch_size=None, num_workers=workers)
        learner.fit(tasks, progress=False, **{"steps": 20} | options)
        return learner.method.state_dict()

    with pytest.raises(SystemExit):
        fit_learner(checkpoint=tmp_path / "run.fsu", log=raise_at_step(13, SystemExit))
    log = []
    assert_equal(fit_learner(checkpoint=tmp_path / "run.fsu", log=log.append), fit_learner())
    assert log[0]["step"] == 13
    with pytest.raises(ValueError, match="another budget"):
        fit_learner(checkpoint=tmp_path / "run.fsu", steps=15)


def test_load_requires_instance_of_custom_backbone(tmp_path, examples):
    classifier = fu.MetaLearner(fu.MAML(make_custom_backbone(), 18, 3)).adapt(*examples)
    classifier.save(tmp_path / "a.fsu")
    with pytest.raises(ValueError, match="Pass a new instance as backbone="):
        fu.Classifier.load(tmp_path / "a.fsu")
    with pytest.raises(ValueError, match="do not match"):
        fu.Classifier.load(tmp_path / "a.fsu", backbone=nn.Linear(2, 2))
    loaded = fu.Classifier.load(tmp_path / "a.fsu", backbone=make_custom_backbone())
    assert_equal(loaded.predict(GRADIENT).probabilities, classifier.predict(GRADIENT).probabilities)


def test_frozen_weights_stay_frozen_and_keep_their_statistics(tmp_path):
    backbone = fu.Conv4(1, 8).requires_grad_(False)
    fu.MetaLearner(fu.MAMLPlusPlus(backbone, 8, 3)).save(tmp_path / "a.fsu")
    head = nn.Sequential(backbone, nn.Linear(8, 4))
    for learner in (fu.MetaLearner.load(tmp_path / "a.fsu"), fu.MetaLearner(fu.ProtoNet(head))):
        frozen = next(module for module in learner.method.modules() if isinstance(module, fu.Conv4))
        before = {name: value.clone() for name, value in frozen.state_dict().items()}
        learner.fit([make_random_task()], steps=2, progress=False)
        assert_equal(frozen.state_dict(), before)


def test_crash_during_save_keeps_previous_file(tmp_path, monkeypatch):
    make_learner("protonet").save(tmp_path / "a.fsu")
    monkeypatch.setattr("os.fsync", lambda file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        make_learner("maml").save(tmp_path / "a.fsu")
    assert isinstance(fu.MetaLearner.load(tmp_path / "a.fsu").method, fu.ProtoNet)
    assert [path.name for path in tmp_path.iterdir()] == ["a.fsu"]


def test_truncated_newer_and_pickled_files_raise_value_error(tmp_path, monkeypatch):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save(Payload(), tmp_path / "pickled.fsu")
    (tmp_path / "truncated.fsu").write_bytes((FIXTURES / "learner-v1.fsu").read_bytes()[:-10])
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", archive.VERSION + 1)
        make_learner("protonet").save(tmp_path / "newer.fsu")
    for path, message in [
        (tmp_path / "pickled.fsu", "not a saved MetaLearner"),
        (tmp_path / "truncated.fsu", "is truncated"),
        (tmp_path / "newer.fsu", "Upgrade fewshot_unsup"),
        (FIXTURES / "classifier-v1.fsu", "holds a Classifier"),
    ]:
        with pytest.raises(ValueError, match=message):
            fu.MetaLearner.load(path)
    assert not (tmp_path / "ran").exists()


def test_format_1_classifier_and_learner_keep_their_state():
    expected = json.loads((FIXTURES / "expected-v1.json").read_text())
    classifier = fu.Classifier.load(FIXTURES / "classifier-v1.fsu", device="cpu")
    assert list(classifier.classes) == expected["classes"]
    assert classifier.held_out.confusion.tolist() == expected["confusion"]
    torch.testing.assert_close(
        classifier.predict(GRADIENT).probabilities, torch.tensor(expected["probabilities"]), atol=1e-3, rtol=0
    )
    learner = fu.MetaLearner.load(FIXTURES / "learner-v1.fsu", device="cpu")
    task = fu.Task(GRADIENT[None], torch.arange(3)[None], GRADIENT[None].mT, torch.arange(3)[None])
    assert learner.fit([task], progress=False).training_loss == pytest.approx(expected["training_loss"], abs=1e-3)


def test_checkpoint_raises_value_error_for_other_images(tmp_path):
    def fit_learner(images):
        return make_learner("protonet").fit(
            make_aal_sampler(images), steps=2, checkpoint=tmp_path / "run.fsu", progress=False
        )

    images, others = torch.rand(2, 9, 1, 16, 16)
    assert fit_learner(images).training_loss == fit_learner(images).training_loss
    with pytest.raises(ValueError, match="another sampler"):
        fit_learner(others)


def test_save_preserves_file_mode_and_symlink(tmp_path):
    make_learner("protonet").save(tmp_path / "real.fsu")
    (tmp_path / "real.fsu").chmod(0o600)
    (tmp_path / "link.fsu").symlink_to(tmp_path / "real.fsu")
    make_learner("maml").save(tmp_path / "link.fsu")
    assert (tmp_path / "link.fsu").is_symlink()
    assert (tmp_path / "real.fsu").stat().st_mode & 0o777 == 0o600
    assert isinstance(fu.MetaLearner.load(tmp_path / "real.fsu").method, fu.MAML)


def test_save_and_export_do_not_overwrite_label_csv(examples, tmp_path):
    text = "image,label\n1.png,oak\n2.png,elm\n"
    (tmp_path / "labels.csv").write_text(text)
    (tmp_path / "link.pt2").symlink_to(tmp_path / "labels.csv")
    classifier = make_learner("protonet").adapt(*examples)
    with pytest.raises(FileExistsError):
        classifier.save(tmp_path / "labels.csv")
    with pytest.raises(FileExistsError):
        classifier.export(tmp_path / "link.pt2")
    assert (tmp_path / "labels.csv").read_text() == text
