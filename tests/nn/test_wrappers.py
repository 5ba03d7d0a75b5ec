import pytest
import torch
from helpers import assert_equal
from torch import nn

import fewshot_unsup as fu


def test_joined_concatenates_features_in_order():
    x = torch.randn(4, 2, 3)
    assert_equal(fu.nn.Joined(nn.Identity(), nn.ReLU())(x), torch.cat([x.flatten(1), x.flatten(1).relu()], dim=1))


def test_joined_raises_value_error_for_non_tensor_output():
    with pytest.raises(ValueError, match="returned a tuple"):
        fu.nn.Joined(nn.Identity(), nn.GRU(3, 2))(torch.randn(4, 3))
