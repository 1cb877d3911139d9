"""Adam and SGD for a stack, with a learning rate for each member."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from regsearch.regularizers.base import Role, Weight

ADAM_EPSILON = 1e-8


def adam_step_size(
    rate: Tensor, second_moment: Tensor, *, beta2: float, steps: float, epsilon: float
) -> Tensor:
    correction = math.sqrt(1 - beta2**steps)
    # With ε under the root this is twice as fast, and differs only for gradients as small as ε.
    return second_moment.add((epsilon * correction) ** 2).rsqrt_().mul_(rate * correction)


class StackWeight(Weight):
    def __init__(self, name: str, role: Role, tensor: Tensor, optimizer: "StackOptimizer") -> None:
        self.name, self.role, self.optimizer = name, role, optimizer
        self.value = tensor.detach().view(*tensor.shape[:2], -1)

    @property
    def grad(self) -> Tensor:
        return self.optimizer.grads[self.name].mT

    @property
    def rate(self) -> Tensor:
        return self.optimizer.rate

    def step_size(self, times: Tensor) -> Tensor:
        return self.optimizer.step_size(self.name, times)


class StackOptimizer:
    def __init__(self, rates: Tensor, *, adam: bool, momentum: float, beta2: float) -> None:
        self.peak = self.rate = rates.view(-1, 1, 1)
        self.adam, self.momentum, self.beta2 = adam, momentum, beta2
        self.steps = 0
        # By the weight's name, each (K, fan_in, units) as the weights lie in memory.
        self.grads: dict[str, Tensor] = {}
        self.direction: dict[str, Tensor] = {}
        self.first: dict[str, Tensor] = {}
        self.second: dict[str, Tensor] = {}
        self.counters: list[Tensor] = []

    def keep(self, members: Tensor) -> None:
        self.peak = self.peak[members]
        for state in (self.direction, self.first, self.second):
            state.update({name: tensor[members] for name, tensor in state.items()})

    def clip(self, limit: float) -> Tensor:
        """Clip each member's gradient norm, as `clip_grad_norm_` would. Returns the factors."""
        squares = [grad.square().sum((1, 2), keepdim=True) for grad in self.grads.values()]
        factor = (limit / (torch.stack(squares).sum(0).sqrt() + 1e-6)).clamp_(max=1)
        for grad in self.grads.values():
            grad.mul_(factor)
        return factor

    def step(self, weights: Sequence[Weight]) -> None:
        if not self.steps:
            for state in (self.direction, self.first, self.second)[: 3 if self.adam else 1]:
                state.update({name: torch.zeros_like(grad) for name, grad in self.grads.items()})
            self.counters = [self.peak.new_zeros(()) for _ in weights]
        self.steps += 1
        if self.adam:
            # PyTorch's fused kernel takes one learning rate. With a rate and a decay of 1, it
            # overwrites its "parameters" with the bare direction, which each member then scales.
            adamw(
                list(self.direction.values()),
                [self.grads[name] for name in self.direction],
                list(self.first.values()),
                list(self.second.values()),
                [],
                self.counters,
                fused=True,
                amsgrad=False,
                beta1=self.momentum,
                beta2=self.beta2,
                lr=1.0,
                weight_decay=1.0,
                eps=ADAM_EPSILON,
                maximize=False,
            )
        for weight in weights:
            direction = self.direction[weight.name]
            if not self.adam:
                direction.mul_(self.momentum).sub_(self.grads[weight.name])
            weight.value.addcmul_(direction.mT, self.rate)

    def step_size(self, name: str, times: Tensor) -> Tensor:
        rate = self.rate * times
        if not self.adam:
            return rate / (1 - self.momentum)
        second = self.second[name].mT
        return adam_step_size(
            rate, second, beta2=self.beta2, steps=self.steps, epsilon=ADAM_EPSILON
        )
