"""Where `dropout` acts: on the rates that a model has, or else on the inputs of inner layers."""

import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.utils.rnn import PackedSequence

from regsearch.errors import InputError
from regsearch.modules.layers import EMBEDDINGS, Layers, join
from regsearch.modules.patching import assign, wrap
from regsearch.regularizers.chain import Chain
from regsearch.stack.plain import DropoutSite

# As PyTorch, Hugging Face and timm spell it. Dropping whole layers or paths is something else.
_RATE_NAME = re.compile(r"_?(\w+_)?(dropout(_p|_prob|_rate|_ratio)?|p_?drop|drop_rate)s?")
# No model has this rate, so a dropout function that is given it got it from us.
MARKER = 0.4371


@dataclass(frozen=True)
class Rate:
    """An attribute that holds a rate, or a list with one for each layer."""

    layer_name: str
    layer: nn.Module
    attribute: str

    @property
    def name(self) -> str:
        is_layer = isinstance(self.layer, _DropoutNd)
        return self.layer_name if is_layer else join(self.layer_name, self.attribute)

    @property
    def value(self) -> float:
        return float(max(_numbers(getattr(self.layer, self.attribute))))

    def set(self, probability: float) -> None:
        old = getattr(self.layer, self.attribute)
        listed = isinstance(old, list | tuple)
        setattr(
            self.layer,
            self.attribute,
            type(old)([probability] * len(old)) if listed else probability,
        )


def _numbers(value: Any) -> list[Any]:
    return list(value) if type(value) in (list, tuple) else [value]


def _rate_attributes(layer: nn.Module) -> list[str]:
    if isinstance(layer, _DropoutNd):
        return ["p"]
    if isinstance(layer, nn.RNNBase) and layer.num_layers == 1:
        return []  # Its rate acts between stacked layers only.
    return [
        name
        for name, value in vars(layer).items()
        if _RATE_NAME.fullmatch(name) and (numbers := _numbers(value))
        if all(type(number) in (int, float) and 0 <= number < 1 for number in numbers)
    ]


def own_rates(layers: Layers) -> list[Rate]:
    return [
        Rate(name, layer, attribute)
        for name, layer in layers.chosen.items()
        for attribute in _rate_attributes(layer)
    ]


def fixed_dropout(layers: Layers) -> list[str]:
    """Classes that call a dropout function with a rate that is out of our reach."""
    if layers.flow:
        fixed = [name for name, rate in layers.flow.dropouts if rate != MARKER]
        return [type(layers.chosen[name]).__name__ for name in fixed if name in layers.chosen]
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
    weighted = layers.weighted()
    inner = layers.flow.receivers if layers.flow else list(weighted)[1:]
    return {
        name: layer
        for name, layer in weighted.items()
        if name in inner and name in layers.chosen and not isinstance(layer, EMBEDDINGS)
    }


def dropout_places(layers: Layers) -> list[str] | None:
    """None if only a batch can tell. A frozen part may be a backbone, or may make the target."""
    rates = own_rates(layers)
    if layers.flow is None and any(layers.in_frozen_block(rate.layer_name) for rate in rates):
        return None
    return [*_marked_sites(layers), *(rate.name for rate in rates)] or list(_receivers(layers))


def set_rates(layers: Layers, probability: float) -> None:
    for rate in own_rates(layers):
        rate.set(float(probability))


class _Dropping:
    """Hooks that drop a layer's output or its input."""

    def __init__(self, undo: ExitStack, module: nn.Module, chain: Chain) -> None:
        self.chain, self.in_backward = chain, False
        if any(link.generator for link in chain.links):
            wrap(undo, module, "backward", self._around_backward)

    def _around_backward(self, backward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            self.in_backward = False

    def _dropped(self, units: Tensor) -> Tensor:
        if self.in_backward:
            raise InputError(
                "dropout can't have a `seed` under activation checkpointing, which replays only "
                "PyTorch's global random stream. Leave `seed` unset."
            )
        # Not `[0]`, whose gradient is a copy into new zeros.
        return self.chain.hidden(units.unsqueeze(0)).squeeze(0)

    def of_output(self, layer: nn.Module, _: Any, units: Tensor) -> Tensor:
        return self._dropped(units) if layer.training else units

    def of_input(self, acts: Callable[[], bool], layer: nn.Module, args: tuple[Any, ...]) -> Any:
        if not (args and layer.training and acts()):
            return None
        packed = isinstance(args[0], PackedSequence)
        units = self._dropped(args[0].data if packed else args[0])
        return (args[0]._replace(data=units) if packed else units, *args[1:])


def attach_dropout(undo: ExitStack, layers: Layers, chain: Chain) -> None:
    """Make dropout act during a fit, also in a model that arrived in eval mode."""
    sites, rates = _marked_sites(layers), own_rates(layers)
    awake = [*sites.values(), *(rate.layer for rate in rates)]
    # Fused attention reads a dropout layer's rate, but goes by its parent's mode.
    awake += [layers.parent(r.layer_name) for r in rates if isinstance(r.layer, _DropoutNd)]

    dropping = _Dropping(undo, layers.module, chain)
    for site in sites.values():
        undo.enter_context(site.register_forward_hook(dropping.of_output))
    if not awake:
        for name, layer in _receivers(layers).items():
            hook = partial(dropping.of_input, layers.acts_in(name))
            undo.enter_context(layer.register_forward_pre_hook(hook))
            awake.append(layer)
    for layer in awake:
        if not layer.training:
            # Not `train()`, which would also wake the batch norms inside.
            assign(undo, layer, "training", True)
