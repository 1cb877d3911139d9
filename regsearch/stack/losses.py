"""Training losses, on dense targets so that smoothed and mixed labels need no special case."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from regsearch.errors import InputError


def dense_targets(y: Tensor, classes: int) -> Tensor:
    """Class numbers (...,) or probabilities (..., C) -> probabilities (..., C)."""
    return y.float() if y.is_floating_point() else functional.one_hot(y.long(), classes).float()


def class_weights(given: str | Sequence[float] | None, counts: Tensor) -> Tensor | None:
    """(C,) from the training rows' count of each class; "balanced" is scikit-learn's."""
    if given is None:
        return None
    if given == "balanced":
        return torch.where(counts > 0, counts.sum() / (counts.count_nonzero() * counts), 0)
    if isinstance(given, str) or len(given) != len(counts):
        raise InputError(
            f"class_weight must be 'balanced' or a list of {len(counts)} weights; got {given!r}."
        )
    return counts.new_tensor(given)


def training_loss(
    output: Tensor, y: Tensor, *, task: str, loss: str | None, weights: Tensor | None = None
) -> Tensor:
    """(K, B, C), (K or 1, B, C), (K or 1, 1, C) -> (K,), the mean over rows."""
    if task == "regression":
        return (output - y).square().mean((1, 2))
    weighted = y if weights is None else y * weights
    if loss == "hinge":
        # The multi-class margin loss, for each class that might be the true one.
        margins = (1 - output[..., :, None] + output[..., None, :]).relu()
        costs = (margins.sum(-1) - 1) / output.shape[-1]
    elif loss == "squared_error":
        errors = (output.softmax(-1) - y).square().sum(-1)
        return (errors * weighted.sum(-1)).mean(1)
    else:
        # With few classes, softmax is several times faster when rows are the inner axis.
        costs = -output.mT.log_softmax(1).mT
        if loss == "kl":
            costs = costs + y.clamp(min=1e-30).log()
    return (costs * weighted).sum((1, 2)) / output.shape[1]


def plain_loss(output: Tensor, y: Tensor, *, task: str) -> Tensor:
    """What `val_loss` means: log loss, or squared error, whatever the training loss was."""
    return training_loss(output, y, task=task, loss=None)
