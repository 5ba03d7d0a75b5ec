import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import fewshot_unsup as fu
from fewshot_unsup.sampling import knn
from fewshot_unsup.sampling.class_size import estimate_class_size


def find_mutual_neighbors_naively(features, count):
    order = torch.cosine_similarity(features[:, None], features, 2).fill_diagonal_(-2).argsort(descending=True)
    ranked = order[:, :count].tolist()
    return [[other for other in others if row in ranked[other]] for row, others in enumerate(ranked)]


@given(st.integers(6, 60), st.integers(1, 5))
def test_chunked_search_matches_naive_search(count, nearest):
    features = torch.randn(count, 4, dtype=torch.float64)
    expected = [
        ((others or [row]) * nearest)[:nearest]
        for row, others in enumerate(find_mutual_neighbors_naively(features, nearest))
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(knn, "_CPU_CHUNK_ELEMENTS", 1)
        assert knn.find_mutual_neighbors(features, nearest, smoothing=0).tolist() == expected


def test_smoothing_increases_same_cluster_recall():
    clusters = torch.arange(1000) % 50
    features = torch.randn(50, 32)[clusters] + 1.2 * torch.randn(1000, 32)
    neighbor_tables = [knn.find_mutual_neighbors(features, 20, smoothing).tolist() for smoothing in (0, 2)]
    unsmoothed, smoothed = (
        sum(other != row and (other - row) % 50 == 0 for row, others in enumerate(table) for other in set(others))
        for table in neighbor_tables
    )
    assert smoothed > 1.3 * unsmoothed


@pytest.mark.parametrize("working_set", [40, 30])
def test_queries_are_same_cluster_neighbors_after_refresh(working_set):
    clusters = torch.randperm(40) % 8
    vectors = torch.eye(8)[clusters] + 0.01 * torch.randn(40, 8)
    sampler = fu.NeighbourTaskSampler(vectors, lambda x: x, ways=20, neighbours=1, working_set=working_set)
    assert torch.equal(*sampler.sources(0)[::2])
    device_sampler, batch_sizes = sampler.to("cpu"), []
    sampler.refresh(lambda x: batch_sizes.append(len(x)) or x)
    support, _, queries, _ = device_sampler.sources(0)
    assert sum(batch_sizes) == working_set
    assert torch.equal(clusters[support], clusters[queries])
    assert (support != queries).sum() >= 4


def test_quarter_turns_rotate_support_and_queries_equally():
    images = torch.rand(9, 1, 6, 6)
    sampler = fu.NeighbourTaskSampler(images, lambda x: x, ways=8, views=2, quarter_turns=True)
    task, sources = sampler.draw(0), sampler.sources(0)
    for views, labels, rows in [(*task[:2], sources.support_x), (*task[2:], sources.query_x)]:
        expected = [images[row].rot90(int(label), (1, 2)) for row, label in zip(rows[0], labels[0], strict=True)]
        assert torch.equal(views[0], torch.stack(expected))


def test_state_dict_restores_neighbor_table():
    vectors = torch.randn(40, 8)
    first, restored = (fu.NeighbourTaskSampler(vectors, lambda x: x, ways=20, neighbours=3) for _ in range(2))
    first.refresh(lambda x: x)
    assert not torch.equal(restored.draw(0).query_x, first.draw(0).query_x)
    restored.load_state_dict(first.state_dict())
    assert torch.equal(restored.draw(0).query_x, first.draw(0).query_x)


def make_neighbor_sampler(**options):
    vectors = torch.randn(40, 8, generator=torch.Generator().manual_seed(0))
    return fu.NeighbourTaskSampler(vectors, lambda x: x + 0.1 * torch.randn_like(x), ways=3, neighbours=3, **options)


@pytest.mark.parametrize(
    "source_kind", ["sampler", "DataLoader", "sampler with refreshing", "iterator with refreshing"]
)
def test_fit_refreshes_neighbors(source_kind):
    tasks, searches = make_neighbor_sampler(), []
    learner = fu.MetaLearner(fu.ProtoNet(torch.nn.Linear(8, 8)))
    learner.method.backbone.register_forward_hook(
        lambda layer, x, y: searches.append(len(y)) if not layer.training else None
    )
    source = {"DataLoader": DataLoader(tasks, batch_size=None), "iterator with refreshing": iter(tasks)}
    log = fu.recipes.refreshing(tasks, learner) if "refreshing" in source_kind else None
    learner.fit(source.get(source_kind, tasks), steps=120, log=log, progress=False)
    assert searches == [40]
    assert not torch.equal(tasks.sources(0).support_x, tasks.sources(0).query_x)


@pytest.mark.parametrize(("refreshes", "expected"), [(15, list(range(100, 4500, 301))), (0, [])])
def test_refreshes_are_evenly_spaced_in_each_run(refreshes, expected):
    tasks, searches = make_neighbor_sampler(refreshes=refreshes), []
    tasks.refresh = lambda embed: searches.append(step)
    for step in [*range(5001), *range(5001)]:
        tasks.follow(torch.clone, step, step / 5001)
    assert searches == 2 * expected


def test_gradient_based_method_requires_explicit_refresh():
    tasks, learner = make_neighbor_sampler(), fu.MetaLearner(fu.MAML(torch.nn.Linear(8, 8), 8, 3, inner_steps=1))
    with pytest.raises(TypeError, match="first call refresh"):
        learner.fit(tasks, steps=2, progress=False)
    tasks.refresh(torch.clone)
    assert learner.fit(tasks, steps=2, progress=False).steps == 2


def make_clusters(classes, size):
    labels = torch.randperm(classes * size) % classes
    return torch.randn(classes, 24)[labels] + 0.4 * torch.randn(len(labels), 24), labels


@pytest.mark.parametrize(("classes", "size"), [(300, 4), (60, 20), (15, 200)])
@pytest.mark.parametrize("has_duplicates", [False, True])
def test_estimate_class_size_matches_cluster_size(classes, size, has_duplicates):
    features, _ = make_clusters(classes, size)
    features = torch.cat([features, features[::4]]) if has_duplicates else features
    assert 0.8 * size <= estimate_class_size(features, np.random.default_rng(0)) <= 1.4 * size


@pytest.mark.parametrize(("classes", "size"), [(300, 4), (15, 200)])
def test_default_neighbor_count_covers_class(classes, size):
    features, labels = make_clusters(classes, size)
    sampler = fu.NeighbourTaskSampler(features, lambda x: x, views=32)
    sampler.refresh(torch.clone)
    support, _, queries, _ = (part[0] for part in sampler.sources(0))
    queries = queries.view(len(support), 32)
    assert (labels[queries] == labels[support, None]).float().mean() > 0.9
    cosines = torch.cosine_similarity(features[support, None], features, 2)
    ranks = cosines.argsort(descending=True).argsort().gather(1, queries)
    assert ranks.float().mean() > 0.35 * size


@pytest.mark.parametrize("features", [torch.eye(2), torch.ones(9, 3), torch.zeros(9, 3)])
def test_refresh_handles_degenerate_features(features):
    sampler = fu.NeighbourTaskSampler(features, lambda x: x, ways=2)
    sampler.refresh(torch.clone)
    assert sampler.sources(0).query_x.min() >= 0


def test_mirror_and_quarter_turns_give_eight_orientations():
    image = torch.rand(1, 1, 4, 4)
    sampler = fu.NeighbourTaskSampler(image.repeat(8, 1, 1, 1), lambda x: x, ways=8, quarter_turns=True, mirror=True)
    task = sampler.draw(0)
    assert torch.equal(task.support_x, task.query_x)
    assert len(task.support_x[0].unique(dim=0)) == 8
