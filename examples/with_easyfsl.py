"""EasyFSL's own model, loop and evaluation, trained on self-supervised tasks."""

import argparse

import torch
from easyfsl.methods import PrototypicalNetworks
from easyfsl.utils import evaluate

import fewshot_unsup as fu

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=300)
steps = parser.parse_args().steps
torch.manual_seed(0)

train, _, test = fu.datasets.synthetic_characters()
tasks = fu.TaskSampler(train.images, fu.Augmentation.handwriting(), ways=20, batch_size=1, length=steps)
test_tasks = fu.LabeledTaskSampler(test.images, test.labels, batch_size=1, length=200)

model = PrototypicalNetworks(fu.Conv4(channels=1, width=32))
optimizer = torch.optim.Adam(model.parameters(), 3e-3)
for support_x, support_y, query_x, query_y, _ in fu.interop.easyfsl(tasks):
    model.process_support_set(support_x, support_y)
    loss = torch.nn.functional.cross_entropy(model(query_x), query_y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

accuracy = evaluate(model, fu.interop.easyfsl(test_tasks), device="cpu", use_tqdm=False)
print(f"5-way 1-shot accuracy on held-out classes: {accuracy:.1%}")
