"""Hard-concrete gates on single weights (Louizos, Welling and Kingma 2018)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from regsearch.regularizers.base import Regularizer, Weight

TEMPERATURE, LOW, HIGH = 2 / 3, -0.1, 1.1
# A gate is stored as log α over this. Gates must travel about 5 units to close, which at the
# weights' learning rate would take longer than most fits last.
GAIN = 30.0


def new_gate(weight: Tensor) -> Tensor:
    """Gates that are just fully open when scored."""
    return torch.full_like(weight, math.log((1 - LOW) / (HIGH - 1)) / GAIN + 1e-4)


def open_probability(gate: Tensor) -> Tensor:
    return torch.sigmoid(GAIN * gate - TEMPERATURE * math.log(-LOW / HIGH))


class L0(Regularizer):
    knob = "l0"

    def _gated(self, weight: Tensor, logit: Tensor) -> Tensor:
        opening = (torch.sigmoid(logit) * (HIGH - LOW) + LOW).clamp(0, 1)
        return weight * torch.maximum(opening, (self.strength() == 0).to(opening.dtype))

    def perturb(self, weight: Tensor, gate: Tensor | None) -> Tensor:
        if gate is None:
            return weight
        noise = torch.logit(self.uniform(*weight.shape[1:]), eps=1e-6)
        return self._gated(weight, (noise + GAIN * gate) / TEMPERATURE)

    def penalize(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in weights:
            if weight.gate is not None:
                chance = open_probability(weight.gate.value)
                weight.gate.grad.addcmul_(chance * (1 - chance), strength, value=GAIN)

    def scored(self, weight: Weight, value: Tensor) -> Tensor:
        return value if weight.gate is None else self._gated(value, GAIN * weight.gate.value)
