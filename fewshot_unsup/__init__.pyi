from . import (
    augment,
    classify,
    datasets,
    images,
    interop,
    learning,
    methods,
    nn,
    plots,
    pool,
    recipes,
    sampling,
    statistics,
    task,
    ui,
)
from .augment import Augmentation
from .classify import Classifier
from .images import ImageSet, read_images, read_labels
from .learning import MetaLearner, compare, compare_domains
from .methods import MAML, InfiniteMixturePrototypes, MAMLPlusPlus, MatchingNet, NearestNeighbour, ProtoNet
from .nn import AttentionalFeatureSelector, Conv4, Pretrained, ResNet12
from .pool.pool import Pool
from .pool.transductive import TransductivePool
from .sampling import HierarchicalTaskSampler, LabeledTaskSampler, NeighbourTaskSampler, TaskSampler
from .task import Task

__all__ = [
    "MAML",
    "AttentionalFeatureSelector",
    "Augmentation",
    "Classifier",
    "Conv4",
    "HierarchicalTaskSampler",
    "ImageSet",
    "InfiniteMixturePrototypes",
    "LabeledTaskSampler",
    "MAMLPlusPlus",
    "MatchingNet",
    "MetaLearner",
    "NearestNeighbour",
    "NeighbourTaskSampler",
    "Pool",
    "Pretrained",
    "ProtoNet",
    "ResNet12",
    "Task",
    "TaskSampler",
    "TransductivePool",
    "augment",
    "classify",
    "compare",
    "compare_domains",
    "datasets",
    "images",
    "interop",
    "learning",
    "methods",
    "nn",
    "plots",
    "pool",
    "read_images",
    "read_labels",
    "recipes",
    "sampling",
    "statistics",
    "task",
    "ui",
]
