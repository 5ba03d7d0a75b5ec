"""Runs the examples and the notebooks."""

import re
import runpy
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import nbclient
import nbformat
import pytest
import torch
from PIL import Image

import fewshot_unsup as fu
from fewshot_unsup.learning.budget import Budget

ROOT = Path(__file__).parents[1]


def run_example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    output = capsys.readouterr().out
    return output, [float(number) for number in re.findall(r"(\d+\.\d+)%", output)]


def test_quickstart_beats_raw_pixels_and_untrained_network(monkeypatch, capsys):
    monkeypatch.setattr(Budget, "get_progress", lambda self, steps, seconds: steps / 40)
    _, (raw, untrained, trained) = run_example("quickstart.py", monkeypatch, capsys)
    assert trained > max(raw, untrained) + 10


@pytest.fixture
def without_learning(monkeypatch):
    """A context in which optimizers take no steps, while batch norm still gathers its statistics."""

    @contextmanager
    def disable_optimizers():
        with monkeypatch.context() as patch:
            for optimizer_class in (torch.optim.Adam, torch.optim.AdamW, fu.nn.Muon):
                patch.setattr(optimizer_class, "step", lambda self, closure=None: closure and closure())
            yield

    return disable_optimizers


@pytest.mark.parametrize(("method", "steps"), [("protonet", "40"), ("maml++", "50"), ("ours", "90")])
def test_omniglot_example_beats_untrained_network(method, steps, real_omniglot, without_learning, monkeypatch, capsys):
    evaluate = fu.MetaLearner.evaluate
    # Every validation ties, so the last weights are kept. A short one would pick earlier weights by luck.
    tie = fu.learning.Evaluation(torch.zeros(2))
    monkeypatch.setattr(
        fu.MetaLearner, "evaluate", lambda self, source, tasks: evaluate(self, source, 80) if tasks == 1000 else tie
    )
    monkeypatch.setattr(
        fu.datasets,
        "omniglot",
        lambda root, split: [part.subset(slice(20 * n)) for part, n in zip(real_omniglot, (1150, 5, 60), strict=True)],
    )
    run = partial(run_example, "omniglot_aal.py", monkeypatch, capsys, "--method", method, "--steps")
    _, (_, trained, *published) = run(steps)
    with without_learning():
        _, (_, untrained, *_) = run("15" if method == "protonet" else "3")
    assert trained > max(45, untrained + 4)
    assert published == [84.66, 88.4]


@pytest.mark.parametrize(
    ("method", "codes", "published", "mode"),
    [("protonet", "CHV+DROP", 84.66, "inductive"), ("maml++", "CHVW", 88.4, "transductive")],
)
def test_paper_protocol_uses_authors_split_and_tasks(method, codes, published, mode, monkeypatch, capsys):
    requested_splits = []

    def load_omniglot(root, split):
        requested_splits.append(split)
        return [fu.ImageSet(torch.rand(100, 1, 28, 28), torch.arange(100) % 5, tuple("abcde"))] * 3

    evaluate = fu.MetaLearner.evaluate
    monkeypatch.setattr(fu.MetaLearner, "evaluate", lambda self, source, tasks: evaluate(self, source, 2))
    monkeypatch.setattr(fu.datasets, "omniglot", load_omniglot)
    monkeypatch.setattr(sys, "argv", ["omniglot_aal.py", "--protocol", "paper", "--method", method, "--steps", "1"])
    variables = runpy.run_path(str(ROOT / "examples" / "omniglot_aal.py"))

    our_line, published_line = capsys.readouterr().out.splitlines()[-2:]
    assert requested_splits == ["shuffled"]
    assert variables["training_tasks"].draw(0).query_x.shape == (8, 5, 1, 28, 28)
    assert our_line.startswith(f"{method} with {codes}: ") and our_line.endswith(f"{mode})")
    assert published_line == f"published, {method} with {codes} and full training: {published:.2f}%"


def test_xor_example_gains_from_feature_selection(monkeypatch, capsys):
    _, (prototypes, with_product, _, attention, selecting) = run_example("xor.py", monkeypatch, capsys)
    assert (prototypes, with_product) == (50, 100)
    assert selecting > attention + 20


@pytest.mark.parametrize("library", ["easyfsl", "higher", "lightning"])
def test_other_libraries_learn_from_our_tasks(library, without_learning, monkeypatch, capsys):
    run = partial(run_example, f"with_{library}.py", monkeypatch, capsys, "--steps", "60")
    trained = run()[1][-1]
    with without_learning():
        untrained = run()[1][-1]
    assert trained > max(45, untrained + 5)


@pytest.fixture
def tiles(tmp_path, monkeypatch, tiny_encoders):
    """A set in class directories, with the name that the notebook's has. Exporting is tested elsewhere, and is slow."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fu.Classifier, "export", lambda self, path: Path(path).touch())
    for index in range(90):
        directory = Path("eurosat", ["red", "green", "blue"][index % 3])
        directory.mkdir(parents=True, exist_ok=True)
        pixels = 150 * torch.eye(3)[index % 3] + 100 * torch.rand(8, 8, 3)
        Image.fromarray(pixels.byte().numpy()).save(directory / f"{index}.png")


def test_own_images_notebook_classifies_audit_correctly(tiles):
    namespace = {}
    for cell in nbformat.read(ROOT / "examples/own_images.ipynb", as_version=4).cells:
        if cell.cell_type == "code":
            assert cell.outputs, "The notebook is stored with its outputs."
            if "onnxruntime" not in cell.source:
                exec(cell.source, namespace)
    assert namespace["predictions"].accuracy("audit.csv").accuracy == 1


def test_tour_notebook_draws_its_plots(tmp_path):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    assert all(cell.outputs for cell in notebook.cells if cell.cell_type == "code"), "It is stored with its outputs."
    for cell in notebook.cells:
        cell.source = cell.source.replace("steps=200", "steps=10")
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in data for data in outputs) == 6
