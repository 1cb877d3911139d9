"""The lasso penalty, as a proximal step (Parikh and Boyd 2014, section 6.5.2)."""

from collections.abc import Sequence

import torch

from regsearch.regularizers.base import Regularizer, Weight


class L1(Regularizer):
    knob = "l1"

    def after_step(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in self.touched(weights):
            threshold = weight.step_size(strength)
            # One temporary fewer is measurably faster on wide layers.
            spare = threshold if threshold.shape == weight.value.shape else None
            weight.value.sub_(torch.clamp(weight.value, -threshold, threshold, out=spare))


class SubgradientL1(Regularizer):
    """For an optimizer whose step size we can't know. Weights get small, but not zero."""

    knob = "l1"

    def penalize(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in self.touched(weights):
            weight.grad.addcmul_(weight.value.sign(), strength)
