"""A module's layers by name, and which of them the user's patterns choose."""

from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeGuard

import torch
from torch import nn
from torch.nn.utils.parametrize import ParametrizationList
from torchmetrics import Metric

from regsearch.errors import InputError, did_you_mean
from regsearch.knobs import ModelKind
from regsearch.tracing.flow import Flow
from regsearch.tracing.roles import inside

if TYPE_CHECKING:
    from regsearch.modules.base import RegularizedModule

Patterns = str | Sequence[str] | None

TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, *TRANSPOSED)
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
WEIGHTED = (nn.Linear, *CONVOLUTIONS, nn.RNNBase, nn.RNNCellBase, *EMBEDDINGS)


def kind_of(module: nn.Module) -> ModelKind:
    return getattr(module, "regsearch_kind", "other")


def is_ours(module: nn.Module) -> TypeGuard["RegularizedModule"]:
    return kind_of(module) != "other"


def is_norm(layer: nn.Module) -> bool:
    """By its class's name, which also finds the norms that other libraries define."""
    return any("Norm" in kind.__name__ for kind in type(layer).__mro__) and not any(
        isinstance(inner, WEIGHTED) for inner in layer.modules()
    )


def join(layer: str, attribute: str) -> str:
    return f"{layer}.{attribute}" if layer else attribute


def uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


def as_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _walk(name: str, layer: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    yield name, layer
    # What a parametrization is made of computes a weight, and is no layer.
    for child_name, child in (
        () if isinstance(layer, ParametrizationList) else layer._modules.items()
    ):
        # A metric may hold a network of its own, which is no part of the model.
        if child is not None and not isinstance(child, Metric):
            yield from _walk(join(name, child_name), child)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that matches a layer matches all that is inside it."""
    return any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*") for glob in patterns)


class Layers:
    def __init__(
        self,
        module: nn.Module,
        include: Patterns = None,
        exclude: Patterns = None,
        flow: Flow | None = None,
    ):
        """`flow` is what was seen of the module on a batch, if one was at hand."""
        self.module, self.flow = module, flow
        self.include, self.exclude = as_list(include), as_list(exclude)
        self.refresh()
        if not (self.include or self.exclude):
            return
        known = [*self.every, *dict(module.named_parameters(remove_duplicate=False))]
        faults = [
            f"{option} pattern {glob!r} matches no layer.{did_you_mean(glob, known)}"
            for option, patterns in (("include", self.include), ("exclude", self.exclude))
            for glob in patterns
            if not any(_matches(name, [glob]) for name in known)
        ]
        if faults:
            names = [name for name in self.every if name]
            shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
            raise InputError("\n".join([*faults, f"The layers are: {shown}"]))

    def refresh(self) -> None:
        """Look again, after layers were added or replaced."""
        # A shared layer is in `every` under each of its names, and in the others under its first.
        self.every = dict(_walk("", self.module))
        aliases: dict[nn.Module, list[str]] = {}
        for name, layer in self.every.items():
            aliases.setdefault(layer, []).append(name)
        self.distinct = {names[0]: layer for layer, names in aliases.items()}
        self.chosen = {names[0]: layer for layer, names in aliases.items() if self.picks(names)}

    def picks(self, names: Sequence[str]) -> bool:
        """Whether to touch the thing with these names. Sparing it under one spares it under all."""
        if self.flow and any(inside(name, self.flow.untouched) for name in names):
            return False
        wanted = not self.include or any(_matches(name, self.include) for name in names)
        return wanted and not any(_matches(name, self.exclude) for name in names)

    def acts_in(self, name: str) -> Callable[[], bool]:
        """Says whether a call of this layer may be changed: not one that makes the target."""
        return torch.is_grad_enabled if self.flow and name in self.flow.shared else lambda: True

    def parent(self, name: str) -> nn.Module:
        return self.every[name.rpartition(".")[0]]

    def in_frozen_block(self, name: str) -> bool:
        """Whether the nearest thing with weights that holds this layer has them all frozen."""
        while name and not any(isinstance(inner, WEIGHTED) for inner in self.every[name].modules()):
            name = name.rpartition(".")[0]
        return bool(name) and not any(p.requires_grad for p in self.every[name].parameters())

    def weighted(self) -> dict[str, nn.Module]:
        """The layers with weights, chosen or not, in the order that they were defined."""
        return {
            name: layer
            for name, layer in self.distinct.items()
            # Attention reads its output layer's weights, but never calls it.
            if isinstance(layer, WEIGHTED)
            and not isinstance(self.parent(name), nn.MultiheadAttention)
        }
