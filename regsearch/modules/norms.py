"""Changing a model's norm layers, or giving it some."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from regsearch.modules.layers import CONVOLUTIONS, WEIGHTED, Layers, is_norm, uncompiled
from regsearch.regularizers.norm import ChannelRMSNorm, group_count, norm_layer
from regsearch.tracing.roles import inside

# Exact classes, since a subclass may move axes or add an activation: the kind of each, and the
# number of axes after its channels, where that is known.
_KNOWN: dict[type[nn.Module], tuple[str, int | None]] = {
    nn.BatchNorm1d: ("batch", 1),
    nn.BatchNorm2d: ("batch", 2),
    nn.BatchNorm3d: ("batch", 3),
    nn.SyncBatchNorm: ("batch", None),
    nn.InstanceNorm1d: ("instance", 1),
    nn.InstanceNorm2d: ("instance", 2),
    nn.InstanceNorm3d: ("instance", 3),
    nn.GroupNorm: ("group", None),
    nn.LayerNorm: ("layer", 0),
    nn.RMSNorm: ("rms", 0),
    ChannelRMSNorm: ("rms", None),
}
# The layers that a norm can be added after.
_FOLLOWED = (nn.Linear, *CONVOLUTIONS)
# The attribute under which a layer that we made keeps its Slot.
_MADE = "regsearch_slot"
# A module with this attribute gets its new norms after the layers named there.
KEPT_PLACES = "regsearch_norms_after"


@dataclass(frozen=True)
class Slot:
    """What a norm layer is, and the shape of what it is given."""

    kind: str
    units: tuple[int, ...]
    # Axes after the units. With 0 the units come last; otherwise they are axis 1.
    spatial: int | None


class ReshapedNorm(nn.Module):
    """A norm for (rows, units) or (B, units, places), on inputs with any number of axes."""

    def __init__(self, norm: nn.Module, slot: Slot) -> None:
        super().__init__()
        self.norm, self.units, self.units_last = norm, math.prod(slot.units), slot.spatial == 0

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, self.units) if self.units_last else (len(x), self.units, -1)
        return self.norm(x.reshape(shape)).reshape(x.shape)


def _slot(layer: nn.Module) -> Slot | None:
    if _MADE in vars(layer) or type(layer) not in _KNOWN:
        return vars(layer).get(_MADE)
    kind, spatial = _KNOWN[type(layer)]
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        return Slot(kind, tuple(layer.normalized_shape), spatial)
    if isinstance(layer, ChannelRMSNorm):
        return Slot(kind, (len(layer.weight),), spatial)
    units = vars(layer)["num_channels" if kind == "group" else "num_features"]
    return Slot(kind, (units,), spatial)


def _slots(layers: Layers) -> dict[str, Slot]:
    return {
        name: slot
        for name, layer in layers.chosen.items()
        if name and (slot := _slot(layer)) and not isinstance(layers.parent(name), ReshapedNorm)
    }


def _width(layer: nn.Module, end: str) -> int | None:
    names = (f"{end}_features", f"{end}_channels", f"{end}put_size")
    return next((vars(layer)[name] for name in names if name in vars(layer)), None)


def _fits(layer: nn.Module, following: nn.Module) -> bool:
    given, taken = _width(layer, "out"), _width(following, "in")
    if not given or taken is None:
        return False
    # Feature maps may be flattened on the way, and a lazy layer takes anything.
    return taken % given == 0 if isinstance(layer, CONVOLUTIONS) else taken in (0, given)


def _is_chain(layers: Layers, names: list[str]) -> bool:
    """Whether these layers run one after another, as all that holds them is an nn.Sequential."""
    holders = {
        ".".join(name.split(".")[:end]) for name in names for end in range(name.count(".") + 1)
    }
    parts = {holder for holder in holders if not all(inside(name, [holder]) for name in names)} - {
        ""
    }
    innermost = max(holders - parts, key=len)
    return all(isinstance(layers.every[holder], nn.Sequential) for holder in {innermost, *parts})


def _hidden_by_widths(layers: Layers) -> list[str] | None:
    """With no batch to watch: the layers whose output fits the next layer defined. None if the
    widths leave room for another order."""
    trained = {
        name: layer
        for name, layer in layers.weighted().items()
        if any(parameter.requires_grad for parameter in layer.parameters())
    }
    givers = {name: layer for name, layer in trained.items() if isinstance(layer, _FOLLOWED)}
    hidden = [
        name
        for name, following in pairwise(trained)
        if name in givers and _fits(givers[name], trained[following])
    ]
    elsewhere = any(
        _width(layer, "out") == _width(other, "in")
        for name, layer in givers.items()
        for other in trained.values()
        if name not in hidden and other is not layer
        if isinstance(layer, CONVOLUTIONS) or not isinstance(other, CONVOLUTIONS)
    )
    return None if elsewhere and not _is_chain(layers, list(trained)) else hidden


def _openings(layers: Layers) -> dict[str, Slot] | None:
    """In a model with no norm, the layers that feed others. None if only a batch can tell."""
    if any(is_norm(layer) for layer in layers.chosen.values()):
        return {}
    hidden = vars(layers.module).get(KEPT_PLACES)
    hidden = hidden or (layers.flow.hidden if layers.flow else _hidden_by_widths(layers))
    if hidden is None:
        return None
    found = {}
    for name, layer in layers.chosen.items():
        if name not in hidden and uncompiled(name) not in hidden:
            continue
        if isinstance(layer, nn.Linear):
            found[name] = Slot("none", (layer.out_features,), 0)
        elif isinstance(layer, CONVOLUTIONS):
            found[name] = Slot("none", (layer.out_channels,), len(layer.kernel_size))
    return found


def norm_places(layers: Layers) -> list[str] | None:
    """None if only a batch can tell. A frozen part may be a backbone, or may make the target."""
    slots = _slots(layers)
    if layers.flow is None and any(
        layers.in_frozen_block(name) and _MADE not in vars(layers.every[name]) for name in slots
    ):
        return None
    places = slots or _openings(layers)
    return None if places is None else list(places)


def copy_of(layers: Layers, places: Iterable[str]) -> str | None:
    """A part that isn't trained in the step, and has the same weights by name and shape as one
    that holds these layers. It may be kept as an average of that part, or a copy."""
    outside = (*layers.flow.spared, *layers.flow.unused) if layers.flow else ()
    if not outside:
        return None

    def shapes(layer: nn.Module) -> list[Any]:
        return [(name, is_lazy(p) or p.shape) for name, p in layer.named_parameters()]

    holders = [
        shapes(layer)
        for name, layer in layers.every.items()
        if any(inside(place, [name]) for place in places)
    ]
    for name, layer in layers.every.items():
        # An average may be wrapped once, as in `AveragedModel`.
        if name in outside or name.rpartition(".")[0] in outside:
            deep = sum(isinstance(inner, WEIGHTED) for inner in layer.modules()) > 1
            if deep and shapes(layer) in holders and not any(inside(p, [name]) for p in places):
                return name
    return None


def added_in(layers: Layers, state: Iterable[str]) -> tuple[str, ...]:
    """The layers that had a norm added when this state dict was saved."""
    owners = {key.rpartition(".norm.")[0].removesuffix(".norm") for key in state}
    return tuple(name for name in layers.weighted() if uncompiled(name) in owners or name in owners)


def misplaced_norms(layers: Layers) -> list[str]:
    """Those that were made with no batch to watch, where the batch shows that they mustn't be."""
    if layers.flow is None or KEPT_PLACES in vars(layers.module):
        return []
    return [
        name
        for name, layer in layers.distinct.items()
        if _MADE in vars(layer)
        if inside(name, layers.flow.spared)
        or (
            isinstance(layers.parent(name), _FOLLOWED)
            and name.rpartition(".")[0] in layers.flow.outputs
        )
    ]


def made_norms(layers: Layers) -> list[nn.Module]:
    return [layer for layer in layers.chosen.values() if _MADE in vars(layer)]


def has_trained_norms(layers: Layers) -> bool:
    return any(
        bool((tensor != tensor.flatten()[0]).any())
        for layer in layers.chosen.values()
        if is_norm(layer)
        for name in ("weight", "bias", "running_mean", "running_var")
        if isinstance(tensor := getattr(layer, name, None), Tensor)
        and not (is_lazy(tensor) or tensor.is_meta)
    )


def set_norms(layers: Layers, knobs: Mapping[str, Any]) -> None:
    """A layer that is already of the right kind stays, with all that it has learned."""
    if slots := _slots(layers):
        for name, slot in slots.items():
            if slot.kind == knobs["norm"]:
                _adjust(layers.every[name], slot, knobs)
            else:
                _replace(layers, layers.every[name], slot, knobs)
    elif knobs["norm"] != "none":
        for name, slot in (_openings(layers) or {}).items():
            # As a child of the layer before it, so that the keys of existing weights don't move.
            layer = layers.every[name]
            layer.add_module("norm", _build(slot, knobs, like=layer, within=layer))
            # Not a hook, which a graph that was compiled for a module like this one would skip.
            layer.forward = partial(_then_normalize, layer)
    layers.refresh()


def _then_normalize(layer: nn.Module, *args: Any, **kwargs: Any) -> Tensor:
    return layer.get_submodule("norm")(type(layer).forward(layer, *args, **kwargs))


def _adjust(norm: nn.Module, slot: Slot, knobs: Mapping[str, Any]) -> None:
    for layer in norm.modules():
        if isinstance(layer, _BatchNorm) and knobs.get("norm_momentum"):
            layer.momentum = knobs["norm_momentum"]
        if isinstance(layer, nn.GroupNorm) and slot.kind == "group" and knobs.get("norm_groups"):
            spatial = 1 if slot.spatial is None else slot.spatial
            layer.num_groups = group_count(knobs["norm_groups"], layer.num_channels, spatial)


def _build(
    slot: Slot, knobs: Mapping[str, Any], *, like: nn.Module, within: nn.Module
) -> nn.Module:
    kind = knobs["norm"]
    spatial = 1 if slot.spatial is None else slot.spatial
    norm = norm_layer(knobs, math.prod(slot.units), spatial=spatial)
    guard_lone_rows(norm)
    if slot.spatial == 0:
        fits = kind == "none" or (kind in ("layer", "rms") and len(slot.units) == 1)
    else:
        fits = kind != "batch" or slot.spatial is not None
    norm = norm if fits else ReshapedNorm(norm, slot)
    vars(norm)[_MADE] = replace(slot, kind=kind)
    tensors = chain(like.parameters(), like.buffers(), within.parameters())
    if (example := next((t for t in tensors if t.is_floating_point()), None)) is not None:
        norm.to(example.device, example.dtype)
    trainable = [parameter.requires_grad for parameter in like.parameters()]
    return norm.requires_grad_(any(trainable) or not trainable).train(like.training)


def _replace(layers: Layers, old: nn.Module, slot: Slot, knobs: Mapping[str, Any]) -> None:
    new = _build(slot, knobs, like=old, within=layers.module)
    for name in [name for name, layer in layers.every.items() if layer is old]:
        parent = layers.parent(name)
        setattr(parent, name.rpartition(".")[2], new)
        # In eval mode PyTorch's encoder would run a fused kernel with layer norm built in.
        if isinstance(parent, nn.TransformerEncoderLayer):
            parent.activation_relu_or_gelu = 0
            for encoder in layers.every.values():
                if isinstance(encoder, nn.TransformerEncoder) and parent in encoder.layers:
                    encoder.use_nested_tensor = False


def guard_lone_rows(network: nn.Module) -> list[RemovableHandle]:
    """One row has no variance, so batch norm uses its running statistics for it."""
    handles = []
    for layer in network.modules():
        if isinstance(layer, _BatchNorm) and _pause not in layer._forward_pre_hooks.values():
            handles.append(layer.register_forward_pre_hook(_pause))
            handles.append(layer.register_forward_hook(_resume))
    return handles


def _pause(layer: nn.Module, args: tuple[Tensor, ...]) -> None:
    if layer.training and args and args[0].numel() == args[0].shape[1]:
        vars(layer).update(training=False, regsearch_paused=True)


def _resume(layer: nn.Module, *_: Any) -> None:
    if vars(layer).pop("regsearch_paused", False):
        layer.training = True
