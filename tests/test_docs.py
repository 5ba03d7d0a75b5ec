"""Runs every Python block in the docs, and every example in a public docstring."""

import copy
import doctest
import inspect
import itertools
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import WAYS, compute_gradients, make_random_task
from PIL import Image
from torch import nn

import fewshot_unsup as fu
from benchmarks import tables
from fewshot_unsup.learning.budget import Budget

ROOT = Path(__file__).parents[1]
PAGES = [page for page in tables.PAGES if "```python" in page.read_text("utf-8")]


@pytest.fixture(scope="module")
def small_omniglot():
    return fu.datasets.synthetic_characters(classes=(60, 20, 20))


@pytest.fixture
def working_directory(tmp_path, monkeypatch, small_omniglot):
    """A working directory with the files that the docs mention."""
    monkeypatch.chdir(tmp_path)
    names = [f"unlabelled/{i}.jpg" for i in range(30)] + ["a.jpg", "b.png"]
    names += [f"labelled/{name}/{i}.png" for name in ("oak", "birch") for i in range(3)]
    for name, image in zip(names, small_omniglot.train.images, strict=False):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0].numpy()).save(name)


@pytest.fixture
def auto_labeling(monkeypatch):
    """Fills in every label CSV that is written."""
    to_csv = fu.images.Picks.to_csv

    def write_and_fill_in(picks, path):
        to_csv(picks, path)
        names = itertools.cycle(['"oak"', '"birch"'])
        Path(path).write_text(re.sub('""', lambda _: next(names), Path(path).read_text("utf-8")), "utf-8")

    monkeypatch.setattr(fu.images.Picks, "to_csv", write_and_fill_in)


@pytest.fixture
def docs_environment(working_directory, small_omniglot, tiny_encoders, auto_labeling, monkeypatch):
    """Budgets are cut to two steps, and every benchmark is a small synthetic one."""
    evaluate = fu.MetaLearner.evaluate
    monkeypatch.setattr(Budget, "get_progress", lambda self, steps, seconds: steps / 2)
    monkeypatch.setattr(fu.MetaLearner, "evaluate", lambda self, source, tasks=1000: evaluate(self, source, 8))
    substitutes = dict.fromkeys(["omniglot", "mini_imagenet", "cifar_fs"], small_omniglot)
    substitutes["mnist"] = small_omniglot[:2]
    substitutes["omniglot_characters"] = small_omniglot.train
    substitutes["omniglot_runs"] = [fu.LabeledTaskSampler(small_omniglot.test).draw(0)]
    for name, data in substitutes.items():
        monkeypatch.setattr(fu.datasets, name, lambda root=None, data=data: data)


def list_code_blocks(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def run_page(page):
    namespace = {}
    for block in list_code_blocks(page):
        # Plain loops are cut short too.
        block = block.replace("length=1000", "length=2").replace("steps = 1000", "steps = 2")
        exec(compile(block.replace("(100, 450, 800)", "(1,)"), str(page), "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, docs_environment):
    run_page(page)


def list_public_callables():
    calls = [getattr(fu, name) for name in fu.__all__]
    for module in (fu.datasets, fu.recipes, fu.interop, fu.plots):
        functions = [member for _, member in inspect.getmembers(module, inspect.isfunction)]
        calls += [member for member in functions if member.__module__.startswith(module.__name__)]
    for cls in (fu.Augmentation, fu.Pool, fu.MetaLearner, fu.Classifier, fu.classify.Predictions, fu.images.Picks):
        routines = inspect.getmembers(cls, inspect.isroutine)
        calls += [member for name, member in routines if name in vars(cls) and member.__doc__]
    return [call for call in calls if hasattr(call, "__qualname__") and not call.__name__.startswith("_")]


PUBLIC_CALLABLES = list_public_callables()


class OptionalOutputChecker(doctest.OutputChecker):
    def check_output(self, expected, actual, optionflags):
        return not expected or super().check_output(expected, actual, optionflags)


def test_every_public_call_has_an_example_that_runs(docs_environment):
    namespace = run_page(ROOT / "docs/api.md")
    runner = doctest.DocTestRunner(OptionalOutputChecker())
    for call in PUBLIC_CALLABLES:
        test = doctest.DocTestParser().get_doctest(call.__doc__, dict(namespace), call.__qualname__, None, None)
        assert test.examples, f"{call.__qualname__} has no example."
        assert runner.run(test).failed == 0, call.__qualname__


def test_generated_tables_match_the_recorded_runs():
    pages = [page.read_text("utf-8") for page in tables.PAGES]
    assert any("<!-- table: lake -->" in page for page in pages)
    assert list(map(tables.update_tables, pages)) == pages


def test_links_point_to_existing_files():
    for page in tables.PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def load_variant(name):
    """A class from the page on research, on a linear backbone."""
    [block] = [block for block in list_code_blocks(ROOT / "docs/research.md") if block.startswith(f"class {name}(")]
    namespace = {"fu": fu, "torch": torch}
    exec(block.partition("\n\n\n")[0], namespace)
    return namespace[name](nn.Linear(6, 4), 4, WAYS).double()


def compute_reference_loss(weights, x, y):
    return F.cross_entropy(F.linear(F.linear(x, *weights[:2]), *weights[2:]), y)


def run_gradient_descent(weights, rates, x, y, steps):
    for _ in range(steps):
        gradients = torch.autograd.grad(compute_reference_loss(weights, x, y), weights, create_graph=True)
        weights = [weight - rate * gradient for weight, rate, gradient in zip(weights, rates, gradients, strict=True)]
    return weights


@pytest.mark.parametrize("name", ["ANIL", "MetaSGD"])
def test_variant_meta_gradients_match_reference_loop(name):
    method = load_variant(name)
    task = make_random_task(shape=(6,), dtype=torch.float64)
    weights = [*method.backbone.parameters(), *method.head.parameters()]
    rates, steps = ([0, 0, 0.1, 0.1], 5) if name == "ANIL" else (list(method.rates), 1)
    tasks = zip(*task, strict=True)
    expected_loss = (
        sum(
            compute_reference_loss(run_gradient_descent(weights, rates, x, y, steps), *queries)
            for x, y, *queries in tasks
        )
        / 2
    )
    torch.testing.assert_close(compute_gradients(method.loss(task), method), compute_gradients(expected_loss, method))


def test_reptile_step_equals_mean_of_adapted_weights():
    method = load_variant("Reptile")
    task = make_random_task(shape=(6,), dtype=torch.float64)
    weights = list(copy.deepcopy(method).parameters())
    tasks = zip(torch.cat(task[::2], 1), torch.cat(task[1::2], 1), strict=True)
    first, second = (run_gradient_descent(weights, [0.1] * 4, x, y, 5) for x, y in tasks)
    method.loss(task).backward()
    torch.optim.SGD(method.parameters(), 1.0).step()
    torch.testing.assert_close(list(method.parameters()), [(a + b) / 2 for a, b in zip(first, second, strict=True)])
