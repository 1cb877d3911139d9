"""Input knobs and label smoothing, for a module whose batches and loss are its own."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from regsearch.modules.layers import Layers
from regsearch.modules.patching import assign
from regsearch.regularizers.base import Batch, Regularizer
from regsearch.regularizers.chain import REGULARIZERS, Chain
from regsearch.tracing.inputs import Site
from regsearch.tracing.nested import leaves, matches, replaced

# The knobs that change the inputs.
INPUT_KNOBS = tuple(
    kind.knob
    for kind in REGULARIZERS
    if kind.augment is not Regularizer.augment and kind.knob != "label_smoothing"
)
IMAGE_KNOBS = ("flip", "shift")


def cross_entropies(layers: Layers) -> dict[str, nn.CrossEntropyLoss]:
    return {
        name: loss
        for name, loss in layers.distinct.items()
        if isinstance(loss, nn.CrossEntropyLoss)
    }


def as_images(x: Tensor, axes: str) -> Tensor:
    """Images with these axes, such as "bhwc" -> (B, C, H, W). Anything else stays as it is."""
    if not axes:
        return x
    whole = "".join(axis for axis in "bc" if axis not in axes) + axes
    return x[(None,) * (4 - len(axes))].permute([whole.index(axis) for axis in "bchw"])


def from_images(x: Tensor, axes: str) -> Tensor:
    """The inverse of `as_images`."""
    if not axes:
        return x
    whole = "".join(axis for axis in "bc" if axis not in axes) + axes
    # Contiguous, or the module's own `view` could fail.
    return x.permute(["bchw".index(axis) for axis in whole])[(0,) * (4 - len(axes))].contiguous()


def _augmented(links: Sequence[Regularizer], x: Tensor, *aligned: Tensor) -> list[Tensor]:
    batch = Batch(x.unsqueeze(0), aligned=tuple(other.unsqueeze(0) for other in aligned))
    for link in links:
        batch = link.augment(batch)
    return [each.squeeze(0) for each in (batch.x, *batch.aligned)]


class TrainingInputs:
    """Changes one training step's inputs. Validation scores the same loss whatever the knobs."""

    def __init__(self, layers: Layers, chain: Chain, smoothing: float | None) -> None:
        self.layers, self.smoothing = layers, smoothing
        links = [link for link in chain.links if link.knob in INPUT_KNOBS]
        self.moving = [link for link in links if link.knob in IMAGE_KNOBS]
        self.blurring = [link for link in links if link.knob not in IMAGE_KNOBS]
        self.losses = [] if smoothing is None else list(cross_entropies(layers).values())
        self.images = layers.flow.images.sites if layers.flow and self.moving else ()
        self.sites = layers.flow.inputs if layers.flow and self.blurring else ()

    def __bool__(self) -> bool:
        return bool(self.losses or self.images or self.sites)

    def run(self, step: Callable[[Any], Any], batch: Any) -> Any:
        with ExitStack() as undo:
            for loss in self.losses:
                assign(undo, loss, "label_smoothing", self.smoothing)
            if self.images:
                batch = self._moved(batch)
            for site in self.sites:
                layer = self.layers.every[site.layer]
                if site.place == "batch":
                    batch = self._changed(site, batch)
                elif site.place == "argument":
                    hook = partial(self._change_arguments, site)
                    undo.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
                else:
                    undo.enter_context(
                        layer.register_forward_hook(partial(self._change_output, site))
                    )
            return step(batch)

    def _moved(self, batch: Any) -> Any:
        tensors, changes = dict(leaves(batch)), {}
        paths = [[path for path in tensors if matches(path, site.path)] for site in self.images]
        # Once for whole batches of images, or once for each image of a list.
        for together in zip(*paths, strict=True):
            pairs = list(zip(together, self.images, strict=True))
            moved = _augmented(
                self.moving, *(as_images(tensors[p], site.axes) for p, site in pairs)
            )
            for (path, site), x in zip(pairs, moved, strict=True):
                changes[path] = from_images(x, site.axes)
        return replaced(batch, changes)

    def _changed(self, site: Site, value: Any) -> Any:
        changes = {}
        for path, x in leaves(value):
            if matches(path, site.path):
                lone = ... in site.path and not site.axes
                (new,) = _augmented(
                    self.blurring, as_images(x[None] if lone else x.to_dense(), site.axes)
                )
                changes[path] = new[0] if lone else from_images(new, site.axes)
        return replaced(value, changes)

    def _change_arguments(self, site: Site, _: nn.Module, args: Any, kwargs: Any) -> Any:
        return self._changed(site, (args, kwargs)) if self.layers.acts_in(site.layer)() else None

    def _change_output(self, site: Site, _: nn.Module, args: Any, output: Tensor) -> Any:
        return self._changed(site, output) if self.layers.acts_in(site.layer)() else None
