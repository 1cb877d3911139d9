"""Where `dropout` acts: on the rates that a model has, or else on the inputs of inner layers."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils.rnn import PackedSequence
from torch.utils.hooks import RemovableHandle

from regsearch.modules.layers import EMBEDDINGS, Layers, join
from regsearch.modules.patching import assign
from regsearch.regularizers.chain import Chain
from regsearch.stack.plain import DropoutSite

# As PyTorch, Hugging Face and timm spell it. Dropping whole layers or paths is something else.
_RATE_NAME = re.compile(r"(\w+_)?(dropout(_p|_prob|_rate|_ratio)?|p_?drop|drop_rate)")


@dataclass(frozen=True)
class Rate:
    layer_name: str
    layer: nn.Module
    attribute: str

    @property
    def name(self) -> str:
        is_layer = isinstance(self.layer, _DropoutNd)
        return self.layer_name if is_layer else join(self.layer_name, self.attribute)

    @property
    def value(self) -> float:
        return float(getattr(self.layer, self.attribute))


def _rate_attributes(layer: nn.Module) -> list[str]:
    if isinstance(layer, _DropoutNd):
        return ["p"]
    if isinstance(layer, nn.RNNBase) and layer.num_layers == 1:
        return []  # Its rate acts between stacked layers only.
    return [
        name
        for name, value in vars(layer).items()
        if type(value) in (int, float) and 0 <= value < 1 and _RATE_NAME.fullmatch(name)
    ]


def own_rates(layers: Layers) -> list[Rate]:
    return [
        Rate(name, layer, attribute)
        for name, layer in layers.chosen.items()
        for attribute in _rate_attributes(layer)
    ]


def fixed_dropout(layers: Layers) -> list[str]:
    """Classes whose `forward` calls a dropout function with a rate that is out of our reach."""
    return [
        type(layer).__name__
        for layer in layers.chosen.values()
        if (code := getattr(layer.forward, "__code__", None))
        and any(re.fullmatch(r"dropout([123]d)?", name) for name in code.co_names)
        and not hasattr(layer, "dropout")
        and not any(_rate_attributes(inner) for inner in layer.modules())
    ]


def _marked_sites(layers: Layers) -> dict[str, nn.Module]:
    return {name: site for name, site in layers.chosen.items() if isinstance(site, DropoutSite)}


def _receivers(layers: Layers) -> dict[str, nn.Module]:
    """Hooking the inputs of layers works whether activations are layers or functions."""
    return {
        name: layer
        for name, layer in layers.weighted().items()
        if name in layers.chosen and not isinstance(layer, EMBEDDINGS)
    }


def dropout_places(layers: Layers) -> list[str]:
    if fixed_dropout(layers):
        return []
    if places := [*_marked_sites(layers), *(rate.name for rate in own_rates(layers))]:
        return places
    first = next(iter(layers.weighted()), None)
    return [name for name in _receivers(layers) if name != first]


def set_rates(layers: Layers, probability: float) -> None:
    for rate in own_rates(layers):
        setattr(rate.layer, rate.attribute, float(probability))


def _dropped(chain: Chain, units: Tensor) -> Tensor:
    # Not `[0]`, whose gradient is a copy into new zeros.
    return chain.hidden(units.unsqueeze(0)).squeeze(0)


def attach_dropout(undo: ExitStack, layers: Layers, chain: Chain) -> None:
    """Make dropout act during a fit, also in a model that arrived in eval mode."""
    sites, rates = _marked_sites(layers), own_rates(layers)
    awake = [*sites.values(), *(rate.layer for rate in rates)]
    # Fused attention reads a dropout layer's rate, but goes by its parent's mode.
    awake += [layers.parent(r.layer_name) for r in rates if isinstance(r.layer, _DropoutNd)]

    def drop(site: nn.Module, _: Any, units: Tensor) -> Tensor:
        return _dropped(chain, units) if site.training else units

    for site in sites.values():
        undo.enter_context(site.register_forward_hook(drop))
    if not awake:
        awake = list(_receivers(layers).values())
        _add_dropout(undo, layers, chain, set(awake))
    for layer in awake:
        if not layer.training:
            # Not `train()`, which would also wake the batch norms inside.
            assign(undo, layer, "training", True)


def _add_dropout(undo: ExitStack, layers: Layers, chain: Chain, receivers: set[nn.Module]) -> None:
    handles: dict[nn.Module, RemovableHandle] = {}
    waiting = True
    has_frozen = any(not parameter.requires_grad for parameter in layers.module.parameters())

    def drop(layer: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
        nonlocal waiting
        if waiting:
            # The first layer to run gets the model's inputs, wherever it was defined.
            waiting = False
            handles[layer].remove()
            return None
        if not (args and layer.training and layer in receivers):
            return None
        packed = isinstance(args[0], PackedSequence)
        units = args[0].data if packed else args[0]
        # So does the first layer of another branch, which shows in that nothing was learned yet.
        if not (units.requires_grad or has_frozen):
            return None
        units = _dropped(chain, units)
        return (args[0]._replace(data=units) if packed else units, *args[1:])

    for layer in layers.weighted().values():
        handles[layer] = undo.enter_context(layer.register_forward_pre_hook(drop))
