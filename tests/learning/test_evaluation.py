import gc
import statistics

import pytest
import torch
from helpers import assert_equal, copy_state, every_method, make_labeled_sampler, make_random_task, make_small_method

import fewshot_unsup as fu


@every_method
def test_evaluate_matches_reference_loop(name, characters):
    method, sampler = (
        make_small_method(name).double().eval(),
        make_labeled_sampler(characters.test, shots=2, batch_size=3),
    )
    tasks = fu.Task.join([sampler.draw(index) for index in range(4)]).split(1)[:10]
    expected = [(method(*task[:3]).argmax(2) == task.query_y).double().mean().item() for task in tasks]
    result = fu.MetaLearner(method).evaluate(sampler, tasks=10)
    assert result.per_task.tolist() == pytest.approx(expected)
    assert result.accuracy == pytest.approx(statistics.mean(expected))
    assert result.ci95 == pytest.approx(1.96 * statistics.stdev(expected) / 10**0.5)
    assert str(result) == f"{100 * result.accuracy:.2f}% ± {100 * result.ci95:.2f} (10 tasks, inductive)"


def test_metric_methods_embed_each_image_once(characters):
    backbone, batch_sizes = torch.nn.Flatten(), []
    backbone.register_forward_hook(lambda module, inputs, output: batch_sizes.append(len(output)))
    fu.MetaLearner(fu.ProtoNet(backbone)).evaluate(make_labeled_sampler(characters.test), tasks=1000)
    support, *queries = batch_sizes[:3]  # The first task, for the transduction check.
    assert (support, queries) == (3, [8, 8])
    assert sum(batch_sizes[3:]) == len(characters.test)


@every_method
def test_evaluate_has_no_side_effects_and_is_repeatable(name, characters):
    learner, sampler = fu.MetaLearner(make_small_method(name)), make_labeled_sampler(characters.test)
    learner.method.backbone.norms[1].eval()
    before = copy_state(learner.method), [module.training for module in learner.method.modules()]
    expected = learner.evaluate(sampler, 16).per_task
    assert sampler.state_dict()["position"] == 0
    next(iter(sampler))
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            assert_equal(learner.evaluate(sampler, 16).per_task, expected)
    assert_equal((copy_state(learner.method), [module.training for module in learner.method.modules()]), before)


@every_method
def test_memory_is_constant_over_1000_tasks(name):
    allocated_bytes = []

    def generate_batches():
        for index in range(20):
            if index in (2, 19):
                gc.collect()
                allocated_bytes.append(sum(item.nbytes for item in gc.get_objects() if type(item) is torch.Tensor))
            yield make_random_task(tasks=50, shots=1, queries=1)

    assert len(fu.MetaLearner(make_small_method(name)).evaluate(generate_batches(), 1000).per_task) == 1000
    assert allocated_bytes[1] <= allocated_bytes[0]


def test_evaluate_raises_for_empty_source_and_nan_logits():
    learner, task = fu.MetaLearner(make_small_method("protonet")), make_random_task()
    with pytest.raises(ValueError, match="no tasks"):
        learner.evaluate([])
    with pytest.raises(FloatingPointError, match="NaN"):
        learner.evaluate([task._replace(query_x=task.query_x * torch.nan)])


class QueryCenteringMethod(fu.methods.MetricMethod):
    def compare(self, support, labels, queries, ways):
        return (queries - queries.mean(1, keepdim=True)) @ fu.nn.class_means(support, labels, ways).mT


def make_batch_statistics_method():
    return fu.ProtoNet(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.BatchNorm1d(256, track_running_stats=False)))


@pytest.mark.parametrize(
    "make_method", [lambda: QueryCenteringMethod(torch.nn.Flatten()), make_batch_statistics_method]
)
def test_evaluate_detects_transductive_method(make_method, characters, examples):
    learner, sampler = fu.MetaLearner(make_method()), make_labeled_sampler(characters.test)
    for source in (sampler, iter(sampler)):
        assert "8 tasks, transductive" in str(learner.evaluate(source, 8))
    with pytest.raises(ValueError, match=r"depend on the other images|more than 1 value"):
        learner.adapt(*examples)


@pytest.mark.parametrize("per_pass", [1, 5, 100])
def test_rebatching_preserves_per_task_accuracy(per_pass, monkeypatch):
    method = fu.MAML(torch.nn.Linear(6, 4), 4, ways=3).double().eval()
    monkeypatch.setattr(method, "tasks_per_pass", lambda task: per_pass)
    # All have one shape, but different numbers of ways.
    labels = [(torch.arange(6) % ways).expand(2, 6) for ways in (3, 3, 3, 2, 2, 3)]
    batches = [fu.Task(torch.randn(2, 6, 6).double(), y, torch.randn(2, 6, 6).double(), y) for y in labels]
    expected = torch.cat([(method(*batch[:3]).argmax(2) == batch.query_y).double().mean(1) for batch in batches])

    def generate_in_shared_buffer():
        buffer = fu.Task.join(batches[:1])
        for batch in batches:
            yield fu.Task(*map(torch.Tensor.copy_, buffer, batch))

    torch.testing.assert_close(fu.MetaLearner(method).evaluate(generate_in_shared_buffer()).per_task, expected)
