"""Predictions for encoded rows, from a module of ours or of anyone's."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from regsearch.errors import InputError
from regsearch.modules.layers import is_ours
from regsearch.modules.shape import Shape, scaled, shape_of
from regsearch.stack.metrics import predictions_of

# Rows are predicted in pieces of about this many input values.
PIECE_VALUES = 2**18


@torch.no_grad()
def predict_rows(module: Any, checkpoint: Mapping[str, Any], x: Any) -> np.ndarray:
    """Encoded rows, dense or sparse -> (rows, outputs) probabilities or values."""
    if checkpoint["regsearch"].get("forward_differs"):
        raise InputError(
            f"{type(module).__name__}.forward doesn't give the outputs that its validation_step "
            "scored, so its predictions would be wrong. Move what the step does to the inputs and "
            "outputs into `forward`, or take `result.model()` and call it yourself."
        )
    shape, scaler = shape_of(checkpoint), None
    if shape and (state := checkpoint["regsearch"]["scaler"]):
        scaler = shape.scaler().to(module.device)
        scaler.load_state_dict(state)
    size, pieces = max(32, PIECE_VALUES // prod(x.shape[1:])), []
    for start in range(0, x.shape[0], size):
        piece = x[start : start + size]
        dense = piece if isinstance(piece, np.ndarray) else piece.toarray()
        rows = torch.tensor(dense, dtype=torch.float32, device=module.device)
        output = module(scaled(scaler, rows) if scaler else rows)
        pieces.append(_as_rows(output, len(rows), module).float().cpu())
    if not pieces:
        return np.empty((0, shape.outputs if shape else module.settings["out_features"]))
    output = torch.cat(pieces)
    if is_ours(module):
        return predictions_of(output, module.task).numpy()
    assert shape is not None
    return _interpret(output, shape, module).numpy()


def _as_rows(output: Any, rows: int, module: nn.Module) -> Tensor:
    output = getattr(output, "logits", output)
    # A `squeeze` leaves a single row with no row axis.
    if not isinstance(output, Tensor) or (rows > 1 and output.shape[:1] != (rows,)):
        seen = (
            f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
        )
        raise InputError(
            f"To predict, {type(module).__name__}.forward must return a tensor with a row for each "
            f"input; got {seen} for {rows} rows. Take `result.model()` and call it yourself."
        )
    return output.reshape(rows, -1)


def _interpret(output: Tensor, shape: Shape, module: nn.Module) -> Tensor:
    """Outputs are logits, unless they are probabilities already."""
    width, classifies = output.shape[1], shape.task == "classification"
    one_of_two = classifies and (width, shape.outputs) == (1, 2)
    if width != shape.outputs and not one_of_two:
        wanted = f"a score for each of {shape.outputs} classes" if classifies else "one value"
        raise InputError(
            f"To predict, {type(module).__name__}.forward must return {wanted} for each row; "
            f"got {width}. Take `result.model()` and call it yourself."
        )
    if not classifies:
        return output
    bounded = bool(((output >= 0) & (output <= 1)).all())
    if one_of_two:
        chance = output if bounded and _squashes(module, shape) else output.sigmoid()
        return torch.cat([1 - chance, chance], 1)
    sums_to_one = bool(((output.sum(1) - 1).abs() < 1e-3).all())
    return output if bounded and sums_to_one else output.softmax(1)


def _squashes(module: Any, shape: Shape) -> bool:
    """Whether the one output stays in [0, 1] on wild inputs too, as no logit would.

    The rows at hand can't tell: there may be just one, with a logit of 0.5.
    """
    wild = torch.randn(64, *shape.inputs, generator=torch.Generator().manual_seed(0))
    wild *= torch.logspace(0, 3, len(wild)).view(-1, *[1] * len(shape.inputs))
    output = _as_rows(module(wild.to(module.device)), len(wild), module)
    return not bool(((output < 0) | (output > 1)).any())
