"""`evaluate` scores exactly the tasks that its source yields, whatever their shapes and query order."""

import multiprocessing

import numpy as np
import pytest
import torch
from helpers import WIDTH, assert_equal, make_small_method
from torch import nn
from torch.utils.data import DataLoader

import fewshot_unsup as fu

LABELS = torch.arange(8).repeat_interleave(10)
FEATURES = nn.functional.one_hot(LABELS) + 0.3 * torch.randn(80, 8, generator=torch.Generator().manual_seed(0))


def make_learner():
    return fu.MetaLearner(fu.ProtoNet(nn.Identity()), device="cpu")


def compute_reference_accuracies(method, batches):
    return torch.cat([(method.eval()(*batch[:3]).argmax(2) == batch.query_y).double().mean(1) for batch in batches])


def negate_queries(batch):
    return batch._replace(query_x=-batch.query_x)


class FourWaySampler(fu.sampling.PoolSampler):
    def choose(self, rng):
        classes = np.stack([rng.permutation(8)[:4] for _ in range(self.batch_size)])
        indices = 10 * classes[..., None] + rng.permutation(10)[:4]
        return indices[..., :2], indices[..., 2:]


class OverridesMake(FourWaySampler):
    def make(self, rng):
        return negate_queries(super().make(rng))


class OverridesDraw(FourWaySampler):
    def draw(self, index):
        return negate_queries(super().draw(index)).split(3)[0]  # Also fewer tasks than batch_size.


class OverridesIter(FourWaySampler):
    def __iter__(self):
        return map(negate_queries, super().__iter__())


class OverridesLoaderIter(DataLoader):
    def __iter__(self):
        return map(negate_queries, super().__iter__())


SOURCES = {
    "make": lambda: OverridesMake(FEATURES, length=6),
    "draw": lambda: OverridesDraw(FEATURES, length=6),
    "sampler __iter__": lambda: OverridesIter(FEATURES, length=6),
    "loader __iter__": lambda: OverridesLoaderIter(FourWaySampler(FEATURES, length=6), batch_size=None),
    "collate_fn": lambda: DataLoader(FourWaySampler(FEATURES, length=6), batch_size=None, collate_fn=negate_queries),
    "batching collate_fn": lambda: DataLoader(
        FourWaySampler(FEATURES, length=6), batch_size=2, collate_fn=lambda items: negate_queries(fu.Task.join(items))
    ),
}


@pytest.mark.parametrize("name", SOURCES)
def test_evaluate_scores_tasks_that_source_yields_from_its_start(name):
    learner, source = make_learner(), SOURCES[name]()
    expected = compute_reference_accuracies(learner.method, source)[:17]
    assert expected.mean() < 0.1
    assert_equal(learner.evaluate(source, 17).per_task, expected)
    assert getattr(source, "dataset", source).position == 6


@pytest.mark.skipif("forkserver" not in multiprocessing.get_all_start_methods(), reason="no forkserver")
def test_evaluate_runs_collate_fn_in_persistent_workers_and_keeps_sampler_position():
    learner, sampler = make_learner(), fu.LabeledTaskSampler(FEATURES, LABELS)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "forkserver"}
    loader = DataLoader(sampler, batch_size=2, collate_fn=fu.Task.join, **options)
    workers_before = set(multiprocessing.active_children())
    assert_equal(learner.evaluate(loader, 20).per_task, learner.evaluate(sampler, 20).per_task)
    assert set(multiprocessing.active_children()) <= workers_before
    assert (sampler.position, loader.persistent_workers) == (0, True)


def test_compare_gives_models_same_tasks_from_random_collate_fn_with_shared_buffer():
    sampler = fu.LabeledTaskSampler(FEATURES, LABELS)
    buffer = sampler.draw(0)

    def collate_with_noise(batch):
        batch = batch._replace(query_x=batch.query_x + 0.3 * torch.randn_like(batch.query_x))
        return fu.Task(*map(torch.Tensor.copy_, buffer, batch))

    loader = DataLoader(sampler, batch_size=None, collate_fn=collate_with_noise)
    comparison = fu.compare({"a": make_learner(), "b": make_learner()}, loader, 16)
    assert comparison.head_to_head("a", "b").ties == 16
    assert not torch.equal(*comparison.results["a"].per_task.split(8))


def test_evaluate_uses_overridden_solve_of_metric_method():
    class NegatedProtoNet(fu.ProtoNet):
        def solve(self, support_x, support_y, query_x):
            return -super().solve(support_x, support_y, query_x)

    learner, sampler = fu.MetaLearner(NegatedProtoNet(nn.Identity()), device="cpu"), FourWaySampler(FEATURES)
    assert_equal(learner.evaluate(sampler, 8).per_task, compute_reference_accuracies(learner.method, [sampler.draw(0)]))


class QueryIndexMethod(fu.methods.MetricMethod):
    """Predicts that the queries are sorted by class."""

    def compare(self, support, labels, queries, ways):
        predicted = torch.arange(queries.shape[1]) * ways // queries.shape[1]
        return nn.functional.one_hot(predicted, ways).float().expand(len(queries), -1, -1)


def test_query_order_does_not_leak_labels_from_sampler_or_list():
    learner, sampler = fu.MetaLearner(QueryIndexMethod(nn.Identity()), device="cpu"), FourWaySampler(FEATURES)
    batches = [sampler.draw(index) for index in range(50)]
    assert compute_reference_accuracies(learner.method, batches).mean() == 1
    result = learner.evaluate(sampler, 400)
    assert result.accuracy == pytest.approx(0.25, abs=0.03)
    assert_equal(learner.evaluate(batches, 400).per_task, result.per_task)
    assert_equal(batches[0], sampler.draw(0))


@pytest.mark.parametrize("name", ["protonet", "selecting", "nearest", "imp", "maml", "maml++"])
def test_variable_ways_and_shots_match_reference_loop(name, characters):
    gradient_based = {"maml": fu.MAML, "maml++": fu.MAMLPlusPlus}.get(name)
    method = gradient_based(fu.Conv4(1, WIDTH), WIDTH, 6, inner_steps=2) if gradient_based else make_small_method(name)
    sampler = fu.LabeledTaskSampler(characters.test, ways=(2, 6), shots=(1, 3), queries=2)
    batches = [sampler.draw(index) for index in range(12)]
    assert len({batch.support_y.shape for batch in batches}) > 3
    expected = compute_reference_accuracies(method.double(), batches)
    assert_equal(fu.MetaLearner(method, device="cpu").evaluate(sampler, 12).per_task, expected)


@pytest.mark.filterwarnings("ignore:.*omit")
def test_results_count_omitted_classes_and_saved_history_keeps_count(tmp_path):
    sampler = fu.LabeledTaskSampler(FEATURES[7:-6], LABELS[7:-6], ways=3)  # Classes 0 and 7 have 3 and 4 examples.
    loader = DataLoader(sampler, batch_size=None, collate_fn=negate_queries)
    learner = fu.MetaLearner(fu.ProtoNet(nn.Linear(8, 4)))
    for source in (sampler, loader):
        assert str(learner.evaluate(source, 8)).endswith("(8 tasks, inductive, 2 undersized classes omitted)")
        assert fu.compare({"a": learner, "b": learner}, source, 8).results["b"].omitted_class_count == 2
    learner.fit(sampler, steps=1, validation=loader, validation_tasks=8, progress=False)
    learner.save(tmp_path / "a.fsu")
    loaded = fu.MetaLearner.load(tmp_path / "a.fsu", backbone=nn.Linear(8, 4))
    assert loaded.history.validation[1].omitted_class_count == 2
