"""Class proportions by stratified prediction-powered inference: predictions for all images, corrected by an audit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fewshot_unsup._utils.console import format_markdown_table
from fewshot_unsup.images import Label
from fewshot_unsup.statistics.intervals import Interval, IntervalEstimate, compute_jeffreys_bounds

UNLABELED = -1

# For each class, images are stratified by their probability of it. The audit measures the true rate in each stratum.
_STRATUM_EDGES = (0.15, 0.5, 0.85)


@dataclass(frozen=True, repr=False)
class ProportionEstimate:
    """How much of a set of images each class makes up. `Predictions.estimate_proportions` returns it.

    Attributes:
        estimates: Each class's fraction, with its 95% interval. The fractions sum to 1.
        image_count: The size of the set.
        audit_count: How many of its images were audited.
        groups: The estimate for each group, if `groups` was given.
    """

    estimates: dict[Label, IntervalEstimate]
    image_count: int
    audit_count: int
    groups: dict[Hashable, "ProportionEstimate"] = field(default_factory=dict)

    @property
    def proportions(self) -> dict[Label, float]:
        """Each class's fraction."""
        return {name: estimate.value for name, estimate in self.estimates.items()}

    @property
    def intervals(self) -> dict[Label, Interval]:
        """The 95% interval of each class's fraction."""
        return {name: (estimate.low, estimate.high) for name, estimate in self.estimates.items()}

    @property
    def counts(self) -> dict[Label, int]:
        """Each class's number of images."""
        return {name: round(self.image_count * value) for name, value in self.proportions.items()}

    @property
    def count_intervals(self) -> dict[Label, tuple[int, int]]:
        """The 95% interval of each class's number of images."""
        total = self.image_count
        return {name: (round(total * low), round(total * high)) for name, (low, high) in self.intervals.items()}

    def compute_differences(self, other: "ProportionEstimate") -> dict[Label, IntervalEstimate]:
        """Return this set's fraction minus `other`'s for each class of both, with a 95% interval.

        The two sets must have no image in common, as two groups or two batches do not.
        """
        names = [name for name in self.estimates if name in other.estimates]
        return {name: self.estimates[name].subtract_estimate(other.estimates[name]) for name in names}

    def __repr__(self) -> str:
        counts = self.counts
        count_intervals = self.count_intervals
        header = ["class", "images", "all", *(f"{name} ({group.image_count:,})" for name, group in self.groups.items())]
        rows = [
            [
                name,
                "{:,} ({:,} to {:,})".format(counts[name], *count_intervals[name]),
                *(str(estimate.estimates[name]) for estimate in (self, *self.groups.values())),
            ]
            for name in self.estimates
        ]
        title = f"Proportions of {self.image_count:,} images, from an audit of {self.audit_count:,}, with 95% intervals"
        return f"{title}\n\n{format_markdown_table(header, rows)}"


def estimate_proportions(
    classes: Sequence[Label], probabilities: np.ndarray, targets: np.ndarray, is_audited: np.ndarray
) -> ProportionEstimate:
    """Return the proportions among n images.

    Args:
        classes: The name of each column.
        probabilities: (n, classes). They only define the strata, so poor ones widen the intervals but add no bias.
        targets: (n,) the class index of each image whose label is known, and otherwise `UNLABELED`.
        is_audited: (n,) which of the known labels are a random sample of the images without a training label.
    """
    is_labeled = targets != UNLABELED
    is_class = targets[is_audited, None] == np.arange(len(classes))
    audited_strata = np.digitize(probabilities[is_audited], _STRATUM_EDGES)
    unlabeled_probabilities = probabilities[~is_labeled]
    unlabeled_strata = np.digitize(unlabeled_probabilities, _STRATUM_EDGES)

    counts = np.bincount(targets[is_labeled], minlength=len(classes)).astype(float)
    lower_variance = np.zeros(len(classes))
    upper_variance = np.zeros(len(classes))
    for stratum in range(len(_STRATUM_EDGES) + 1):
        is_member = unlabeled_strata == stratum
        size = is_member.sum(0)
        trials = (audited_strata == stratum).sum(0)
        successes = ((audited_strata == stratum) & is_class).sum(0)
        predicted_rate = unlabeled_probabilities.sum(0, where=is_member) / size.clip(1)
        rate = np.where(trials > 0, successes / trials.clip(1), predicted_rate)
        low, high = compute_jeffreys_bounds(successes, trials)
        counts += size * rate
        # The squared size of the whole stratum, times the finite population correction.
        weight = size * (size + trials)
        lower_variance += weight * (rate - low) ** 2
        upper_variance += weight * (high - rate) ** 2

    # Strata are combined by the method of variance estimates recovery (MOVER; Zou and Donner 2008).
    values = counts / counts.sum()
    lows = ((counts - np.sqrt(lower_variance)) / len(targets)).clip(0, values)
    highs = ((counts + np.sqrt(upper_variance)) / len(targets)).clip(values, 1)
    estimates = [IntervalEstimate(*row) for row in np.stack([values, lows, highs], 1).tolist()]
    return ProportionEstimate(dict(zip(classes, estimates, strict=True)), len(targets), int(is_audited.sum()))
