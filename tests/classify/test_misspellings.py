import pytest
import torch

import fewshot_unsup as fu

CLUSTERS = torch.arange(60) % 3
GENERATOR = torch.Generator().manual_seed(0)
VECTORS = torch.randn(3, 32, generator=GENERATOR)[CLUSTERS] + 0.1 * torch.randn(60, 32, generator=GENERATOR)


@pytest.fixture(params=["pool", "learner"])
def adapt_with_label(request):
    """Adapts to five examples each of clusters 0 ("stage1 larva") and 1 ("adult"), and one further label."""

    def adapt_classifier(index, label):
        labels = dict.fromkeys(range(0, 15, 3), "stage1 larva") | dict.fromkeys(range(1, 15, 3), "adult")
        labels[index] = label
        if request.param == "pool":
            return fu.Pool.learn(VECTORS).adapt(labels)
        return fu.MetaLearner(fu.ProtoNet(torch.nn.Identity())).adapt(VECTORS, labels)

    return adapt_classifier


def test_misspelled_label_raises_value_error(adapt_with_label):
    with pytest.raises(ValueError, match=r"Image 31 .* 'adlut', and is predicted as 'adult'"):
        adapt_with_label(31, "adlut")


@pytest.mark.parametrize(
    ("index", "label"),
    [(30, "adlut"), (32, "adlut"), (32, "stage1 larvae"), (30, "stage2 larva")],
    ids=["other class", "new cluster", "new cluster near either class", "numbered class"],
)
def test_similar_name_stays_a_class_without_evidence_of_misspelling(adapt_with_label, index, label):
    assert label in adapt_with_label(index, label).classes
