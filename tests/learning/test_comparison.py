import math
import statistics

import pytest
import scipy.stats
import torch

import fewshot_unsup as fu
from fewshot_unsup.sampling import BooleanTaskSampler

BASELINE = fu.MatchingNet(torch.nn.Identity())
WITH_SELECTOR = fu.MatchingNet(torch.nn.Identity(), selector=fu.AttentionalFeatureSelector())


def test_counts_and_p_value_match_reference_loop_and_scipy():
    sampler = BooleanTaskSampler(7, 2, batch_size=60)
    task = sampler.draw(0)
    first, second = ((method(*task[:3]).argmax(2) == task.query_y).sum(1) for method in (WITH_SELECTOR, BASELINE))
    comparison = fu.compare({"selecting": WITH_SELECTOR, "baseline": fu.MetaLearner(BASELINE)}, sampler, 60)
    expected = (first > second).sum(), (first < second).sum(), (first == second).sum()
    assert comparison.head_to_head("selecting", "baseline")[:3] == expected
    assert comparison.head_to_head("baseline", "selecting").p_value == pytest.approx(
        scipy.stats.wilcoxon(first, second)[1]
    )
    assert str(comparison.results["baseline"]) in str(comparison)
    assert "selecting against baseline" in str(comparison)


def test_models_get_same_tasks_from_iterator():
    comparison = fu.compare({"a": BASELINE, "b": BASELINE}, iter(BooleanTaskSampler(7, 2)), 30)
    assert comparison.head_to_head("a", "b") == (0, 0, 30, 1)


def test_multiple_seeds_use_welch_test(characters):
    seeds = [fu.ProtoNet(fu.Conv4(1, 4)) for _ in range(6)]
    test_tasks = fu.LabeledTaskSampler(characters.test)
    accuracies = [fu.MetaLearner(seed).evaluate(test_tasks, 200).accuracy for seed in seeds]
    comparison = fu.compare({"a": seeds[:3], "b": seeds[3:], "one": seeds[0]}, test_tasks, 200)
    assert comparison.results["a"].accuracy == pytest.approx(sum(accuracies[:3]) / 3)
    welch = scipy.stats.ttest_ind(accuracies[:3], accuracies[3:], equal_var=False)
    assert comparison.head_to_head("a", "b").p_value == pytest.approx(welch.pvalue)
    rows = repr(comparison).splitlines()
    assert ["not training seeds" in row for row in rows[-3:]] == [False, True, True]


def make_projections(seed_count):
    return [fu.ProtoNet(torch.nn.Linear(6, 2)) for _ in range(seed_count)]


def make_domain(noise):
    labels = torch.arange(120) % 6
    features = torch.eye(6)[labels] * torch.arange(1, 7) + noise * torch.randn(120, 6)
    return fu.LabeledTaskSampler(features, labels, ways=3)


def compute_seed_half_width(accuracies):
    return scipy.stats.ttest_1samp(accuracies, 0).confidence_interval().high - statistics.mean(accuracies)


def compute_task_half_width(values):
    return 1.96 * scipy.stats.sem(values.numpy())


def test_intervals_cover_variance_between_seeds_and_between_tasks():
    comparison = fu.compare({"a": make_projections(4), "b": BASELINE}, make_domain(0.5), 200)
    first, second = comparison.results.values()
    seed_half_width = compute_seed_half_width(comparison.seeds["a"])
    assert seed_half_width > compute_task_half_width(first.per_task)
    assert first.ci95 == pytest.approx(math.hypot(seed_half_width, compute_task_half_width(first.per_task)))
    assert second.ci95 == pytest.approx(compute_task_half_width(second.per_task))
    paired = math.hypot(seed_half_width, compute_task_half_width(first.per_task - second.per_task))
    assert comparison.estimate_difference("a", "b") == pytest.approx((first.accuracy - second.accuracy, paired))
    assert f"± {100 * first.ci95:.2f}" in str(comparison)


def test_p_value_covers_seeds_if_only_one_model_has_several():
    comparison = fu.compare({"a": make_projections(3), "b": BASELINE}, make_domain(0.5), 200)
    expected = scipy.stats.ttest_1samp(comparison.seeds["a"], comparison.results["b"].accuracy).pvalue
    assert comparison.head_to_head("b", "a").p_value == pytest.approx(expected)


@pytest.fixture
def domain_case():
    models = {"R&D_1": make_projections(3), "identity": fu.ProtoNet(torch.nn.Identity())}
    domains = {"clean": make_domain(0.3), "50% noise": make_domain(1.0)}
    return models, domains, fu.learning.compare_domains(models, domains, 50, baseline="identity")


def test_domain_dataframe_and_mean_match_separate_evaluations(domain_case):
    models, domains, table = domain_case
    # (domains, models, tasks): three seeds, then the baseline.
    learners = [fu.MetaLearner(method) for method in (*models["R&D_1"], models["identity"])]
    scores = torch.stack(
        [torch.stack([x.evaluate(source, 50).per_task for x in learners]) for source in domains.values()]
    )
    differences = scores[:, :3].mean(1) - scores[:, 3]
    row = table.to_dataframe().set_index(["domain", "model"]).loc["50% noise", "R&D_1"]
    paired = math.hypot(
        compute_seed_half_width(scores[1, :3].mean(1).tolist()), compute_task_half_width(differences[1])
    )
    expected = [float(scores[1, :3].mean()), float(differences[1].mean()), paired, 50, 3]
    assert [row.accuracy, row.difference, row.difference_ci95, row.task_count, row.seed_count] == pytest.approx(
        expected
    )

    seed_half_width = compute_seed_half_width(scores[:, :3].mean((0, 2)).tolist())
    ci95 = math.hypot(seed_half_width, *(compute_task_half_width(values) / 2 for values in differences))
    assert table.estimate_difference("R&D_1", "identity") == pytest.approx((float(differences.mean()), ci95))


def test_domain_tables_have_row_per_domain_and_escape_latex(domain_case):
    *_, table = domain_case
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.to_markdown().splitlines())
    assert header == ["domain", "R&D_1", "identity (baseline)"]
    assert [row[0] for row in rows] == ["clean", "50% noise", "mean"]
    result = table.comparisons["clean"].results["identity"]
    assert rows[0][2] == f"{100 * result.accuracy:.1f} ± {100 * result.ci95:.1f}"
    assert r"domain & R\&D\_1 & identity (baseline) \\" in table.to_latex()
    assert " & ".join([r"50\% noise", *rows[1][1:]]).replace("±", r"$\pm$") in table.to_latex()


def test_compare_domains_raises_for_unknown_baseline_or_missing_domain_names():
    models = {"a": BASELINE, "b": BASELINE}
    with pytest.raises(ValueError, match=r"baseline.*'c'"):
        fu.learning.compare_domains(models, {"clean": make_domain(0.3)}, baseline="c")
    with pytest.raises(ValueError, match="domains must be a non-empty dict"):
        fu.learning.compare_domains(models, make_domain(0.3))
