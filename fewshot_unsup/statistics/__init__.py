"""What a random audit says about a set of predictions, with 95% confidence intervals."""

from fewshot_unsup.statistics.intervals import IntervalEstimate
from fewshot_unsup.statistics.metrics import Metrics
from fewshot_unsup.statistics.proportions import ProportionEstimate

__all__ = ["IntervalEstimate", "Metrics", "ProportionEstimate"]
