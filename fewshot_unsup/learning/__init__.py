"""Training and evaluation."""

from fewshot_unsup.learning.comparison import Comparison, Estimate, HeadToHead, compare
from fewshot_unsup.learning.domains import DomainComparison, compare_domains
from fewshot_unsup.learning.evaluation import Evaluation
from fewshot_unsup.learning.learner import MetaLearner
from fewshot_unsup.learning.state import History

__all__ = [
    "Comparison",
    "DomainComparison",
    "Estimate",
    "Evaluation",
    "HeadToHead",
    "History",
    "MetaLearner",
    "compare",
    "compare_domains",
]
