"""A user's module against a constant guess, in the loss that its validation step computes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Beyond this many, neighbouring rows are averaged, which keeps a bootstrap quick.
MOST_ROWS = 4000
_CLASSES = (functional.cross_entropy, functional.nll_loss)
_FLAGS = (functional.binary_cross_entropy, functional.binary_cross_entropy_with_logits)
_MEDIAN = (functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)
_LOSSES = (*_CLASSES, *_FLAGS, *_MEDIAN, functional.mse_loss)

Loss = Callable[..., Tensor]


def _elements(loss: Loss, output: Tensor, y: Tensor, ignored: int) -> tuple[Tensor, Tensor] | None:
    """(n,) unweighted losses, and the targets: class numbers (n,), or values (n, columns)."""
    output = output.detach().double()
    if loss in _CLASSES and not y.is_floating_point():
        losses = loss(output, y, ignore_index=ignored, reduction="none")
        return losses[y != ignored].flatten(), y[y != ignored].flatten()
    if output.shape != y.shape or not y.dim() or (loss in _CLASSES and y.dim() != 2):
        return None
    losses, y = loss(output, y.double(), reduction="none"), y.detach().double()
    y = y if y.dim() == 2 else y.reshape(-1, 1)
    return losses.reshape(len(y), -1).mean(1), y


def guess_losses(loss: Loss, y: Tensor) -> Tensor:
    """Under the best constant for these very targets, which favours the guess a little."""
    if not y.is_floating_point():
        return -(torch.bincount(y) / len(y)).log().double()[y]
    guess = (y.median(0).values if loss in _MEDIAN else y.mean(0)).expand_as(y)
    if loss in _CLASSES:
        return -torch.xlogy(y, guess).sum(1)
    loss = functional.binary_cross_entropy if loss in _FLAGS else loss
    return loss(guess, y, reduction="none").mean(1)


class LossCapture(TorchFunctionMode):
    """Keeps what each of PyTorch's usual losses is first given in each step."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[Loss, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        self.in_step: set[Loss] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if func in _LOSSES and func not in self.in_step and len(args) > 1:
            self.in_step.add(func)
            if pair := _elements(func, args[0], args[1], kwargs.get("ignore_index", -100)):
                self.found[func].append((pair[0].cpu(), pair[1].cpu()))
        return result

    def task_loss(self, logged: Mapping[str, float]) -> tuple[Loss, Tensor, Tensor] | None:
        """The loss, each row's value and each row's target. Of several, one that is logged."""
        found = [
            (loss, torch.cat([losses for losses, _ in pairs]), torch.cat([y for _, y in pairs]))
            for loss, pairs in self.found.items()
            if len({y.shape[1:] for _, y in pairs}) == 1
        ]
        # Against a constant target, such as zeros, a loss is a penalty.
        found = [each for each in found if len(each[2]) and (each[2] != each[2][0]).any()]
        if len(found) > 1:
            values = list(logged.values())
            found = [
                each for each in found if np.isclose(float(each[1].mean()), values, rtol=0.02).any()
            ]
        return found[0] if found else None


def against_guess(loss: Loss, losses: Tensor, y: Tensor) -> np.ndarray:
    """(2, rows): the model's losses, and the guess's."""
    both = torch.stack([losses, guess_losses(loss, y)])
    size = -(-len(losses) // MOST_ROWS)
    return functional.avg_pool1d(both, size, ceil_mode=True).numpy()


def of_predictions(
    predictions: np.ndarray, y: np.ndarray, task: str
) -> tuple[Loss, Tensor, Tensor] | None:
    """The same as `LossCapture.task_loss`, from (rows, outputs) probabilities or values."""
    output, target = torch.tensor(predictions), torch.tensor(y)
    loss: Loss
    if task == "regression":
        loss, target = functional.mse_loss, target[:, None]
    else:
        loss, output = functional.cross_entropy, output.clamp(min=1e-30).log()
    pair = _elements(loss, output, target, -100)
    return pair and (loss, *pair)
