"""Why prototypes cannot learn XOR, and two solutions: a pseudo-feature, or attention with feature selection."""

import torch
from torch import nn

import fewshot_unsup as fu


class AppendProduct(nn.Module):
    """Appends the product of the first two bits. With bits of -1 and +1, that is their XOR."""

    def forward(self, bits: torch.Tensor) -> torch.Tensor:
        return torch.cat([bits, bits[:, :1] * bits[:, 1:2]], dim=1)


print("XOR of two bits. Both classes have their mean at the origin, until the pseudo-feature is added.\n")
models = {"prototypes": fu.ProtoNet(nn.Identity()), "prototypes, pseudo-feature": fu.ProtoNet(AppendProduct())}
print(fu.compare(models, fu.sampling.BooleanTaskSampler(bits=2, active=2), tasks=100))

print("\nXOR of 3 unknown bits out of 10. Attention needs no pseudo-feature, but the other bits mislead it.\n")
models = {
    "prototypes": fu.ProtoNet(nn.Identity()),
    "attention": fu.MatchingNet(nn.Identity()),
    "attention, selector": fu.MatchingNet(nn.Identity(), selector=fu.AttentionalFeatureSelector()),
}
print(fu.compare(models, fu.sampling.BooleanTaskSampler(bits=10, active=3), tasks=200))
