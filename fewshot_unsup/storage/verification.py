"""Reference outputs on deterministic noise, which verify that a rebuilt model is the one that was saved."""

import math
from contextlib import suppress

import torch
from torch import Tensor, nn

from fewshot_unsup.methods import Method
from fewshot_unsup.nn.inference import InferenceRunner
from fewshot_unsup.storage.archive import SerializedDict

# Relative to an output's norm. Other hardware rounds differently, and an inner loop amplifies that.
_TOLERANCES = {"features": 1e-3, "logits": 3e-2}
# A GPU may be set to round matrix products to TF32.
_GPU_TOLERANCE = 2e-2
_COMMON_IMAGE_SIZES = (32, 28, 84, 64, 224)


def make_deterministic_noise(*shape: int) -> Tensor:
    """Return values in [0, 1) that are the same on every machine and with every version of torch."""
    indices = torch.arange(math.prod(shape), dtype=torch.int64, device="cpu") % 1_000_003
    return ((indices * indices * 7919 + indices * 104_729) % 1009 / 1009).float().view(shape)


def record_reference_outputs(method: Method, include_logits: bool) -> SerializedDict | None:
    """Return the deterministic outputs for the first input shape that `method` accepts, or None if it accepts none.

    Args:
        method: Its backbone's features are recorded.
        include_logits: Record its logits too. A custom method needs this, because its settings are not stored.
    """
    min_tolerance = _get_device_tolerance(method)
    for shape in _list_candidate_shapes(method):
        with suppress(Exception):  # Each layer raises its own type of error for an unsupported shape.
            first, second = (_compute_outputs(method, shape, include_logits) for _ in range(2))
            outputs = {key: first[key] for key in first if _is_close(key, first[key], second[key], min_tolerance)}
            return {"shape": shape, "answers": outputs, "least tolerance": min_tolerance}
    return None


def matches_reference_outputs(method: Method, reference: SerializedDict) -> bool:
    """Return whether `method` reproduces the result of `record_reference_outputs`."""
    expected = reference["answers"]
    min_tolerance = max(reference["least tolerance"], _get_device_tolerance(method))
    with suppress(RuntimeError, ValueError):
        actual = _compute_outputs(method, reference["shape"], "logits" in expected)
        return all(key in actual and _is_close(key, expected[key], actual[key], min_tolerance) for key in expected)
    return False


def _get_device_tolerance(method: Method) -> float:
    return 0 if all(weight.is_cpu for weight in method.parameters()) else _GPU_TOLERANCE


def _list_candidate_shapes(method: Method) -> list[tuple[int, ...]]:
    if method.form:
        return [method.form.shape]
    config = method.input_form()
    channel_counts = [config.channels] if config.channels else [3, 1]
    image_shapes = [(count, size, size) for count in channel_counts for size in _COMMON_IMAGE_SIZES]
    vector_shapes = [(layer.in_features,) for layer in method.modules() if isinstance(layer, nn.Linear)]
    return [*image_shapes, *vector_shapes[:1]]


def _compute_outputs(method: Method, shape: tuple[int, ...], include_logits: bool) -> dict[str, Tensor]:
    device = next((tensor.device for tensor in method.parameters()), torch.device("cpu"))
    outputs = {}
    with InferenceRunner(method, device).use_eval_mode(), torch.random.fork_rng(devices=[]):
        x = method.as_input(make_deterministic_noise(6, *shape).to(device))
        if isinstance(getattr(method, "backbone", None), nn.Module):
            outputs["features"] = method.get_submodule("backbone")(x[:2]).flatten(1)[:, :4096]
        if include_logits:
            outputs["logits"] = method(x[:4], torch.arange(4, device=device) % 2, x[4:])
    return {key: output.cpu() for key, output in outputs.items()}


def _is_close(key: str, expected: Tensor, actual: Tensor, min_tolerance: float) -> bool:
    tolerance = max(_TOLERANCES[key], min_tolerance, 8 * torch.finfo(expected.dtype).eps)
    expected, actual = expected.double(), actual.double()
    return expected.shape == actual.shape and bool((expected - actual).norm() <= tolerance * expected.norm())
