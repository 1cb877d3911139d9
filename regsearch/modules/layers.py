"""A module's layers by name, and which of them the user's patterns choose."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeGuard

from torch import nn
from torchmetrics import Metric

from regsearch.errors import InputError, did_you_mean
from regsearch.knobs import ModelKind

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


def as_list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())


def _walk(name: str, layer: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    yield name, layer
    for child_name, child in layer._modules.items():
        # A metric may hold a network of its own, which is no part of the model.
        if child is not None and not isinstance(child, Metric):
            yield from _walk(join(name, child_name), child)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """A pattern that matches a layer matches all that is inside it."""
    return any(fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}.*") for glob in patterns)


class Layers:
    def __init__(self, module: nn.Module, include: Patterns = None, exclude: Patterns = None):
        self.module = module
        self.include, self.exclude = as_list(include), as_list(exclude)
        self.refresh()
        faults = [
            f"{option} pattern {glob!r} matches no layer.{did_you_mean(glob, self.every)}"
            for option, patterns in (("include", self.include), ("exclude", self.exclude))
            for glob in patterns
            if not any(_matches(name, [glob]) for name in self.every)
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
        wanted = not self.include or any(_matches(name, self.include) for name in names)
        return wanted and not any(_matches(name, self.exclude) for name in names)

    def parent(self, name: str) -> nn.Module:
        return self.every[name.rpartition(".")[0]]

    def weighted(self) -> dict[str, nn.Module]:
        """The layers with weights, chosen or not, in the order that they were defined."""
        return {
            name: layer
            for name, layer in self.distinct.items()
            # Attention reads its output layer's weights, but never calls it.
            if isinstance(layer, WEIGHTED)
            and not isinstance(self.parent(name), nn.MultiheadAttention)
        }
