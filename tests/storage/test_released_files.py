"""Files written by release 0.2.0, which cover every stored name, keep their results."""

import gzip
import json
from pathlib import Path

import pytest
import torch
from storage import format_cases as cases

import fewshot_unsup as fu

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def extract_fixture(name, directory):
    path = directory / f"{name}.fsu"
    path.write_bytes(gzip.decompress((FIXTURES / f"{name}.fsu.gz").read_bytes()))
    return path


def standardize_logits(predictions):
    """Return the standardized logits, without the last column of OOD scores."""
    logits = predictions[:, :-1].log()
    logits = logits - logits.mean(1, keepdim=True)
    return logits / logits.std()


def assert_predictions_match(classifier, name):
    expected = torch.tensor(EXPECTED[name]["predictions"])
    torch.testing.assert_close(cases.predict_queries(classifier, name), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", cases.CLASSIFIERS)
def test_classifier_keeps_predictions_after_load_and_after_saving_again(name, tmp_path):
    path = extract_fixture(name, tmp_path)
    for _ in range(2):
        classifier = fu.Classifier.load(path, device="cpu", **cases.LOAD_OPTIONS.get(name, dict)())
        assert_predictions_match(classifier, name)
        assert classifier.held_out.agreement == pytest.approx(EXPECTED[name]["held_out_accuracy"])
        limit = classifier.predict(cases.select_queries(name), reject=0.05).limit
        assert limit == pytest.approx(EXPECTED[name]["limit"], rel=1e-3)
        classifier.save(path)


def test_pool_keeps_paths_and_predictions_after_load_and_after_saving_again(tmp_path):
    path = extract_fixture("pool", tmp_path)
    for _ in range(2):
        pool = fu.Pool.load(path, device="cpu")
        assert [image.name for image in pool.paths] == [f"{index:02}.png" for index in range(24)]
        assert [image.name for image in pool.skipped] == ["truncated.png"]
        # The pool stores no calibration, so the logits match up to a positive factor.
        actual = cases.predict_queries(cases.adapt_pool(pool), "pool")
        expected = torch.tensor(EXPECTED["pool"]["predictions"])
        torch.testing.assert_close(standardize_logits(actual), standardize_logits(expected), atol=1e-3, rtol=1e-3)
        pool.save(path)


def test_new_classifier_of_released_pool_holds_no_unlabeled_row(tmp_path):
    pool = fu.Pool.load(extract_fixture("pool", tmp_path), device="cpu")
    classifier = cases.adapt_pool(pool)
    classifier.save(tmp_path / "classifier.fsu")
    saved = (tmp_path / "classifier.fsu").read_bytes()
    rows = pool.features[:, pool.ood_columns]
    assert sum(row.numpy().tobytes() in saved for row in rows) <= len(classifier.examples) < len(rows)


@pytest.mark.parametrize("name", cases.RUNS)
def test_checkpoint_resumes_with_expected_losses(name, tmp_path):
    path = extract_fixture(f"checkpoint_{name}", tmp_path)
    logged = []
    history = cases.fit_run(name, *cases.RUNS[name](), path, logged.append)
    assert logged[0]["step"] == cases.INTERRUPTED_STEP + 1
    assert history.training_loss == pytest.approx(EXPECTED[f"checkpoint_{name}"]["losses"], abs=1e-3)


@pytest.mark.parametrize("name", cases.RUNS)
def test_loaded_learner_continues_sampler_stream_and_optimizer(name, tmp_path):
    learner = fu.MetaLearner.load(extract_fixture(f"checkpoint_{name}", tmp_path), device="cpu")
    _, tasks = cases.RUNS[name]()
    history = learner.fit(tasks, progress=False)
    assert history.training_loss == pytest.approx(EXPECTED[f"checkpoint_{name}"]["losses"], abs=1e-3)


def make_other_optimizer():
    learner = cases.make_learner()
    learner.optimizer = torch.optim.Adam(learner.method.parameters(), 1e-3)
    return learner


def make_other_optimizer_option():
    learner = cases.make_learner()
    learner.optimizer.param_groups[0]["eps"] = 1e-3
    return learner


# One change for each key that identifies a run.
MISMATCHES = {
    "optimizer": ("task_list", make_other_optimizer, None),
    "optimizer option": ("task_list", make_other_optimizer_option, None),
    "frozen weights": ("labeled", lambda: cases.make_learner(fu.ProtoNet(cases.make_tied_layers(2e-3))), None),
    "task list": ("task_list", None, lambda: [cases.make_aal_tasks().draw(1)]),
    "labels": ("labeled", None, lambda: cases.make_labeled_tasks(torch.arange(24) // 4)),
    "images": ("aal", None, lambda: cases.make_aal_tasks(255 - cases.IMAGES)),
    "augmentation": ("aal", None, lambda: cases.make_aal_tasks(augmentation=fu.augment.VerticalFlip(1))),
    "sampler class": ("aal", None, cases.make_labeled_tasks),
    "sampler argument": ("boolean", None, lambda: fu.sampling.BooleanTaskSampler(4, 2, repeats=4)),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_checkpoint_of_different_run_raises_value_error(mismatch, tmp_path):
    name, make_learner, make_tasks = MISMATCHES[mismatch]
    path = extract_fixture(f"checkpoint_{name}", tmp_path)
    learner, tasks = cases.RUNS[name]()
    with pytest.raises(ValueError, match=r"checkpoint_\w+\.fsu"):
        cases.fit_run(name, make_learner() if make_learner else learner, make_tasks() if make_tasks else tasks, path)
