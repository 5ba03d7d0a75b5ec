"""MAML++ inside a Lightning module, with validation on real classes."""

import argparse

import lightning
import torch
from torch.utils.data import DataLoader

import fewshot_unsup as fu


class FewShotModule(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.method = fu.MAMLPlusPlus(fu.Conv4(channels=1, width=32), features=32, ways=5, inner_steps=2)

    def training_step(self, task: fu.Task) -> torch.Tensor:
        self.method.progress = self.global_step / self.trainer.estimated_stepping_batches
        return self.method.loss(task)

    def validation_step(self, task: fu.Task) -> None:
        is_correct = self.method(task.support_x, task.support_y, task.query_x).argmax(2) == task.query_y
        self.log("validation_accuracy", is_correct.float().mean(), batch_size=len(is_correct), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=200)
steps = parser.parse_args().steps
torch.manual_seed(0)

train, validation, _ = fu.datasets.synthetic_characters()
tasks = fu.TaskSampler(train.images, fu.Augmentation.handwriting(), batch_size=4, length=steps // 2)
# A list, so that every epoch is validated on the same tasks.
validation_tasks = list(fu.LabeledTaskSampler(validation.images, validation.labels, length=12))

trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
trainer.fit(FewShotModule(), DataLoader(tasks, batch_size=None), DataLoader(validation_tasks, batch_size=None))
print(f"5-way 1-shot accuracy on held-out classes: {trainer.callback_metrics['validation_accuracy']:.1%}")
