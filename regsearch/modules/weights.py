"""An ordinary module's tensors, in the shape that regularizers work on."""

import re
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.nn.utils.parametrize import ParametrizationList
from torch.optim import SGD, Adam, Optimizer

from regsearch.errors import InputError
from regsearch.modules.layers import TRANSPOSED, Layers, is_norm, join
from regsearch.regularizers.base import Role, Weight
from regsearch.stack.optimizer import adam_step_size
from regsearch.tracing.roles import inside


def has_step_size(optimizer: Optimizer) -> bool:
    """Whether `l1` can be a proximal step under this optimizer. AdamW is a kind of Adam."""
    return isinstance(optimizer, SGD | Adam)


@dataclass
class Step:
    """The optimizer step that is under way."""

    optimizer: Optimizer
    # What the loss's gradient was multiplied by, through clipping or a short accumulation.
    shrink: Tensor | float = 1.0


class ParameterWeight(Weight):
    """`value` is good from `read()` on, and what is done to it counts from `write()` on.

    Nearly always it is a view, and neither call has anything to do. It is a copy where no view
    puts each unit's incoming weights in a row, as in a transposed convolution.
    """

    gate: "ParameterWeight | None"
    # Set for each step that this weight takes part in.
    step: Step
    group: dict[str, Any]

    def __init__(self, keys: list[str], role: Role, tensor: Tensor, layer: nn.Module) -> None:
        # A tied weight has several keys in the state dict.
        self.name, self.keys, self.role = keys[0], keys, role
        self.tensor, self.layer = tensor, layer
        self._address: int | None = None
        self._copies: dict[str, tuple[Tensor, Tensor]] = {}

    def _arrange(self, tensor: Tensor) -> tuple[Tensor, int]:
        """A view whose leading axes run over the units, and the number of units."""
        if self.role != "weight":
            return tensor, tensor.numel()
        if isinstance(self.layer, TRANSPOSED):
            groups = self.layer.groups
            return tensor.unflatten(0, (groups, -1)).transpose(1, 2), groups * tensor.shape[1]
        if type(self.layer).__name__ == "Conv1D":  # Hugging Face's transposed linear layer.
            return tensor.T, tensor.shape[1]
        # The order within a row doesn't matter, so take the memory's: channels_last needs no copy.
        inner = sorted(range(1, tensor.dim()), key=self.tensor.stride, reverse=True)
        return tensor.permute(0, *inner), len(tensor)

    def rows(self, tensor: Tensor) -> Tensor:
        """A tensor of the parameter's shape -> (1, units, fan_in)."""
        if self._plain:
            return tensor.reshape(*self._shape)
        return self._arrange(tensor)[0].reshape(self._shape)

    def restore(self, rows: Tensor, into: Tensor | None = None) -> Tensor:
        """The inverse of `rows`."""
        into = torch.empty_like(self.tensor) if into is None else into
        arranged = self._arrange(into)[0]
        arranged.copy_(rows.reshape(arranged.shape))
        return into

    def _expose(self, what: str, tensor: Tensor) -> Tensor:
        rows = self.rows(tensor)
        if rows.data_ptr() != tensor.data_ptr():
            self._copies[what] = rows, tensor
        return rows

    def read(self) -> None:
        if self.gate is not None:
            self.gate.read()
        if self.tensor.data_ptr() != self._address:
            tensor = self.tensor.detach()
            arranged, units = self._arrange(tensor)
            self._shape = (1, units, tensor.numel() // max(units, 1))
            self._plain = tensor.is_contiguous() and arranged.is_contiguous()
            self.value = self._expose("value", tensor)
            self._address = None if self._copies else tensor.data_ptr()

    def write(self) -> None:
        if self.gate is not None:
            self.gate.write()
        while self._copies:
            self.restore(*self._copies.popitem()[1])

    @property
    def grad(self) -> Tensor:
        if "grad" in self._copies:
            return self._copies["grad"][0]
        grad = self.tensor.grad
        if grad is None:
            # A penalty reaches the weights that this batch didn't use, too.
            grad = self.tensor.grad = torch.zeros_like(self.tensor)
        elif grad.is_sparse:
            raise InputError(
                f"A penalty needs dense gradients; {self.name} has sparse ones. "
                "Spare that layer with `exclude`."
            )
        return self._expose("grad", grad)

    @property
    def rate(self) -> Tensor | float:
        return 0.0 if self.tensor.grad is None else self.group["lr"]

    def step_size(self, times: Tensor) -> Tensor:
        optimizer, group = self.step.optimizer, self.group
        rate = times * (self.rate * self.step.shrink)
        if self.tensor.grad is None:
            return rate
        if isinstance(optimizer, SGD):
            momentum = group["momentum"]
            return rate * (1 - group["dampening"]) / (1 - momentum) if momentum else rate
        state = optimizer.state[self.tensor]
        return adam_step_size(
            rate,
            self.rows(state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"]),
            beta2=float(group["betas"][1]),
            steps=float(state["step"]),
            epsilon=group["eps"],
        )


def _role(layer: nn.Module, name: str, parameter: Tensor) -> Role:
    if "bias" in name or is_norm(layer):
        return "bias"
    if is_lazy(parameter):
        return "weight"
    # A class token or a table of positions, (1, ..., width), is added as a bias is.
    added = parameter.dim() > 2 and len(parameter) == 1 and "weight" not in name
    return "weight" if parameter.dim() > 1 and not added else "bias"


def _undecayed(layers: Layers) -> set[int]:
    """The ids of parameters that the model marks as no weights to shrink, as Mamba and timm do."""
    found = {id(p) for p in layers.module.parameters() if getattr(p, "_no_weight_decay", False)}
    for layer in layers.distinct.values():
        if callable(getattr(layer, "no_weight_decay", None)):
            names = layer.no_weight_decay()  # type: ignore[operator]
            found |= {id(p) for name, p in layer.named_parameters() if inside(name, names)}
    return found


def find_weights(layers: Layers) -> list[ParameterWeight]:
    """The chosen layers' parameters and running statistics, frozen or not, each once."""
    found: dict[int, ParameterWeight] = {}
    undecayed = _undecayed(layers)
    for layer_name, layer in layers.every.items():
        if isinstance(layer, Gates):
            continue
        tensors: list[tuple[str, Role, Tensor]] = [
            (
                name,
                "bias" if id(parameter) in undecayed else _role(layer, name, parameter),
                parameter,
            )
            for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False)
        ]
        tensors += [
            (name, "statistic", buffer)
            for name, buffer in layer.named_buffers(recurse=False)
            if name.startswith("running_")
        ]
        for name, role, tensor in tensors:
            key = join(layer_name, name)
            if id(tensor) in found:
                found[id(tensor)].keys.append(key)
            elif tensor.is_floating_point():
                found[id(tensor)] = ParameterWeight([key], role, tensor, layer)
    return [weight for weight in found.values() if layers.picks(weight.keys)]


def indirect_weights(layers: Layers, weights: list[ParameterWeight]) -> list[ParameterWeight]:
    """Those that a layer doesn't use as they are, but computes its weight from."""
    return [
        weight
        for weight in weights
        if isinstance(weight.layer, ParametrizationList)
        # As the older `weight_norm` and `spectral_norm`, and pruning, name them.
        or re.search(r"weight\w*_(g|v|orig)$", weight.name)
        or (layers.flow and weight.name in layers.flow.normalized)
    ]


class Gates(nn.Module):
    """The gates of `l0`, during a fit.

    As parameters of the module they reach the optimizer and DDP. They stay out of its state dict,
    where the weights have them folded in.
    """

    def __init__(self, gates: dict[str, Tensor]) -> None:
        super().__init__()
        self.places = {name: str(place) for place, name in enumerate(gates)}
        for name, place in self.places.items():
            self.register_parameter(place, nn.Parameter(gates[name], gates[name].requires_grad))

    def of(self, name: str) -> Tensor | None:
        return getattr(self, self.places[name]) if name in self.places else None

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        pass
