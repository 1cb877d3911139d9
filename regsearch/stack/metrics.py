"""Metrics of predictions, for validation and test rows alike."""

from collections.abc import Iterable

import torch
from torch import Tensor


def predictions_of(output: Tensor, task: str) -> Tensor:
    """(..., outputs) -> class probabilities, or the target's values."""
    return output.float().softmax(-1) if task == "classification" else output


def measure(names: Iterable[str], predictions: Tensor, y: Tensor) -> dict[str, float]:
    """(rows, outputs) against class numbers, soft targets or values."""
    # Imported late: it takes longer to load than a small stack takes to train.
    from torchmetrics import functional as metrics

    found = {}
    for name in names:
        if name in ("rmse", "mae"):
            values, truth = predictions.double().flatten(), y.double().flatten()
            if name == "rmse":
                found[name] = metrics.mean_squared_error(values, truth, squared=False)
            else:
                found[name] = metrics.mean_absolute_error(values, truth)
            continue
        labels = y.argmax(-1) if y.dim() > 1 else y.long()
        classes = predictions.shape[-1]
        # Means over classes leave out those with no rows here, as scikit-learn's do.
        present = torch.bincount(labels, minlength=classes) > 0
        if name == "auroc" and present.sum() < 2:
            # With one class there is nothing to rank, and no model does better than chance.
            found[name] = torch.tensor(0.5)
        elif name == "auroc":
            curves = [
                metrics.auroc(predictions[:, label], labels == label, "binary", validate_args=False)
                for label in present.nonzero().flatten()
            ]
            found[name] = torch.stack([curve for curve in curves if curve is not None]).mean()
        else:
            each = metrics.accuracy(
                predictions,
                labels,
                "multiclass",
                num_classes=classes,
                average="micro" if name == "accuracy" else "none",
                validate_args=False,
            )
            found[name] = each if name == "accuracy" else each[present].mean()
    return {name: float(value) for name, value in found.items()}


def weight_metrics(weights: Iterable[Tensor]) -> dict[str, float]:
    """The share of weights that are exactly zero, and their 2-norm."""
    tensors = [weight.detach() for weight in weights]
    total = sum(tensor.numel() for tensor in tensors)
    return {
        "sparsity": 1 - sum(int(tensor.count_nonzero()) for tensor in tensors) / max(total, 1),
        "weight_norm": sum(float(tensor.float().square().sum()) for tensor in tensors) ** 0.5,
    }
