"""Seeded streams of tasks."""

from fewshot_unsup.sampling.aal import TaskSampler
from fewshot_unsup.sampling.base import Sampler
from fewshot_unsup.sampling.boolean import BooleanTaskSampler, parity
from fewshot_unsup.sampling.hierarchical import HierarchicalTaskSampler
from fewshot_unsup.sampling.labeled import LabeledTaskSampler
from fewshot_unsup.sampling.neighbors import NeighbourTaskSampler
from fewshot_unsup.sampling.polythetic_mnist import PolytheticMNISTSampler
from fewshot_unsup.sampling.pool_sampler import PoolSampler

__all__ = [
    "BooleanTaskSampler",
    "HierarchicalTaskSampler",
    "LabeledTaskSampler",
    "NeighbourTaskSampler",
    "PolytheticMNISTSampler",
    "PoolSampler",
    "Sampler",
    "TaskSampler",
    "parity",
]
