"""All the regularizers that some member has on, in the one order that they run."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from regsearch.regularizers.base import Batch, Regularizer, Weight
from regsearch.regularizers.cutout import Cutout
from regsearch.regularizers.dropout import DropConnect, Dropout, InputDropout
from regsearch.regularizers.flip import Flip
from regsearch.regularizers.input_noise import InputNoise
from regsearch.regularizers.l0 import L0
from regsearch.regularizers.l1 import L1
from regsearch.regularizers.l2 import L2
from regsearch.regularizers.label_smoothing import LabelSmoothing
from regsearch.regularizers.max_norm import MaxNorm
from regsearch.regularizers.mixing import CutMix, Mixup
from regsearch.regularizers.shift import Shift
from regsearch.regularizers.weight_averaging import WeightAveraging
from regsearch.regularizers.weight_decay import WeightDecay

REGULARIZERS: tuple[type[Regularizer], ...] = (
    Shift,
    Flip,
    Cutout,
    CutMix,
    Mixup,
    InputNoise,
    InputDropout,
    LabelSmoothing,
    Dropout,
    DropConnect,
    L2,
    WeightDecay,
    L1,
    MaxNorm,
    # After the steps that move weights, so that it averages their result; before the gates,
    # which then close the averaged weights.
    WeightAveraging,
    L0,
)


class Chain:
    def __init__(
        self,
        members: Sequence[Mapping[str, Any]],
        *,
        seed: int | None,
        device: torch.device,
        regularizers: Sequence[type[Regularizer]] = REGULARIZERS,
    ) -> None:
        self.links = [
            kind(members, seed=seed, device=device)
            for kind in regularizers
            if any(member.get(kind.knob) for member in members)
        ]

    def __contains__(self, knob: str) -> bool:
        return any(link.knob == knob for link in self.links)

    def uses(self, hook: str) -> bool:
        """Whether any link does something in this hook."""
        idle = getattr(Regularizer, hook)
        return any(getattr(type(link), hook) is not idle for link in self.links)

    @property
    def changes_inputs(self) -> bool:
        return any(
            type(link).augment is not Regularizer.augment and not isinstance(link, LabelSmoothing)
            for link in self.links
        )

    def keep(self, members: Tensor) -> None:
        """Go on with these members only."""
        for link in self.links:
            link.state = {name: tensor[members] for name, tensor in link.state.items()}
        self.links = [link for link in self.links if (link.strength() != link.neutral).any()]

    def augment(self, batch: Batch) -> Batch:
        for link in self.links:
            batch = link.augment(batch)
        return batch

    def perturb(self, weight: Tensor, gate: Tensor | None) -> Tensor:
        for link in self.links:
            weight = link.perturb(weight, gate)
        return weight

    def hidden(self, units: Tensor) -> Tensor:
        for link in self.links:
            units = link.hidden(units)
        return units

    def penalize(self, weights: Sequence[Weight]) -> None:
        for link in self.links:
            link.penalize(weights)

    def before_step(self, weights: Sequence[Weight]) -> None:
        for link in self.links:
            link.before_step(weights)

    def after_step(self, weights: Sequence[Weight]) -> None:
        for link in self.links:
            link.after_step(weights)

    def scored(self, weight: Weight) -> Tensor:
        value = weight.value
        for link in self.links:
            value = link.scored(weight, value)
        return value
