"""All that a fit has changed in a module, as tensors and plain values."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from regsearch.modules.base import RegularizedModule
from regsearch.modules.layers import Layers, is_ours, join, uncompiled
from regsearch.modules.patching import overrides
from regsearch.modules.settings import plain

# An attribute with more items or values than these is data, not something learned.
MOST_ITEMS, MOST_VALUES = 1000, 2**20
_ARRAY = "regsearch: NumPy array"


class _Unsaveable(Exception):
    pass


def _copied(value: Any) -> Any:
    """A copy on the CPU that `torch.load` takes with `weights_only`."""
    if isinstance(value, Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        return {_copied(key): _copied(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_copied, value))
    if value is None or type(value) in (bool, int, float, str):
        return value
    if getattr(value, "ndim", None) == 0:
        return _copied(plain(value))
    if type(value) is np.ndarray and value.dtype.kind in "bif":
        return {_ARRAY: torch.tensor(value)}
    raise _Unsaveable


def _revived(value: Any) -> Any:
    """A copy of what `_copied` was given."""
    if isinstance(value, dict):
        items = {key: _revived(item) for key, item in value.items()}
        return items[_ARRAY].numpy() if _ARRAY in items else items
    if isinstance(value, list | tuple):
        return type(value)(map(_revived, value))
    return value.clone() if isinstance(value, Tensor) else value


def _is_small(value: Any) -> bool:
    if isinstance(value, Tensor):
        learned = isinstance(value, nn.Parameter) or value.requires_grad
        return not (is_lazy(value) or learned) and value.numel() <= MOST_VALUES
    if isinstance(value, np.ndarray):
        return value.size <= MOST_VALUES
    if type(value) in (dict, list, tuple):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= MOST_ITEMS and all(map(_is_small, items))
    # A subclass of dict, such as `hparams`, would come back as a plain one.
    return not isinstance(value, dict)


def _saveable(values: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in values.items():
        try:
            found[name] = _copied(value)
        except _Unsaveable:
            continue
    return found


def _same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first.dtype == second.dtype and first.to_dense().equal(second.to_dense())
    if isinstance(first, dict):
        return _same(list(first.items()), list(second.items()))
    if isinstance(first, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(first == second)


@cache
def _machinery() -> frozenset[str]:
    """The attributes that PyTorch, Lightning and we keep in a module."""
    return frozenset(vars(RegularizedModule())) | {"prepare_data"}


def attributes_of(module: nn.Module, saved: Mapping[str, Any]) -> dict[str, Any]:
    """What the layers hold beside the `saved` state dict: an annealed temperature, a mean that
    `setup` computed, the statistics of a backbone that the state dict leaves out."""
    found = {}
    for layer_name, layer in Layers(module).distinct.items():
        for name, value in (*vars(layer).items(), *layer.named_buffers(recurse=False)):
            key = join(layer_name, name)
            if name not in _machinery() and uncompiled(key) not in saved and _is_small(value):
                found[key] = value
    return _saveable(found)


def weights_of(module: nn.Module) -> dict[str, Any]:
    """A copy of the state dict, under the names that the module has when it isn't compiled."""
    return _saveable({uncompiled(name): value for name, value in module.state_dict().items()})


def _for_hooks(weights: Mapping[str, Any], counters: Mapping[str, int]) -> dict[str, Any]:
    steps = {"epoch": counters["current_epoch"], "global_step": counters["global_step"]}
    return {"state_dict": dict(weights), **steps}


@dataclass(frozen=True)
class State:
    weights: dict[str, Any] = field(default_factory=dict)
    # Only those that differ from a new module's.
    attributes: dict[str, Any] = field(default_factory=dict)
    # What the module's `on_save_checkpoint` added for its `on_load_checkpoint`.
    entries: dict[str, Any] = field(default_factory=dict)
    # The Trainer's `current_epoch` and `global_step`.
    counters: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, module: Any, new: Mapping[str, Any]) -> "State":
        """`new` is `attributes_of` the module as it was built."""
        weights = weights_of(module)
        held = attributes_of(module, weights).items()
        changed = {k: v for k, v in held if k not in new or not _same(v, new[k])}
        counters = {"current_epoch": module.current_epoch, "global_step": module.global_step}
        entries = {}
        if overrides(module, "on_load_checkpoint") and not is_ours(module):
            checkpoint = _for_hooks(module.state_dict(), counters)
            usual = set(checkpoint)
            # A hook may need more of Lightning's checkpoint. The round trip shows if that matters.
            with suppress(KeyError):
                module.on_save_checkpoint(checkpoint)
            entries = _saveable({k: v for k, v in checkpoint.items() if k not in usual})
        return cls(weights, changed, entries, counters)

    @property
    def rest(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "weights"}

    def load_into(self, module: Any) -> None:
        """Raises `RuntimeError` if the weights don't fit."""
        state = module.state_dict()
        own = {uncompiled(name): name for name in state}
        unexpected = [name for name in self.weights if name not in own]
        missing = [
            name
            for name, value in state.items()
            if isinstance(value, Tensor) and uncompiled(name) not in self.weights
        ]
        weights = {
            own.get(name, name): value if isinstance(value, Tensor) else _revived(value)
            for name, value in self.weights.items()
        }
        if self.entries:
            with suppress(KeyError):
                module.on_load_checkpoint(
                    _for_hooks(weights, self.counters) | _revived(self.entries)
                )
        # A module may add keys as it loads, so it decides whether it knows them.
        result = module.load_state_dict(weights, strict=False)
        unexpected = getattr(result, "unexpected_keys", unexpected)
        if unexpected or (missing and getattr(module, "strict_loading", True)):
            raise RuntimeError(f"Missing: {missing or 'none'}. Unexpected: {unexpected or 'none'}.")
        layers = Layers(module).every
        for key, value in self.attributes.items():
            layer_name, _, name = key.rpartition(".")
            if layer_name in layers:
                old, value = getattr(layers[layer_name], name, None), _revived(value)
                if isinstance(old, Tensor) and isinstance(value, Tensor):
                    value = value.to(old.device)
                setattr(layers[layer_name], name, value)
