"""Changing a model's norm layers, or giving it some."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parameter import is_lazy
from torch.utils.hooks import RemovableHandle

from regsearch.modules.layers import CONVOLUTIONS, Layers, is_norm
from regsearch.regularizers.norm import ChannelRMSNorm, group_count, norm_layer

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
_INITIAL = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
# The attribute under which a layer that we made keeps its Slot.
_MADE = "regsearch_slot"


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


def _openings(layers: Layers) -> dict[str, Slot]:
    """In a model with no norm, the layers whose output fits the next layer's input."""
    if any(is_norm(layer) for layer in layers.chosen.values()):
        return {}
    found = {}
    for (name, layer), (_, following) in pairwise(layers.weighted().items()):
        sizes = ("in_features", "in_channels", "input_size")
        taken = next((vars(following)[size] for size in sizes if size in vars(following)), None)
        if name not in layers.chosen or taken is None:
            continue
        if isinstance(layer, nn.Linear) and taken in (0, layer.out_features):
            found[name] = Slot("none", (layer.out_features,), 0)
        elif isinstance(layer, CONVOLUTIONS) and taken % layer.out_channels == 0:
            found[name] = Slot("none", (layer.out_channels,), len(layer.kernel_size))
    return found


def norm_places(layers: Layers) -> list[str]:
    return list(_slots(layers) or _openings(layers))


def made_norms(layers: Layers) -> list[nn.Module]:
    return [layer for layer in layers.chosen.values() if _MADE in vars(layer)]


def has_trained_norms(layers: Layers) -> bool:
    return any(
        bool((tensor != initial).any())
        for layer in layers.chosen.values()
        if is_norm(layer)
        for name, initial in _INITIAL.items()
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
        for name, slot in _openings(layers).items():
            # As a child of the layer before it, so that the keys of existing weights don't move.
            layer = layers.every[name]
            layer.add_module("norm", _build(slot, knobs, like=layer, within=layer))
            layer.register_forward_hook(_normalize_output)
    layers.refresh()


def _normalize_output(layer: nn.Module, _: Any, output: Tensor) -> Tensor:
    return layer.get_submodule("norm")(output)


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
