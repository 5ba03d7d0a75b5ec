"""Files of format 2 keep their predictions."""

import json
from pathlib import Path

import pytest
import torch
from storage.format_1_inputs import EXAMPLES, LABELS, QUERIES

import fewshot_unsup as fu

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXPECTED = json.loads((FIXTURES / "answers-v2.json").read_text())
LOADERS = {
    "classifier": lambda path: fu.Classifier.load(path, device="cpu"),
    "learner": lambda path: fu.MetaLearner.load(path, device="cpu").adapt(EXAMPLES, LABELS),
    "pool": lambda path: fu.Pool.load(path, device="cpu").adapt(dict(enumerate(LABELS))),
}


@pytest.mark.parametrize("kind", LOADERS)
def test_each_kind_of_file_keeps_predictions(kind):
    predictions = LOADERS[kind](FIXTURES / f"{kind}-v2.fsu").predict(QUERIES)
    expected = torch.tensor(EXPECTED["pool" if kind == "pool" else "classifier"])
    actual = torch.column_stack([predictions.probabilities, predictions.scores])
    # A pool's new classifier gets a new OOD scorer, since the stored one consists of pool rows.
    columns = slice(-1 if kind == "pool" else None)
    torch.testing.assert_close(actual[:, columns], expected[:, columns], atol=2e-3, rtol=0)
