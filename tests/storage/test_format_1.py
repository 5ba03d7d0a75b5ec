"""Files of format 1 keep their predictions, also after they are saved again."""

import json
from pathlib import Path

import pytest
import torch
from storage.format_1_inputs import EXAMPLES, QUERIES, TinyClassifier, make_high_bit_depth_images

import fewshot_unsup as fu

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((FIXTURES / "answers-v1.json").read_text())
BACKBONES = {
    "pretrained": lambda: fu.Pretrained(TinyClassifier(), size=24),
    "squeezing": lambda: fu.Pretrained(TinyClassifier(has_convolutional_head=True)),
}


@pytest.mark.parametrize(
    "name", ["handwriting", "matching", "nearest", "imp", "maml", "normalised", "deep", *BACKBONES]
)
def test_classifier_keeps_predictions(name, tmp_path):
    queries = {"normalised": EXAMPLES.flip(2) / 64 - 2, "deep": make_high_bit_depth_images()}.get(name, QUERIES)
    path = FIXTURES / f"{'nearest' if name == 'deep' else name}-v1.fsu"
    for _ in range(2):
        classifier = fu.Classifier.load(path, backbone=BACKBONES.get(name, lambda: None)(), device="cpu")
        actual = classifier.predict(queries).probabilities
        torch.testing.assert_close(actual, torch.tensor(EXPECTED[name]), atol=1e-3, rtol=0)
        path = tmp_path / "again.fsu"
        classifier.save(path)


def test_checkpoint_resumes_only_with_same_sampler(tmp_path):
    def fit_learner(images=EXAMPLES, ways=3):
        learner = fu.MetaLearner(fu.ProtoNet(fu.Conv4(1, 3)), precision="float32", device="cpu")
        tasks = fu.TaskSampler(images, fu.augment.HorizontalFlip(1), ways=ways, batch_size=2)
        return learner.fit(tasks, steps=6, checkpoint=tmp_path / "run.fsu", progress=False)

    (tmp_path / "run.fsu").write_bytes((FIXTURES / "checkpoint-v1.fsu").read_bytes())
    for other in ({"images": 255 - EXAMPLES}, {"ways": 4}):
        with pytest.raises(ValueError, match="another sampler"):
            fit_learner(**other)
    assert fit_learner().training_loss == pytest.approx(EXPECTED["checkpoint"], abs=1e-3)
