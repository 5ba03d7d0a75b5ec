"""Polythetic MNIST (Day, Viñas, Simidjievski and Liò 2022): grids of four digits, labelled by a hidden rule."""

from typing import Literal, final, get_args

import numpy as np
import torch

from fewshot_unsup._utils.validation import check_choice, check_counts
from fewshot_unsup.images import ImageSource, LabelSource, as_images
from fewshot_unsup.images.labels.sequences import resolve_label_sequence
from fewshot_unsup.sampling.base import Sampler
from fewshot_unsup.sampling.class_index import LabelIndex, report_omitted_classes
from fewshot_unsup.task import Task

Variant = Literal["clean", "colourless", "noisy"]
Rule = Literal["monothetic", "polythetic"]


@final
class PolytheticMNISTSampler(Sampler):
    """Two-class tasks on 2x2 grids of digits. Each class is made of two groups.

    A grid's attributes are its four digits and, unless "colourless", their four colors (red, green or blue). In a
    monothetic task one attribute determines the class. In a polythetic task the XOR of two does, so that neither is
    informative alone. The other attributes are random.

    Args:
        images: (n, 1, H, W) digits. The grids are (3, 2H, 2W), or (1, 2H, 2W) if "colourless".
        labels: The digit in each image.
        variant: "noisy" fills every quadrant, "clean" only the relevant ones, and "colourless" all, in white.
        rule: "monothetic" or "polythetic".
        shots: Support grids in each group.
        queries: Query grids in each group. They share no digit image with the support.
        batch_size: Tasks in a batch.
        seed: Fixes the whole stream.
        length: Batches in one pass. None is endless.
    """

    arguments = ("variant", "rule", "shots", "queries")

    def __init__(
        self,
        images: ImageSource,
        labels: LabelSource,
        *,
        variant: Variant = "noisy",
        rule: Rule = "polythetic",
        shots: int = 24,
        queries: int = 8,
        batch_size: int = 1,
        seed: int = 0,
        length: int | None = None,
    ) -> None:
        super().__init__(batch_size, seed, length)
        check_choice("variant", variant, get_args(Variant))
        check_choice("rule", rule, get_args(Rule))
        check_counts(shots=shots, queries=queries)
        self.variant = variant
        self.rule = rule
        self.shots = shots
        self.queries = queries
        self.pool = as_images(images)
        if len(self.pool.shape) != 4 or self.pool.shape[1] != 1:
            raise ValueError(f"images must be grayscale, of shape (n, 1, H, W), but got {self.pool.shape}.")
        labels = resolve_label_sequence(labels, images, len(self.pool))
        self._digits = LabelIndex(labels).select_eligible(3, 2, kind="digit", members="images", remedy="Add images.")
        self.omitted_classes = report_omitted_classes(labels, self._digits)
        color_counts = [] if variant == "colourless" else [3] * 4
        self._value_counts = np.array([len(self._digits.names)] * 4 + color_counts)

    def make(self, rng: np.random.Generator) -> Task:
        return Task.join([self._make_task(rng) for _ in range(self.batch_size)])

    def _draw_rule(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the relevant attributes (k,) and their values (4, k) per group. Groups 0 and 1 are class 0."""
        attributes = rng.choice(len(self._value_counts), 1 if self.rule == "monothetic" else 2, replace=False)
        if self.rule == "monothetic":
            values = np.arange(self._value_counts[attributes[0]])
            first = rng.choice(values, 2)
            return attributes, np.concatenate([first, rng.choice(np.setdiff1d(values, first), 2)])[:, None]
        a, b = (rng.choice(self._value_counts[attribute], 2, replace=False) for attribute in attributes)
        return attributes, np.stack([a[[0, 1, 0, 1]], b[[0, 1, 1, 0]]], axis=1)

    def _make_task(self, rng: np.random.Generator) -> Task:
        attributes, values = self._draw_rule(rng)
        grids = rng.integers(self._value_counts, size=(4, self.shots + self.queries, len(self._value_counts)))
        grids[:, :, attributes] = values[:, None]
        # Each task splits every digit's images at a random offset: half for the support, half for the queries.
        counts = self._digits.counts[grids[..., :4]]
        split_offset = rng.integers(len(self.pool))
        is_query = (np.arange(grids.shape[1]) >= self.shots)[:, None]
        offsets = (split_offset + is_query * (counts // 2) + rng.integers(counts // 2)) % counts
        digits = self.pool.take(self._digits.get_members(grids[..., :4], offsets), self.device)
        colors = np.ones((*counts.shape, 1)) if self.variant == "colourless" else np.eye(3)[grids[..., 4:]]
        if self.variant == "clean":
            colors *= np.isin(np.arange(4), attributes % 4)[:, None]
        quadrants = (digits * torch.from_numpy(colors).to(digits)[..., None, None]).unflatten(2, (2, 2))
        images = quadrants.permute(0, 1, 4, 2, 5, 3, 6).flatten(5, 6).flatten(3, 4)
        labels = (torch.arange(4, device=self.device) // 2).unsqueeze(1).expand(images.shape[:2])
        support_x, query_x = images[None].split([self.shots, self.queries], dim=2)
        support_y, query_y = labels[None].split([self.shots, self.queries], dim=2)
        return Task(*(tensor.flatten(1, 2) for tensor in (support_x, support_y, query_x, query_y)))
