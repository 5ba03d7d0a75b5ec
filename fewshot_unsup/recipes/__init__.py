"""Self-supervised training recipes: short compositions of the public API, to use or to copy and modify."""

from fewshot_unsup.recipes.augmentation_search import Ranked, rank_augmentations
from fewshot_unsup.recipes.presets import Recipe, handwriting, photo
from fewshot_unsup.recipes.pretraining import pretrain, refreshing

__all__ = ["Ranked", "Recipe", "handwriting", "photo", "pretrain", "rank_augmentations", "refreshing"]
