"""The ridge penalty λ·Σw², added as its gradient so that no reported loss holds it."""

from collections.abc import Sequence

from regsearch.regularizers.base import Regularizer, Weight


class L2(Regularizer):
    knob = "l2"

    def penalize(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in self.touched(weights):
            weight.grad.addcmul_(weight.value, strength, value=2)
