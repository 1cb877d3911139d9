"""Scoring an exponential moving average of the weights (Polyak and Juditsky 1992)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from regsearch.regularizers.base import Regularizer, Weight


class WeightAveraging(Regularizer):
    knob = "weight_averaging"

    def after_step(self, weights: Sequence[Weight]) -> None:
        # Dividing by the total weight so far keeps the initial weights out of the average,
        # as Adam does for its moments.
        decay = self.strength()
        before = self.state.get("share")
        # The newest step's share is 1 / (1 + decay + decay² + ...).
        share = torch.ones_like(decay) if before is None else before / (before + decay)
        self.state["share"] = share
        for weight in weights:
            key = f"average {weight.name}"
            if key in self.state:
                self.state[key].lerp_(weight.value.float(), share)
            else:
                self.state[key] = weight.value.to(torch.float32, copy=True)

    def scored(self, weight: Weight, value: Tensor) -> Tensor:
        return self.state.get(f"average {weight.name}", value).to(value.dtype)
