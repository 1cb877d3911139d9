"""The weights that are scored and saved, where they aren't the ones being trained."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from regsearch.modules.weights import ParameterWeight
from regsearch.regularizers.chain import Chain


class Scoring:
    """While this is attached, the module's `state_dict()` always holds the scored weights.

    So any callback, in any hook and in any order, saves what was validated.
    """

    def __init__(
        self, undo: ExitStack, module: nn.Module, chain: Chain, weights: Sequence[ParameterWeight]
    ) -> None:
        self.chain, self.weights = chain, weights
        self.differs = chain.uses("scored")
        # The trained values, while the scored ones are in their place.
        self.aside: dict[str, Tensor] = {}

        def substitute(owner: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
            # A deep copy of the module inherits this hook, but has weights of its own.
            if owner is module:
                for weight, value in self.scored().items():
                    keys = [prefix + key for key in weight.keys]
                    state.update({key: value for key in keys if key in state})

        if self.differs:
            undo.enter_context(module.register_state_dict_post_hook(substitute))

    def scored(self) -> dict[ParameterWeight, Tensor]:
        """New tensors, for the weights that don't hold their scored value now."""
        found = {}
        for weight in self.weights if self.differs and not self.aside else ():
            if not is_lazy(weight.tensor):
                weight.read()
                if (value := self.chain.scored(weight)) is not weight.value:
                    found[weight] = weight.restore(value)
        return found

    @torch.no_grad()
    def swap_in(self) -> None:
        for weight, value in self.scored().items():
            self.aside[weight.name] = weight.tensor.clone()
            weight.tensor.copy_(value)

    def swap_out(self) -> None:
        aside, self.aside = self.aside, {}
        self.load_trained(aside)

    def _tensors(self) -> dict[str, Tensor]:
        gates = [weight.gate for weight in self.weights if weight.gate is not None]
        return {weight.name: weight.tensor for weight in (*self.weights, *gates)}

    def trained(self) -> dict[str, Tensor]:
        """What a fit needs in order to go on, and the module's state dict lacks."""
        if not self.differs:
            return {}
        return {name: t.detach().clone() for name, t in self._tensors().items()} | self.aside

    @torch.no_grad()
    def load_trained(self, values: Mapping[str, Tensor]) -> None:
        for name, tensor in self._tensors().items():
            if name in values:
                tensor.copy_(values[name])
