"""Converts the selector's tables and labels to tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fewshot_unsup._utils.device import promote_to_float32


def convert_features(table: Tensor | ArrayLike) -> Tensor:
    """Convert a numeric tensor, array, nested list or DataFrame to a tensor of at least float32."""
    if isinstance(table, Tensor | list | tuple):
        return promote_to_float32(torch.as_tensor(table))
    values = np.asarray(table)
    if values.dtype.kind not in "biuf":
        try:
            values = values.astype(float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The selector needs a table of numbers, but {error}. Encode text columns, and fill in missing values."
            ) from error
    return promote_to_float32(torch.from_numpy(values.copy()))


def encode_labels(labels: Tensor | ArrayLike) -> Tensor:
    """Return numeric labels unchanged, and class names as indices in order of first occurrence."""
    if isinstance(labels, Tensor):
        return labels
    values = np.asarray(labels)
    if values.dtype.kind in "biuf":
        return torch.from_numpy(values.copy())
    # As objects, since NumPy would turn a NaN among strings into the name "nan".
    names = np.asarray(labels, dtype=object).ravel()
    invalid_names = [name for name in names if not isinstance(name, str | bytes | int | np.integer) or name == ""]
    if invalid_names:
        raise ValueError(
            f"Labels must be names or integers, but got {invalid_names[0]!r}. Drop the rows that have no label."
        )
    indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    return torch.tensor([indices[name] for name in names]).view(values.shape)


def check_same_columns(support: object, queries: object) -> None:
    """Raise if two DataFrames have different columns, since they would be paired by position."""
    support_columns = list(getattr(support, "columns", []))
    query_columns = list(getattr(queries, "columns", []))
    if support_columns and query_columns and support_columns != query_columns:
        raise ValueError(f"Expected queries with the support's columns {support_columns}, got {query_columns}.")
