"""Converts traced programs to an ONNX model. This module needs the `onnx` extra."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch.export import ExportedProgram


def write_onnx(
    classifier: ExportedProgram, preprocessor: ExportedProgram | None, metadata: Mapping[str, str], path: Path
) -> None:
    """Write the model to `path`, and weights of over 1.5 GiB to a second file in the same directory."""
    program = _convert_program(classifier, "images", ["probabilities", "scores"])
    if preprocessor is not None:
        _add_pixels_input(program.model.graph, _convert_program(preprocessor, "pixels", ["preprocessed"]).model.graph)
    ClearMetadataAndDocStringPass()(program.model)  # They hold the paths of source files on this machine.
    program.model.metadata_props.update(metadata)
    program.save(path, external_data=False)


def _convert_program(traced: ExportedProgram, input_name: str, output_names: list[str]) -> torch.onnx.ONNXProgram:
    program = torch.onnx.export(traced, input_names=[input_name], output_names=output_names, verbose=False)
    assert program is not None
    return program


def _add_pixels_input(graph: ir.Graph, preprocessing: ir.Graph) -> None:
    """Give `graph` two optional inputs: its own, and that of `preprocessing`, which is used if it is fed."""
    batch = graph.inputs.pop()
    images = _make_optional_input(batch)
    decoded = preprocessing.inputs.pop()
    pixels = _make_optional_input(decoded)
    assert pixels.shape is not None
    channels = pixels.shape[2] if pixels.shape.is_static(2) else "channels"
    pixels.shape = ir.Shape(["height", "width", channels])

    get_pixels = ir.node("OptionalGetElement", [pixels])
    decoded.replace_all_uses_with(get_pixels.outputs[0])
    preprocessing.insert_before(preprocessing[0], get_pixels)
    get_images = ir.node("OptionalGetElement", [images])
    passthrough = ir.Graph([], get_images.outputs, nodes=[get_images], name="passthrough")
    _prefix_names(preprocessing, "preprocessing")
    _prefix_names(passthrough, "passthrough")
    # A runtime would otherwise give the conditional's output the static batch size of this one branch.
    preprocessing.outputs[0].shape = None

    has_pixels = ir.node("OptionalHasElement", [pixels])
    select_input = ir.node("If", has_pixels.outputs, {"then_branch": preprocessing, "else_branch": passthrough})
    select_input.outputs[0].type = batch.type
    select_input.outputs[0].shape = batch.shape
    batch.replace_all_uses_with(select_input.outputs[0])
    graph.insert_before(graph[0], [has_pixels, select_input])
    graph.inputs.extend([images, pixels])


def _prefix_names(graph: ir.Graph, prefix: str) -> None:
    """Every graph numbers its values from 0, but ONNX requires a subgraph's names to differ from all outer ones."""
    outputs = [value for node in graph.all_nodes() for value in node.outputs]
    for value in [*graph.initializers.values(), *outputs]:
        value.name = f"{prefix}.{value.name}"


def _make_optional_input(value: ir.Value) -> ir.Value:
    assert value.type is not None
    return ir.Value(name=value.name, type=ir.OptionalType(value.type), shape=value.shape)
