"""A MAML loop written with `higher`, trained on self-supervised tasks."""

import argparse

import higher
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import fewshot_unsup as fu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=150)
steps = parser.parse_args().steps
torch.manual_seed(0)

train, _, test = fu.datasets.synthetic_characters()
tasks = fu.TaskSampler(train.images, fu.Augmentation.handwriting(), batch_size=2, length=steps)
test_batch = fu.LabeledTaskSampler(test.images, test.labels, batch_size=100).draw(0)

model = nn.Sequential(fu.Conv4(channels=1, width=32), nn.Linear(32, 5))
inner_optimizer = torch.optim.SGD(model.parameters(), 0.2)
outer_optimizer = torch.optim.Adam(model.parameters(), 3e-3)


def adapt_and_predict(support_x: torch.Tensor, support_y: torch.Tensor, query_x: torch.Tensor) -> torch.Tensor:
    with higher.innerloop_ctx(model, inner_optimizer, copy_initial_weights=False) as (adapted_model, optimizer):
        for _ in range(2):
            optimizer.step(cross_entropy(adapted_model(support_x), support_y))
        return adapted_model(query_x)


for batch in tasks:
    outer_optimizer.zero_grad()
    for *inputs, query_y in zip(*batch, strict=True):
        cross_entropy(adapt_and_predict(*inputs), query_y).backward()
    outer_optimizer.step()

is_correct = [adapt_and_predict(*inputs).argmax(1) == query_y for *inputs, query_y in zip(*test_batch, strict=True)]
print(f"Transductive 5-way 1-shot accuracy on held-out classes: {torch.cat(is_correct).float().mean():.1%}")
