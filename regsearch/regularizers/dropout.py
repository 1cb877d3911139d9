"""Dropping hidden units, inputs (Srivastava et al. 2014) or weights (Wan et al. 2013)."""

from dataclasses import replace

import torch
from torch import Tensor

from regsearch.regularizers.base import Batch, Regularizer


class _Dropping(Regularizer):
    def drop(self, values: Tensor) -> Tensor:
        """(K or 1, ...) -> (K, ...). One draw serves all members, each with its own threshold."""
        rate = self.strength(values.dim())
        draw = self.uniform(1, *values.shape[1:])
        # Comparing into floats is several times faster than going through a boolean mask.
        members = rate.shape[0]
        mask = draw if members == 1 else draw.new_empty(members, *values.shape[1:])
        if (key := f"scale {values.dim()}") not in self.state:
            self.state[key] = 1 / (1 - rate)
        torch.ge(draw, rate, out=mask).mul_(self.state[key])
        return values * mask.type_as(values)


class Dropout(_Dropping):
    knob = "dropout"

    def hidden(self, units: Tensor) -> Tensor:
        return self.drop(units)


class InputDropout(_Dropping):
    knob = "input_dropout"

    def augment(self, batch: Batch) -> Batch:
        return replace(batch, x=self.drop(batch.x))


class DropConnect(_Dropping):
    knob = "dropconnect"

    def perturb(self, weight: Tensor, gate: Tensor | None) -> Tensor:
        return self.drop(weight)
