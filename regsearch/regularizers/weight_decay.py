"""Decoupled weight decay (Loshchilov and Hutter 2019)."""

from collections.abc import Sequence

from regsearch.regularizers.base import Regularizer, Weight


class WeightDecay(Regularizer):
    knob = "weight_decay"

    def before_step(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        rate, factor = None, strength
        for weight in self.touched(weights):
            if isinstance(weight.rate, float):
                weight.value.addcmul_(weight.value, strength, value=-weight.rate)
                continue
            if weight.rate is not rate:
                rate = weight.rate
                factor = 1 - strength * rate
            weight.value.mul_(factor)
