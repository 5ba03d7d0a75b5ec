"""Model-Agnostic Meta-Learning (Finn, Abbeel and Levine 2017)."""

from typing import final

from torch import nn

from fewshot_unsup.methods.gradient_based import GradientBasedMethod


@final
class MAML(GradientBasedMethod):
    """Learns an initialization from which a few steps of gradient descent solve a task.

    Args:
        backbone: Maps a batch of inputs to (n, features). Frozen weights and batch-norm weights do not adapt.
        features: The size of the backbone's output.
        ways: Classes in a training task. For any other number, the head is initialized from the class means.
        inner_steps: Gradient steps on the support.
        inner_lr: The inner learning rate.
        first_order: Treat the inner gradients as constants, which is about twice as fast.
        transductive: Normalize queries by their own batch statistics, so each prediction depends on the other queries.

    Raises:
        ValueError: If `torch.func` cannot differentiate a layer, here or on the first call. It names the layer.

    Example:
        >>> method = fu.MAML(fu.Conv4(channels=1), features=64, ways=5, inner_steps=1)
        >>> method.loss(tasks.draw(0)).backward()
    """

    replayable = True

    def __init__(
        self,
        backbone: nn.Module,
        features: int,
        ways: int,
        *,
        inner_steps: int = 5,
        inner_lr: float = 0.1,
        first_order: bool = False,
        transductive: bool = False,
    ) -> None:
        super().__init__(backbone, features, ways, inner_steps, inner_lr, transductive)
        self.first_order = first_order

    def second_order(self) -> bool:
        return not self.first_order
