"""A classifier's forward pass as one module, for both prediction and export."""

import torch
from torch import Tensor, nn

from fewshot_unsup.classify.drift import DriftDetector
from fewshot_unsup.classify.ood import OODScorer
from fewshot_unsup.methods import Method, MetricMethod
from fewshot_unsup.methods.base import Adapted

_BATCH_SIZE = 4096


class InferenceModule(nn.Module):
    """Maps images (n, ...) to probabilities (n, classes) and OOD scores (n,), which are 0 with no `ood_scorer`."""

    def __init__(
        self,
        method: Method,
        adapted: Adapted,
        temperature: float,
        ood_scorer: OODScorer | None,
        drift_detector: DriftDetector | None = None,
    ) -> None:
        super().__init__()
        self.method = method
        self.temperature = temperature
        self.ood_scorer = ood_scorer
        self.drift_detector = drift_detector
        adapted = ood_scorer.extend_head(adapted) if ood_scorer else adapted
        self.adapted_keys = list(adapted)
        for index, tensor in enumerate(adapted.values()):
            self.register_buffer(f"adapted{index}", tensor)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self._compute_outputs(*self._run_method(images))

    def predict_images(self, images: Tensor) -> Tensor:
        """Return (n, classes + 1 + k): the probabilities, the OOD score, and the residuals of any `drift_detector`."""
        return self._stack_outputs(*self._run_method(images))

    def predict_features(self, features: Tensor, projected: Tensor | None, device: torch.device) -> Tensor:
        """Return the same as `predict_images` on the CPU, from a metric method's features (n, d) in batches.

        `projected` (n, e) replaces the projection of a `LinearProbe`, which is most of the arithmetic.
        """
        assert isinstance(self.method, MetricMethod)
        adapted = self._get_adapted()
        if projected is not None:
            del adapted["projection"]
        head_inputs = features if projected is None else projected
        outputs = []
        for batch, head_batch in zip(features.split(_BATCH_SIZE), head_inputs.split(_BATCH_SIZE), strict=True):
            logits = self.method.predict_features(adapted, head_batch.to(device)[None])[0]
            outputs.append(self._stack_outputs(logits, batch.to(device)).cpu())
        return torch.cat(outputs)

    def _run_method(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, features = self.method.predict_with_features(self._get_adapted(), self.method.as_input(images)[None])
        return logits[0], features[0]

    def _stack_outputs(self, logits: Tensor, features: Tensor) -> Tensor:
        residuals = [self.drift_detector(features)] if self.drift_detector else []
        return torch.column_stack([*self._compute_outputs(logits, features), *residuals])

    def _get_adapted(self) -> Adapted:
        return {key: getattr(self, f"adapted{index}") for index, key in enumerate(self.adapted_keys)}

    def _compute_outputs(self, logits: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scores = (
            self.ood_scorer(features, logits) if self.ood_scorer else (logits, torch.zeros_like(logits[:, 0]))
        )
        return (logits / self.temperature).softmax(1).float(), scores.float()
