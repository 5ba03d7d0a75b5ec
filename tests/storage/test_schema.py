"""The schema lists every stored class, and an unknown or missing key is an error that names the key."""

import inspect
import re
from functools import reduce
from operator import getitem

import pytest
from storage import format_cases as cases
from storage.headers import edit_header
from torch import nn

import fewshot_unsup as fu
from fewshot_unsup.storage.archive import read_archive, write_archive
from fewshot_unsup.storage.schema.classifier import ADAPTED_KEYS
from fewshot_unsup.storage.schema.learner import SAMPLERS
from fewshot_unsup.storage.schema.modules import MODULES


def list_concrete_classes(package, base):
    exports = {name: getattr(package, name) for name in package.__all__}
    classes = {name: export for name, export in exports.items() if inspect.isclass(export)}
    return {name for name, export in classes.items() if issubclass(export, base) and not inspect.isabstract(export)}


def iter_key_paths(value, parents=()):
    """Yield the path of every key, except in the dicts whose keys torch or the user's modules define."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(key, str) and key != "$tensor":
                yield *parents, key
            if key not in ("weights", "best_weights", "latest_weights", "ties", "groups", "state"):
                yield from iter_key_paths(item, (*parents, key))


def write_checkpoint(name, path):
    cases.fit_run(name, *cases.RUNS[name](), path)


WRITERS = {
    "protonet": ("Classifier", lambda path: cases.CLASSIFIERS["protonet"]().save(path)),
    "mixture": ("Classifier", lambda path: cases.CLASSIFIERS["mixture"]().save(path)),
    "maml": ("Classifier", lambda path: cases.CLASSIFIERS["maml"]().save(path)),
    "pool": ("Pool", lambda path: fu.Pool.learn(cases.IMAGES, encoder=cases.make_conv4()).save(path)),
    "aal": ("MetaLearner", lambda path: write_checkpoint("aal", path)),
    "neighbors": ("MetaLearner", lambda path: write_checkpoint("neighbours", path)),
}


def test_schema_lists_every_exported_class():
    methods = list_concrete_classes(fu.methods, fu.methods.Method) - {"GradientBasedMethod"}
    layers = list_concrete_classes(fu.nn, nn.Module)
    assert {name for name in MODULES if not hasattr(nn, name)} == methods | layers
    assert set(ADAPTED_KEYS) == methods
    assert set(SAMPLERS) == list_concrete_classes(fu.sampling, fu.sampling.Sampler)


@pytest.mark.parametrize("kind", [kind for kind in MODULES if not hasattr(nn, kind) and kind != "Pretrained"])
def test_schema_lists_every_constructor_argument(kind):
    assert set(MODULES[kind].arguments) == set(inspect.signature(MODULES[kind].module_type).parameters)


@pytest.mark.parametrize("operation", ["rename", "delete"])
@pytest.mark.parametrize("name", WRITERS)
def test_renamed_or_deleted_key_raises_value_error_naming_it(name, operation, tmp_path):
    path = tmp_path / "a.fsu"
    kind, write_file = WRITERS[name]
    write_file(path)
    with edit_header(path) as contents:
        key_paths = list(iter_key_paths(contents))
    read_archive(path, kind)
    original = path.read_bytes()
    for *parents, key in key_paths:
        if operation == "delete" and key.startswith("optimiser's"):
            continue
        path.write_bytes(original)
        with edit_header(path) as contents:
            parent = reduce(getitem, parents, contents)
            value = parent.pop(key)
            if operation == "rename":
                parent[f"{key}_renamed"] = value
        with pytest.raises(ValueError, match=f"Cause: .*{re.escape(key)}"):
            read_archive(path, kind)


@pytest.mark.parametrize("key", ["structure", "optimizer"])
def test_unknown_class_name_raises_value_error(key, tmp_path):
    write_checkpoint("boolean", tmp_path / "a.fsu")
    with edit_header(tmp_path / "a.fsu") as contents:
        (contents | contents["model"])[key]["kind"] = "Renamed"
    with pytest.raises(ValueError, match=r"unknown .* 'Renamed'"):
        fu.MetaLearner.load(tmp_path / "a.fsu")


def test_write_raises_value_error_for_unknown_key_and_creates_no_file(tmp_path):
    cases.CLASSIFIERS["protonet"]().save(tmp_path / "a.fsu")
    contents = read_archive(tmp_path / "a.fsu", "Classifier")
    contents["adapted"]["class_offsets"] = contents["adapted"]["scale"]
    with pytest.raises(ValueError, match="class_offsets"):
        write_archive(tmp_path / "b.fsu", "Classifier", contents)
    assert not (tmp_path / "b.fsu").exists()
