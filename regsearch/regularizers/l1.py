"""The lasso penalty, as a proximal step (Parikh and Boyd 2014, section 6.5.2)."""

from collections.abc import Sequence

from regsearch.regularizers.base import Regularizer, Weight


class L1(Regularizer):
    knob = "l1"

    def after_step(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in self.touched(weights):
            threshold = strength * weight.step_size()
            weight.value.sub_(weight.value.clamp(-threshold, threshold))


class SubgradientL1(Regularizer):
    """For an optimizer whose step size we can't know. Weights get small, but not zero."""

    knob = "l1"

    def penalize(self, weights: Sequence[Weight]) -> None:
        strength = self.strength()
        for weight in self.touched(weights):
            weight.grad.addcmul_(weight.value.sign(), strength)
