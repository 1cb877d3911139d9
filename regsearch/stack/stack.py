"""A stack in training: its tensors, its optimizer and its regularizers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from regsearch.regularizers.base import Batch, Role
from regsearch.regularizers.chain import Chain
from regsearch.regularizers.l0 import new_gate
from regsearch.stack.losses import training_loss
from regsearch.stack.network import by_input, forward, stack_tensors
from regsearch.stack.optimizer import StackOptimizer, StackWeight


class Stack:
    """Members' settings are arguments of `MLP`; they differ only in what can vary in a stack."""

    def __init__(
        self,
        networks: Sequence[nn.Sequential],
        settings: Sequence[Mapping[str, Any]],
        *,
        seed: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        clip: float | None = None,
        class_weights: Tensor | None = None,
    ) -> None:
        self.shared = shared = settings[0]
        self.dtype, self.clip, self.class_weights = dtype, clip, class_weights
        self.tensors = stack_tensors(networks, device)
        self.layers = networks[0].to(device)
        self.chain = Chain(settings, seed=seed, device=device)
        self.optimizer = StackOptimizer(
            torch.tensor([member["lr"] for member in settings], device=device).float(),
            adam=shared["optimizer"] != "sgd",
            momentum=shared["momentum"],
            beta2=shared["beta2"],
        )
        self.roles: dict[str, Role] = {n: "statistic" for n in self.tensors if "running" in n}
        for name, parameter in self.layers.named_parameters():
            self.roles[name] = "weight" if parameter.dim() > 1 else "bias"
            if parameter.dim() > 1 and "l0" in self.chain:
                self.tensors[name.replace("weight", "gate")] = new_gate(self.tensors[name])
        self._bind()

    def _bind(self) -> None:
        """Point the optimizer and the regularizers at the current tensors."""
        self.weights, self.trained = [], []
        for name, role in self.roles.items():
            weight = StackWeight(name, role, self.tensors[name], self.optimizer)
            self.weights.append(weight)
            if role != "statistic":
                self.trained.append(weight)
            if role == "weight" and (gate := name.replace("weight", "gate")) in self.tensors:
                weight.gate = StackWeight(gate, "bias", self.tensors[gate], self.optimizer)
                self.trained.append(weight.gate)
        self.leaves = [self.tensors[weight.name].requires_grad_() for weight in self.trained]

    def keep(self, members: Tensor) -> None:
        """Go on with these members only; the rest stop costing time."""
        self.tensors = {
            name: by_input(tensor.detach()[members]) for name, tensor in self.tensors.items()
        }
        self.chain.keep(members)
        self.optimizer.keep(members)
        if self.class_weights is not None:
            self.class_weights = self.class_weights[members]
        self._bind()

    def step(self, batch: Batch, rate_factor: float = 1.0) -> Tensor:
        """One optimizer step. Returns each member's loss, (K,), which holds no penalty."""
        chain, optimizer = self.chain, self.optimizer
        batch = chain.augment(batch)
        assert batch.y is not None
        output = forward(self.layers, self.tensors, batch.x, chain=chain, dtype=self.dtype)
        losses = training_loss(
            output,
            batch.y,
            task=self.shared["task"],
            loss=self.shared["loss"],
            weights=self.class_weights,
        )
        grads = torch.autograd.grad(losses.sum(), self.leaves, materialize_grads=True)
        optimizer.grads = {
            weight.name: grad.view_as(weight.value).mT.contiguous()
            for weight, grad in zip(self.trained, grads, strict=True)
        }
        optimizer.rate = optimizer.peak * rate_factor
        chain.penalize(self.weights)
        clipped = optimizer.clip(self.clip) if self.clip else None
        chain.before_step(self.weights)
        optimizer.step(self.trained)
        if clipped is not None:
            # Clipping shortened the loss's step, so a proximal step must shorten with it.
            optimizer.rate = optimizer.rate * clipped
        chain.after_step(self.weights)
        return losses.detach()

    def scored(self) -> dict[str, Tensor]:
        """The tensors to validate and save, with averaging and gates folded in."""
        tensors = {n: t.detach() for n, t in self.tensors.items() if not n.endswith("gate")}
        for weight in self.weights:
            tensors[weight.name] = self.chain.scored(weight).view_as(tensors[weight.name])
        return tensors
