"""Exports a classifier as a program that runs without this package."""

import json
import shutil
from collections.abc import Mapping
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from fewshot_unsup._utils.atomic import write_atomically
from fewshot_unsup._utils.validation import import_extra
from fewshot_unsup.classify.export_preprocessing import ImagePreprocessor
from fewshot_unsup.images import InputForm
from fewshot_unsup.images.labels.output import check_overwrite
from fewshot_unsup.images.preprocessing import UNIT_RANGE
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.storage.verification import make_deterministic_noise


def export_model(
    model: nn.Module, config: InputForm, metadata: Mapping[str, object], path: Path, include_preprocessing: bool
) -> None:
    """Write `model` in the format that the suffix of `path` names.

    Args:
        model: On the CPU. It maps a batch (n, *config.shape) to probabilities and OOD scores.
        config: The model's preprocessing config.
        metadata: Values to store as JSON, by name.
        path: Ends in ".onnx" or ".pt2".
        include_preprocessing: Add the "pixels" input to an ONNX model that takes images in [0, 1].
    """
    suffix = path.suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise ValueError(f"export writes .onnx or .pt2, but got {path.name!r}. For the .fsu format, use save.")
    check_overwrite(path)
    encoded_metadata = {name: json.dumps(value) for name, value in metadata.items()}
    with InferenceRunner(model, torch.device("cpu")).use_eval_mode(), write_atomically(path) as temporary_path:
        if suffix == ".pt2":
            _write_pt2(_trace_model(_ProbabilitiesOnly(model), config), encoded_metadata, temporary_path)
            return
        import_extra("onnxscript", "onnx")
        from fewshot_unsup.classify.export_onnx import write_onnx

        takes_pixels = include_preprocessing and bool(config.size) and config.values == UNIT_RANGE
        preprocessor = _trace_preprocessor(config) if takes_pixels else None
        write_onnx(_trace_model(model, config), preprocessor, encoded_metadata, temporary_path)
        _move_external_data(temporary_path, path.resolve().parent)


def _trace_model(model: nn.Module, config: InputForm) -> ExportedProgram:
    """Trace for any batch size. The ONNX exporter's own tracing would silently fall back to a fixed one."""
    example = make_deterministic_noise(2, *config.shape)
    # Torch 2.11 cannot prove some conditions that hold for every n, such as min(n, 16 * n) == n.
    return torch.export.export(
        model, (example,), dynamic_shapes=[{0: Dim("n")}], prefer_deferred_runtime_asserts_over_guards=True
    )


def _trace_preprocessor(config: InputForm) -> ExportedProgram:
    preprocessor = ImagePreprocessor(config)
    example = torch.zeros(11, 13, preprocessor.channels if preprocessor.is_multiband else 3, dtype=torch.uint8)
    dimensions = (Dim.DYNAMIC, Dim.DYNAMIC, Dim.STATIC if preprocessor.is_multiband else Dim.DYNAMIC)
    return torch.export.export(preprocessor, (example,), dynamic_shapes=[dimensions])


def _write_pt2(program: ExportedProgram, metadata: dict[str, str], path: Path) -> None:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    for node in chain.from_iterable(graph.nodes for graph in graphs):
        node.meta.pop("stack_trace", None)  # It holds the paths of source files on this machine.
    torch.export.save(program, path, extra_files=metadata)


def _move_external_data(model_path: Path, output_directory: Path) -> None:
    """Move the weight files that a large ONNX model refers to out of its temporary directory."""
    for data_path in set(model_path.parent.iterdir()) - {model_path}:
        with write_atomically(output_directory / data_path.name) as temporary_path:
            shutil.move(data_path, temporary_path)


class _ProbabilitiesOnly(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)[0]
