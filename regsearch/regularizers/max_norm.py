"""A hard limit on each unit's incoming weights (Srivastava et al. 2014)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from regsearch.regularizers.base import Regularizer, Weight


def project_l2(weight: Tensor, radius: Tensor) -> None:
    """(K, units, fan_in), (K, 1, 1); in place."""
    norm = torch.linalg.vector_norm(weight, dim=-1, keepdim=True)
    weight.mul_(torch.div(radius, norm, out=norm).clamp_max_(1))


def project_l1(weight: Tensor, radius: Tensor) -> None:
    """The nearest point of the 1-norm ball, found by sorting (Duchi et al. 2008); in place."""
    largest_first = weight.abs().sort(dim=-1, descending=True).values
    counts = torch.arange(1, weight.shape[-1] + 1, device=weight.device)
    excess = ((largest_first.cumsum(-1) - radius) / counts).amax(-1, keepdim=True).clamp_(min=0)
    weight.sub_(weight.clamp(-excess, excess))


class MaxNorm(Regularizer):
    knob = "max_norm"
    neutral = math.inf

    def after_step(self, weights: Sequence[Weight]) -> None:
        project = project_l1 if self.shared.get("max_norm_order") == 1 else project_l2
        radius = self.strength()
        for weight in weights:
            if weight.role == "weight":
                project(weight.value, radius)
