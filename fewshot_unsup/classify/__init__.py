"""Classifiers, their predictions, and their evaluation."""

from fewshot_unsup.classify.accuracy import Accuracy
from fewshot_unsup.classify.assessment import Assessment
from fewshot_unsup.classify.classifier import Classifier
from fewshot_unsup.classify.drift import DriftReport
from fewshot_unsup.classify.explanations import Explanation, LabeledExample
from fewshot_unsup.classify.held_out import HeldOut
from fewshot_unsup.classify.predictions import Predictions
from fewshot_unsup.classify.summary import PredictionSummary

__all__ = [
    "Accuracy",
    "Assessment",
    "Classifier",
    "DriftReport",
    "Explanation",
    "HeldOut",
    "LabeledExample",
    "PredictionSummary",
    "Predictions",
]
