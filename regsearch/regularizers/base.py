"""What a regularizer is, and what it is given to work on."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

# "bias" covers the parameters of norms too; a "statistic" is a buffer such as a running mean.
Role = Literal["weight", "bias", "statistic"]


@dataclass(frozen=True)
class Batch:
    # (K, B, ...), or (1, B, ...) while all members share it.
    x: Tensor
    # (K or 1, B, C): class probabilities, or the target. None where the labels are out of reach.
    y: Tensor | None = None
    # Other images that must move as `x` does, such as masks; their sides are multiples of its.
    aligned: tuple[Tensor, ...] = ()


class Weight(ABC):
    """A tensor of a network, as its optimizer sees it. A stack and a module each supply theirs."""

    name: str
    role: Role
    # (K, units, fan_in). It shares the parameter's memory, and autograd doesn't see it.
    value: Tensor
    # The same shape: the learned gates of `l0`, if any.
    gate: "Weight | None" = None

    @property
    @abstractmethod
    def grad(self) -> Tensor:
        """Shaped like `value`, and sharing the gradient's memory."""

    @property
    @abstractmethod
    def rate(self) -> Tensor | float:
        """The learning rate of this step: (K, 1, 1) or a number."""

    @abstractmethod
    def step_size(self, times: Tensor) -> Tensor:
        """How far a steady gradient of `times`, (K, 1, 1), moved each entry in the last step."""


class Regularizer:
    """The hooks of one training step, in the order that they run. Each does nothing by default."""

    knob: ClassVar[str]
    # The strength that changes nothing, for the members that have this knob off.
    neutral: ClassVar[float] = 0.0

    def __init__(
        self, members: Sequence[Mapping[str, Any]], *, seed: int | None, device: torch.device
    ) -> None:
        given = [member.get(self.knob) for member in members]
        values = [self.neutral if value is None else value for value in given]
        self.device = device
        # Tensors whose first axis is the member. They are cut down when members leave.
        self.state = {"strength": torch.tensor(values, dtype=torch.float32, device=device)}
        # Knobs that can't vary inside a stack are read from here.
        self.shared = members[0]
        self.roles = ("weight", "bias") if self.shared.get("regularize_biases") else ("weight",)
        # A stream of its own, shared by all members, so that no member's draws depend on
        # which knobs its stack-mates have on. With no seed, PyTorch's global stream is used.
        self.generator = None
        if seed is not None:
            stream = zlib.crc32(f"{seed} {self.knob}".encode())
            self.generator = torch.Generator(device).manual_seed(stream)

    def strength(self, dimensions: int = 3) -> Tensor:
        """(K, 1, ..., 1)."""
        # Kept, since in a small step making a view costs as much as using it.
        if (key := f"strength {dimensions}") not in self.state:
            self.state[key] = self.state["strength"].view(-1, *[1] * (dimensions - 1))
        return self.state[key]

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device)

    def touched(self, weights: Sequence[Weight]) -> list[Weight]:
        return [weight for weight in weights if weight.role in self.roles]

    def augment(self, batch: Batch) -> Batch:
        return batch

    def perturb(self, weight: Tensor, gate: Tensor | None) -> Tensor:
        """(K, units, fan_in) -> the weights to use in this forward pass; differentiable."""
        return weight

    def hidden(self, units: Tensor) -> Tensor:
        """(K, B, ...) -> the same shape."""
        return units

    def penalize(self, weights: Sequence[Weight]) -> None:
        """Add a penalty's gradient. Runs once a step, on true gradients, before any clipping."""

    def before_step(self, weights: Sequence[Weight]) -> None:
        pass

    def after_step(self, weights: Sequence[Weight]) -> None:
        pass

    def scored(self, weight: Weight, value: Tensor) -> Tensor:
        """What stands in for `value` in validation and in checkpoints."""
        return value
